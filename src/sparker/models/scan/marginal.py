"""A change in one column or a few, which the other columns would dilute.

Kernels of several widths run over the quantile bins of each column d. With their residuals r,

    Λ_d = Σ_k prior_k · exp(θ_k · r_dk - c_k),    log Λ = log(Π_d (1 + Λ_d / D) - 1)
"""

import math
from typing import Self

import torch
from torch import Tensor

from sparker.calibration.pooling import LabelDistribution
from sparker.models.ops.binomial import TiltedLikelihood, combine_independent_ratios, log_sum_exp
from sparker.models.ops.chunking import get_elementwise_chunk_size, map_chunks
from sparker.models.ops.distance import evaluate_gaussian
from sparker.models.ops.matmul import compute_product
from sparker.models.scan.features import BinnedColumns, PooledFeatures
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.sub_statistic import FeatureSums, SubStatistic

MAX_WIDTH_SHARE = 0.25  # of the bins
WIDTH_RATIO, MAX_WIDTH_COUNT = 3, 5
MIN_WIDTH = 0.3  # bins; a narrower kernel covers a single bin too
CENTRE_SPACING = 1.4  # widths
DOMINANT_SHARE = 0.75
"""With a fixed total, a bin with more of the rows only mirrors the others. Its count is far from
binomial and would inflate the toys' ratios, so it is skipped."""


def _build_kernels(positions_B: Tensor) -> tuple[Tensor, Tensor]:
    """Return kernels on the bins, (F, B), and a prior that is uniform over their widths."""
    max_width = len(positions_B) * MAX_WIDTH_SHARE
    widths = [max_width / WIDTH_RATIO**step for step in range(MAX_WIDTH_COUNT)]
    banks = []
    for width in (width for width in widths if width >= MIN_WIDTH):
        centres = positions_B[:: max(1, int(CENTRE_SPACING * width)), None]
        banks.append(evaluate_gaussian((centres - positions_B) ** 2, width))
    priors = [bank.new_full((len(bank),), 1 / len(bank) / len(banks)) for bank in banks]
    return torch.cat(banks), torch.cat(priors)


class MarginalStatistic(SubStatistic):
    """An excess or a deficit in a range of one column's values."""

    prior_weight = 0.12

    def __init__(self, columns: BinnedColumns, label_distribution: LabelDistribution) -> None:
        counts_DB, self.count_labels = columns
        row_count = int(counts_DB[0].double().sum())
        is_dominant_DB = counts_DB > DOMINANT_SHARE * row_count
        self.is_tested_DB = ~(is_dominant_DB & label_distribution.has_fixed_total)
        self.counts_DB = counts_DB * self.is_tested_DB
        self.rate = label_distribution.rate
        self.kernels_FB, prior_F = _build_kernels(torch.ones_like(counts_DB[0]).cumsum(0))
        first_FD = self.kernels_FB @ self.counts_DB.T + 1e-6
        second_FD = self.kernels_FB**2 @ self.counts_DB.T + 1e-6
        self.likelihood = TiltedLikelihood(
            first_FD, second_FD, row_count, label_distribution, max_value=1
        )
        self.likelihood.add_log_prior(prior_F.log()[:, None])

    @classmethod
    def from_features(cls, features: PooledFeatures) -> Self | None:
        if features.binned_columns is None:
            return None
        return cls(features.binned_columns, features.label_distribution)

    def compute_sums(self, labels: LabelBatch) -> Tensor:
        return self.count_labels(labels)

    def compute_log_ratio(self, sums: Tensor) -> Tensor:
        log_odds_DT = self.score_columns(sums) - math.log(len(self.counts_DB))
        return combine_independent_ratios(log_odds_DT, 0)

    def sum_weighted_features(self, values_NV: Tensor) -> FeatureSums:
        sums_DBV = self.count_labels(LabelBatch(values_NV)).unflatten(0, self.counts_DB.shape)
        return FeatureSums(self.sum_kernels(sums_DBV), self.score_residuals)

    def sum_kernels(self, sums_DBV: Tensor) -> Tensor:
        """Return Σ v·k and Σ v·k² from Σ v in each bin, with the columns as the outer index."""
        kernels_FB, sums_DBV = self.kernels_FB.to(sums_DBV), sums_DBV * self.is_tested_DB[..., None]
        return torch.stack([kernels_FB @ sums_DBV, kernels_FB.square() @ sums_DBV]).flatten(1, 2)

    def score_residuals(self, residuals: Tensor) -> Tensor:
        """Return log Λ of each toy from the residuals of the kernels of `sum_kernels`."""
        column_count = len(self.counts_DB)
        residuals_FDT = residuals.unflatten(0, (column_count, -1)).transpose(0, 1)
        log_ratios_DT = self.likelihood.compute_log_ratios(residuals_FDT, slice(None)).logsumexp(0)
        return combine_independent_ratios(log_ratios_DT - math.log(column_count), 0)

    def compute_log_e_value(self, sums: Tensor) -> Tensor:
        residuals_DB = sums.float().view_as(self.counts_DB) - self.rate * self.counts_DB
        residuals_FD = self.kernels_FB @ (residuals_DB * self.is_tested_DB).T
        return self.likelihood.compute_log_e_value(residuals_FD)

    def score_columns(self, sums: Tensor) -> Tensor:
        """Return log Λ_d of each column and toy, (D, T)."""
        counts_DBT, toy_count = sums.float().unflatten(0, self.counts_DB.shape), sums.shape[1]

        def score_chunk(columns: slice) -> Tensor:
            residuals_DBT = counts_DBT[columns] - self.rate * self.counts_DB[columns, :, None]
            residuals_DBT *= self.is_tested_DB[columns, :, None]
            products = compute_product(self.kernels_FB, residuals_DBT.transpose(0, 1).flatten(1))
            residuals_FDT = products.unflatten(1, (-1, toy_count))
            terms_FDT = self.likelihood.compute_log_ratios(residuals_FDT, (slice(None), columns))
            return log_sum_exp(terms_FDT, 0)

        chunk_size = get_elementwise_chunk_size(len(self.kernels_FB) * toy_count, sums.device)
        return map_chunks(score_chunk, len(counts_DBT), chunk_size).to(sums.dtype)
