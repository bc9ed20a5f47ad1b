import numpy as np
import pytest
from scipy.stats import binom, norm

from sparker.calibration.sequential import PILOT_TOY_COUNT, STOPPING_HIT_COUNT, run_sequential_test
from sparker.core.progress import iterate_slices


class GaussianNull:
    """A `NullDistribution` whose columns are independent standard normal variables."""

    def __init__(self, observed, rng):
        self.observed, self.rng = observed, rng

    def compute_pilot(self, toy_count):
        return np.vstack([self.observed, self.rng.normal(size=(toy_count, len(self.observed)))])

    def sample_statistics(self, toy_count, threshold):
        for batch in iterate_slices(toy_count, 700):
            yield self.rng.normal(size=(batch.stop - batch.start, len(self.observed)))


@pytest.mark.parametrize("column_count", [1, 3])
def test_sequential_test_without_signal_is_uniform_and_stops_early(rng, column_count):
    trial_count = 2000
    calibrations = [
        run_sequential_test(GaussianNull(rng.normal(size=column_count), rng), 49_999)
        for _ in range(trial_count)
    ]
    p_values = np.array([calibration.p_value for calibration in calibrations])
    for level in (0.002, 0.01, 0.05, 0.3):
        low, high = binom.interval(0.998, trial_count, level)
        assert low <= (p_values <= level).sum() <= high
    assert np.mean([calibration.toy_count for calibration in calibrations]) < 2 * PILOT_TOY_COUNT


@pytest.mark.parametrize("observed", [[9], [9, 0, 0]], ids=str)
def test_sequential_test_strong_signal_draws_all_toys_and_stores_the_pilot(rng, observed):
    calibration = run_sequential_test(GaussianNull(observed, rng), 49_999)
    assert (calibration.p_value, calibration.toy_count) == (1 / 50_000, 49_999)
    assert len(calibration.combined_statistics) == 1 + PILOT_TOY_COUNT


def test_sequential_test_early_stop_returns_hits_over_toy_count(rng):
    calibration = run_sequential_test(GaussianNull([2.5], rng), 10**6)
    assert calibration.p_value == STOPPING_HIT_COUNT / calibration.toy_count
    assert calibration.p_value == pytest.approx(norm.sf(2.5), rel=0.4)
