"""A small shift of all rows, in many dimensions.

The residual vector r of the whitened ranks is nearly normal, with |r|² / σ² distributed as χ² with
ν degrees of freedom. A normal prior of variance s·σ² on its mean gives

    log Λ = (s / (1 + s) · |r|² / σ² - ν · log(1 + s)) / 2
"""

from typing import Self

import torch
from torch import Tensor

from sparker.calibration.pooling import LabelDistribution
from sparker.core.progress import iterate_slices
from sparker.models.ops.e_values import compute_quadratic_e_values
from sparker.models.ops.factored import sum_features
from sparker.models.ops.matmul import compute_int8_product, sum_feature_powers
from sparker.models.scan.features import PooledFeatures, RankedRows
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.normal_prior import compute_normal_log_ratio, solve_prior_variance
from sparker.models.scan.sub_statistic import FeatureSums, SubStatistic

GRAM_CHUNK_ROWS = 2**15  # sums of more int8 products could overflow int32


class MeanShiftStatistic(SubStatistic):
    """The log-density ratio is linear in the whitened ranks."""

    prior_weight = 0.15

    def __init__(self, ranked_rows: RankedRows, label_distribution: LabelDistribution) -> None:
        self.label_distribution, rate = label_distribution, label_distribution.rate
        self.values_ND, quantizer = ranked_rows
        row_count = len(self.values_ND)
        self.step_D, self.degrees_of_freedom = quantizer.step_D, quantizer.degrees_of_freedom
        self.null_variance = quantizer.variance_unit * row_count * rate * (1 - rate)
        self.ones_1N = self.values_ND.new_ones(row_count, 1).T
        totals_1D = compute_int8_product(self.ones_1N, self.values_ND, self.step_D.dtype)
        self.mean_D1 = totals_1D.T / row_count

    @classmethod
    def from_features(cls, features: PooledFeatures) -> Self | None:
        if features.ranked_rows is None:
            return None
        return cls(features.ranked_rows, features.label_distribution)

    def compute_sums(self, labels: LabelBatch) -> Tensor:
        dtype = self.step_D.dtype
        sums_DT = sum_features(self.values_ND.T, labels.values_NT, dtype)
        counts_1T = sum_features(self.ones_1N, labels.values_NT, dtype)
        return sums_DT.sub_(self.mean_D1 * counts_1T).mul_(self.step_D[:, None])

    def compute_log_ratio(self, sums: Tensor) -> Tensor:
        chi_square_T = sums.square().sum(0) / self.null_variance
        return compute_normal_log_ratio(chi_square_T, self.degrees_of_freedom)

    def sum_weighted_features(self, values_NV: Tensor) -> FeatureSums:
        return FeatureSums(
            sum_feature_powers(self.values_ND.T, values_NV),
            lambda residuals_DT: self.compute_log_ratio(residuals_DT * self.step_D[:, None]),
            is_count=False,
        )

    def compute_log_e_value(self, sums: Tensor) -> Tensor:
        row_count, mean_D1, step_D = len(self.values_ND), self.mean_D1.double(), self.step_D
        gram_DD = -row_count * mean_D1 * mean_D1.T
        for rows in iterate_slices(row_count, GRAM_CHUNK_ROWS):
            chunk_ND = self.values_ND[rows]
            gram_DD += compute_int8_product(chunk_ND.T, chunk_ND, torch.float32)
        gram_DD *= step_D * step_D[:, None]
        prior_variance = solve_prior_variance(self.degrees_of_freedom) / self.null_variance
        return compute_quadratic_e_values(
            sums.T, gram_DD[None], prior_variance, row_count, self.label_distribution
        )[0]
