import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist


def compute_unbiased_mmd(case, metric, scale):
    """Return MMD² for the kernel exp(-metric / scale)."""

    def evaluate_kernel(left, right):
        return np.exp(-cdist(left, right, metric) / scale)

    within = sum(
        (evaluate_kernel(points, points).sum() - len(points)) / (len(points) * (len(points) - 1))
        for points in (case.reference, case.inspected)
    )
    return within - 2 * evaluate_kernel(case.reference, case.inspected).mean()


def test_energy_one_column_matches_scipy(build_case):
    case = build_case("energy", column_count=1)
    distance = stats.energy_distance(case.reference[:, 0], case.inspected[:, 0])
    assert case.values[0] == pytest.approx(case.size_factor * distance**2)


def test_mmd_each_bandwidth_matches_unbiased_estimator(build_case):
    case = build_case("mmd")
    bandwidths = case.statistic.bandwidths
    laplace = [compute_unbiased_mmd(case, "cityblock", width) for width in bandwidths[1]]
    gaussian = [compute_unbiased_mmd(case, "sqeuclidean", width**2) for width in bandwidths[2]]
    np.testing.assert_allclose(case.values, case.size_factor * np.r_[laplace, gaussian], atol=1e-6)


def test_nystrom_each_width_matches_scikit_learn(build_case):
    case = build_case({"name": "nystrom", "centres": 12})
    for width, value in zip(case.statistic.widths, case.values, strict=True):
        reference_mean = case.compute_nystroem_features(case.reference, width).mean(0)
        inspected_mean = case.compute_nystroem_features(case.inspected, width).mean(0)
        expected = case.size_factor * ((reference_mean - inspected_mean) ** 2).sum()
        assert value == pytest.approx(expected, rel=1e-2)
