"""The features of the default statistic, as functions that can be summed over any reference.

Array shapes in names: N rows, D columns, C cells, B bins, F features, T toys,
V vectors of row values.
"""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from sparker.core.progress import iterate_slices
from sparker.models.ops.chunking import map_chunks
from sparker.models.ops.distance import evaluate_gaussian
from sparker.models.ops.matmul import INT8_MAX, compute_product, sum_feature_powers
from sparker.models.ops.neighbours import NeighbourIndex
from sparker.models.ops.selection import select_approximate_smallest
from sparker.models.scan.features import RowIsolation
from sparker.models.scan.isolation import MAX_LANDMARKS, IsolationRanking, IsolationStatistic
from sparker.models.scan.kernels import SCAN_WEIGHT, KernelStatistic
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.marginal import MarginalStatistic
from sparker.models.scan.statistic import MixtureStatistic

CORRELATION_CELL_COUNT = 4096
ROWS_PER_LANDMARK, NEIGHBOUR_COUNT = 8, 3


class FeatureFamily(Protocol):
    """Features that enter the statistic only through their sums over the inspected rows."""

    prior_weight: float
    overlaps_GG: Tensor
    """The squared correlations within each run of G consecutive features."""
    pooled_inputs: Tensor
    """What `transform_rows` would return for the pooled rows."""

    def transform_rows(self, standard_ND: Tensor) -> Tensor:
        """Return what `sum_features` needs to know of some standardised rows."""

    def sum_features(self, inputs: Tensor, vectors_NV: Tensor) -> Tensor:
        """Return Σ v·k and Σ v·k² of each feature k, for each vector v of row values: (2, F, V)."""

    def score_residuals(self, residuals_F: Tensor) -> Tensor:
        """Return the log-likelihood ratio of one sample's residual sums."""

    def score_labels(self, labels: LabelBatch) -> Tensor:
        """Return the same for each toy: (T,)."""


def _compute_overlaps(values_FC: Tensor, counts_C: Tensor) -> Tensor:
    shares_C = counts_C / counts_C.sum()
    centred = (values_FC - values_FC @ shares_C[:, None]) * shares_C.sqrt()
    unit = torch.nn.functional.normalize(centred.float())
    return compute_product(unit, unit.T).square_().fill_diagonal_(1)


def _sum_bins(bins_ND: Tensor, bin_count: int, vectors_NV: Tensor) -> Tensor:
    """Return Σ v in each bin of each column: (D, B, V)."""
    sums_DBV = vectors_NV.new_zeros(bins_ND.shape[1], bin_count, vectors_NV.shape[1])
    for sums_BV, bins_N in zip(sums_DBV, bins_ND.T, strict=True):
        sums_BV.index_add_(0, bins_N.long(), vectors_NV)
    return sums_DBV


class KernelFeatures:
    """The kernels of the scan.

    They are summed over rows even if the scan has merged those into cells: a shifted copy of a row
    tends to stay in its cell, which would hide part of the shift.
    """

    prior_weight = SCAN_WEIGHT

    def __init__(self, statistic: MixtureStatistic) -> None:
        kernels = statistic.mixture.find_member(KernelStatistic)
        assert kernels is not None
        self.kernels, self.scan, self.cells = kernels, kernels.scan, kernels.cells
        self.transform = statistic.fit.spaces.transforms[0]
        self.pooled_inputs = statistic.fit.geometry.points_ND
        cells = slice(None, None, 1 + len(self.cells.counts_C) // CORRELATION_CELL_COUNT)
        counts_C = self.cells.counts_C[cells]
        self.overlaps_GG = _compute_overlaps(self.scan.kernels_FC[:, cells].to(counts_C), counts_C)

    def compute_toy_variances(self) -> Tensor:
        """Return each kernel's variance over the rows as the toys have it, on cells."""
        means_F = self.scan.totals_F.double() / len(self.cells.cell_index_N)
        return means_F * (self.scan.likelihood.count_unit - means_F)

    def transform_rows(self, standard_ND: Tensor) -> Tensor:
        return self.transform.transform_standardised(standard_ND)

    def sum_features(self, inputs: Tensor, vectors_NV: Tensor) -> Tensor:
        scan = self.scan
        sums = vectors_NV.new_zeros(2, len(scan.cell_F), vectors_NV.shape[1])
        centres = scan.candidates.neighbour_index[scan.cell_F]
        offsets_F1 = scan.candidates.distance_offset_P[scan.candidate_F, None]
        for chunk in iterate_slices(len(inputs), centres.get_chunk_size()):
            index = NeighbourIndex.from_points(inputs[chunk])
            squared = centres.compute_squared_distances(index).sub_(offsets_F1)
            kernels = evaluate_gaussian(squared, scan.width_F[:, None], out=squared)
            vectors = vectors_NV[chunk].to(kernels)
            sums[0] += kernels @ vectors * INT8_MAX
            sums[1] += kernels.square_() @ vectors * INT8_MAX**2
        return sums

    def score_residuals(self, residuals_F: Tensor) -> Tensor:
        return self.scan.likelihood.compute_log_ratios(residuals_F[:, None], slice(None)).logsumexp(
            0
        )

    def score_labels(self, labels: LabelBatch) -> Tensor:
        return self.kernels.score_scan(labels)


class ColumnFeatures:
    """The kernels on each column's bins."""

    prior_weight = MarginalStatistic.prior_weight

    def __init__(self, statistic: MixtureStatistic, marginal: MarginalStatistic) -> None:
        self.marginal, self.bins = marginal, statistic.fit.column_bins
        standard_ND = statistic.fit.spaces.standard(statistic.rows, statistic.runtime.dtype)
        self.pooled_inputs = self.bins.assign_bins(standard_ND)
        self.overlaps_GG = _compute_overlaps(marginal.kernels_FB, marginal.counts_DB.mean(0))

    def transform_rows(self, standard_ND: Tensor) -> Tensor:
        return self.bins.assign_bins(standard_ND)

    def sum_features(self, inputs: Tensor, vectors_NV: Tensor) -> Tensor:
        return self.marginal.sum_kernels(_sum_bins(inputs, self.bins.bin_count, vectors_NV))

    def score_residuals(self, residuals_F: Tensor) -> Tensor:
        return self.marginal.score_residuals(residuals_F[:, None])

    def score_labels(self, labels: LabelBatch) -> Tensor:
        return self.marginal.score_labels(labels)


class IsolationFeatures:
    """Nested sets of the most isolated rows.

    The landmarks are inspected rows. A reference row would have shifted copies in the varied
    references, and these would seem less isolated than any other row.
    """

    prior_weight = IsolationStatistic.prior_weight

    def __init__(self, statistic: MixtureStatistic, labels: np.ndarray) -> None:
        self.transform = statistic.fit.spaces.transforms[0]
        points_ND = statistic.fit.geometry.points_ND
        count = int(np.clip(labels.sum() // ROWS_PER_LANDMARK, 4, MAX_LANDMARKS))
        indices = torch.as_tensor(np.flatnonzero(labels)[:count], device=points_ND.device)
        self.landmarks = NeighbourIndex.from_points(points_ND[indices])
        isolation_N = self._measure_isolation(points_ND)
        isolation_N[indices] = self.landmarks.compute_landmark_distances(
            len(indices), NEIGHBOUR_COUNT
        ).mean(1)
        ranking = IsolationRanking(RowIsolation(isolation_N), statistic.label_distribution)
        self.ranking = ranking
        self.thresholds_B = isolation_N[ranking.order_N[ranking.sizes_S.long() - 1]].flip(0)
        self.pooled_inputs = self._assign_bins(isolation_N)
        self.values_FB = torch.nn.functional.pad(ranking.list_features(), (0, 1))
        other_count = len(points_ND) - ranking.sizes_S[-1:]
        self.overlaps_GG = _compute_overlaps(
            self.values_FB, torch.cat([ranking.counts_S, other_count])
        )

    def _measure_isolation(self, points_ND: Tensor) -> Tensor:
        def measure_chunk(chunk: slice) -> Tensor:
            index = NeighbourIndex.from_points(points_ND[chunk])
            squared = index.compute_squared_distances(self.landmarks)
            return select_approximate_smallest(squared, NEIGHBOUR_COUNT)

        squared = map_chunks(measure_chunk, len(points_ND), self.landmarks.get_chunk_size())
        return squared.clamp(min=0).sqrt().mean(1)

    def transform_rows(self, standard_ND: Tensor) -> Tensor:
        return self._assign_bins(
            self._measure_isolation(self.transform.transform_standardised(standard_ND))
        )

    def _assign_bins(self, isolation_N: Tensor) -> Tensor:
        exceeded_N = torch.searchsorted(self.thresholds_B, isolation_N, right=True)
        return len(self.thresholds_B) - exceeded_N[:, None]

    def sum_features(self, inputs: Tensor, vectors_NV: Tensor) -> Tensor:
        sums_BV = _sum_bins(inputs, self.values_FB.shape[1], vectors_NV)[0]
        return sum_feature_powers(self.values_FB, sums_BV)

    def score_residuals(self, residuals_F: Tensor) -> Tensor:
        set_count = len(self.thresholds_B)
        return self.ranking.score_residuals(
            residuals_F[:set_count, None], residuals_F[set_count:, None]
        )

    def score_labels(self, labels: LabelBatch) -> Tensor:
        return self.ranking.score_counts(self.ranking.count_labels(labels.values_NT))
