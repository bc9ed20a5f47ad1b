"""Vector quantization of the rows, which reduces a toy's labels to one count per cell."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sparker.models.ops.chunking import map_rows
from sparker.models.ops.distance import compute_row_moments_
from sparker.models.ops.factored import CountMatrix, FactoredLabels, LabelMatrix
from sparker.models.ops.histogram import BinCounter
from sparker.models.ops.matmul import INT8_MAX, has_fast_int8_product
from sparker.models.ops.neighbours import NeighbourIndex
from sparker.models.ops.selection import sort_ascending

CELLS_PER_DIMENSION = 512
ROWS_PER_CELL, MAX_CELLS_FROM_ROWS = 48, 4096
"""A large sample gets one cell per `ROWS_PER_CELL` rows if that exceeds its dimension's count."""
MAX_CELLS, MAX_UNMERGED_ROWS = 2**15, 2**18
MAX_CELL_FACTOR = 3  # for weighted rows


def compute_cell_limit(row_count: int, dimension: int) -> int:
    """Return the maximum number of cells for `row_count` points of the given `dimension`."""
    count_from_dimension = CELLS_PER_DIMENSION * dimension
    if row_count <= min(MAX_UNMERGED_ROWS, count_from_dimension):
        return row_count
    count_from_rows = min(row_count // ROWS_PER_CELL, MAX_CELLS_FROM_ROWS)
    return min(MAX_CELLS, max(count_from_dimension, count_from_rows))


def _narrow_counts(counts: Tensor) -> Tensor:
    """Convert counts to int8 if they fit and the device has a faster product for that type."""
    is_useful = counts.is_cuda or has_fast_int8_product()
    return counts.to(torch.int8) if is_useful and counts.max() <= INT8_MAX else counts


@dataclass(frozen=True)
class VectorQuantization:
    """A partition of the rows into cells, which keep the random order of the rows."""

    points_CD: Tensor
    """One representative row of each cell or, after `move_to_centroids`, the mean of its rows."""
    counts_C: Tensor
    cell_index_N: Tensor

    @classmethod
    def from_distinct_points(cls, points_ND: Tensor) -> Self:
        """Make one cell per distinct point, which is lossless."""
        row_count, dimension = points_ND.shape
        # A projection with rationally independent weights serves as a hash of each row.
        weights = points_ND.new_tensor(np.cos(np.arange(dimension) + 1.0), dtype=torch.float64)
        keys = map_rows(lambda points: (points * weights).sum(1), points_ND, weights.device)
        row_indices = torch.arange(row_count, device=keys.device)
        if sort_ascending(keys).diff().all():
            return cls(points_ND, points_ND.new_ones(row_count), row_indices)
        keys, key_indices = keys.unique(return_inverse=True)
        first_rows = key_indices.new_full((len(keys),), row_count)
        first_rows.scatter_reduce_(0, key_indices, row_indices, "amin")
        return cls._from_representatives(points_ND, first_rows[key_indices])

    @classmethod
    def from_covering(
        cls,
        points_ND: Tensor,
        neighbour_index: NeighbourIndex,
        isolation_N: Tensor,
        rng: np.random.Generator,
        rows_per_effective_row: float = 1.0,
    ) -> Self:
        """Make at most `compute_cell_limit` Voronoi cells around sampled rows.

        Half of those rows are sampled uniformly, and half with weights `isolation_N`².
        Weighted rows get the resolution of as many unweighted rows as their effective size.
        """
        cell_limit = compute_cell_limit(*points_ND.shape)
        cell_limit = math.ceil(cell_limit * min(rows_per_effective_row, MAX_CELL_FACTOR))
        cells = cls.from_distinct_points(points_ND)
        if len(cells.counts_C) <= cell_limit:
            return cells
        # The largest values of weight / Exp(1) are a weighted sample without replacement.
        keys = isolation_N.square() / isolation_N.new_tensor(rng.exponential(size=len(points_ND)))
        keys[: cell_limit // 2] = torch.inf
        sampled_rows = keys.topk(cell_limit).indices.sort().values
        nearest_N = neighbour_index.assign_nearest(neighbour_index[sampled_rows])
        return cls._from_representatives(points_ND, sampled_rows[nearest_N])

    @classmethod
    def from_grid(cls, points_ND: Tensor, spacing: float) -> Self:
        """Make one cell per occupied box of a regular grid."""
        return cls.from_distinct_points((points_ND / spacing).round()).move_to_centroids(points_ND)

    @classmethod
    def _from_representatives(cls, points_ND: Tensor, representative_N: Tensor) -> Self:
        rows, cell_index_N, counts_C = representative_N.unique(
            return_inverse=True, return_counts=True
        )
        return cls(points_ND[rows], counts_C.to(points_ND.dtype), cell_index_N)

    @cached_property
    def is_merged(self) -> bool:
        """False if cell i consists of exactly row i, for every i."""
        if self.cell_index_N.shape != self.counts_C.shape:
            return True
        return bool((self.cell_index_N.diff() != 1).any())

    def move_to_centroids(self, points_ND: Tensor) -> Self:
        """Return the same cells, each represented by the mean of its rows."""
        sums = torch.zeros_like(self.points_CD, dtype=torch.float64)
        sums.index_add_(0, self.cell_index_N, points_ND.double())
        return replace(self, points_CD=(sums / self.counts_C[:, None]).to(points_ND.dtype))

    def sum_by_cell(self, labels_NT: Tensor) -> Tensor:
        """Sum each toy's labels, or weights, over each cell: shape (C, T)."""
        return self._bin_counter(labels_NT) if self.is_merged else labels_NT.to(self.counts_C.dtype)

    def compute_moments_(self, kernels_FC: Tensor) -> Tensor:
        """Return Σ k and Σ k² over the rows, shape (2, F). May overwrite `kernels_FC`."""
        if not self.is_merged:
            return compute_row_moments_(kernels_FC)
        return torch.stack([kernels_FC @ self.counts_C, kernels_FC.square_() @ self.counts_C])

    def count_labels(self, labels_NT: LabelMatrix) -> CountMatrix:
        """Return `sum_by_cell` of boolean labels, in the form that is cheapest to multiply."""
        if not self.is_merged:
            return labels_NT
        if isinstance(labels_NT, FactoredLabels):
            (bucket_count, toy_count), cell_count = labels_NT.values_BT.shape, len(self.counts_C)
            if bucket_count * (cell_count + toy_count) < cell_count * toy_count:
                factors = labels_NT.factor_bin_counts(self.cell_index_N[:, None], cell_count)
                return replace(factors, counts_SB=_narrow_counts(factors.counts_SB))
        return _narrow_counts(self._bin_counter(labels_NT))

    @cached_property
    def _bin_counter(self) -> BinCounter:
        return BinCounter(self.cell_index_N[:, None], len(self.counts_C), self.counts_C.dtype)
