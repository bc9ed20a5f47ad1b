import numpy as np
import pytest

import sparker
from sparker.calibration.group_sizes import match_group_sizes


def test_match_group_sizes_common_sizes_keep_all_rows(rng):
    groups = [np.arange(count).repeat(rng.integers(1, 4, count)) for count in (400, 100)]
    assert all(mask.all() for mask in match_group_sizes(groups, rng))


@pytest.mark.parametrize(
    "signal_group_sizes",
    [np.arange(20, 32), np.full(60, 25), np.full(12, 1), np.full(60, 2)],
    ids=str,
)
def test_detect_groups_of_a_size_that_the_reference_lacks_are_found(rng, signal_group_sizes):
    reference_groups = np.arange(500).repeat(rng.integers(4, 8, 500))
    sizes = np.r_[signal_group_sizes, rng.integers(4, 8, 100)]
    inspected = rng.normal(size=(sizes.sum(), 2))
    inspected[: signal_group_sizes.sum()] += 50
    result = sparker.detect(
        rng.normal(size=(len(reference_groups), 2)),
        inspected,
        reference_groups=reference_groups,
        inspected_groups=1000 + np.arange(len(sizes)).repeat(sizes),
        toys=99,
    )
    assert result.p_value <= 0.01
