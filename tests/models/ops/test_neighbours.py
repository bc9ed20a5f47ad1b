import pytest
import torch

from sparker.models.ops.neighbours import NeighbourIndex
from sparker.models.ops.selection import compute_ranks


@pytest.mark.parametrize("dimension", [2, 9, 100])
def test_neighbour_index_each_representation_approximates_exact_search(rng, device, dimension):
    points = torch.tensor(rng.normal(size=(5000, dimension)), device=device).float()
    expected = torch.cdist(points[:50].double(), points.double()).square().float()
    index, tolerances = NeighbourIndex.from_points(points), {"rtol": 1e-2, "atol": 1e-4}
    torch.testing.assert_close(index[:50].compute_squared_distances(index), expected, **tolerances)

    squared_distances, neighbours = index[:50].find_nearest(index, 20)
    torch.testing.assert_close(squared_distances, expected.gather(1, neighbours), **tolerances)
    assert neighbours[:, 0].tolist() == list(range(50))
    recall = (compute_ranks(expected).gather(1, neighbours) < 20).float().mean()
    assert recall > 0.93
