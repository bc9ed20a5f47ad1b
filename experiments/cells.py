"""Measure the error in t of `model=paper` from quadrature nodes, grid cells and float32."""

import json
from pathlib import Path

import numpy as np

from sparker.calibration.pooling import PooledSample, sample_labels
from sparker.core.config import AnnealingConfig, TrainerSettings
from sparker.core.runtime import Runtime
from sparker.models.ensemble.annealing import AnnealedStatistic
from sparker.models.ops.quantization import VectorQuantization

RESULT_PATH = Path(__file__).parent / "results" / "cells.json"
SEED, TOY_COUNT = 2027, 60
VARIANTS = ("rows", 32), ("nodes", 32), ("nodes", 64), ("cells", 32)
"""The points that the sums run over, and the precision in bits."""


def compute_t(
    pool: PooledSample, labels_NT: np.ndarray, summed_points: str, precision: int
) -> np.ndarray:
    """Return t with shape (toys, widths). `summed_points` is "rows", "nodes" or "cells"."""
    config = AnnealingConfig(cells=summed_points == "cells")
    runtime = Runtime.from_settings(TrainerSettings("cpu", precision))
    statistic = AnnealedStatistic(pool.rows, pool.label_distribution, 0, config, runtime)
    if summed_points == "rows":
        statistic.cells = VectorQuantization.from_distinct_points(statistic.points)
    return statistic.compute_values(labels_NT).astype(np.float64)


def main() -> None:
    """Print and save the errors against all rows in float64, in null standard deviations."""
    rng = np.random.default_rng(SEED)
    reference = rng.exponential(size=(20_000, 1))
    inspected = rng.exponential(size=(2000, 1))
    pool = PooledSample.from_samples(reference, inspected, len(inspected), 0)
    labels_NT = sample_labels(pool, rng, TOY_COUNT)

    exact_t = compute_t(pool, labels_NT, "rows", 64)
    table = {}
    for summed_points, precision in VARIANTS:
        t = compute_t(pool, labels_NT, summed_points, precision)
        errors = np.abs(t - exact_t) / exact_t.std(0)
        table[f"{summed_points}, float{precision}"] = {
            "median": np.median(errors, axis=0).round(4).tolist(),
            "share_within_0.1": (errors < 0.1).mean(0).round(2).tolist(),
        }
    text = json.dumps(table)
    print(text)
    RESULT_PATH.write_text(text + "\n")


if __name__ == "__main__":
    main()
