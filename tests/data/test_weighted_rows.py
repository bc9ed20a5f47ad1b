import numpy as np
import pytest
from scipy.stats import ks_2samp

from sparker.data.weighted_rows import WeightedRows, compute_ks_distance, sort_column


@pytest.mark.parametrize("decimals", [0, 6])
@pytest.mark.parametrize("shift", [-0.5, 0.5])
def test_compute_ks_distance_integer_weights_match_scipy_on_repeated_rows(rng, decimals, shift):
    samples = rng.normal(shift, size=70).round(decimals), rng.normal(size=300).round(decimals)
    weights = [rng.integers(1, 4, len(values)) for values in samples]
    expected = ks_2samp(*map(np.repeat, samples, weights)).statistic
    assert compute_ks_distance(*map(sort_column, samples, weights)) == pytest.approx(expected)


def test_sort_column_negative_weight_cancels_a_row_and_nan_is_omitted():
    column = sort_column(np.array([9, 1, np.nan, 9, 3]), np.array([1.0, 1, 5, -1, 1]))
    assert column.compute_mean() == 2
    assert column.compute_quantiles([0.1, 0.9]) == [1, 3]


def test_sample_rows_signed_weights_keep_the_mean(rng):
    rows = rng.uniform(size=(50_000, 1))
    sample = WeightedRows(rows, 3 * rows[:, 0] - 0.5).sample_rows(5000)
    assert np.average(sample.rows[:, 0], weights=sample.weights) == pytest.approx(0.75, abs=0.02)
