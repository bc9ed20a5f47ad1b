import torch
from minisom import MiniSom
from scipy.spatial.distance import cdist

from sparker.models.baselines.som import SelfOrganizingMap


def test_self_organizing_map_quantization_error_matches_minisom(rng):
    rows = rng.normal(size=(1000, 3))
    minisom = MiniSom(5, 4, 3, random_seed=0)
    minisom.train(rows, 3000, random_order=True)
    prototypes = SelfOrganizingMap.from_points(torch.tensor(rows), 20).prototypes_CD
    assert cdist(rows, prototypes).min(1).mean() < 1.05 * minisom.quantization_error(rows)
