"""Write the files of the benchmarks that include reading."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from timing import generate_samples

ROLES = "reference", "inspected"
Arguments = dict[str, Any]
"""Keyword arguments of `detect`, which are also keys of the command."""


def write_arrays(directory: str, row_count: int, column_count: int) -> Arguments:
    """Write two samples with a cluster as NPY files."""
    paths = {role: str(Path(directory, f"{role}.npy")) for role in ROLES}
    samples = generate_samples(row_count, column_count, has_cluster=True)
    for path, rows in zip(paths.values(), samples, strict=True):
        np.save(path, rows)
    return paths


def write_feature_inputs(directory: str, row_count: int, column_count: int) -> dict[str, Arguments]:
    """Write the tables that each feature needs, and return its arguments by name."""
    rng = np.random.default_rng(0)
    column_names = [f"x{index}" for index in range(column_count)]
    samples = generate_samples(row_count, column_count, has_cluster=True)
    reference, inspected = samples

    def write_table(file_name: str, rows: np.ndarray, **extra_columns: np.ndarray) -> str:
        path = Path(directory, file_name)
        frame = pd.DataFrame(rows, columns=column_names).assign(**extra_columns)
        if path.suffix == ".csv":
            frame.to_csv(path, index=False)
        else:
            frame.to_parquet(path, index=False)
        return str(path)

    def write_pair(file_name: str, **extra_columns: list[np.ndarray]) -> Arguments:
        """Write both samples. Each extra column is given as [reference, inspected] values."""
        paths = {}
        for index, role in enumerate(ROLES):
            columns = {name: values[index] for name, values in extra_columns.items()}
            paths[role] = write_table(f"{role}_{file_name}", samples[index], **columns)
        return paths

    weights = rng.uniform(0.5, 1, len(reference))
    categories = [rng.choice(["a", "b", "c"], len(rows)) for rows in samples]
    groups = [np.arange(len(reference)) // 2, np.arange(len(inspected)) // 2 + row_count]
    pool_rows, _ = generate_samples(2 * row_count, column_count)

    parquet = write_pair("numeric.parquet")
    grouped = write_pair("grouped.parquet", g=groups)
    weighted_path = write_table("weighted.parquet", reference, w=weights)
    varied_paths = [write_table(f"{scale}.parquet", reference * scale) for scale in (1.02, 0.98)]
    return {
        "Parquet": parquet,
        "CSV": write_pair("numeric.csv"),
        "CSV with a category": write_pair("categorical.csv", kind=categories),
        "weights": parquet | {"reference": weighted_path, "reference_weights": "w"},
        "groups": grouped | {"reference_groups": "g", "inspected_groups": "g"},
        "a systematic": parquet | {"variations": {"scale": varied_paths}},
        "9,999 toys": parquet | {"toys": 9999},
        "19 fresh toys": parquet | {"pool": write_table("pool.parquet", pool_rows), "toys": 19},
        "the paper's model, 19 toys": parquet | {"model": "paper", "toys": 19},
    }
