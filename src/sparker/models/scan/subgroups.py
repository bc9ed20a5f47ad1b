"""An excess or a deficit in a category, or in the conjunction of two conditions.

A condition is a category, a missing value or a range of quantiles. They give the sets of
`RowSetStatistic`. A third of the prior is on single categories, a third on all conjunctions alike,
and a third on those that are rarest relative to independence, which a fault tends to create.

Array shapes in names: C conditions, S sets.
"""

import math
from typing import Self

import numpy as np
from scipy.special import xlogy

from sparker.models.scan.condition_masks import ConditionMasks
from sparker.models.scan.features import PooledFeatures
from sparker.models.scan.findings import RULE_BONUS, Candidate, RuleFinding, fit_bounds
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.row_sets import (
    CANDIDATE_COUNT,
    ObservedSet,
    RowSetStatistic,
    compute_rank_weights,
    select_sets,
)

MAX_RANGE_COLUMNS = 48
MIN_SET_SIZE, MAX_PAIR_SHARE, MAX_LEVEL_SHARE = 3, 0.15, 0.75
MAX_OVERLAP = 0.9
"""A conjunction with a larger share of the rows of one of its conditions only repeats that one."""
MAX_PAIR_WORDS = 2**26
"""Bounds the cost of counting the conjunctions; the rarest conditions are dropped first."""
CATEGORICAL_WEIGHT, NUMERIC_WEIGHT = 1.0, 0.1
"""The prior weight with and without categories. The kernels already cover ranges of numbers."""
PAIRS_PER_WEIGHT, ENTRIES_PER_WEIGHT, MAX_EXTRACTED_WORDS = 4096, 2**19, 2**23
"""The limits on the conjunctions and on their memberships, which grow with the prior weight."""
BOUND_PENALTY = 1.5  # nats, for each bound that is fitted to the labels


def _get_prior_weight(features: PooledFeatures) -> float:
    return CATEGORICAL_WEIGHT if features.table_model.layout.group_count else NUMERIC_WEIGHT


def _list_pairs(masks: ConditionMasks, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the suitable conjunctions of two variables, (2, S), and their row counts."""
    sizes_C, variables_C = masks.sizes_C, masks.variables_C
    max_count = math.isqrt(2 * MAX_PAIR_WORDS // masks.words_CW.shape[1])
    used = select_sets(sizes_C, np.ones_like(sizes_C), max_count, max_count)
    used = used[sizes_C[used] > MIN_SET_SIZE]
    pairs_2S = used[np.array(np.nonzero(variables_C[used, None] < variables_C[used]))]
    sizes_S = masks.count_rows(pairs_2S)
    max_sizes_S = np.minimum(MAX_PAIR_SHARE * row_count, MAX_OVERLAP * sizes_C[pairs_2S].min(0))
    is_suitable_S = (sizes_S >= MIN_SET_SIZE) & (sizes_S <= max_sizes_S)
    return pairs_2S[:, is_suitable_S], sizes_S[is_suitable_S]


def _select_pairs(features: PooledFeatures, masks: ConditionMasks) -> tuple[np.ndarray, np.ndarray]:
    """Return the conjunctions that deviate most from independence, and a prior that sums to 2."""
    row_count, weight = features.row_count, _get_prior_weight(features)
    pairs_2S, sizes_S = _list_pairs(masks, row_count)
    expected_S = masks.sizes_C[pairs_2S].prod(0) / row_count
    deviances_S = xlogy(sizes_S, sizes_S / expected_S) - sizes_S + expected_S
    max_count = min(int(PAIRS_PER_WEIGHT * weight), MAX_EXTRACTED_WORDS // masks.words_CW.shape[1])
    max_entry_count = int(max(ENTRIES_PER_WEIGHT, 4 * row_count) * weight)
    kept = select_sets(deviances_S / np.sqrt(sizes_S), sizes_S, max_count, max_entry_count)
    prior_S = compute_rank_weights(expected_S[kept] / sizes_S[kept]) + 1 / max(1, len(kept))
    return pairs_2S[:, kept], prior_S


def _select_levels(masks: ConditionMasks, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each suitable category as a conjunction with itself, and a prior that sums to 1."""
    sizes = masks.sizes_C[: masks.level_count]
    levels = np.flatnonzero((sizes > 1) & (sizes <= MAX_LEVEL_SHARE * row_count))
    weights = sizes[levels] ** -0.5
    return np.array([levels, levels]), weights / weights.sum()


class SubgroupStatistic(RowSetStatistic):
    """Counts the inspected rows in subgroups."""

    def __init__(
        self,
        features: PooledFeatures,
        masks: ConditionMasks,
        pairs_2S: np.ndarray,
        prior_S: np.ndarray,
    ) -> None:
        self.prior_weight = _get_prior_weight(features)
        self.masks, self.pairs_2S = masks, pairs_2S
        rows_E, sets_E = masks.list_memberships(pairs_2S)
        super().__init__(features, rows_E, sets_E, np.bincount(sets_E), prior_S)

    @classmethod
    def from_features(cls, features: PooledFeatures) -> Self | None:
        layout = features.table_model.layout
        range_count = len(layout.numeric_J) if len(layout.numeric_J) <= MAX_RANGE_COLUMNS else 0
        if range_count < 2 and not layout.group_count:
            return None
        masks = ConditionMasks(features.table_blocks, range_count)
        selections = _select_pairs(features, masks), _select_levels(masks, features.row_count)
        pairs_2S, prior_S = map(np.hstack, zip(*selections, strict=True))
        return cls(features, masks, pairs_2S, prior_S) if len(prior_S) else None

    def list_candidates(self, labels: LabelBatch) -> list[Candidate]:
        leading_sets = self.rank_sets(labels)[:CANDIDATE_COUNT]
        return [self._build_candidate(observed, labels.observed_N) for observed in leading_sets]

    def _build_candidate(self, observed: ObservedSet, labels_N: np.ndarray) -> Candidate:
        """Express a set as a rule, and fit the bounds of its ranges to the labels."""
        rows, masks = self.features.table_blocks[0].rows, self.masks
        indices = list(dict.fromkeys(self.pairs_2S[:, observed.set_index].tolist()))
        rule = RuleFinding(tuple(masks.build_condition(index, rows) for index in indices))
        ranges = [position for position, index in enumerate(indices) if index >= masks.level_count]
        for position in ranges:
            sign = 1 if observed.is_excess else -1
            rule = fit_bounds(rule, position, rows, labels_N, self.rate, sign)
        bounds = (bound for position in ranges for bound in rule.conditions[position][1:3])
        bonus = RULE_BONUS if len(ranges) < 2 else 0
        bonus -= BOUND_PENALTY * sum(bound is not None for bound in bounds)
        return Candidate(rule, observed.log_prior + bonus)
