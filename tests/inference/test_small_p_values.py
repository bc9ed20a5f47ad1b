"""The e-value bound applies only where it has a proof."""

import numpy as np
import pytest

import sparker


def test_detect_strong_cluster_gives_a_labelled_bound(cluster_result, tmp_path):
    assert cluster_result.z > 5 and cluster_result.toys == 199
    assert "The bound is from an e-value." in str(cluster_result)
    assert sparker.load(cluster_result.save(tmp_path)).z == cluster_result.z


@pytest.mark.parametrize(
    "options",
    [
        {"reference_weights": np.linspace(1, 2, 1500)},
        {"reference_groups": np.arange(1500) // 2, "inspected_groups": 1000 + np.arange(440) // 2},
        {"expected": 400, "expected_uncertainty": 5},
        {"model": "energy", "expected": 200},
    ],
    ids=lambda options: "-".join(options),
)
def test_detect_without_a_proof_keeps_the_counted_p_value(cluster_samples, options):
    assert sparker.detect(*cluster_samples, toys=19, **options).p_value == 0.05
