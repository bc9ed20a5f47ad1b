import pytest
import torch

from sparker.models.ops.histogram import BinCounter


@pytest.mark.parametrize(("partition_count", "bin_count"), [(1, 7), (30, 12), (3, 100), (1, 5000)])
def test_bin_counter_boolean_and_fractional_labels_match_index_add(
    rng, device, partition_count, bin_count
):
    bins_NK = torch.tensor(rng.integers(bin_count, size=(9000, partition_count)), device=device)
    weights = torch.tensor(rng.random((9000, 5)), device=device)
    counter = BinCounter(bins_NK, bin_count, torch.float64)
    zeros = weights.new_zeros(bin_count, 5)
    for labels in (weights, weights < 0.3):
        expected = [zeros.index_add(0, bins, labels.double()) for bins in bins_NK.T]
        torch.testing.assert_close(counter(labels), torch.cat(expected))
