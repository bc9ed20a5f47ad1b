"""Estimate the size of each fault at which a model reaches 50% power.

Only `sparker.detect` is used for the default, so that the same file can measure another release.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np
from cases import TableCase, Trial, iterate_table_cases

import sparker

SEED, INSTANCE = 2029, 2
"""The tuning used other seeds, and instances 0 and 1."""
TOY_COUNT, LEVEL = 99, 0.05
INITIAL_SIZE, MAX_SIZE, MAX_INFLATION_STEPS = 12, 256, 60
LOG2_STEPS = (1.4, 1.1, 0.8, 0.6, 0.5, 0.4, 0.3, 0.25)
"""The size falls by a step after a detection, and rises after a miss. The last is the estimate."""
SHARED_TOY_COUNT = 59

Row = dict[str, Any]


def search_size(case: TableCase, index: int, is_detected: Callable[[Trial, int], bool]) -> float:
    """Run the staircase. Every model sees the same splits of the table."""
    max_size = MAX_INFLATION_STEPS if case.fault == "inflation" else MAX_SIZE
    max_size, size = min(max_size, case.inspected_count), float(INITIAL_SIZE)
    for seed, step in enumerate(LOG2_STEPS):
        trial = case.draw_trial(np.random.default_rng([SEED, index, seed]), round(size))
        size = np.clip(size * 2 ** (-step if is_detected(trial, seed) else step), 1, max_size)
    return round(float(size), 2)


def detect_fault(model: str, explanations: list[list[bool]], trial: Trial, seed: int) -> bool:
    """Test a trial. For a detection, record whether the result names a faulty column."""
    options = {"columns": list(trial.reference), "toys": TOY_COUNT, "seed": seed, "model": model}
    result = sparker.detect(trial.reference, trial.inspected, **options)
    is_detected = result.p_value <= LEVEL
    if is_detected and hasattr(result, "column_ranking"):
        ranking = result.column_ranking
        named = {ranking["column"][0], *ranking["column"][ranking["component"] == 0]}
        is_first = ranking["column"][0] in trial.faulty_columns
        explanations.append([result.p_value, not named.isdisjoint(trial.faulty_columns), is_first])
    return is_detected


def compute_tree_values(trial: Trial, seed: int) -> np.ndarray:
    """Return the statistic of model=boosted_trees, without toys."""
    from sparker.calibration.pooling import PooledSample
    from sparker.core.config import Settings
    from sparker.core.config.models import BoostedTreesConfig
    from sparker.data.gate import admit
    from sparker.inference.engine import Engine

    samples = admit(trial.reference, trial.inspected, list(trial.reference))
    pool = PooledSample.from_samples(
        samples.reference, samples.inspected, None, seed, layout=samples.schema.layout
    )
    return next(Engine(Settings(model=BoostedTreesConfig())).evaluate_pools([(pool, seed)]))


@cache
def sample_tree_toys(table: str) -> np.ndarray:
    """Permutations of every trial would take days, so a table's trials share fault-free splits."""
    case, rng = TableCase(table, "zero_fill", 0), np.random.default_rng(SEED)
    trials = (case.draw_trial(rng, 0) for _ in range(SHARED_TOY_COUNT))
    return np.array([compute_tree_values(trial, seed) for seed, trial in enumerate(trials)])


def detect_with_trees(table: str, trial: Trial, seed: int) -> bool:
    """Test a trial with model=boosted_trees against the shared toys."""
    from sparker.calibration.pvalues import compute_p_value

    values = np.vstack([compute_tree_values(trial, seed), sample_tree_toys(table)])
    return compute_p_value(values).p_value <= LEVEL


def measure_sizes(model: str) -> Iterator[Row]:
    """Yield the size that `model` needs in each case."""
    for index, case in enumerate(iterate_table_cases(INSTANCE)):
        explanations: list[list[bool]] = []
        is_detected = partial(detect_fault, model, explanations)
        if model == "boosted_trees":
            is_detected = partial(detect_with_trees, case.table)
        size = search_size(case, index, is_detected)
        row = {"table": case.table, "fault": case.fault, "held_out": case.is_held_out, "size": size}
        yield row | ({"explanations": explanations} if model == "default" and explanations else {})
