"""A local excess or deficit under a Gaussian kernel.

With the residual r_k of each kernel, Λ = Σ_k prior_k · exp(θ_k · r_k - c_k).
"""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sparker.models.ops.binomial import TiltedLikelihood
from sparker.models.ops.chunking import BLOCK_ENTRIES
from sparker.models.ops.distance import evaluate_gaussian
from sparker.models.ops.matmul import sum_feature_powers
from sparker.models.scan.features import PooledFeatures, RowGeometry
from sparker.models.scan.kernel_scan import KernelScan
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.sub_statistic import FeatureSums, SubStatistic, combine_log_ratios

SCAN_WEIGHT = 1.0
PILOT_TOY_COUNT = 64  # toys that give the scan's null mean and standard deviation
MIN_NULL_DEVIATION = 0.25  # nats; limits the amplification of a nearly constant average
UNIFORM_WEIGHT = 0.5  # of the uniform average, relative to the average under the prior
STANDARDISED_TAIL_SLOPE = 0.7  # scaling the averages also stretches their null tail
NEARBY_CANDIDATE_COUNT = 32
MAX_ENLARGED_ENTRIES = 2**27  # kernels times cells; bounds the time of a refinement


class KernelStatistic(SubStatistic):
    """Scans kernels whose centres are among the pooled rows."""

    prior_weight = SCAN_WEIGHT

    def __init__(
        self,
        features: PooledFeatures,
        geometry: RowGeometry,
        rng: np.random.Generator,
        sample_factor: int = 1,
    ) -> None:
        self.features, self.geometry = features, geometry
        self.label_distribution, self.cells = features.label_distribution, geometry.cells
        self.scan = KernelScan(geometry.candidates, self.label_distribution, rng, sample_factor)
        self.null_moments: tuple[Tensor, Tensor] | None = None
        if features.ranked_rows is not None:
            labels = self.label_distribution.sample_labels(
                features.row_count, sample_factor * PILOT_TOY_COUNT, rng
            )
            counts_CT = self.cells.count_labels(
                torch.as_tensor(labels, device=features.runtime.device)
            )
            null_2T = self.scan.scan_counts(counts_CT).complete_2T
            self.null_moments = null_2T.mean(1, keepdim=True), null_2T.std(1, keepdim=True)
            self.tail_slope = STANDARDISED_TAIL_SLOPE

    @classmethod
    def from_features(cls, features: PooledFeatures) -> Self | None:
        geometry = features.geometry
        return None if geometry is None else cls(features, geometry, geometry.rng)

    def enlarge_sample(self, factor: int, rng: np.random.Generator) -> Self | None:
        factor = min(factor, MAX_ENLARGED_ENTRIES // self.scan.kernels_FC.numel())
        return type(self)(self.features, self.geometry, rng, factor) if factor > 1 else None

    def compute_sums(self, labels: LabelBatch) -> Tensor:
        return labels.get_sums(self.cells.count_labels)

    def compute_log_ratio(self, sums: Tensor) -> Tensor:
        return self.compute_with_estimate(sums)[0]

    def estimate_log_ratio(self, sums: Tensor) -> Tensor:
        return self._combine_averages(self.scan.scan_coarsely(sums))

    def compute_with_estimate(self, sums: Tensor) -> tuple[Tensor, Tensor]:
        coarse_2T, complete_2T = self.scan.scan_counts(sums)
        return self._combine_averages(complete_2T), self._combine_averages(coarse_2T)

    def sum_weighted_features(self, values_NV: Tensor) -> FeatureSums:
        return FeatureSums(
            sum_feature_powers(self.scan.kernels_FC, self.cells.sum_by_cell(values_NV)),
            lambda residuals_FT: self._combine_averages(self.scan.average_terms(residuals_FT)),
        )

    def compute_log_e_value(self, sums: Tensor) -> Tensor:
        """Average the e-values of the sampled kernels and of all candidates."""
        scan, residuals_F = self.scan, self.scan.compute_residuals(sums)[:, 0]
        sampled = scan.likelihood.compute_log_e_value(residuals_F)
        best = (residuals_F.square() / (scan.totals_F * scan.likelihood.count_unit)).argmax()
        nearby = self._compute_nearby_e_value(
            scan.candidate_F[best, None], sums[:, 0].to(residuals_F)
        )
        return combine_log_ratios([(1, sampled), (1, nearby)])

    def _compute_nearby_e_value(self, candidate_1: Tensor, counts_C: Tensor) -> Tensor:
        """Return log E under a uniform prior on all candidates and widths.

        Only the terms near one candidate are summed. Omitting terms can only lower E, so that
        candidate may depend on the labels.
        """
        candidates, cells, distribution = self.scan.candidates, self.cells, self.label_distribution
        squared_P = candidates.compute_offset_distances(candidate_1)[0, candidates.cell_P]
        affordable_count = max(1, BLOCK_ENTRIES // len(counts_C) // len(candidates.widths_W))
        count = min(NEARBY_CANDIDATE_COUNT, len(squared_P), affordable_count)
        nearest = squared_P.topk(count, largest=False).indices
        squared_PC = candidates.compute_offset_distances(nearest)
        kernels_FC = evaluate_gaussian(squared_PC, candidates.widths_W[:, None, None]).flatten(0, 1)
        residuals_F = kernels_FC @ (counts_C - distribution.rate * cells.counts_C)
        totals_F, squares_F = cells.compute_moments_(kernels_FC)
        likelihood = TiltedLikelihood(
            totals_F, squares_F, candidates.row_count, distribution, max_value=1
        )
        kernel_count = len(squared_P) * len(candidates.widths_W)
        likelihood.add_log_prior(torch.full_like(totals_F, -math.log(kernel_count)))
        return likelihood.compute_log_e_value(residuals_F)

    def score_scan(self, labels: LabelBatch) -> Tensor:
        """Return log Λ under the prior alone, without standardisation, (T,)."""
        return self.scan.scan_counts(self.compute_sums(labels)).complete_2T[0]

    def _combine_averages(self, averages_2T: Tensor) -> Tensor:
        """Return log Λ from the averages under the prior and with uniform weights.

        In many dimensions each kernel covers a small part of a signal, and an average understates
        their joint significance. There, both averages are scaled to a null deviation of 1 nat.
        """
        if self.null_moments is None:
            return averages_2T[0]
        mean_21, deviation_21 = self.null_moments
        prior_T, uniform_T = (averages_2T - mean_21) / deviation_21.clamp(MIN_NULL_DEVIATION, 1) - 1
        return torch.logaddexp(prior_T, uniform_T + math.log(UNIFORM_WEIGHT))
