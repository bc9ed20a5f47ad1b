"""Sums of each toy's labels over sets of rows, or over the bins of partitions of the rows."""

from functools import cached_property, reduce
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from sparker.core.progress import iterate_slices
from sparker.models.ops.chunking import BLOCK_ENTRIES, MAX_HEAP_ENTRIES, get_elementwise_chunk_size
from sparker.models.ops.factored import FactoredLabels, LabelMatrix
from sparker.models.ops.matmul import compute_int8_product

MIN_CHUNK_ROWS, SET_CHUNK_ROWS = 4096, 7680
MAX_ONE_HOT_BINS, MAX_ONE_HOT_TOTAL_BINS = 20, 128
"""Up to this many bins per partition, or in total, a one-hot product beats `embedding_bag`."""


def accumulate_sums_(sums: Tensor, axis: int) -> Tensor:
    """Return `cumsum_` along a short leading axis. On a CPU, a loop is faster."""
    if not sums.is_cpu:
        return sums.cumsum_(axis)
    for previous, current in pairwise(sums.unbind(axis)):
        current.add_(previous)
    return sums


class SetCounter:
    """Row `rows_E[i]` is a member of set `sets_E[i]`. The cost is linear in the memberships."""

    def __init__(
        self, rows_E: np.ndarray, sets_E: np.ndarray, set_count: int, device: torch.device
    ) -> None:
        self.rows_E, self.sets_E, self.set_count, self.device = rows_E, sets_E, set_count, device

    @cached_property
    def _bags(self) -> list[tuple[Tensor, ...]]:
        """The rows of each chunk, their positions sorted by set, and each set's offset."""
        is_used_N, set_count = np.bincount(self.rows_E) > 0, self.set_count
        used_rows, positions_E = np.flatnonzero(is_used_N), (is_used_N.cumsum() - 1)[self.rows_E]
        chunks_E, indices_E = np.divmod(positions_E, SET_CHUNK_ROWS)
        keys_E = chunks_E * set_count + self.sets_E
        chunk_count = -(-len(used_rows) // SET_CHUNK_ROWS)
        counts_KS = np.bincount(keys_E, minlength=chunk_count * set_count).reshape(-1, set_count)
        indices_E = indices_E[np.argsort(keys_E, kind="stable")]
        return [
            tuple(torch.as_tensor(array, dtype=torch.int32, device=self.device) for array in arrays)
            for arrays in zip(
                np.split(used_rows, SET_CHUNK_ROWS * np.arange(1, chunk_count)),
                np.split(indices_E, counts_KS.sum(1).cumsum()[:-1]),
                counts_KS.cumsum(1) - counts_KS,
                strict=True,
            )
        ]

    @cached_property
    def _memberships(self) -> list[Tensor]:
        return [torch.as_tensor(array, device=self.device) for array in (self.rows_E, self.sets_E)]

    def __call__(self, labels_NT: LabelMatrix) -> Tensor:
        """Return the sums of boolean or fractional labels as float32, shape (sets, T)."""
        rows_E, sets_E = self._memberships
        if isinstance(labels_NT, FactoredLabels):
            return labels_NT[rows_E].count_bins(sets_E[:, None], self.set_count).float()
        if labels_NT.shape[1] == 1:  # this needs no sorted memberships
            sums_S1 = labels_NT.new_zeros(self.set_count, 1, dtype=torch.float32)
            sums_S1[:, 0].index_add_(0, sets_E, labels_NT[:, 0].float().index_select(0, rows_E))
            return sums_S1
        if labels_NT.dtype == torch.bool:
            labels_NT = labels_NT.view(torch.int8)
        sums = (
            embedding_bag(
                indices,
                labels_NT.index_select(0, rows).float(),
                offsets,
                mode="sum",
            )
            for rows, indices, offsets in self._bags
        )
        return reduce(Tensor.add_, sums)


class BinCounter:
    """`bins_NK` holds each row's bin index in each of K partitions of `bin_count` bins."""

    def __init__(self, bins_NK: Tensor, bin_count: int, dtype: torch.dtype) -> None:
        self.bins_NK, self.bin_count, self.dtype = bins_NK, bin_count, dtype
        self.total_bin_count = bins_NK.shape[1] * bin_count

    def __call__(self, labels_NT: LabelMatrix) -> Tensor:
        """Return the sums, shape (K · bin_count, T). Labels may be boolean or fractional."""
        if isinstance(labels_NT, FactoredLabels):
            return labels_NT.count_bins(self.bins_NK, self.bin_count).to(self.dtype)
        toy_count = labels_NT.shape[1]
        if toy_count == 1 and labels_NT.dtype == torch.bool:
            return self._count_selected_rows(labels_NT)
        sums = labels_NT.new_zeros(self.total_bin_count, toy_count, dtype=self.dtype)
        if labels_NT.dtype == torch.bool:
            labels_NT = labels_NT.view(torch.int8)
        if self.bin_count <= MAX_ONE_HOT_BINS or self.total_bin_count <= MAX_ONE_HOT_TOTAL_BINS:
            self._add_one_hot_products(labels_NT, sums.view(-1, self.bin_count, toy_count))
            return sums
        for chunk, row_indices, offsets in self._bags:
            sums += embedding_bag(row_indices, labels_NT[chunk].to(self.dtype), offsets, mode="sum")
        return sums

    def _count_selected_rows(self, mask_N1: Tensor) -> Tensor:
        """Count one column of labels, which needs no sorted bins."""
        counts_BK = mask_N1.new_zeros(self.bin_count, self.bins_NK.shape[1], dtype=torch.int32)
        chunk_size = get_elementwise_chunk_size(4 * counts_BK.shape[1], mask_N1.device)
        for rows in iterate_slices(len(mask_N1), chunk_size):
            bins_NK = self.bins_NK[rows].long()
            counts_BK.scatter_add_(0, bins_NK, mask_N1[rows].int().expand_as(bins_NK))
        return counts_BK.T.reshape(-1, 1).to(self.dtype)

    @cached_property
    def _bins_KN(self) -> Tensor:
        return self.bins_NK.to(torch.int8).T.contiguous()

    @cached_property
    def _bags(self) -> list[tuple[slice, Tensor, Tensor]]:
        chunks = iterate_slices(len(self.bins_NK), max(MIN_CHUNK_ROWS, self.total_bin_count))
        return [(chunk, *self._build_bags(self.bins_NK[chunk])) for chunk in chunks]

    def _build_bags(self, bins_NK: Tensor) -> tuple[Tensor, Tensor]:
        """Return the row indices sorted by bin, and each bin's offset, for `embedding_bag`."""
        partition_count = bins_NK.shape[1]
        # NumPy's stable sort is a radix sort for int16.
        dtype = torch.int16 if self.total_bin_count < 2**15 else torch.int32
        partitions = torch.arange(partition_count, device=bins_NK.device, dtype=dtype)
        bins = (bins_NK.to(dtype) + self.bin_count * partitions).flatten().numpy(force=True)
        counts = np.bincount(bins, minlength=self.total_bin_count)
        row_indices = np.argsort(bins, kind="stable") // partition_count
        return (
            bins_NK.new_tensor(row_indices, dtype=torch.int32),
            bins_NK.new_tensor(counts.cumsum() - counts, dtype=torch.int32),
        )

    def _add_one_hot_products(self, labels_NT: Tensor, sums_KBT: Tensor) -> None:
        bin_indices = torch.arange(self.bin_count, device=sums_KBT.device, dtype=torch.int8)
        rows_per_chunk = 2 * MAX_HEAP_ENTRIES // max(1024, labels_NT.shape[1])
        for rows in iterate_slices(len(labels_NT), rows_per_chunk):
            labels = labels_NT[rows]
            partitions_per_chunk = 2 * BLOCK_ENTRIES // self.bin_count // len(labels)
            for partitions in iterate_slices(len(sums_KBT), partitions_per_chunk):
                bins = self._bins_KN[partitions, None, rows]
                one_hot = bins.new_empty(len(bins), self.bin_count, len(labels))
                torch.eq(bins, bin_indices[:, None], out=one_hot)
                sums = compute_int8_product(one_hot.flatten(0, 1), labels, self.dtype)
                sums_KBT[partitions] += sums.unflatten(0, one_hot.shape[:2])
