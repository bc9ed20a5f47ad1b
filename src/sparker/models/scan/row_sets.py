"""The base of the sub-statistics that count the inspected rows in many sets of rows.

A set s of n_s pooled rows gives a binomial likelihood ratio of its inspected count:

    Λ = Σ_s prior_s · exp(θ_s (inspected_s - π n_s) - c_s)

Array shapes in names: S sets, E memberships of a row in a set.
"""

from typing import ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparker.models.ops.binomial import TiltedLikelihood, log_sum_exp
from sparker.models.ops.histogram import SetCounter, accumulate_sums_
from sparker.models.scan.features import PooledFeatures
from sparker.models.scan.findings import compute_set_log_ratios
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.sub_statistic import FeatureSums, SubStatistic

CANDIDATE_COUNT, MAX_RANKED_COUNT = 12, 256
EXCLUDED_LOG_PRIOR = -1e9
RANK_OFFSET = 2  # flattens the prior among the leading ranks


class ObservedSet(NamedTuple):
    """A set under the observed labels."""

    set_index: int
    is_excess: bool
    log_prior: float


def compute_rank_weights(values: np.ndarray) -> np.ndarray:
    """Return weights that fall as 1 / rank from the largest value on, and sum to 1.

    Tied values share their mean rank, so that the order of the columns changes nothing.
    """
    ordered = np.sort(-values, axis=None)
    ranks = (ordered.searchsorted(-values) + ordered.searchsorted(-values, "right") - 1) / 2
    weights = 1 / (RANK_OFFSET + ranks)
    return weights / weights.sum()


def select_sets(
    priorities_S: np.ndarray, sizes_S: np.ndarray, max_set_count: int, max_entry_count: int
) -> np.ndarray:
    """Return the indices of the sets of highest priority, within both limits. No tie is split."""
    order = np.argsort(-priorities_S)
    count = min(max_set_count, int(sizes_S[order].cumsum().searchsorted(max_entry_count, "right")))
    if count >= len(order):
        return np.arange(len(order))
    return np.flatnonzero(priorities_S > priorities_S[order[count]])


class RowSetStatistic(SubStatistic):
    """`rows_E` and `sets_E` list the memberships. Subclasses name the sets."""

    tests_deficits: ClassVar[bool] = True

    def __init__(
        self,
        features: PooledFeatures,
        rows_E: np.ndarray,
        sets_E: np.ndarray,
        sizes_S: np.ndarray,
        prior_S: np.ndarray,
    ) -> None:
        runtime, distribution = features.runtime, features.label_distribution
        self.features, self.rate = features, distribution.rate
        self.counter = SetCounter(rows_E, sets_E, len(sizes_S), runtime.device)
        self.sizes_S = torch.as_tensor(sizes_S, device=runtime.device).float()
        self.log_prior_S = np.log(prior_S / prior_S.sum())
        self.likelihood = TiltedLikelihood(
            self.sizes_S, self.sizes_S, features.row_count, distribution, max_value=1
        )
        self.likelihood.add_log_prior(self.sizes_S.new_tensor(self.log_prior_S))

    def compute_sums(self, labels: LabelBatch) -> Tensor:
        return self.counter(labels.values_NT)

    def compute_log_ratio(self, sums: Tensor) -> Tensor:
        return log_sum_exp(self.score_sets(sums), 0)

    def sum_weighted_features(self, values_NV: Tensor) -> FeatureSums:
        expected_S1 = self.rate * self.sizes_S[:, None]
        return FeatureSums(
            self.compute_sums(LabelBatch(values_NV)).expand(2, -1, -1),
            lambda residuals_ST: self.compute_log_ratio(residuals_ST + expected_S1),
        )

    def compute_log_e_value(self, sums: Tensor) -> Tensor:
        return self.likelihood.compute_log_e_value(sums[:, 0] - self.rate * self.sizes_S)

    def score_sets(self, counts_ST: Tensor) -> Tensor:
        """Return log(prior · likelihood ratio) of each set and toy."""
        residuals_ST = counts_ST - self.rate * self.sizes_S[:, None]
        return self.likelihood.compute_log_ratios(residuals_ST, slice(None), self.tests_deficits)

    def rank_sets(self, labels: LabelBatch) -> list[ObservedSet]:
        """Return the leading sets for one column of labels, the most significant first."""
        counts_S = self.compute_sums(labels)[:, 0].numpy(force=True)
        sizes_S = self.sizes_S.numpy(force=True)
        terms_S = compute_set_log_ratios(counts_S, sizes_S, self.rate) + self.log_prior_S
        is_excess_S = counts_S > self.rate * sizes_S
        indices = np.flatnonzero(is_excess_S | self.tests_deficits)
        indices = indices[np.argsort(-terms_S[indices], kind="stable")][:MAX_RANKED_COUNT]
        fields = indices, is_excess_S[indices], self.log_prior_S[indices]
        return list(map(ObservedSet, *(field.tolist() for field in fields)))


class NestedSetStatistic(RowSetStatistic):
    """An excess among the first s rows of V rankings, for each s in `sizes_S`.

    A set that would split a tie has no prior. In a monitor, the row order or rounding errors would
    decide which rows it holds, and both depend on the labels.
    """

    tests_deficits = False

    def __init__(
        self,
        features: PooledFeatures,
        rows_VK: np.ndarray,
        sizes_S: np.ndarray,
        prior_VS: np.ndarray,
        is_separated_VS: np.ndarray,
    ) -> None:
        self.rows_VK, self.size_count = rows_VK[:, : sizes_S[-1]], len(sizes_S)
        # A row is counted in the smallest set that holds it, and `compute_sums` accumulates.
        increments = np.tile(np.diff(sizes_S, prepend=0), len(rows_VK))
        sets_E = np.arange(len(increments)).repeat(increments)
        all_sizes = np.tile(sizes_S, len(rows_VK))
        super().__init__(features, self.rows_VK.ravel(), sets_E, all_sizes, prior_VS.ravel())
        exclusions = np.where(is_separated_VS, 0, EXCLUDED_LOG_PRIOR).ravel()
        self.log_prior_S += exclusions
        self.likelihood.add_log_prior(self.sizes_S.new_tensor(exclusions))

    def compute_sums(self, labels: LabelBatch) -> Tensor:
        sums_VST = super().compute_sums(labels).unflatten(0, (-1, self.size_count))
        return accumulate_sums_(sums_VST, 1).flatten(0, 1)
