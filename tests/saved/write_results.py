"""Write the fixtures of the current result format: ``python tests/saved/write_results.py``.

Run it only until that format is released. Its files must never change afterwards.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import sparker
from sparker.reporting import serialization


def sample_table(rng, row_count):
    a = rng.normal(size=row_count)
    b = 2 * a + rng.normal(0, 0.1, row_count)
    return pd.DataFrame({"a": a, "b": b, "colour": rng.choice(["red", "blue"], row_count)}).round(3)


def sample_findings(rng):
    """Return tables that differ in a broken relation and a new category."""
    inspected = sample_table(rng, 60)
    inspected.loc[:11, "b"] += 2
    inspected.loc[12:20, "colour"] = "green"
    return sample_table(rng, 300), inspected.round(3)


def sample_cluster(rng):
    """Return tables that differ in a cluster."""
    inspected = np.concatenate([rng.normal(0.5, 0.05, (20, 3)), rng.normal(size=(40, 3))])
    samples = rng.normal(size=(300, 3)), inspected
    return [pd.DataFrame(rows.round(3), columns=list("xyz")) for rows in samples]


def write_fixture(directory, reference, inspected):
    inspected = inspected.assign(name=[f"row {index}" for index in range(len(inspected))])
    result = sparker.detect(reference, inspected, columns=list(reference), toys=19)
    result.save(directory, overwrite=True)
    for name in set(serialization.FILES) - {serialization.ARRAYS, serialization.METADATA}:
        (directory / name).unlink()
    inspected.to_csv(directory / "rows.csv", index=False)


if __name__ == "__main__":
    root = Path(__file__).parent / f"format_{serialization.FORMAT_VERSION}"
    write_fixture(root / "findings", *sample_findings(np.random.default_rng(0)))
    write_fixture(root / "cluster", *sample_cluster(np.random.default_rng(1)))
