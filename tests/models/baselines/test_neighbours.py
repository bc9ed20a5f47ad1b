import math

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors


def test_knn_distance_fourth_neighbour_matches_direct_search(build_case):
    case = build_case("knn_distance")
    distances, _ = NearestNeighbors().fit(case.reference).kneighbors(case.inspected, 4)
    assert case.values[2] / len(case.pool.rows) == pytest.approx(distances[:, 3].mean(), rel=1e-3)


def test_knn_test_four_neighbours_matches_direct_search(build_case):
    case = build_case("knn_test")
    points = np.vstack([case.reference[: len(case.inspected)], case.inspected])
    signs = np.repeat([-1, 1], len(case.inspected))
    _, neighbours = NearestNeighbors().fit(points).kneighbors(None, 4)
    expected = (signs[neighbours] * signs[:, None]).sum() / math.sqrt(1 + len(points))
    assert case.values[1] == pytest.approx(expected)
