"""The default statistic detects each class of alternatives, and its bound is exact."""

import numpy as np
import pytest
import torch

import sparker
from sparker.calibration.buckets import BucketPermutationNull
from sparker.calibration.pooling import PooledSample
from sparker.core.config import Settings
from sparker.data.gate import admit
from sparker.data.latent_signals import LatentSignals
from sparker.inference.engine import Engine
from sparker.models.scan import dense_clusters, mixture
from sparker.models.scan.sub_statistic import SubStatistic

CASES = [
    (40, "correlated", "strays", 1.8, None, 10),
    (50, "independent", "clump", 0.05, 1, 70),
    (64, "embedding", "clump", 0.5, None, 25),
    (64, "embedding", "unrelated", 1, None, 20),
    (12, "mixed", "clump", 0.1, None, 25),
    (4, "skewed", "clumps", 0.05, None, 60),
    (6, "correlated", "line", 1, None, 30),
    (3, "independent", "shell", 0.3, None, 50),
    (20, "skewed", "shift", 1, None, 300),
    (2, "correlated", "stretch", 0.6, 1, 300),
    (2, "correlated", "hole", 0.2, None, 300),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[2]}_{case[0]}")
def test_run_test_each_anomaly_class_is_detected(case):
    dimension_count, background, anomaly, size, active_count, signal_count = case
    options = {"reference": 1000, "background": 300, "anomaly": anomaly}
    data = LatentSignals(dimension_count, background, size, active_count, **options)
    data.setup("predict")
    result = Engine(Settings(toys=99)).run_test(data.draw_with_signal(3, signal_count))
    assert result.p_value <= 0.02
    if anomaly not in data.distortions:
        leading_indices = np.argsort(-result.scores)[: signal_count // 2]
        assert result.untested_columns["signal"][leading_indices].mean() >= 0.6


def build_statistic(rng, column_count):
    reference, inspected = np.split(rng.normal(size=(650, column_count)), [500])
    pool = PooledSample.from_samples(reference, inspected, None, 0)
    return Engine(Settings()).build_statistic(pool, 0)


@pytest.mark.parametrize("column_count", [2, 40])
def test_compute_tail_values_above_the_threshold_are_exact(rng, column_count):
    statistic = build_statistic(rng, column_count)
    labels = statistic.sample_labels(200, rng)
    exact = statistic.compute_values(labels)
    for threshold in (0.5, 4.8):
        bounded = statistic.compute_tail_values(labels, threshold)
        np.testing.assert_array_equal(bounded >= threshold, exact >= threshold)
        assert (bounded >= exact - 1e-3).all()
    assert (bounded > exact + 1).mean() > 0.3, "the bound should spare many toys"


@pytest.mark.parametrize(("row_count", "column_count"), [(60_000, 5), (40_000, 64)])
def test_detect_tiny_cluster_among_many_rows_is_found(rng, row_count, column_count):
    reference = rng.normal(size=(row_count, column_count))
    inspected = rng.normal(size=(row_count // 10, column_count))
    inspected[:10] = 0.3 + rng.normal(0, 0.03, (10, column_count))
    result = sparker.detect(reference, inspected, toys=99)
    assert result.p_value <= 0.01
    assert set(np.argsort(-result.scores)[:10]) == set(range(10))


def test_detect_toys_beyond_the_pilot_are_drawn_only_for_a_signal(cluster_samples):
    result = sparker.detect(*cluster_samples, toys=2999)
    assert result.p_value <= 1 / 3000 and (result.toys, len(result.statistics)) == (2999, 1000)
    assert sparker.detect(cluster_samples[0], cluster_samples[1][:400], toys=10**7).toys == 999


def test_sub_statistic_added_to_the_list_serves_detect_and_monitor(rng, monkeypatch):
    class DigitStatistic(SubStatistic):
        """An excess of rows whose fifth decimal digit is 7."""

        prior_weight = 0.1

        def __init__(self, features):
            self.is_selected = torch.as_tensor(features.get_column(0) * 1e5 % 10 // 1 == 7)

        @classmethod
        def from_features(cls, features):
            return cls(features)

        def compute_sums(self, labels):
            return labels.values_NT[self.is_selected].sum(0)

        def compute_log_ratio(self, sums):
            return sums - 15.0

    reference, batch = rng.normal(size=(1000, 2)), rng.normal(size=(100, 2))
    batch[:50, 0] = batch[:50, 0].round(4) + 7.5e-5

    def compute_p_values():
        check = sparker.Monitor(reference, toys=99).test(batch)
        return check.p_value, sparker.detect(reference, batch, toys=99).p_value

    assert min(compute_p_values()) > 0.05
    monkeypatch.setattr(mixture, "SUB_STATISTICS", (*mixture.SUB_STATISTICS, DigitStatistic))
    assert compute_p_values() == (0.01, 0.01)


@pytest.mark.parametrize(("column_count", "bucket_size"), [(1, 8), (2, 2), (9, 8), (60, 8), (0, 8)])
def test_compute_values_bucketed_labels_equal_expanded_labels(
    rng, draw_trips, monkeypatch, column_count, bucket_size
):
    monkeypatch.setattr(dense_clusters, "MIN_ROW_COUNT", 0)
    rows = rng.normal(size=(1100, column_count)) if column_count else draw_trips(1100)
    samples = admit(rows[:800], rows[800:])
    pool = PooledSample.from_samples(
        samples.reference, samples.inspected, None, 0, layout=samples.schema.layout
    )
    statistic = Engine(Settings()).build_statistic(pool, 0)
    labels = BucketPermutationNull(statistic, pool.labels, bucket_size, 0).sample_labels(250)
    expanded_NT = labels.values_BT[labels.bucket_N]
    expected = statistic.compute_values(expanded_NT)
    np.testing.assert_allclose(statistic.compute_values(labels), expected, atol=1e-4)
    np.testing.assert_allclose(
        statistic.compute_values(expanded_NT[:, :1]), expected[:1], atol=1e-4
    )
