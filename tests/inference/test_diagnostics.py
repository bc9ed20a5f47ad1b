import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.metrics import pairwise_distances_argmin

import sparker
from sparker.inference import diagnostics
from sparker.models.ops.transforms import FeatureTransform


@pytest.mark.parametrize("column_count", [1, 3, 40])
def test_project_principal_components_matches_scikit_learn(rng, column_count):
    points = rng.normal(5, 1 / np.arange(1, column_count + 1), (500, column_count))
    expected = PCA(min(2, column_count)).fit_transform(points)
    projection = diagnostics.project_principal_components(torch.from_numpy(points))
    np.testing.assert_allclose(abs(projection), abs(expected), atol=1e-3)


@pytest.mark.parametrize("column_count", [2, 40])
def test_find_nearest_rows_in_chunks_matches_scikit_learn(rng, monkeypatch, column_count):
    monkeypatch.setattr(diagnostics, "CACHE_ENTRIES", 1000)
    rows = rng.normal(100, np.geomspace(0.1, 100, column_count), (1006, column_count))
    transform = FeatureTransform.fit_standardisation(rows, torch.device("cpu"))
    points = rows / transform.spread.numpy()
    expected = pairwise_distances_argmin(points[:6], points[6:])
    nearest_indices = diagnostics.find_nearest_rows(rows[:6], rows[6:], transform)
    np.testing.assert_array_equal(nearest_indices, expected)


@pytest.mark.parametrize(("candidate_count", "expected"), [(9, [4, 5, 3]), (2, [1, 0, 1])])
def test_find_nearest_rows_of_equal_queries_are_distinct(candidate_count, expected):
    rows = np.arange(9.0)[:, None]
    transform = FeatureTransform.fit_standardisation(rows, torch.device("cpu"))
    queries, candidates = np.full((3, 1), 4.2), rows[:candidate_count]
    assert diagnostics.find_nearest_rows(queries, candidates, transform).tolist() == expected


def test_diagnostics_excess_lists_its_column_and_nearest_reference_rows(rng):
    reference, inspected = rng.normal(size=(1500, 20)), rng.normal(size=(400, 20))
    inspected[:70, 13] = rng.normal(1.5, 0.03, 70)
    result = sparker.detect(reference, inspected, toys=99)
    component = result.diagnostics["components"][0]
    assert component["columns"][0]["index"] == 13
    assert "Excess at column 13 = 1.5" in str(result)
    assert len(component["rows"][0]) == diagnostics.PREVIEW_ROW_COUNT
    for member, neighbour in zip(*component["rows"], strict=True):
        assert member["values"][0] == inspected[member["row"], 13]
        distances = np.linalg.norm(reference - inspected[member["row"]], axis=1)
        assert neighbour["row"] in distances.argsort()[:3]
