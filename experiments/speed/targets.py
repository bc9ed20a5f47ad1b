"""Time `detect` to the p-value and to the whole result. Each benchmark runs in its own process."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from api_calls import Measurement, run_warmup
from timing import TOY_COUNT, generate_samples, measure_median_seconds, time_call

import sparker
from sparker.calibration.pvalues import compute_z_score
from sparker.core.config import Settings
from sparker.data.gate import admit
from sparker.inference.engine import Engine
from sparker.models.registry import parse_statistic_config

TABLE_PATH = Path(os.environ.get("SPARKER_DATA", "data")) / "tables" / "adult.csv"
TIMED_TREE_TOY_COUNTS = 1, 7


def compute_p_value(samples: tuple[Any, Any], **settings: Any) -> float:
    """Validate the samples and test them, without scores."""
    return Engine(Settings(**settings)).test_samples(admit(*samples), Settings.seed).p_value


def compute_result(samples: tuple[Any, Any]) -> None:
    """Test the samples, and read the parts of the result that may be computed on first use."""
    result = sparker.detect(*samples)
    _ = result.scores, result.components, result.diagnostics


def time_samples(samples: tuple[Any, Any]) -> Measurement:
    """Return the median seconds to the p-value and to the whole result."""
    run_warmup()
    p_values: list[float] = []
    seconds = measure_median_seconds(lambda: p_values.append(compute_p_value(samples)))
    result_seconds = measure_median_seconds(partial(compute_result, samples))
    return {"p_seconds": seconds, "result_seconds": result_seconds, "p_value": p_values[0]}


def time_normal_rows(row_count: int, column_count: int) -> Measurement:
    """Time signal-free normal rows."""
    return time_samples(generate_samples(row_count, column_count))


def generate_table(row_count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a stand-in for a large table: Adult's rows resampled, with noise on one column."""
    rng = np.random.default_rng(2027)
    table = pd.read_csv(TABLE_PATH, header=None, skipinitialspace=True, na_values="?")
    table = table.sample(row_count, replace=True, random_state=rng, ignore_index=True)
    table[2] = (table[2] * rng.lognormal(0, 0.05, row_count)).round()
    return table.add_prefix("x")[row_count // 5 :], table.add_prefix("x")[: row_count // 5]


def time_table(row_count: int) -> Measurement:
    """Time the table, and extrapolate `model=boosted_trees` on it from a few toys."""
    samples = generate_table(row_count)
    measurement = time_samples(samples) | {"columns": samples[0].shape[1]}
    run_trees = partial(compute_p_value, model=parse_statistic_config("boosted_trees"))
    run_trees(generate_table(500), toys=1)
    fewer, more = TIMED_TREE_TOY_COUNTS
    first, second = (time_call(partial(run_trees, samples, toys=count)) for count in (fewer, more))
    return measurement | {
        "tree_seconds": first + (second - first) / (more - fewer) * (TOY_COUNT - fewer)
    }


def time_five_sigma(distance: float) -> Measurement:
    """Test 60 rows of width 0.2 among 4,000 + 500 in 3D, at `distance` from the mode."""
    engine, z_scores, ratios = Engine(Settings()), [], []
    run_warmup()
    for seed in range(20):
        rng = np.random.default_rng(seed)
        reference, background = np.split(rng.normal(size=(4500, 3)), [4000])
        cluster = rng.normal([distance, 0, 0], 0.2, (60, 3))
        samples = reference, rng.permutation(np.vstack([background, cluster]))
        outcome = engine.test_samples(admit(*samples), Settings.seed)
        labels = outcome.hypothesis.tested_pool.labels
        bound_seconds = time_call(partial(outcome.statistic.compute_log_e_value, labels))
        seconds = time_call(partial(compute_p_value, samples))
        z_scores.append(compute_z_score(outcome.p_value, TOY_COUNT))
        ratios.append(seconds / (seconds - bound_seconds))
    return {
        "samples": len(z_scores),
        "five sigma": sum(z_score >= 5 for z_score in z_scores),
        "min_z": min(z_scores),
        "median_z": np.median(z_scores),
        "time_ratio": np.median(ratios),
    }
