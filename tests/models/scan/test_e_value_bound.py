"""The default statistic gives small p-values without toys."""

import numpy as np
import pytest
from scipy.special import logsumexp

from sparker.calibration.pooling import PooledSample
from sparker.core.config import Settings
from sparker.data.gate import admit
from sparker.inference.engine import Engine
from sparker.models.scan import dense_clusters

FIVE_SIGMA_LOG_E_VALUE = 15.07


def build_statistic(reference, inspected, expected=None):
    samples = admit(reference, inspected)
    pool = PooledSample.from_samples(
        samples.reference, samples.inspected, expected, 0, layout=samples.schema.layout
    )
    return Engine(Settings()).build_statistic(pool, 0), pool.labels


@pytest.mark.parametrize("signal", ["cluster", "shift", "broken_sum"])
def test_compute_log_e_value_strong_signal_exceeds_five_sigma(rng, draw_trips, signal):
    if signal == "cluster":
        reference, inspected = np.split(rng.normal(size=(4500, 3)), [4000])
        inspected[:60] *= 0.2
    elif signal == "shift":
        reference, inspected = rng.normal(size=(1000, 60)), rng.normal(0.2, 1, (300, 60))
    else:
        reference, inspected = draw_trips(1200), draw_trips(300)
        inspected.loc[:39, "total"] += 3
    statistic, labels = build_statistic(reference, inspected)
    assert statistic.compute_log_e_value(labels) > FIVE_SIGMA_LOG_E_VALUE


def test_compute_log_e_value_countable_signal_is_below_the_statistic(rng):
    reference, inspected = rng.normal(size=(400, 2)), rng.normal(size=(100, 2))
    inspected[:11] = rng.normal(2, 0.1, (11, 2))
    statistic, labels = build_statistic(reference, inspected)
    value = statistic.compute_values(labels[:, None])[0, 0]
    assert 5 < value < 13.5
    assert 0 < statistic.compute_log_e_value(labels) <= 0.8 * value + 1e-4


@pytest.mark.parametrize(("has_categories", "expected"), [(True, None), (False, 70.0)])
def test_compute_log_e_value_random_labels_no_member_averages_above_one(
    rng, draw_trips, monkeypatch, has_categories, expected
):
    monkeypatch.setattr(dense_clusters, "MIN_ROW_COUNT", 0)
    rows = draw_trips(300) if has_categories else rng.standard_t(2, (300, 9)).round(1).clip(0)
    statistic, _ = build_statistic(rows[:230], rows[230:], expected)
    labels = statistic.wrap_labels(statistic.sample_labels(60, rng))
    for member in statistic.mixture.members:
        columns = member.compute_sums(labels).split(1, -1)
        log_e_values = [float(member.compute_log_e_value(sums)) for sums in columns]
        assert logsumexp(log_e_values) < np.log(2 * len(columns)), type(member).__name__
