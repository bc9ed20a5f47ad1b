"""Tests on self-organising maps, of 5, 20, 100 and 200 prototypes by default."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sparker.core.progress import iterate_slices
from sparker.models.baselines.base import BaselineStatistic, OutlierBaseline
from sparker.models.ops.binomial import compute_binomial_log_ratio
from sparker.models.ops.chunking import BLOCK_ENTRIES, get_chunk_size
from sparker.models.ops.distance import compute_squared_distances, evaluate_gaussian
from sparker.models.ops.quantization import VectorQuantization

SIZE_DIVISORS = (40, 10, 2, 1)
"""The sizes of the maps are `prototypes` divided by each of these."""
EPOCH_COUNT, MAX_TRAINING_ROWS = 15, 4096
FINAL_RADIUS = 0.5
"""The width of the neighbourhood function in the last epoch, in grid units."""


def find_nearest_prototypes(points_ND: Tensor, prototypes_CD: Tensor) -> tuple[Tensor, Tensor]:
    """Return each point's squared distance to its nearest prototype, and that prototype's index."""
    chunks = points_ND.split(get_chunk_size(len(prototypes_CD), points_ND))
    minima = [compute_squared_distances(points, prototypes_CD).min(1) for points in chunks]
    squared_distances, indices = zip(*minima, strict=True)
    return torch.cat(squared_distances), torch.cat(indices)


class SelfOrganizingMap(NamedTuple):
    """Prototypes on a grid, and the neighbourhood function of the last training epoch."""

    prototypes_CD: Tensor
    neighbourhood_CC: Tensor

    @classmethod
    def from_points(cls, points_ND: Tensor, prototype_count: int) -> Self:
        """Train with Kohonen's batch algorithm on the first points, which must be shuffled."""
        points = points_ND[:MAX_TRAINING_ROWS]
        prototype_count = min(prototype_count, len(points_ND))
        is_chain = points.shape[1] == 1
        grid_width = prototype_count if is_chain else math.ceil(math.sqrt(prototype_count))
        grid = points.new_tensor([divmod(index, grid_width) for index in range(prototype_count)])
        squared_grid_distances = compute_squared_distances(grid, grid)
        prototypes = points[:prototype_count]
        for radius in np.geomspace(max(1, grid_width / 3), FINAL_RADIUS, EPOCH_COUNT).tolist():
            _, nearest = find_nearest_prototypes(points, prototypes)
            neighbourhood = evaluate_gaussian(squared_grid_distances, radius)
            sums = torch.zeros_like(prototypes).index_add_(0, nearest, points)
            counts = nearest.bincount(minlength=prototype_count).to(points.dtype)
            prototypes = neighbourhood @ sums / (neighbourhood @ counts)[:, None]
        return cls(prototypes, neighbourhood)


class _SomStatistic(BaselineStatistic):
    @cached_property
    def maps(self) -> list[tuple[SelfOrganizingMap, VectorQuantization]]:
        """The maps of the pooled rows, each with its Voronoi cells."""
        maps = []
        for divisor in SIZE_DIVISORS:
            prototype_count = max(2, self.config.prototypes // divisor)
            som = SelfOrganizingMap.from_points(self.points, prototype_count)
            _, nearest = find_nearest_prototypes(self.points, som.prototypes_CD)
            counts = nearest.bincount(minlength=len(som.prototypes_CD)).to(self.points.dtype)
            maps.append((som, VectorQuantization(som.prototypes_CD, counts, nearest)))
        return maps


class SomCounts(_SomStatistic):
    """The G statistic of the sample counts in the cells c, with one column per map.

        t = 2 Σ_c [n_c log(n_c / (π N_c)) + m_c log(m_c / ((1 - π) N_c))]

    π is the probability that a pooled row is inspected.
    """

    def compute_columns(self, labels_NT: Tensor) -> Tensor:
        statistics, rate = [], self.label_distribution.rate
        for _, cells in self.maps:
            inspected_CT = cells.sum_by_cell(labels_NT).double()
            log_ratios = compute_binomial_log_ratio(inspected_CT, cells.counts_C[:, None], rate)
            statistics.append(2 * log_ratios.abs().sum(0))
        return torch.stack(statistics, dim=1)


class SomError(_SomStatistic, OutlierBaseline):
    """The quantization error of the inspected rows, with one column per map.

        t = N / n · Σ_c √(n_c Σ_{x ∈ X_c} |x - μ_c|²)

    X_c are the n_c inspected rows of cell c. The prototypes μ result from one more training epoch
    on the toy's reference rows only, so that a prototype supported only by the signal moves away.
    The factor N separates distinct values by more than the calibration's tie tolerance.
    """

    def compute_columns(self, labels_NT: Tensor) -> Tensor:
        toys_per_chunk = 4 * BLOCK_ENTRIES // (self.config.prototypes * self.points.shape[1])
        errors = []
        for toys in iterate_slices(labels_NT.shape[1], toys_per_chunk):
            columns = [
                self._compute_error(som, cells, labels_NT[:, toys]) for som, cells in self.maps
            ]
            errors.append(torch.stack(columns, dim=1))
        return torch.cat(errors) * len(self.points)

    def _compute_error(
        self, som: SelfOrganizingMap, cells: VectorQuantization, labels_NT: Tensor
    ) -> Tensor:
        """Return t / N of one map, shape (T,)."""
        inspected, reference = self._sum_cell_moments(cells, labels_NT)
        prototypes_C1D, neighbourhood = som.prototypes_CD[:, None], som.neighbourhood_CC
        reference_sums = reference[..., :-2] + reference[..., -1:] * prototypes_C1D
        smoothed_sums = torch.tensordot(neighbourhood, reference_sums, 1)
        smoothed_counts = neighbourhood @ reference[..., -1] + 1e-20
        shifts_CTD = smoothed_sums / smoothed_counts[..., None] - prototypes_C1D

        # Σ |o - shift|² = Σ |o|² + shift · (count · shift - 2 Σ o)
        offset_sums, square_sums, counts = (
            inspected[..., :-2],
            inspected[..., -2],
            inspected[..., -1],
        )
        corrections = (shifts_CTD * (shifts_CTD * counts[..., None] - 2 * offset_sums)).sum(2)
        squared_errors = (square_sums + corrections).clamp(min=0)
        return (squared_errors * counts).sqrt().sum(0) / counts.sum(0).clamp(min=1)

    def _sum_cell_moments(
        self, cells: VectorQuantization, labels_NT: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return Σ (o, |o|², 1) over the inspected and over the reference rows: (C, T, D + 2).

        o is a row's offset from its cell's prototype, which avoids cancellation in the squares.
        """
        rows_by_cell = cells.cell_index_N.argsort(stable=True).split(cells.counts_C.long().tolist())
        inspected_sums, total_sums = [], []
        for rows, prototype in zip(rows_by_cell, cells.points_CD, strict=True):
            offsets = self.points[rows] - prototype
            squared_norms = offsets.square().sum(1, keepdim=True)
            moments = torch.cat([offsets, squared_norms, torch.ones_like(squared_norms)], dim=1)
            inspected_sums.append(labels_NT[rows].T.to(moments.dtype) @ moments)
            total_sums.append(moments.sum(0, keepdim=True))
        inspected = torch.stack(inspected_sums)
        return inspected, torch.stack(total_sums) - inspected

    def fit_outlier_score(self) -> Callable[[Tensor], Tensor]:
        som = SelfOrganizingMap.from_points(self.points, self.config.prototypes)

        def score_points(points: Tensor) -> Tensor:
            squared, _ = find_nearest_prototypes(points, som.prototypes_CD.to(points.dtype))
            return squared.sqrt()

        return score_points
