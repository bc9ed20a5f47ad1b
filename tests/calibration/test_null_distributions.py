import numpy as np
import pytest

from sparker.calibration.null_distributions import PermutationNull, ResampledNull
from sparker.calibration.pooling import PooledSample, build_row_sampler, sample_labels
from sparker.calibration.pvalues import compute_p_value


class FunctionStatistic:
    """A `LabelStatistic` whose values are any function of the labels."""

    def __init__(self, pool, compute_values):
        self.pool, self.compute_values = pool, compute_values

    def sample_labels(self, toy_count, rng):
        return sample_labels(self.pool, rng, toy_count)


def build_pool(expected=None):
    """Pool the reference values 0 to 299 and the inspected values 300 to 399."""
    reference, inspected = np.split(np.arange(400.0)[:, None], [300])
    return PooledSample.from_samples(reference, inspected, expected, seed=1)


def collect_pilot_labels(pool, toy_count):
    null = PermutationNull(FunctionStatistic(pool, np.transpose), pool, seed=0)
    return null.compute_pilot(toy_count).T


def test_pooled_sample_is_shuffled_and_split_restores_the_order():
    pool = build_pool()
    assert 10 < pool.labels[:100].sum() < 40
    reference, inspected = pool.split_by_sample(pool.rows[:, 0])
    assert reference.tolist() == list(range(300))
    assert inspected.tolist() == list(range(300, 400))


def test_permutation_null_without_expected_keeps_the_sample_size():
    pool = build_pool()
    labels = collect_pilot_labels(pool, 500)
    assert labels.shape == (400, 501)
    np.testing.assert_array_equal(labels[:, 0], pool.labels)
    assert (labels.sum(0) == 100).all()


def test_permutation_null_with_expected_has_binomial_sample_sizes():
    sizes = collect_pilot_labels(build_pool(expected=75), 500)[:, 1:].sum(0)
    assert sizes.mean() == pytest.approx(400 * 0.2, abs=1.5)
    assert sizes.std() == pytest.approx(8, abs=1)


def test_permutation_null_calibrates_a_custom_statistic():
    pool = build_pool()
    inspected_mean = FunctionStatistic(pool, lambda labels: labels.T @ pool.rows / 100)
    statistics = PermutationNull(inspected_mean, pool, seed=0).compute_pilot(99)
    assert statistics[0, 0] == 349.5
    assert compute_p_value(statistics).p_value == 0.01


def test_resampled_null_shuffles_sorted_rows_and_draws_poisson_sizes():
    def sample_sorted_rows(rng, row_count):
        return np.sort(rng.random((row_count, 1)), axis=0)

    null = ResampledNull(None, sample_sorted_rows, build_pool(), expected=50, seed=0)
    pools = [pool for pool, _ in null.iterate_pools(200)]
    inspected_samples = [pool.rows[pool.labels] for pool in pools]
    sizes = np.array([len(rows) for rows in inspected_samples])
    assert np.concatenate(inspected_samples).mean() == pytest.approx(0.5, abs=0.01)
    assert {int((~pool.labels).sum()) for pool in pools} == {300}
    assert sizes.mean() == pytest.approx(50, abs=2)
    assert sizes.var() == pytest.approx(50, rel=0.3)


@pytest.mark.parametrize("expected", [None, 20])
def test_sample_labels_rows_of_a_group_share_their_label(rng, expected):
    groups = [np.sort(rng.integers(0, 25, 60)), np.sort(rng.integers(0, 8, 20))]
    pool = PooledSample.from_samples(np.zeros((60, 1)), np.ones((20, 1)), expected, 0, groups)
    labels = sample_labels(pool, rng, 50)
    for group in set(pool.groups):
        assert len(np.unique(labels[pool.groups == group], axis=0)) == 1
    assert (labels != pool.labels[:, None]).any(0).all()
    assert (labels.sum(0) == 20).all() == (expected is None)


def test_sample_labels_fixed_rows_stay_inspected_and_sizes_are_kept(rng):
    pool = build_pool(expected=75)
    is_fixed = pool.expand_inspected_mask(np.arange(100) < 10)
    labels = sample_labels(pool, rng, 20, is_fixed)
    assert sorted(pool.rows[is_fixed, 0]) == list(range(300, 310))
    assert labels[is_fixed].all()
    assert (labels.sum(0) == 100).all()


def test_build_row_sampler_draws_without_replacement(rng):
    row_sampler = build_row_sampler(np.arange(50)[:, None], np.arange(50, 80)[:, None])
    assert len(np.unique(row_sampler(rng, 70))) == 70
