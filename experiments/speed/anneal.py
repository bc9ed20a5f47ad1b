"""Measure the time and accuracy of `model=paper`. Each benchmark runs in a separate process."""

import os
import tempfile
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from api_calls import Measurement, run_warmup
from timing import generate_samples, measure_median_seconds, time_call

import sparker
from sparker.calibration.pooling import PooledSample, sample_labels
from sparker.calibration.pvalues import compute_p_value
from sparker.core.config import AnnealingConfig, TrainerSettings
from sparker.core.runtime import Runtime
from sparker.models.ensemble.acceleration import Acceleration
from sparker.models.ensemble.annealing import AnnealedStatistic
from sparker.models.ensemble.autograd_reference import train_ensemble
from sparker.models.ensemble.schedule import WidthSchedule

SIGNAL_SHIFTS = 0.15, 0.2, 0.3, 0.4
"""Shifts of the inspected rows' first column, in standard deviations."""


def time_against_autograd(
    row_count: int, column_count: int, toy_count: int, step_count: int, device: str = "cpu"
) -> Measurement:
    """Time one step of one toy, including the set-up, against the autograd implementation."""
    pool = _build_pool(row_count, column_count)
    labels_NT = sample_labels(pool, np.random.default_rng(0), toy_count)
    statistic = _build_statistic(pool, step_count, device)
    run_warmup(device)
    seconds = measure_median_seconds(
        lambda: _build_statistic(pool, step_count, device).compute_values(labels_NT)
    )

    autograd_step_count = 4 + 10**7 // pool.rows.size
    widths = statistic.schedule.start, statistic.schedule.end
    schedule = WidthSchedule.from_widths(*widths, autograd_step_count, 1)
    labels_N = torch.as_tensor(pool.labels, device=device)
    weight = pool.label_distribution.reference_weight
    autograd_seconds = measure_median_seconds(
        lambda: train_ensemble(statistic.points, labels_N, weight, statistic.config, schedule).cpu()
    )

    step_ms = 1e3 * seconds / toy_count / step_count
    autograd_step_ms = 1e3 * autograd_seconds / autograd_step_count
    return {
        "seconds": seconds,
        "ms": step_ms,
        "autograd_ms": autograd_step_ms,
        "ratio": autograd_step_ms / step_ms,
    }


def time_detect(
    row_count: int, column_count: int, toy_count: int, step_count: int, device: str = "cuda"
) -> Measurement:
    """Time one call of `detect`, starting with an empty compilation cache."""
    samples = generate_samples(row_count, column_count, has_cluster=True)
    config = AnnealingConfig(steps=step_count)
    results: list[sparker.Result] = []

    def run_detect() -> None:
        results.append(sparker.detect(*samples, model=config, toys=toy_count, device=device))

    run_warmup(device)
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = cache_directory
        seconds = time_call(run_detect)
    assert np.isfinite(results[0].scores).all()
    return {"seconds": seconds, "p_value": results[0].p_value}


def time_against_eager(
    row_count: int, column_count: int, toy_count: int, step_count: int, device: str = "cuda"
) -> Measurement:
    """Time the anneal with eager float32 steps, and with the optimisations that it selects."""
    pool = _build_pool(row_count, column_count)
    labels_NT = sample_labels(pool, np.random.default_rng(0), toy_count)
    eager = _build_statistic(pool, step_count, device, Acceleration())
    optimised = _build_statistic(pool, step_count, device)
    eager_seconds = measure_median_seconds(lambda: eager.compute_values(labels_NT))
    seconds = measure_median_seconds(lambda: optimised.compute_values(labels_NT))
    assert optimised.acceleration is not None
    return {"eager_seconds": eager_seconds, "seconds": seconds} | asdict(optimised.acceleration)


def compare_precisions(
    row_count: int, column_count: int, toy_count: int, step_count: int, device: str = "cuda"
) -> Measurement:
    """Compare t and the power with those of float32, on `toy_count` toys and as many signals."""
    pool = _build_pool(row_count, column_count)
    rng = np.random.default_rng(0)
    trial_count = toy_count // len(SIGNAL_SHIFTS)
    signals = [_sample_shifted_labels(pool, shift, trial_count, rng) for shift in SIGNAL_SHIFTS]
    labels_NT = np.hstack([sample_labels(pool, rng, toy_count), *signals])

    graph_only = Acceleration(use_cuda_graph=device != "cpu")
    all_optimisations = Acceleration(device != "cpu", use_tf32=True, use_compiler=True)
    variants = {
        "float32": (graph_only, 32),
        "float64": (graph_only, 64),
        "compiled tf32": (all_optimisations, 32),
    }
    t = {
        name: _build_statistic(pool, step_count, device, *variant).compute_values(labels_NT)
        for name, variant in variants.items()
    }
    return {name: _summarise_t(values, t["float32"], toy_count) for name, values in t.items()}


def _build_pool(row_count: int, column_count: int) -> PooledSample:
    return PooledSample.from_samples(*generate_samples(row_count, column_count), None, 0)


def _build_statistic(
    pool: PooledSample,
    step_count: int,
    device: str,
    acceleration: Acceleration | None = None,
    precision: int = 32,
) -> AnnealedStatistic:
    """Build the statistic. With `acceleration=None`, it selects its optimisations itself."""
    runtime = Runtime.from_settings(TrainerSettings(device, precision=precision))
    config = AnnealingConfig(steps=step_count)
    statistic = AnnealedStatistic(pool.rows, pool.label_distribution, 0, config, runtime)
    statistic.acceleration = acceleration
    return statistic


def _sample_shifted_labels(
    pool: PooledSample, shift: float, trial_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw inspected rows with weights exp(shift · first column), by the Gumbel top-k method."""
    keys = shift * pool.rows[:, :1] + rng.gumbel(size=(len(pool.rows), trial_count))
    return keys >= np.sort(keys, axis=0)[-pool.labels.sum()]


def _summarise_t(t: np.ndarray, float32_t: np.ndarray, toy_count: int) -> dict[str, Any]:
    """Return the errors of t at each width, in null standard deviations, and each power."""
    errors = (t - float32_t) / float32_t[:toy_count].std(0)
    null_t, signal_t = np.split(t, [toy_count])
    p_values = np.array([compute_p_value(np.vstack([row, null_t])).p_value for row in signal_t])
    return {
        "mean_error": errors.mean(0).tolist(),
        "median_absolute_error": np.median(np.abs(errors), axis=0).tolist(),
        "max_absolute_error": np.abs(errors).max(0).tolist(),
        "power": (p_values <= 0.05).reshape(len(SIGNAL_SHIFTS), -1).mean(1).tolist(),
    }
