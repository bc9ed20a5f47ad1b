"""The sequential Monte Carlo test of Besag and Clifford (1991).

Toys are drawn until h of them reach the observed statistic, and then p = h / toys drawn.
"""

from collections.abc import Callable

import numpy as np

from sparker.calibration.null_distributions import NullDistribution
from sparker.calibration.pvalues import (
    Calibration,
    build_fixed_combiner,
    compute_p_value,
    compute_tie_threshold,
    validate_finite,
)

PILOT_TOY_COUNT = 999
"""The toys that are drawn before the test may stop. The result keeps their values."""
STOPPING_HIT_COUNT = 50
MAX_REFINED_P_VALUE = 0.05
"""If the pilot gives a larger p-value, no more toys are drawn."""


def run_sequential_test(null: NullDistribution, max_toy_count: int) -> Calibration:
    """Compute the p-value from at most `max_toy_count` counted toys."""
    pilot = null.compute_pilot(min(max_toy_count, PILOT_TOY_COUNT))
    pilot_calibration = compute_p_value(pilot)
    is_complete = pilot_calibration.toy_count >= max_toy_count
    if is_complete or pilot_calibration.p_value > MAX_REFINED_P_VALUE:
        return pilot_calibration

    pilot_statistics = pilot_calibration.combined_statistics
    is_single_column = pilot.shape[1] == 1
    combine_columns: Callable[[np.ndarray], np.ndarray]
    if is_single_column:
        combine_columns, toy_count = np.ravel, pilot_calibration.toy_count
        hit_count = round(pilot_calibration.p_value * len(pilot)) - 1
    else:  # the pilot toys fix how columns are combined, so they cannot also be counted
        combine_columns, toy_count, hit_count = build_fixed_combiner(pilot[1:]), 0, 0
    observed = combine_columns(pilot[:1].astype(np.float64))
    threshold = float(compute_tie_threshold(observed)[0])

    exactness_threshold = threshold if is_single_column else -np.inf
    for batch in null.sample_statistics(max_toy_count - toy_count, exactness_threshold):
        hit_indices = np.flatnonzero(combine_columns(validate_finite(batch)) >= threshold)
        if hit_count + len(hit_indices) >= STOPPING_HIT_COUNT:
            toy_count += int(hit_indices[STOPPING_HIT_COUNT - hit_count - 1]) + 1
            return Calibration(STOPPING_HIT_COUNT / toy_count, toy_count, pilot_statistics, pilot)
        toy_count += len(batch)
        hit_count += len(hit_indices)
    return Calibration((1 + hit_count) / (1 + toy_count), toy_count, pilot_statistics, pilot)
