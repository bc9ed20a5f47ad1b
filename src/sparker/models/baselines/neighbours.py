"""Nearest-neighbour tests. One search among the pooled rows serves a batch of toys."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from sklearn.neighbors import NearestNeighbors
from torch import Tensor

from sparker.core.errors import InputError
from sparker.models.baselines.base import (
    BaselineStatistic,
    OutlierBaseline,
    compute_mean_and_top_mean,
)

MAX_NEIGHBOUR_ENTRIES = 2**28
MAX_TREE_DIMENSION = 8
STRIDE = 16
"""The k-th neighbour among every 16th row approximates the (16 k)-th among all rows."""
JITTER = 1e-5
"""The amplitude of the uniform noise that breaks ties, in standard deviations."""


def _build_index(points: np.ndarray) -> NearestNeighbors:
    algorithm = "kd_tree" if points.shape[1] <= MAX_TREE_DIMENSION else "brute"
    return NearestNeighbors(algorithm=algorithm).fit(points)


def _find_neighbours(
    candidates: np.ndarray, queries: np.ndarray, k: int, eligible_fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distances and indices of enough neighbours to include k eligible ones.

    In each toy, only `eligible_fraction` of the `candidates` count as neighbours.
    """
    margin = 3 * math.sqrt(k) + 4 if eligible_fraction < 1 else 0
    count = min(len(candidates), 1 + math.ceil((k + margin) / eligible_fraction))
    if count * len(queries) > MAX_NEIGHBOUR_ENTRIES:
        raise InputError(
            f"{count:,} neighbours for each of {len(queries):,} rows exceed the limit of "
            f"{MAX_NEIGHBOUR_ENTRIES:,}. Reduce model.neighbours, or use samples closer in size."
        )
    return _build_index(candidates).kneighbors(queries, count)


def _gather_neighbour_values(
    values: np.ndarray, neighbours: np.ndarray, queries: np.ndarray
) -> np.ndarray:
    """Return `values` at the neighbours of the given queries, shape (ranks, queries)."""
    return np.ascontiguousarray(values.take(neighbours.take(queries, axis=0)).T)


def _count_cumulatively(mask: np.ndarray) -> np.ndarray:
    """Return ``mask.cumsum(0)``, several times faster."""
    counts = mask.astype(np.int32 if len(mask) >= 2**15 else np.int16)
    for rank in range(1, len(counts)):
        counts[rank] += counts[rank - 1]
    return counts


class _NeighbourStatistic(BaselineStatistic):
    @property
    def searches(self) -> list[tuple[int, list[int]]]:
        """Each row stride with its values of k. The default effective k are 1, 4, 16, 64, 256."""
        k_values = sorted({max(1, self.config.neighbours // 4**index) for index in range(3)})
        return [(1, k_values), (STRIDE, k_values[-2:])]

    @cached_property
    def jittered_points(self) -> np.ndarray:
        """The points plus noise, so that no two distances are equal."""
        points = self.points.numpy(force=True).astype(np.float64)
        return points + self.rng.uniform(-JITTER, JITTER, points.shape)


class KnnTest(_NeighbourStatistic):
    """The excess of neighbours from the same sample, with one column per k.

        t = Σ_i Σ_{j ∈ kNN(i)} s_i s_j / √(1 + 2 min(n, m))

    s is 1 for an inspected row and -1 for a reference row. The larger sample is truncated to the
    size of the smaller.
    """

    def compute_columns(self, labels_NT: Tensor) -> Tensor:
        labels_TN = labels_NT.T.contiguous().numpy(force=True)
        signs_TN = np.zeros(labels_TN.shape, np.int8)  # 0 for the truncated rows
        for labels, signs in zip(labels_TN, signs_TN, strict=True):
            inspected, reference = np.flatnonzero(labels), np.flatnonzero(~labels)
            signs[inspected[: len(reference)]] = 1
            signs[reference[: len(inspected)]] = -1
        query_rows = np.flatnonzero(signs_TN.any(0))
        values = [
            self._sum_sign_products(signs_TN, query_rows, *search) for search in self.searches
        ]
        return torch.from_numpy(np.hstack(values))

    def _sum_sign_products(
        self, signs_TN: np.ndarray, query_rows: np.ndarray, stride: int, k_values: list[int]
    ) -> np.ndarray:
        """Return t among every `stride`-th row, shape (T, len(k_values))."""
        values = np.zeros((len(signs_TN), len(k_values)))
        candidate_rows = query_rows[query_rows % stride == 0]
        if not len(candidate_rows):
            return values
        eligible_fraction = np.count_nonzero(signs_TN) / len(signs_TN) / len(query_rows)
        points = self.jittered_points
        neighbours = _find_neighbours(
            points[candidate_rows], points[query_rows], k_values[-1], eligible_fraction
        )[1]
        neighbours = candidate_rows[neighbours]
        neighbours[neighbours == query_rows[:, None]] = -1  # a row is not its own neighbour
        for toy, signs in enumerate(signs_TN):
            queries = np.flatnonzero(signs[query_rows])
            padded_signs = np.append(signs, np.int8(0))  # index -1 gets the sign 0
            products = _gather_neighbour_values(padded_signs, neighbours, queries)
            products *= signs[query_rows[queries]]
            ranks = _count_cumulatively(products != 0)
            for column, k in enumerate(k_values):
                is_neighbour = ranks <= k
                same_count = np.count_nonzero((products == 1) & is_neighbour)
                other_count = np.count_nonzero((products == -1) & is_neighbour)
                values[toy, column] = (same_count - other_count) / math.sqrt(1 + len(queries))
        return values


class KnnDistance(_NeighbourStatistic, OutlierBaseline):
    """The distance d_k(x) from an inspected row to its k-th nearest reference row.

        t = N · mean d_k(X)    and    t = N · mean of the ten largest d_k(X),    for each k

    The factor N separates distinct values by more than the calibration's tie tolerance. A row's
    score is its mean distance to its `neighbours` nearest reference rows.
    """

    def compute_columns(self, labels_NT: Tensor) -> Tensor:
        labels_TN = labels_NT.T.contiguous().numpy(force=True)
        values = [self._summarise_distances(labels_TN, *search) for search in self.searches]
        return torch.from_numpy(np.hstack(values)).flatten(1) * len(self.points)

    def _summarise_distances(
        self, labels_TN: np.ndarray, stride: int, k_values: list[int]
    ) -> np.ndarray:
        """Return both means of d_k among every `stride`-th row, shape (T, len(k_values), 2)."""
        values = np.zeros((len(labels_TN), len(k_values), 2))
        query_rows = np.flatnonzero(labels_TN.any(0))
        if not len(query_rows):
            return values
        points, reference_fraction = self.jittered_points, 1 - self.label_distribution.rate
        distances, neighbours = _find_neighbours(
            points[::stride], points[query_rows], k_values[-1], reference_fraction
        )
        for toy, labels in enumerate(labels_TN):
            queries = np.flatnonzero(labels[query_rows])
            is_reference = _gather_neighbour_values(~labels[::stride], neighbours, queries)
            reference_counts = _count_cumulatively(is_reference[:-1])
            for column, k in enumerate(k_values):
                # The rank of the k-th reference neighbour, or the last rank if there are fewer.
                ranks = (reference_counts < k).sum(0, dtype=np.int32)
                values[toy, column] = compute_mean_and_top_mean(distances[queries, ranks])
        return values

    def fit_outlier_score(self) -> Callable[[Tensor], Tensor]:
        index = _build_index(self.jittered_points)
        k = min(len(self.points), self.config.neighbours)

        def score_points(points: Tensor) -> Tensor:
            distances, _ = index.kneighbors(points.numpy(force=True), k)
            return torch.from_numpy(distances.mean(1))

        return score_points
