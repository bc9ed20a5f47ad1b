"""A borderline test is repeated with a statistic that samples more kernels."""

import numpy as np
import pytest

import sparker
from sparker.calibration.pooling import PooledSample
from sparker.core.config import Settings
from sparker.inference.engine import Engine
from sparker.models.scan import refinement


@pytest.fixture
def borderline_samples(rng):
    reference, inspected = np.split(rng.normal(size=(700, 12)), [550])
    inspected[:9] = rng.normal(0.7, 0.6, (9, 12))
    return reference, inspected


def test_refinement_varies_less_with_the_seed(borderline_samples):
    values = []
    for seed in range(6):
        pool = PooledSample.from_samples(*borderline_samples, None, seed)
        first = Engine(Settings()).build_statistic(pool, seed)
        pair = first, first.build_refinement(0.0)
        values.append([statistic.compute_values(pool.labels[:, None])[0, 0] for statistic in pair])
    first_deviation, refined_deviation = np.std(values, axis=0)
    assert 0 < refined_deviation < first_deviation / 2


def test_refinement_keeps_the_order_of_decisive_values(borderline_samples, rng, monkeypatch):
    monkeypatch.setattr(refinement, "DECISIVE_LOG_RATIO", 0.5)
    monkeypatch.setattr(refinement, "MAX_REFINED_LOG_RATIO", 0.4)
    first = Engine(Settings()).build_statistic(
        PooledSample.from_samples(*borderline_samples, None, 0), 0
    )
    labels = first.sample_labels(200, rng)
    values, refined = (
        first.compute_values(labels),
        first.build_refinement(0.0).compute_values(labels),
    )
    is_decisive = values >= 0.5
    assert is_decisive.any()
    np.testing.assert_array_equal(refined[is_decisive], values[is_decisive])
    assert refined[~is_decisive].max() < 0.5


def test_detect_builds_refinement_only_for_a_borderline_sample(
    borderline_samples, cluster_samples, monkeypatch
):
    built, initialize = [], refinement.RefinedStatistic.__init__
    monkeypatch.setattr(
        refinement.RefinedStatistic, "__init__", lambda *args: built.append(initialize(*args))
    )
    assert sparker.detect(*cluster_samples).p_value <= 0.001
    assert sparker.detect(cluster_samples[0], cluster_samples[1][:400]).p_value > 0.15
    sparker.detect(*borderline_samples, toys=199)
    assert not built
    assert sparker.detect(*borderline_samples).p_value < 0.15
    assert len(built) == 1
