"""The rank of each value among K quantiles of its column: twice the mid-rank, from 0 to 2 K."""

import torch
from torch import Tensor

BUCKET_COUNT, BUCKETS_PER_OCTAVE = 1024, 36
LOG2_LINEAR_RANGE = -8
"""Buckets are logarithmic in |value| + 2 ** LOG2_LINEAR_RANGE, and so linear near 0."""


def compute_exact_ranks(standardised_ND: Tensor, quantiles_DK: Tensor) -> Tensor:
    """Return the number of quantiles < each value, plus the number of quantiles <= it."""
    values_DN = standardised_ND.T.contiguous()
    less = torch.searchsorted(quantiles_DK, values_DN, out_int32=True)
    less_or_equal = torch.searchsorted(quantiles_DK, values_DN, out_int32=True, right=True)
    return (less + less_or_equal).T


def _compute_buckets(standardised: Tensor) -> Tensor:
    """Return each value's bucket index. A bucket's width is 2% of its distance from 0."""
    octaves = standardised.abs().add_(2.0**LOG2_LINEAR_RANGE).log2_()
    offsets = octaves.mul_(BUCKETS_PER_OCTAVE).add_(-LOG2_LINEAR_RANGE * BUCKETS_PER_OCTAVE)
    offsets.round_().clamp_(max=BUCKET_COUNT // 2 - 1)
    return offsets.copysign_(standardised).add_(BUCKET_COUNT // 2).long()


class RankTable:
    """A lookup table for `compute_exact_ranks` that treats the values of a bucket as ties."""

    def __init__(self, quantiles_DK: Tensor) -> None:
        counts = quantiles_DK.new_zeros(len(quantiles_DK), BUCKET_COUNT, dtype=torch.int16)
        counts.scatter_add_(1, _compute_buckets(quantiles_DK), counts.new_ones(quantiles_DK.shape))
        self.table_BD = (2 * counts.cumsum(1, dtype=counts.dtype) - counts).T.contiguous()

    def __call__(self, standardised_ND: Tensor) -> Tensor:
        """Return the ranks, shape (N, D)."""
        return self.table_BD.gather(0, _compute_buckets(standardised_ND.float()))
