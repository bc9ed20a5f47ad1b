from types import SimpleNamespace

import numpy as np
import pytest

from sparker.calibration.escalation import list_stage_sizes, run_escalating_test


@pytest.mark.parametrize("threshold", [3e-2, 2e-3, 1e-5])
def test_escalating_test_uniform_p_value_reaches_the_threshold_at_most_at_its_rate(rng, threshold):
    def run_trial(exact_p_value):
        def run_test(toy_count):
            hit_count = rng.binomial(toy_count, exact_p_value)
            return SimpleNamespace(p_value=(1 + hit_count) / (1 + toy_count))

        return run_escalating_test(run_test, 19, threshold).p_value <= threshold

    # A larger exact p-value than 20 thresholds practically never reaches the threshold.
    rate = 20 * np.mean([run_trial(p) for p in np.linspace(0, 20 * threshold, 4000)])
    assert 0.5 < rate < 1
    assert all(run_trial(threshold / 100) for _ in range(5))


@pytest.mark.parametrize(("p_value", "stage_count"), [(0.003, 1), (1e-6, 1), (5e-5, 3)])
def test_escalating_test_first_stage_is_final_if_the_verdict_is_certain(p_value, stage_count):
    toy_counts = []

    def run_test(toy_count):
        toy_counts.append(toy_count)
        return SimpleNamespace(p_value=p_value)

    run_escalating_test(run_test, 999, 1e-4)
    assert toy_counts == list_stage_sizes(999, 1e-4)[:stage_count]
