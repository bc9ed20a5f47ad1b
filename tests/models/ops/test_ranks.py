import torch

from sparker.models.ops.ranks import RankTable, compute_exact_ranks


def test_rank_table_with_ties_approximates_exact_ranks(rng, device):
    values = torch.tensor(rng.normal(size=(2000, 3)), device=device).float()
    values[:, 1].clamp_(min=0)
    quantiles = values[:128].T.sort().values.contiguous()
    actual, expected = RankTable(quantiles)(values), compute_exact_ranks(values, quantiles)
    assert (actual - expected).abs().float().mean() < 0.5
    assert (actual == expected)[values == 0].all()
