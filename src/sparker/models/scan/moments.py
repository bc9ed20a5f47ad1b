"""A change in all rows: of one column's location, or of one variance or correlation.

Each feature f has a nearly normal sum over the inspected rows, with the standard score z_f. The
alternatives move one mean by ±μ standard errors:

    Λ = mean_f exp(μ |z_f| - μ² / 2) / 2
"""

import math
from typing import ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from sparker.models.ops.binomial import log_sum_exp
from sparker.models.ops.e_values import FeatureMoments, compute_linear_e_value
from sparker.models.ops.matmul import INT8_MAX, sum_feature_powers
from sparker.models.scan.features import PooledFeatures
from sparker.models.scan.findings import Candidate, SignedFeature, fit_feature_finding
from sparker.models.scan.label_batch import LabelBatch, SplitSum
from sparker.models.scan.sub_statistic import FeatureSums, SubStatistic
from sparker.models.scan.table_features import FeatureFamily

TARGET_MARGIN = 3.0
"""μ² / 2 exceeds the look-elsewhere penalty by this many nats."""
MIN_ROW_DEVIATION = 8
"""In int8 steps. The sum of a nearly constant feature is far from normal, and so is damped."""
CANDIDATE_COUNT = 3
NORMAL_DISCOUNT = 0.65
"""z² / 2 overstates the log-ratio of a skewed feature, which would displace a simpler finding."""
MAX_PRODUCT_COLUMNS, MAX_PRODUCT_ENTRIES = 40, 2**27  # bound the cost, which is quadratic


class FeatureMeanStatistic(SubStatistic):
    """Compares the mean of each feature of one family between the samples."""

    family: ClassVar[FeatureFamily]

    def __init__(self, features: PooledFeatures) -> None:
        self.blocks, distribution = features.table_blocks, features.label_distribution
        self.label_distribution, self.rate = distribution, distribution.rate
        quantized = [block.get_quantized_features(self.family) for block in self.blocks]
        self.sum_labels = SplitSum.from_blocks(quantized, len(self.blocks[0].rows))
        totals_F, squares_F = torch.stack([block.moments_2F for block in quantized]).sum(0)
        self.moments = FeatureMoments(
            totals_F, squares_F, (-INT8_MAX, INT8_MAX), features.row_count
        )
        self.penalty = math.log(2 * len(totals_F))
        self.shift = math.sqrt(2 * (TARGET_MARGIN + self.penalty))
        if distribution.has_fixed_total:
            squares_F = squares_F - totals_F**2 / features.row_count
        squares_F = squares_F.clamp(min=features.row_count * MIN_ROW_DEVIATION**2)
        self.expected_F1 = (self.rate * totals_F[:, None]).float()
        self.error_F1 = (self.rate * (1 - self.rate) * squares_F[:, None]).sqrt().float()

    def compute_sums(self, labels: LabelBatch) -> Tensor:
        return self.sum_labels(labels).sub_(self.expected_F1).div_(self.error_F1)

    def compute_log_ratio(self, sums: Tensor) -> Tensor:
        return log_sum_exp(sums.abs().mul_(self.shift), 0) - self.shift**2 / 2 - self.penalty

    def sum_weighted_features(self, values_NV: Tensor) -> FeatureSums:
        (block,) = self.blocks
        return FeatureSums(
            sum_feature_powers(block.get_quantized_features(self.family).values_FN, values_NV),
            lambda residuals_FT: self.compute_log_ratio(residuals_FT / self.error_F1),
            is_count=False,
        )

    def compute_log_e_value(self, sums: Tensor) -> Tensor:
        slopes_F = self.shift / self.error_F1[:, 0]
        slopes_2F, residuals_F = torch.stack([slopes_F, -slopes_F]), (sums * self.error_F1)[:, 0]
        log_prior_2F = torch.full_like(slopes_2F, -self.penalty)
        return compute_linear_e_value(
            residuals_F, slopes_2F, log_prior_2F, self.moments, self.label_distribution
        )

    def list_candidates(self, labels: LabelBatch) -> list[Candidate]:
        scores_F = self.compute_sums(labels)[:, 0].numpy(force=True)
        candidates = []
        for index in np.argsort(-abs(scores_F), kind="stable")[:CANDIDATE_COUNT].tolist():
            feature = SignedFeature(self.family, index, int(np.sign(scores_F[index])))
            log_ratio = NORMAL_DISCOUNT * float(scores_F[index]) ** 2 / 2
            if finding := fit_feature_finding(
                self.blocks[0], feature, labels.observed_N, self.rate
            ):
                candidates.append(Candidate(finding, -self.penalty, log_ratio))
        return candidates


class ColumnShiftStatistic(FeatureMeanStatistic):
    """The features are each column's normal score, and its residuals given the other columns."""

    prior_weight = 0.1
    family = FeatureFamily.SHIFT

    @classmethod
    def from_features(cls, features: PooledFeatures) -> Self | None:
        return (
            cls(features)
            if features.table_model.regression and len(features.table_model.layout.numeric_J)
            else None
        )


class SecondMomentStatistic(FeatureMeanStatistic):
    """The features are the squares and the pairwise products of the normal scores."""

    prior_weight = 0.7
    family = FeatureFamily.PRODUCT

    @classmethod
    def from_features(cls, features: PooledFeatures) -> Self | None:
        count = len(features.table_model.layout.numeric_J)
        is_affordable = count * (count + 1) // 2 * features.row_count <= MAX_PRODUCT_ENTRIES
        return cls(features) if 2 <= count <= MAX_PRODUCT_COLUMNS and is_affordable else None
