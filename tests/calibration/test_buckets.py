import numpy as np
import pytest
from scipy.stats import kstest

from sparker.calibration.buckets import BucketPermutationNull, create_permutation_null
from sparker.calibration.null_distributions import PermutationNull
from sparker.calibration.pooling import PooledSample
from sparker.calibration.sequential import run_sequential_test


class MeanStatistic:
    accepts_buckets = True

    def __init__(self, values_N):
        self.values_N = values_N

    def compute_values(self, labels):
        return (self.values_N @ labels.values_BT[labels.bucket_N])[:, None]


@pytest.mark.parametrize("bucket_size", [1, 4, 9, 70, 600])
def test_sample_labels_any_bucket_size_keeps_the_observed_labels_and_total(rng, bucket_size):
    labels_N = rng.random(3001) < 0.3
    null = BucketPermutationNull(None, labels_N, bucket_size, 0)
    bucket_N, values_BT = null.sample_labels(50, has_observed=True)
    labels_NT = values_BT[bucket_N]
    np.testing.assert_array_equal(labels_NT[:, 0], labels_N)
    assert (labels_NT.sum(0) == labels_N.sum()).all()
    assert len(np.unique(labels_NT, axis=1).T) > 40


def test_bucket_null_exchangeable_rows_give_uniform_p_values(rng):
    """The values depend on the row index, as the features of the first pooled rows do."""
    statistic = MeanStatistic(np.sort(rng.standard_cauchy(203)))
    p_values = []
    for seed in range(500):
        null = BucketPermutationNull(statistic, rng.permutation(203) < 59, 9, seed)
        p_values.append(run_sequential_test(null, 99).p_value)
    assert kstest(p_values, "uniform").pvalue > 0.01


@pytest.mark.parametrize(
    ("inspected_count", "expected", "has_groups", "null_class"),
    [
        (500, None, False, BucketPermutationNull),
        (100, None, False, PermutationNull),
        (500, 500.0, False, PermutationNull),
        (500, None, True, PermutationNull),
    ],
)
def test_create_permutation_null_uses_buckets_only_for_many_exchangeable_rows(
    inspected_count, expected, has_groups, null_class
):
    samples = np.zeros((2000, 1)), np.zeros((inspected_count, 1))
    groups = [np.arange(len(rows)) // 2 for rows in samples] if has_groups else None
    pool = PooledSample.from_samples(*samples, expected, 0, groups)
    assert type(create_permutation_null(MeanStatistic(None), pool, 0)) is null_class
