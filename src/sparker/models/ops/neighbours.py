"""Preprocessed points for repeated distance and nearest-neighbour queries."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from sparker.core.progress import iterate_slices
from sparker.models.ops.chunking import get_chunk_size, map_chunks, map_rows
from sparker.models.ops.distance import MAX_LOW_DIMENSION, compute_squared_distances
from sparker.models.ops.matmul import QuantizedMatrix, compute_int8_product, compute_product
from sparker.models.ops.selection import (
    compute_run_maxima,
    find_smallest,
    select_approximate_smallest,
)

RUNS_PER_NEIGHBOUR = 16
MIN_QUERY_CHUNK_SIZE = 256
MIN_QUANTIZED_DIMENSION = 48
"""From this dimension on, int8 quantization changes a distance by about 0.1%."""


@dataclass(frozen=True)
class NeighbourIndex:
    """Points in the representation that makes their squared distances cheapest to compute."""

    values: Tensor
    """x up to `MAX_LOW_DIMENSION`; int8 from `MIN_QUANTIZED_DIMENSION`; else (x, |x|², 1)."""
    scales_N2: Tensor | None = None
    """The quantization step and |x|² of each point, if `values` is int8."""

    @classmethod
    def from_points(cls, points_ND: Tensor) -> Self:
        """Build the index of `points_ND`."""
        if points_ND.shape[1] <= MAX_LOW_DIMENSION:
            return cls(points_ND)
        if points_ND.shape[1] < MIN_QUANTIZED_DIMENSION:
            squared_norms = torch.linalg.vector_norm(points_ND, dim=1, keepdim=True).square_()
            return cls(torch.cat([points_ND, squared_norms, torch.ones_like(squared_norms)], dim=1))
        scales = []

        def quantize_points(points: Tensor) -> Tensor:
            integers, steps = QuantizedMatrix.from_matrix(points)
            norms = torch.linalg.vector_norm(integers.to(steps.dtype), dim=1, keepdim=True)
            scales.append(torch.cat([steps, (norms * steps).square_()], dim=1))
            return integers

        values = map_rows(quantize_points, points_ND, points_ND.device)
        return cls(values, torch.cat(scales))

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the distances."""
        return (self.values if self.scales_N2 is None else self.scales_N2).dtype

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> Self:
        scales = None if self.scales_N2 is None else self.scales_N2[rows]
        return type(self)(self.values[rows], scales)

    def __add__(self, other: Self) -> Self:
        """Concatenate two indices."""
        values = torch.cat([self.values, other.values])
        if self.scales_N2 is None or other.scales_N2 is None:
            return type(self)(values)
        return type(self)(values, torch.cat([self.scales_N2, other.scales_N2]))

    def compute_squared_distances(self, other: Self) -> Tensor:
        """Return d², shape (len(self), len(other)). Rounding can make it slightly negative."""
        left, right = self.values, other.values
        if self.scales_N2 is not None and other.scales_N2 is not None:
            left_steps, left_squared_norms = self.scales_N2.T
            right_steps, right_squared_norms = other.scales_N2.T.contiguous()
            squared = compute_int8_product(left, right.T, self.dtype).mul_(right_steps)
            torch.addcmul(right_squared_norms, squared, -2 * left_steps[:, None], out=squared)
            return squared.add_(left_squared_norms[:, None])
        if left.shape[1] <= MAX_LOW_DIMENSION:
            return compute_squared_distances(left, right)
        # |x - y|² = (-2x, 1, |x|²) · (y, |y|², 1)
        left = torch.cat([-2 * left[:, :-2], left[:, -2:].flip(1)], dim=1)
        return compute_product(left, right.T)

    def get_chunk_size(self) -> int:
        """Return the number of query points to compare with this index at a time."""
        return get_chunk_size(len(self), self.values)

    def compute_landmark_distances(self, landmark_count: int, count: int) -> Tensor:
        """Return each point's distances to its `count` approximately nearest landmarks.

        The landmarks are the first `landmark_count` points. A point is not its own neighbour.
        """
        landmarks = self[:landmark_count]
        count = min(count, len(landmarks) - 1)

        def search_chunk(chunk: slice) -> Tensor:
            squared = self[chunk].compute_squared_distances(landmarks)
            squared.diagonal(min(chunk.start, len(landmarks))).fill_(torch.inf)
            return select_approximate_smallest(squared, count)

        squared = map_chunks(search_chunk, len(self), landmarks.get_chunk_size(), "neighbours")
        return squared.clamp(min=0).sqrt_()

    def assign_nearest(self, other: Self) -> Tensor:
        """Return the index of each point's nearest in `other`, shape (N,)."""

        def search_chunk(chunk: slice) -> Tensor:
            return find_smallest(self[chunk].compute_squared_distances(other))

        return map_chunks(search_chunk, len(self), other.get_chunk_size(), "neighbours")

    def find_nearest(self, other: Self, count: int) -> tuple[Tensor, Tensor]:
        """Return d² and the indices of each point's `count` nearest in `other`, both (N, count).

        `other`, which must be in random order, is split into runs of consecutive points, and only
        the nearest of each run is a candidate. The first neighbour is therefore exact, and about
        one in thirty of the remaining ones is missed.
        """
        run_length = max(1, len(other) // (RUNS_PER_NEIGHBOUR * count))
        count = min(count, len(other))
        squared = self.values.new_empty(len(self), count, dtype=self.dtype)
        indices = torch.empty_like(squared, dtype=torch.long)
        chunk_size = max(MIN_QUERY_CHUNK_SIZE, other.get_chunk_size())
        for chunk in iterate_slices(len(self), chunk_size, "neighbours"):
            negated_squared, candidates = self[chunk]._find_candidates(other, run_length)
            negated_squared, selected = negated_squared.topk(count)
            squared[chunk] = -negated_squared
            indices[chunk] = candidates.gather(1, selected)
        return squared.clamp_(min=0), indices

    def _find_candidates(self, other: Self, run_length: int) -> tuple[Tensor, Tensor]:
        """Return -d² and the index of the nearest point in each run of `other`, both (N, runs)."""
        values, indices = [], []
        tile_size = run_length * max(1, self.get_chunk_size() // run_length)
        for tile in iterate_slices(len(other), tile_size):
            maxima, tile_indices = compute_run_maxima(
                other[tile].compute_squared_distances(self).neg_(), run_length
            )
            values.append(maxima)
            indices.append(tile_indices + tile.start)
        return torch.cat(values, 1), torch.cat(indices, 1)
