"""Properties of both the default and the annealed statistic."""

import numpy as np
import pytest
import torch

import sparker
from sparker.calibration.pooling import PooledSample, sample_labels
from sparker.core.config import Settings
from sparker.inference.engine import Engine
from sparker.models.ensemble import annealing
from sparker.models.ops import chunking, matmul
from sparker.models.registry import parse_statistic_config
from sparker.models.scan import kernel_scan

MODELS = [{"name": "default"}, {"name": "paper", "steps": 40, "learning_rate": 0.05}]
pytestmark = pytest.mark.parametrize("model", MODELS, ids=["default", "paper"])


def compute_table(samples, model, toy_indices=slice(None)):
    pool = PooledSample.from_samples(*samples, None, 0)
    statistic = Engine(Settings(model=parse_statistic_config(model))).build_statistic(pool, 0)
    labels = np.c_[pool.labels, sample_labels(pool, np.random.default_rng(0), 11)]
    return statistic.compute_values(labels[:, toy_indices])


@pytest.mark.parametrize(
    "change", [{"kernels": 2}, {"loss": "bce"}, {"loss": "mse"}, {"softmax": False}], ids=str
)
def test_ensemble_settings_change_the_scores_and_only_the_annealed_statistic(
    cluster_samples, model, change
):
    first, second = (
        sparker.detect(*cluster_samples, model=entry, toys=9) for entry in (model, model | change)
    )
    assert not np.array_equal(first.scores, second.scores)
    assert np.array_equal(first.statistics, second.statistics) == (model["name"] == "default")


def test_compute_values_toy_is_independent_of_its_batch(cluster_samples, model):
    expected = compute_table(cluster_samples, model)
    np.testing.assert_allclose(
        compute_table(cluster_samples, model, [7, 0]), expected[[7, 0]], rtol=1e-3, atol=1e-3
    )


def test_compute_values_other_chunk_sizes_agree(cluster_samples, model, monkeypatch):
    expected = compute_table(cluster_samples, model)
    monkeypatch.setattr(chunking, "CACHE_ENTRIES", 20_000)
    monkeypatch.setattr(kernel_scan, "CHUNK_ENTRIES", 2_000)
    monkeypatch.setattr(annealing, "FIT_ENTRIES", 8_000)
    np.testing.assert_allclose(
        compute_table(cluster_samples, model), expected, rtol=1e-3, atol=1e-3
    )


@pytest.mark.parametrize("column_count", [3, 60])
def test_compute_values_without_int8_products_agree(rng, model, column_count, monkeypatch):
    samples = rng.normal(size=(900, column_count)), rng.normal(size=(200, column_count))
    expected = compute_table(samples, model)
    monkeypatch.setattr(matmul, "has_fast_int8_product", lambda: False)
    np.testing.assert_allclose(compute_table(samples, model), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("rows", "column_count"), [(1200, 2), (1200, 60), (17_000, 1)])
def test_statistic_creates_no_tensor_on_the_default_device(rng, model, rows, column_count):
    """With a default device that holds no data, any tensor without an explicit device fails."""
    samples = rng.normal(size=(rows, column_count)), rng.normal(size=(100, column_count)) * 1.5
    engine, pool = (
        Engine(Settings(model=parse_statistic_config(model))),
        PooledSample.from_samples(*samples, None, 0),
    )

    def compute_outputs():
        statistic = engine.build_statistic(pool, 0)
        scorer, _ = engine.fit_scorer(pool, 0, statistic)
        return np.append(statistic.compute_values(pool.labels[:, None]), scorer(pool.rows).score)

    expected = compute_outputs()
    with torch.device("meta"):
        np.testing.assert_array_equal(compute_outputs(), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(("rows", "column_count"), [(1500, 3), (1500, 60), (20_000, 1)])
def test_detect_on_gpu_agrees_with_cpu(rng, model, rows, column_count):
    samples = rng.normal(size=(rows, column_count)), rng.normal(size=(400, column_count))
    samples[1][:60] = 0.5 + 0.05 * samples[1][:60]
    cpu, gpu = (
        sparker.detect(*samples, model=model, device=d, precision=64) for d in ("cpu", "cuda")
    )
    assert gpu.p_value == pytest.approx(cpu.p_value, abs=0.01)
    np.testing.assert_allclose(gpu.scores, cpu.scores, atol=0.01)


@pytest.mark.parametrize(
    "shape", [(5, 5, 1), (5, 5, 50), (20, 3000, 2), (3000, 20, 2), (60, 30, 1500)], ids=str
)
@pytest.mark.parametrize("expected", [None, 12])
def test_detect_extreme_shapes_give_finite_results(rng, model, shape, expected):
    reference, inspected = (rng.normal(size=(rows, shape[2])) for rows in shape[:2])
    result = sparker.detect(reference, inspected, toys=19, expected=expected, model=model)
    assert np.isfinite(result.statistics).all()
    assert np.isfinite(result.scores).all()
    assert all(
        np.isfinite([component.centre, component.width]).all() for component in result.components
    )


@pytest.mark.parametrize("column_count", [1, 3, 40])
def test_detect_identical_rows_are_no_discovery(rng, model, column_count):
    rows = rng.normal(size=(200, column_count))
    assert sparker.detect(rows, rows, toys=99, model=model).p_value > 0.5
    same = np.full((200, column_count), 0.1)
    assert sparker.detect(same, same[:50], toys=99, model=model).p_value == 1


def test_detect_row_count_is_tested_only_with_expected(rng, model):
    samples = rng.normal(size=(2000, 2)), rng.normal(size=(300, 2))
    assert sparker.detect(*samples, toys=99, model=model).p_value > 0.05
    assert sparker.detect(*samples, toys=99, model=model, expected=200).p_value <= 0.01


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("column_count", [3, 12, 60])
def test_detect_units_column_order_and_constants_change_nothing(model, seed, column_count):
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(500, column_count)), rng.normal(size=(150, column_count))
    units, origin = np.resize([1e12, 1e-9, 1], column_count), np.resize([0, 0, 1e9], column_count)
    order = rng.permutation(column_count)
    changed = [np.c_[(rows * units + origin)[:, order], np.ones(len(rows))] for rows in samples]
    before, after = (sparker.detect(*s, toys=99, model=model).p_value for s in (samples, changed))
    assert after == pytest.approx(before, abs=0.021)


def test_detect_extreme_value_does_not_mask_a_signal(rng, model):
    reference, inspected = rng.normal(size=(1000, 2)), rng.normal([0.5, 0], size=(300, 2))
    reference[0, 0], inspected[0, 1] = 1e200, -1e30
    assert sparker.detect(reference, inspected, toys=99, model=model).p_value <= 0.02
