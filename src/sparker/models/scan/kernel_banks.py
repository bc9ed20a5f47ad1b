"""A local excess or deficit under the kernels that a monitor has evaluated beforehand.

log Λ = log mean_banks Σ_k prior_k · exp(θ_k · r_k - c_k)
"""

import math
from typing import Self

import torch
from torch import Tensor

from sparker.models.ops.binomial import TiltedLikelihood, log_sum_exp
from sparker.models.ops.matmul import INT8_MAX
from sparker.models.scan.features import PooledFeatures
from sparker.models.scan.kernels import SCAN_WEIGHT
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.sub_statistic import SubStatistic


class KernelBankStatistic(SubStatistic):
    """Replaces `KernelStatistic` where the features have kernel banks and no geometry."""

    prior_weight = SCAN_WEIGHT

    def __init__(self, features: PooledFeatures) -> None:
        self.banks, distribution = features.kernel_banks, features.label_distribution
        totals_F, squares_F = torch.cat([bank.moments_2F for bank in self.banks], dim=1)
        self.expected_F1 = distribution.rate * totals_F[:, None]
        self.likelihood = TiltedLikelihood(
            totals_F, squares_F, features.row_count, distribution, INT8_MAX
        )
        log_prior_F = torch.cat([bank.log_prior_F for bank in self.banks])
        self.likelihood.add_log_prior(log_prior_F - math.log(len(self.banks)))

    @classmethod
    def from_features(cls, features: PooledFeatures) -> Self | None:
        return cls(features) if features.kernel_banks else None

    def compute_sums(self, labels: LabelBatch) -> Tensor:
        first_sums, *other_sums = (bank.sum_labels(labels) for bank in self.banks)
        sums_FT = torch.cat([first_sums, *other_sums]) if other_sums else first_sums
        return sums_FT.sub_(self.expected_F1)

    def compute_log_ratio(self, sums: Tensor) -> Tensor:
        return log_sum_exp(self.likelihood.compute_log_ratios(sums, slice(None)), 0)

    def compute_log_e_value(self, sums: Tensor) -> Tensor:
        return self.likelihood.compute_log_e_value(sums[:, 0])
