"""Outliers: an excess of inspected rows among the rows that lie far from all others.

In each feature space, the rows are ranked by isolation. Half of the prior is on the nested sets of
the s = 1, 2, 3, 4, 6, 8, … most isolated rows, with the best-fit binomial ratio L_s of each. The
other half is on ramps, which weight a row by its isolation above a quantile, or by its square:

    Λ = mean_spaces (Σ_s prior_s · max(1, L_s) + Σ_k prior_k · exp(θ_k · r_k - c_k))

Array shapes in names: S sets, R ramps.
"""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sparker.calibration.pooling import LabelDistribution
from sparker.models.ops.binomial import (
    DEFICIT_PENALTY,
    TiltedLikelihood,
    compute_binomial_log_ratio,
)
from sparker.models.ops.factored import LabelMatrix
from sparker.models.ops.histogram import BinCounter
from sparker.models.ops.matmul import sum_feature_powers
from sparker.models.ops.neighbours import NeighbourIndex
from sparker.models.scan.features import PooledFeatures, RowIsolation
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.residual_outliers import split_tail_weight
from sparker.models.scan.sub_statistic import FeatureSums, SubStatistic

LANDMARKS_PER_DIMENSION, MAX_LANDMARKS = 256, 1024
"""Random rows stand for all rows, so that the cost is linear in the row count."""
LANDMARK_NEIGHBOUR_COUNT = 3
RERANKED_ROW_COUNT, RERANKING_NEIGHBOUR = 256, 16
"""The most isolated rows are ranked again by the distance to this neighbour among all rows."""
SET_SIZE_RATIO = 1.4
RAMP_SHARES = (0.5, 0.1, 0.02)  # of the rows, above each ramp's start
TAIL_WEIGHT_SHARE = 0.3
"""The share of the tail weight that the residual outliers leave, which is added to the prior."""


def count_landmarks(dimension_count: int) -> int:
    """Return how many of the first rows are landmarks."""
    return min(MAX_LANDMARKS, LANDMARKS_PER_DIMENSION * dimension_count)


def compute_isolation(index: NeighbourIndex) -> Tensor:
    """Return each row's mean distance to its nearest landmarks."""
    landmark_count = count_landmarks(index.values.shape[1])
    return index.compute_landmark_distances(landmark_count, LANDMARK_NEIGHBOUR_COUNT).mean(1)


class IsolationRanking:
    """The nested sets and the ramps of one feature space."""

    def __init__(self, isolation: RowIsolation, label_distribution: LabelDistribution) -> None:
        self.label_distribution, self.rate = label_distribution, label_distribution.rate
        sorted_N, self.order_N = isolation.distances_N.sort(descending=True, stable=True)
        index = isolation.neighbour_index
        distances = sorted_N if index is None else self._rank_by_all_rows(index)
        self.has_distinct_rows = bool(distances.any())

        max_size = len(sorted_N) // 2
        sizes = np.geomspace(1, max_size, 1 + math.ceil(math.log(max_size, SET_SIZE_RATIO)))
        self.sizes_S = sorted_N.new_tensor(np.unique(sizes.round()))
        self.counts_S = self.sizes_S.diff(prepend=self.sizes_S.new_zeros(1))
        prior_S = torch.ones_like(self.sizes_S).cumsum(0).rsqrt()
        self.log_prior_S = (prior_S / prior_S.sum() / 2).log()

        self.ramps_RS = self._build_ramps(sorted_N)
        first_R = self.ramps_RS @ self.counts_S + 1e-6
        second_R = self.ramps_RS**2 @ self.counts_S + 1e-6
        self.likelihood = TiltedLikelihood(
            first_R, second_R, len(sorted_N), label_distribution, max_value=1
        )
        self.likelihood.add_log_prior(sorted_N.new_tensor(-math.log(2 * len(self.ramps_RS))))
        self.counter = self._build_counter()

    def _rank_by_all_rows(self, index: NeighbourIndex) -> Tensor:
        """Reorder the most isolated rows, and return their squared distances."""
        leading = self.order_N[:RERANKED_ROW_COUNT]
        squared = index[leading].find_nearest(index, 1 + RERANKING_NEIGHBOUR)[0][:, -1]
        self.order_N[: len(leading)] = leading[squared.argsort(descending=True, stable=True)]
        return squared

    def _build_ramps(self, sorted_N: Tensor) -> Tensor:
        totals_S = sorted_N.double().cumsum(0)[self.sizes_S.long() - 1]
        means_S = totals_S.diff(prepend=sorted_N.new_zeros(1)) / self.counts_S
        starts_R1 = sorted_N[[int(share * len(sorted_N)) for share in RAMP_SHARES], None]
        ramps_RS = (means_S - starts_R1).clamp(min=0)
        ramps_RS = (ramps_RS / (ramps_RS.amax(1, keepdim=True) + 1e-4)).to(sorted_N.dtype)
        return torch.cat([ramps_RS, ramps_RS**2])

    def _build_counter(self) -> BinCounter:
        """A row's bin is the smallest set that holds it. One more bin holds the other rows."""
        other_count = len(self.order_N) - self.sizes_S[-1:].long()
        bin_sizes = torch.cat([self.counts_S.long(), other_count])
        bins_N = torch.empty_like(self.order_N)
        bins_N.scatter_(0, self.order_N, torch.repeat_interleave(bin_sizes))
        return BinCounter(bins_N[:, None], len(bin_sizes), self.sizes_S.dtype)

    def list_features(self) -> Tensor:
        """Return the nested sets and then the ramps, on the bins of `count_labels`."""
        return torch.cat([torch.ones_like(self.counts_S).diag().cumsum(0), self.ramps_RS])

    def count_labels(self, labels_NT: LabelMatrix) -> Tensor:
        """Return the inspected rows that each set adds to the previous one, (S, T)."""
        return self.counter(labels_NT)[:-1]

    def score_counts(self, counts_ST: Tensor) -> Tensor:
        """Return the log-likelihood ratio of each toy from the result of `count_labels`."""
        residuals_ST = counts_ST - self.rate * self.counts_S[:, None]
        return self.score_residuals(residuals_ST.cumsum(0), self.ramps_RS @ residuals_ST)

    def score_residuals(self, nested_ST: Tensor, ramps_RT: Tensor) -> Tensor:
        """Return the same from the residuals in the nested sets and under the ramps."""
        sizes_S1 = self.sizes_S[:, None]
        counts_ST = (nested_ST + self.rate * sizes_S1).clamp_(max=sizes_S1)
        excess_ST = compute_binomial_log_ratio(counts_ST, sizes_S1, self.rate).clamp_(min=0)
        set_terms_ST = excess_ST * self.has_distinct_rows + self.log_prior_S[:, None]
        ramp_terms_RT = self.likelihood.compute_log_ratios(ramps_RT, slice(None))
        return torch.cat([set_terms_ST, ramp_terms_RT]).logsumexp(0)

    def compute_log_e_value(self, counts_S: Tensor) -> Tensor:
        """Return log E from one column of the result of `count_labels`."""
        residuals_S = counts_S - self.rate * self.counts_S
        ramp_term = self.likelihood.compute_log_e_value(self.ramps_RS @ residuals_S)
        if not self.has_distinct_rows:
            return ramp_term
        sets = TiltedLikelihood(
            self.sizes_S, self.sizes_S, len(self.order_N), self.label_distribution, max_value=1
        )
        sets.add_log_prior(self.log_prior_S)
        # Each of the two priors sums to 1/2 for excesses, and to a little more with deficits.
        total = torch.logaddexp(ramp_term, sets.compute_log_e_value(residuals_S.cumsum(0)))
        return total - math.log1p(math.exp(-DEFICIT_PENALTY))


class IsolationStatistic(SubStatistic):
    """Averages the rankings of all feature spaces."""

    prior_weight = 0.4

    def __init__(self, rankings: list[IsolationRanking], tail_weight: float) -> None:
        self.rankings = rankings
        self.prior_weight += TAIL_WEIGHT_SHARE * tail_weight

    @classmethod
    def from_features(cls, features: PooledFeatures) -> Self:
        distribution = features.label_distribution
        rankings = [IsolationRanking(isolation, distribution) for isolation in features.isolations]
        return cls(rankings, split_tail_weight(features)[1])

    def compute_sums(self, labels: LabelBatch) -> Tensor:
        return torch.stack([ranking.count_labels(labels.values_NT) for ranking in self.rankings])

    def compute_log_ratio(self, sums: Tensor) -> Tensor:
        log_ratios = list(map(IsolationRanking.score_counts, self.rankings, sums))
        return torch.stack(log_ratios).logsumexp(0) - math.log(len(log_ratios))

    def sum_weighted_features(self, values_NV: Tensor) -> FeatureSums:
        def score_residuals(residuals_FT: Tensor) -> Tensor:
            pairs = zip(self.rankings, residuals_FT.chunk(len(self.rankings)), strict=True)
            log_ratios = [
                ranking.score_residuals(*residuals.tensor_split([len(ranking.sizes_S)]))
                for ranking, residuals in pairs
            ]
            return torch.stack(log_ratios).logsumexp(0) - math.log(len(log_ratios))

        sums = [
            sum_feature_powers(ranking.list_features(), ranking.count_labels(values_NV))
            for ranking in self.rankings
        ]
        return FeatureSums(torch.cat(sums, 1), score_residuals)

    def compute_log_e_value(self, sums: Tensor) -> Tensor:
        terms = list(map(IsolationRanking.compute_log_e_value, self.rankings, sums[..., 0]))
        return torch.stack(terms).logsumexp(0) - math.log(len(terms))

    def find_best_set(self, inspected_N: Tensor) -> tuple[Tensor, float]:
        """Return the rows of the most significant set, and log Λ, for fractional labels."""
        leading_VS = torch.stack(
            [ranking.order_N[:RERANKED_ROW_COUNT] for ranking in self.rankings]
        )
        sizes_S = torch.ones_like(inspected_N[: leading_VS.shape[1]]).cumsum(0)
        counts_VS = inspected_N[leading_VS].cumsum(1)
        terms_VS = compute_binomial_log_ratio(counts_VS, sizes_S, self.rankings[0].rate).clamp_(
            min=0
        )
        terms_VS -= (sizes_S * (1 / sizes_S).sum() * len(self.rankings)).log()
        ranking_index, last_index = divmod(int(terms_VS.argmax()), len(sizes_S))
        size = last_index + 1 if self.rankings[ranking_index].has_distinct_rows else 0
        return leading_VS[ranking_index, :size], float(terms_VS.flatten().logsumexp(0))
