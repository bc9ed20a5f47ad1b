import numpy as np
import pytest

from sparker.calibration.sensitivity import Staircase, Trial

MAX_TRIAL_COUNT, SPLIT_COUNT = 30, 24


def simulate_trials(staircase, true_row_count, rng):
    trials = []
    while len(trials) < MAX_TRIAL_COUNT and (row_count := staircase.select_next_row_count(trials)):
        power = staircase.compute_power_curve(np.array(row_count / true_row_count), slope=3)
        trials.append(Trial(row_count, row_count, rng.binomial(SPLIT_COUNT, power) / SPLIT_COUNT))
    return trials


@pytest.mark.parametrize(("true_row_count", "target_power"), [(4, 0.5), (300, 0.5), (40, 0.9)])
def test_staircase_recovers_the_true_row_count(rng, true_row_count, target_power):
    staircase = Staircase(30, 1000, target_power, alpha=0.05)
    trials = simulate_trials(staircase, true_row_count, rng)
    assert len(trials) == MAX_TRIAL_COUNT
    assert staircase.fit_row_count(trials, 0.95).rows == pytest.approx(true_row_count, rel=0.15)


def test_staircase_true_row_count_above_maximum_stops_without_estimate(rng):
    staircase = Staircase(30, 1000, power=0.5, alpha=0.05)
    trials = simulate_trials(staircase, 9000, rng)
    assert len(trials) < MAX_TRIAL_COUNT
    assert staircase.fit_row_count(trials, 0.95).rows is None
