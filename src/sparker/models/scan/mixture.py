"""The default statistic: the prior-weighted average of the sub-statistics' likelihood ratios.

    t = min(log Σ w·Λ, log Σ w·Λ̃ + MAX_GAIN_OVER_ESTIMATE),    Σ w = 1

Λ̃ is a cheap estimate of Λ. The second term is rarely the smaller one, but as part of the statistic
it is an exact upper bound: a toy whose bound is below the observed t needs no further work.
"""

from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor

from sparker.models.scan.dense_clusters import DenseClusterStatistic
from sparker.models.scan.features import PooledFeatures
from sparker.models.scan.isolation import IsolationStatistic
from sparker.models.scan.kernel_banks import KernelBankStatistic
from sparker.models.scan.kernels import KernelStatistic
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.local_quadratic import LocalQuadraticStatistic
from sparker.models.scan.marginal import MarginalStatistic
from sparker.models.scan.mean_shift import MeanShiftStatistic
from sparker.models.scan.moments import ColumnShiftStatistic, SecondMomentStatistic
from sparker.models.scan.neighbourhoods import NeighbourhoodStatistic
from sparker.models.scan.point_masses import PointMassStatistic
from sparker.models.scan.residual_outliers import ResidualOutlierStatistic
from sparker.models.scan.sub_statistic import SubStatistic, combine_log_ratios
from sparker.models.scan.subgroups import SubgroupStatistic

SAMPLED_SUB_STATISTICS: tuple[type[SubStatistic], ...] = (
    IsolationStatistic,
    MarginalStatistic,
    DenseClusterStatistic,
    LocalQuadraticStatistic,
    MeanShiftStatistic,
    KernelStatistic,
    KernelBankStatistic,
)
"""They depend on random choices of rows. They are built in this order, from one generator."""
TABLE_SUB_STATISTICS: tuple[type[SubStatistic], ...] = (
    PointMassStatistic,
    ResidualOutlierStatistic,
    SubgroupStatistic,
    NeighbourhoodStatistic,
    ColumnShiftStatistic,
    SecondMomentStatistic,
)
"""They need the features of `TableBlock`."""
SUB_STATISTICS = SAMPLED_SUB_STATISTICS + TABLE_SUB_STATISTICS
MAX_GAIN_OVER_ESTIMATE = 5.0  # nats
E_VALUE_SHARE = 0.8
"""log E is capped at this share of t, whose null tail can be heavier than exp(-t). That keeps 1 / E
above the p-value that more toys would give."""
MAX_COUNTABLE_VALUE, UNCOUNTABLE_SLOPE = 13.5, 3.0
"""A million toys rarely reach this t. Above it, the cap rises by this many more nats per nat."""

SubStatisticType = TypeVar("SubStatisticType", bound=SubStatistic)


class Mixture:
    """The sub-statistics that apply to some features. `detect` and `Monitor` both evaluate it."""

    def __init__(
        self,
        features: PooledFeatures,
        member_classes: Sequence[type[SubStatistic]] = (),
    ) -> None:
        candidates = [
            member_class.from_features(features)
            for member_class in member_classes or SUB_STATISTICS
        ]
        self.members = [member for member in candidates if member is not None]

    def find_member(self, member_class: type[SubStatisticType]) -> SubStatisticType | None:
        """Return the member of a class, or None if that does not apply."""
        return next((member for member in self.members if isinstance(member, member_class)), None)

    def compute_values(self, labels: LabelBatch) -> Tensor:
        """Return t of each toy, (T,)."""
        return self.combine_scores(*self.score_members(labels))

    def score_members(self, labels: LabelBatch) -> tuple[list[Tensor], list[Tensor]]:
        """Return each member's log Λ, and each member's log Λ̃."""
        pairs = [
            member.compute_with_estimate(member.compute_sums(labels)) for member in self.members
        ]
        log_ratios, estimates = map(list, zip(*pairs, strict=True))
        return log_ratios, estimates

    def combine_scores(self, log_ratios: list[Tensor], estimates: list[Tensor]) -> Tensor:
        """Return t from the result of `score_members`."""
        bounds_T = self.average_members(estimates) + MAX_GAIN_OVER_ESTIMATE
        return torch.minimum(self.average_members(log_ratios), bounds_T)

    def compute_bounds(self, labels: LabelBatch) -> Tensor:
        """Return an upper bound on t of each toy, (T,)."""
        estimates = [
            member.estimate_log_ratio(member.compute_sums(labels)) for member in self.members
        ]
        return self.average_members(estimates) + MAX_GAIN_OVER_ESTIMATE

    def compute_log_e_value(self, labels: LabelBatch) -> float:
        """Return log E for one column of labels. 1 / E is a p-value if rows are independent."""
        log_e_values = [
            member.compute_log_e_value(member.compute_sums(labels)) for member in self.members
        ]
        value = float(self.compute_values(labels)) * min(
            member.tail_slope for member in self.members
        )
        cap = E_VALUE_SHARE * value + UNCOUNTABLE_SLOPE * max(0.0, value - MAX_COUNTABLE_VALUE)
        return min(float(self.average_members(log_e_values)), cap)

    def average_members(self, log_ratios: list[Tensor]) -> Tensor:
        """Return the log of the prior-weighted average of one ratio for each member."""
        weights = (member.prior_weight for member in self.members)
        return combine_log_ratios(zip(weights, log_ratios, strict=True))
