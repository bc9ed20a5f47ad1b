"""CUDA graphs, TensorFloat-32 and compilation of the anneal, against eager execution."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from sparker.calibration.pooling import PooledSample, sample_labels
from sparker.core.config import AnnealingConfig, TrainerSettings
from sparker.core.runtime import Runtime
from sparker.models.ensemble import annealing, ensemble
from sparker.models.ensemble.acceleration import Acceleration, is_tf32_suitable, select_acceleration
from sparker.models.ensemble.annealing import AnnealedStatistic
from sparker.models.ensemble.losses import LOSSES
from sparker.models.ops import distance, matmul

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
all_losses = pytest.mark.parametrize("loss", list(LOSSES))
with_and_without_softmax = pytest.mark.parametrize("softmax", [True, False])


@pytest.fixture(autouse=True)
def reset_compiler():
    """Keep the tests below Dynamo's limit on recompilations of one function."""
    yield
    torch.compiler.reset()


def make_pool(column_count, seed=0):
    rows = np.random.default_rng(seed).normal(size=(600, column_count))
    return PooledSample.from_samples(rows[:450], rows[450:] + 0.3, None, seed)


def make_statistic(pool, config, device="cpu", precision=32):
    runtime = Runtime.from_settings(TrainerSettings(device=device, precision=precision))
    return AnnealedStatistic(pool.rows, pool.label_distribution, 0, config, runtime)


def compute_statistics(pool, config, acceleration, device="cpu", precision=32):
    """Return t of the observed labels and 15 toys. `acceleration=None` selects it."""
    statistic = make_statistic(pool, config, device, precision)
    statistic.acceleration = acceleration
    return statistic.compute_values(
        np.c_[pool.labels, sample_labels(pool, np.random.default_rng(1), 15)]
    )


def assert_close_to_float64(statistics, pool, config):
    """Require 90% of the values within 0.05 null standard deviations; the anneal is chaotic."""
    expected = compute_statistics(pool, config, Acceleration(), precision=64)
    errors = np.abs(statistics - expected) / expected[1:].std(0)
    assert np.quantile(errors, 0.9) < 0.05


def compute_emulated_tf32_product(left, right):
    """While TF32 is enabled, truncate both operands to its 10 mantissa bits."""
    if torch.backends.cuda.matmul.fp32_precision == "tf32":
        left, right = ((x.view(torch.int32) & -(2**13)).view(torch.float32) for x in (left, right))
    return left @ right


def test_select_acceleration_on_cpu_returns_eager():
    config = AnnealingConfig(steps=100_000)
    assert select_acceleration(torch.ones(12_000, 64), 8.0, config, 400) == Acceleration()


@needs_cuda
@pytest.mark.parametrize(
    ("dtype", "steps", "expected"),
    [
        (torch.float32, 10, Acceleration(use_tf32=True)),
        (torch.float32, 1000, Acceleration(use_cuda_graph=True, use_tf32=True)),
        (torch.float32, 100_000, Acceleration(True, True, True)),
        (torch.float64, 100_000, Acceleration(use_cuda_graph=True)),
    ],
)
def test_select_acceleration_on_cuda_depends_on_steps_and_dtype(dtype, steps, expected):
    points = torch.ones(12_000, 64, dtype=dtype, device="cuda")
    assert select_acceleration(points, 8.0, AnnealingConfig(steps=steps), 400) == expected


@pytest.mark.parametrize(
    ("column_count", "width", "outlier", "expected"),
    [(64, 6.0, 0.0, True), (8, 6.0, 0.0, False), (64, 0.5, 0.0, False), (64, 6.0, 100.0, False)],
)
def test_is_tf32_suitable_with_few_columns_or_large_exponents_returns_false(
    rng, column_count, width, outlier, expected
):
    points = torch.tensor(rng.normal(size=(100, column_count)))
    points[0, 0] = outlier
    assert is_tf32_suitable(points, width) == expected


def test_annealed_statistic_with_smaller_later_batch_keeps_acceleration(monkeypatch):
    monkeypatch.setattr(
        annealing, "select_acceleration", lambda *args: Acceleration(use_compiler=args[-1] > 2)
    )
    pool = make_pool(9)
    statistic = make_statistic(pool, AnnealingConfig())
    for toy_count in (5, 1):
        labels = np.tile(pool.labels[:, None], toy_count)
        assert statistic.build_training(labels).acceleration.use_compiler


@all_losses
@with_and_without_softmax
@pytest.mark.filterwarnings("error:torch.compile failed")
def test_anneal_traced_as_one_graph_matches_eager(monkeypatch, loss, softmax):
    trace = partial(torch.compile, backend="aot_eager")
    monkeypatch.setattr(
        torch, "compile", lambda function, options, **kwargs: trace(function, **kwargs)
    )
    monkeypatch.setattr(matmul, "MIN_ONEDNN_SIZE", math.inf)  # as on a GPU, do not call oneDNN
    pool, config = make_pool(9), AnnealingConfig(loss=loss, softmax=softmax, steps=10)
    actual = compute_statistics(pool, config, Acceleration(use_compiler=True))
    np.testing.assert_allclose(actual, compute_statistics(pool, config, Acceleration()), atol=1e-3)


@needs_cuda
@all_losses
@with_and_without_softmax
@pytest.mark.parametrize("column_count", [1, 64])
@pytest.mark.parametrize("precision", [32, 64])
def test_anneal_with_cuda_graph_equals_eager(loss, softmax, column_count, precision):
    pool, config = make_pool(column_count), AnnealingConfig(loss=loss, softmax=softmax, steps=40)
    actual, expected = (
        compute_statistics(pool, config, Acceleration(use_cuda_graph=enabled), "cuda", precision)
        for enabled in (True, False)
    )
    np.testing.assert_array_equal(actual, expected)


@needs_cuda
@all_losses
@with_and_without_softmax
@pytest.mark.filterwarnings("error:torch.compile failed")
def test_anneal_with_all_optimisations_is_close_to_float64(loss, softmax):
    pool, config = make_pool(64), AnnealingConfig(loss=loss, softmax=softmax, steps=100)
    actual = compute_statistics(pool, config, Acceleration(True, True, True), "cuda")
    assert_close_to_float64(actual, pool, config)


@all_losses
@with_and_without_softmax
def test_anneal_with_emulated_tf32_is_close_to_float64(monkeypatch, loss, softmax):
    for module in (distance, ensemble):
        monkeypatch.setattr(module, "compute_product", compute_emulated_tf32_product)
    pool, config = make_pool(64), AnnealingConfig(loss=loss, softmax=softmax, steps=100)
    actual = compute_statistics(pool, config, Acceleration(use_tf32=True))
    assert not np.array_equal(actual, compute_statistics(pool, config, Acceleration()))
    assert_close_to_float64(actual, pool, config)


@needs_cuda
def test_evaluate_pools_with_cuda_graph_matches_cpu():
    pools, config = [(make_pool(2, seed), seed) for seed in range(3)], AnnealingConfig(steps=120)
    runtime = Runtime.from_settings(TrainerSettings(device="cuda", precision=64))
    actual, expected = (
        list(AnnealedStatistic.evaluate_pools(pools, config, replace(runtime, device=device)))
        for device in (runtime.device, torch.device("cpu"))
    )
    np.testing.assert_allclose(actual, expected, atol=1e-2)
