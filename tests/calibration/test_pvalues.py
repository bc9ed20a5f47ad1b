import numpy as np
import pytest
from scipy.stats import beta, norm

from sparker.calibration.power import estimate_power
from sparker.calibration.pvalues import (
    apply_e_value_bound,
    combine_columns,
    compute_p_value,
    compute_z_score,
)


def test_compute_p_value_counts_the_observed_sample_and_ties():
    assert compute_p_value(np.array([[2.0], [1.0], [3.0], [2.0 - 1e-7], [0.0]])).p_value == 3 / 5
    assert compute_p_value(np.zeros((100, 3))).p_value == 1


def test_combine_columns_averages_min_and_mean_log_p():
    table = np.array([[3.0, 1.0], [4.0, 2.0], [2.0, 4.0], [1.0, 3.0]])
    log_p = np.log([2 / 4, 4 / 4])
    assert combine_columns(table)[0] == pytest.approx(-log_p.min() / 2 - log_p.mean() / 2)


def test_compute_p_value_extreme_value_in_one_column_ranks_first(rng):
    table = rng.normal(size=(1000, 7))
    table[0] = [50, 0, 0, 0, 0, 0, 0]
    assert compute_p_value(table).p_value <= 0.002


@pytest.mark.parametrize("seed", range(5))
def test_compute_p_value_over_all_choices_of_observed_row_is_valid(seed):
    table = np.random.default_rng(seed).normal(size=(60, 4)).round(seed)
    p_values = np.array(
        [compute_p_value(np.roll(table, -row, axis=0)).p_value for row in range(60)]
    )
    assert all((p_values <= level).mean() <= level for level in np.arange(1, 61) / 60)


def test_compute_p_value_nan_statistic_raises():
    with pytest.raises(FloatingPointError):
        compute_p_value(np.array([[np.nan], [1.0], [2.0]]))


def test_compute_z_score_is_one_sided_and_finite():
    assert compute_z_score(0.02, 999) == pytest.approx(norm.isf(0.02))
    assert -4 < compute_z_score(1.0, 999) < compute_z_score(0.999, 999)


def test_estimate_power_returns_clopper_pearson_interval():
    estimate = estimate_power([0.05] * 30 + [0.051] * 70, 0.05, 0.68)
    assert estimate.power == 0.3
    assert estimate.interval == pytest.approx((beta.ppf(0.16, 30, 71), beta.ppf(0.84, 31, 70)))


@pytest.mark.parametrize(
    ("observed", "log_e_value", "expected_p_value"),
    [(9, 20, np.exp(-20)), (9, 1, 0.25), (9, np.nan, 0.25), (9, 1e4, 1e-300), (2.5, 20, 0.5)],
)
def test_apply_e_value_bound_lowers_only_the_smallest_counted_p(
    observed, log_e_value, expected_p_value
):
    counted = compute_p_value(np.array([[observed], [1.0], [2.0], [3.0]]))
    calibration = apply_e_value_bound(counted, lambda: log_e_value)
    assert calibration.p_value == pytest.approx(expected_p_value, rel=1e-9, abs=0)
    assert calibration.is_bound == (expected_p_value < 0.25)


@pytest.mark.parametrize("p_value", [1e-7, 1e-17, 1e-300])
def test_compute_z_score_tiny_p_is_exact(p_value):
    assert compute_z_score(p_value, 999) == pytest.approx(norm.isf(p_value))
