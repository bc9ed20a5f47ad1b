"""Check the two shortcuts of the calibration: the e-value bound, and toys that permute buckets."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count, islice
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom

from sparker.calibration.buckets import create_permutation_null
from sparker.calibration.null_distributions import NullDistribution, PermutationNull
from sparker.calibration.pooling import PooledSample
from sparker.calibration.pvalues import compute_p_value, compute_tie_threshold
from sparker.core.config import Settings
from sparker.data.gate import admit
from sparker.inference.engine import Engine

SEED, MAX_TOY_COUNT, SAMPLES_PER_POOL = 2032, 10**6, 25
BOUND_RANGE = 3e-6, 1e-3
"""A million toys can contradict a bound in this range."""
EXPECTED_HIT_COUNT = 30
"""A sample with toys of its own gets enough for this many hits at a p-value equal to its bound."""
POWER_POOL_COUNT, POWER_TOY_COUNT = 8, 999


def _draw_table(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    table = pd.DataFrame(rng.lognormal(size=(row_count, 2)).round(1), columns=["a", "b"])
    return table.assign(zone=rng.choice(list("ABCDEF"), row_count))


RowGenerator = Callable[[np.random.Generator, int], Any]
GENERATORS: dict[str, RowGenerator] = {
    "exponential, 1D": lambda rng, size: rng.exponential(size=(size, 1)),
    "normal, 2D": lambda rng, size: rng.normal(size=(size, 2)),
    "heavy tails, 3D": lambda rng, size: rng.standard_t(3, (size, 3)),
    "normal, 8D": lambda rng, size: rng.normal(size=(size, 8)),
    "normal, 50D": lambda rng, size: rng.normal(size=(size, 50)),
    "table": _draw_table,
}
BOUND_CASES = [
    *((name, 150, 50, None) for name in GENERATORS),
    ("normal, 2D", 150, 50, 50.0),
    ("exponential, 1D", 880, 220, None),
]
"""The rows, the sizes of the samples, and `expected`. The last case permutes buckets."""


def _build_pool(
    name: str, sizes: tuple[int, int], expected: float | None, seed: int
) -> PooledSample:
    rows = GENERATORS[name](np.random.default_rng([SEED, seed]), sum(sizes))
    samples = admit(rows[: sizes[0]], rows[sizes[0] :])
    return PooledSample.from_samples(
        samples.reference, samples.inspected, expected, seed, layout=samples.schema.layout
    )


def _iterate_signals(pool: PooledSample, rng: np.random.Generator) -> Iterator[PooledSample]:
    """Relabel the pool, favouring a cluster, the outliers, a shift or a few rows in turn."""
    rows = (pool.rows - pool.rows.mean(0)) / pool.rows.std(0)
    inspected_count = int(pool.labels.sum())
    for index in count():
        centre = rows[rng.integers(len(rows))] * (index % 4 != 1)
        ranks = np.linalg.norm(rows - centre, axis=1).argsort().argsort()
        shift = (rows @ centre) / (np.std(rows @ centre) + 1e-9) / math.sqrt(inspected_count)
        log_odds = (
            2.0 * (ranks < 40),
            3.0 * (ranks >= len(rows) - 20),
            6 * shift,
            5.0 * (ranks < 14),
        )
        keys = rng.uniform(0.3, 2) * log_odds[index % 4] + rng.gumbel(size=len(rows))
        yield replace(pool, labels=keys >= np.sort(keys)[-inspected_count])


def _count_hits(null: NullDistribution, values: np.ndarray, toy_count: int) -> np.ndarray:
    thresholds = compute_tie_threshold(values)
    batches = null.sample_statistics(toy_count, thresholds.min())
    return sum((batch >= thresholds).sum(0) for batch in batches)


def compare_bound(case_index: int) -> dict[str, Any]:
    """Count the toys that reach samples with a bound in `BOUND_RANGE`.

    Toys that permute rows depend only on the pool, so its samples share them.
    """
    name, *sizes, expected = BOUND_CASES[case_index]
    pool = _build_pool(name, tuple(sizes), expected, case_index)
    statistic = Engine(Settings()).build_statistic(pool, 0)
    signals = _iterate_signals(pool, np.random.default_rng(SEED))
    pairs = (
        (sample, math.exp(-statistic.compute_log_e_value(sample.labels))) for sample in signals
    )
    in_range = (pair for pair in pairs if BOUND_RANGE[0] < pair[1] < BOUND_RANGE[1])
    samples, bounds = zip(*islice(in_range, SAMPLES_PER_POOL), strict=True)
    values = statistic.compute_values(np.column_stack([sample.labels for sample in samples]))[:, 0]
    nulls = [
        create_permutation_null(statistic, sample, seed) for seed, sample in enumerate(samples)
    ]
    if isinstance(nulls[0], PermutationNull):
        toy_counts = np.full(len(samples), MAX_TOY_COUNT)
        hit_counts = _count_hits(nulls[0], values, MAX_TOY_COUNT)
    else:
        toy_counts = (EXPECTED_HIT_COUNT / np.array(bounds)).clip(max=MAX_TOY_COUNT).astype(int)
        hit_counts = np.hstack(list(map(_count_hits, nulls, values[:, None], toy_counts.tolist())))
    ratios = hit_counts / toy_counts / bounds
    return {
        "rows": name,
        "sizes": sizes,
        "expected": expected,
        "samples": len(samples),
        "counted p / bound": {"median": np.median(ratios), "max": ratios.max()},
        "significantly above": int((binom.sf(hit_counts - 1, toy_counts, bounds) < 0.01).sum()),
    }


def compare_bucket_power(name: str) -> dict[str, Any]:
    """Count the detections of the same samples of 2,000 + 500 rows, with either kind of toys."""
    p_values = []
    for seed in range(POWER_POOL_COUNT):
        pool = _build_pool(name, (2000, 500), None, seed)
        statistic = Engine(Settings()).build_statistic(pool, seed)
        row_toys = PermutationNull(statistic, pool, seed).compute_pilot(5 * POWER_TOY_COUNT)[1:]
        signals = islice(_iterate_signals(pool, np.random.default_rng([SEED, seed])), 10)
        for index, sample in enumerate(signals):
            table = create_permutation_null(statistic, sample, index).compute_pilot(POWER_TOY_COUNT)
            row_table = np.vstack([table[:1], np.split(row_toys, 5)[index % 5]])
            p_values.append([compute_p_value(values).p_value for values in (row_table, table)])
    detections = {
        f"p <= {level}": np.less_equal(p_values, level).sum(0).tolist() for level in (0.05, 0.003)
    }
    return {"rows": name, "samples": len(p_values), "toys": ["rows", "buckets"]} | detections
