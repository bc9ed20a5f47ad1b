"""Power on three benchmarks from the literature, and the dependence of Z on the seed."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np
from cases import draw_blobs, draw_changed_correlation, draw_new_digit

import sparker
from sparker.calibration.power import estimate_power

SEED, SAMPLE_COUNT, TOY_COUNT = 2031, 200, 199
BENCHMARKS: dict[str, Callable[[np.random.Generator], list[np.ndarray]]] = {
    "Blob": draw_blobs,
    "correlation, 7 columns": partial(draw_changed_correlation, column_count=7),
    "correlation, 20 columns": partial(draw_changed_correlation, column_count=20),
    "new digit": draw_new_digit,
}
CLUSTERS = (
    (1, 20, 0.05),
    (2, 14, 0.15),
    (4, 15, 0.3),
    (10, 14, 0.55),
    (30, 13, 0.75),
    (100, 11, 0.85),
)
"""The columns, the rows and the width of a cluster that gives Z near 2 among 2,000 + 500 rows."""
SEEDS_PER_SAMPLE, Z_RANGE = 8, (1.6, 2.4)


def measure_power() -> Iterator[dict[str, Any]]:
    """Yield the power at p ≤ 0.05, and its 95% interval."""
    for name, draw_samples in BENCHMARKS.items():
        row: dict[str, Any] = {"case": name}
        for model in ("default", "mmd") if name == "Blob" else ("default",):
            draws = (
                draw_samples(np.random.default_rng([SEED, seed])) for seed in range(SAMPLE_COUNT)
            )
            results = (sparker.detect(*pair, model=model, toys=TOY_COUNT) for pair in draws)
            rate = estimate_power([result.p_value for result in results], 0.05, 0.95)
            row[model] = [round(value, 2) for value in (rate.power, *rate.interval)]
        yield row


def draw_cluster(column_count: int, signal_count: int, width: float, seed: int) -> list[np.ndarray]:
    """Draw normal rows, with a cluster among the inspected ones."""
    rng = np.random.default_rng([SEED, column_count, seed])
    reference, inspected = np.split(rng.normal(size=(2500, column_count)), [2000])
    centre = rng.normal(size=column_count) * np.sqrt(1 - width**2)
    inspected[:signal_count] = rng.normal(centre, width, (signal_count, column_count))
    return [reference, rng.permutation(inspected)]


def measure_seed_variance() -> Iterator[dict[str, Any]]:
    """Yield the mean and the standard deviation of Z on one sample of each shape, near Z = 2."""
    for cluster in CLUSTERS:
        draws = (draw_cluster(*cluster, seed) for seed in count())
        borderline = (
            pair for pair in draws if Z_RANGE[0] < sparker.detect(*pair, toys=499).z < Z_RANGE[1]
        )
        for pair in islice(borderline, 1):
            z_scores = [sparker.detect(*pair, seed=1 + seed).z for seed in range(SEEDS_PER_SAMPLE)]
            moments = {"mean": np.mean(z_scores), "deviation": np.std(z_scores, ddof=1)}
            yield {"columns": cluster[0]} | {key: round(value, 2) for key, value in moments.items()}
