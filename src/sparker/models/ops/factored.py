"""Labels and counts of toys that permute buckets of rows, stored as two small factors.

Array shapes in names: N rows, B buckets, T toys, F features, S sets, K partitions.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from sparker.core.progress import iterate_slices
from sparker.models.ops.chunking import get_elementwise_chunk_size, map_chunks
from sparker.models.ops.matmul import compute_int8_product, compute_product

SPARSE_COST = 8
"""The cost of one membership in a sparse product, in entries of a dense one."""


@dataclass(frozen=True, eq=False)
class FactoredCounts:
    """The matrix ``counts_SB @ values_BT``: each toy's inspected rows in S sets."""

    counts_SB: Tensor
    values_BT: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        """(S, T)."""
        return len(self.counts_SB), self.values_BT.shape[1]

    def sum_by_bucket(self, features_FS: Tensor) -> Tensor:
        """Return the sums of the sets' int8 features over the rows of each bucket, (F, B)."""
        return compute_int8_product(features_FS, self.counts_SB, self.values_BT.dtype)


@dataclass(frozen=True, eq=False)
class FactoredLabels:
    """The matrix ``values_BT[bucket_N]``. `values_BT` holds 0 and 1 as floats."""

    bucket_N: Tensor
    values_BT: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        """(N, T)."""
        return len(self.bucket_N), self.values_BT.shape[1]

    def __getitem__(self, rows: Any) -> Self:
        return type(self)(self.bucket_N[rows], self.values_BT)

    def sum_by_bucket(self, features_FN: Tensor) -> Tensor:
        """Return the sums of int8 features over the rows of each bucket, (F, B)."""
        bucket_count, dtype = len(self.values_BT), self.values_BT.dtype
        if features_FN.stride(0) < features_FN.stride(1):  # each row's features are contiguous
            sums_BF = self.values_BT.new_zeros(bucket_count, len(features_FN))
            chunk_size = get_elementwise_chunk_size(len(features_FN), features_FN.device)
            for rows in iterate_slices(len(self.bucket_N), chunk_size):
                sums_BF.index_add_(0, self.bucket_N[rows], features_FN.T[rows].to(dtype))
            return sums_BF.T

        def sum_chunk(features: slice) -> Tensor:
            values_FN = features_FN[features].to(dtype)
            sums_FB = values_FN.new_zeros(len(values_FN), bucket_count)
            return sums_FB.scatter_add_(1, self.bucket_N.expand_as(values_FN), values_FN)

        chunk_size = get_elementwise_chunk_size(4 * len(self.bucket_N), features_FN.device)
        return map_chunks(sum_chunk, len(features_FN), chunk_size)

    def factor_bin_counts(self, bins_NK: Tensor, bin_count: int) -> FactoredCounts:
        """Return the inspected rows in the bins of K partitions, as (K · bin_count, T)."""
        bucket_count, partition_count = len(self.values_BT), bins_NK.shape[1]
        counts = self.values_BT.new_zeros(bucket_count * bin_count, partition_count)
        chunk_size = get_elementwise_chunk_size(4 * partition_count, counts.device)
        for rows in iterate_slices(len(bins_NK), chunk_size):
            keys_NK = bins_NK[rows] + bin_count * self.bucket_N[rows, None]
            counts.scatter_add_(0, keys_NK, counts.new_ones(()).expand_as(keys_NK))
        counts_KCB = counts.view(bucket_count, bin_count, partition_count).permute(2, 1, 0)
        return FactoredCounts(counts_KCB.flatten(0, 1), self.values_BT)

    def count_bins(self, bins_NK: Tensor, bin_count: int) -> Tensor:
        """Return the product of `factor_bin_counts`, by a dense or a sparse multiplication."""
        if bin_count * len(self.values_BT) <= SPARSE_COST * len(bins_NK):
            counts_SB = self.factor_bin_counts(bins_NK, bin_count).counts_SB
            return compute_product(counts_SB, self.values_BT)
        sorted_KN, order_KN = bins_NK.T.long().contiguous().sort(stable=True)
        bins_KS = torch.arange(bin_count, device=bins_NK.device).repeat(len(sorted_KN), 1)
        offsets_KS = torch.searchsorted(sorted_KN, bins_KS)
        offsets_KS += torch.arange(len(sorted_KN), device=bins_NK.device)[:, None] * len(bins_NK)
        buckets = self.bucket_N[order_KN.flatten()]
        return embedding_bag(buckets, self.values_BT, offsets_KS.flatten(), mode="sum")


LabelMatrix = Tensor | FactoredLabels
CountMatrix = Tensor | FactoredLabels | FactoredCounts


def sum_features(features_FN: Tensor, counts_NT: CountMatrix, dtype: torch.dtype) -> Tensor:
    """Return the product of int8 features with labels or counts in any form, (F, T)."""
    if isinstance(counts_NT, Tensor):
        return compute_int8_product(features_FN, counts_NT, dtype)
    return compute_product(counts_NT.sum_by_bucket(features_FN), counts_NT.values_BT).to(dtype)
