"""A broken relation: an excess among the rows in which one column contradicts the others.

The rows are ranked by each residual of `ColumnRegression`, numeric ones in both directions. The
sets of `RowSetStatistic` are the s = 2, 3, 4, 6, 8, … leading rows of each ranking. The prior
favours small sets, and sets whose residuals stand apart from the next ones:

    prior ∝ 1 / (√s · rank of √s · log(residual_s / residual_(1.3 s + 2)))

Array shapes in names: V rankings, K leading rows, S set sizes.
"""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sparker.models.scan.features import PooledFeatures
from sparker.models.scan.findings import Candidate, SignedFeature, fit_feature_finding
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.regression import NORMAL_UNIT
from sparker.models.scan.row_sets import (
    CANDIDATE_COUNT,
    NestedSetStatistic,
    compute_rank_weights,
)
from sparker.models.scan.table_features import FeatureFamily

SET_SIZE_RATIO = 1.41
MAX_SET_SIZE, MAX_SET_SHARE = 64, 1 / 128  # the larger of the two applies
GAP_RATIO, RESIDUAL_OFFSET = 1.3, 0.3
MIN_STEP = 1e-4
"""Residuals that differ by less, in log units, are tied."""
MAX_RANKING_COUNT = 96
WEIGHT_RANGE, WEIGHT_SCALE, WEIGHT_EXPONENT = (0.1, 4.0), 0.2, 4
"""The tail weight grows with the largest residuals, relative to those of normal data."""
WEIGHT_RANK = 3
MAX_CONTINUOUS_WEIGHT = 0.5
"""The limit on the prior weight if no variable is discrete. It rises with their share."""
PROBED_ROW_COUNT, REPEATED_SHARE = 2048, 0.02
"""A numeric column is discrete if more than this share of the probed rows repeat a value."""


def _list_set_sizes(row_count: int) -> np.ndarray:
    max_size = min(row_count // 4, max(MAX_SET_SIZE, int(MAX_SET_SHARE * row_count)))
    count = 1 + round(math.log(max_size / 2, SET_SIZE_RATIO))
    return np.unique(np.geomspace(2, max_size, count).round().astype(int))


def _compute_prior(logs_VK: np.ndarray, sizes_S: np.ndarray) -> np.ndarray:
    """Return the prior of each set, (V, S), from each ranking's largest log-residuals in order."""
    gaps_VS = logs_VK[:, sizes_S - 1] - logs_VK[:, (GAP_RATIO * sizes_S).astype(int) + 1]
    return compute_rank_weights(gaps_VS * np.sqrt(sizes_S)) / np.sqrt(sizes_S)


def _compute_discrete_share(features: PooledFeatures) -> float:
    """Return the share of the variables that are categories, codes or rounded numbers."""
    layout = features.table_model.layout
    sorted_JN = np.sort(features.probe_rows[:PROBED_ROW_COUNT].T[layout.numeric_J])
    is_discrete_J = (sorted_JN[:, 1:] == sorted_JN[:, :-1]).mean(1) > REPEATED_SHARE
    return (int(is_discrete_J.sum()) + layout.group_count) / layout.variable_count


def split_tail_weight(features: PooledFeatures) -> tuple[float, float]:
    """Return the prior weight of the residual outliers, and the rest of the tail weight.

    Large residuals in recorded values suggest broken relations. In continuous measurements they are
    more often a smooth heavy tail, in which `IsolationStatistic` is the more powerful.
    """
    if not features.table_model.regression:
        return 0.0, 0.0
    leading_VK = _find_leading_rows(features)[0]
    normal_maximum = math.sqrt(2 * math.log(features.row_count * len(leading_VK) / WEIGHT_RANK))
    ratio = max(0, float(leading_VK[:, WEIGHT_RANK - 1].max())) * NORMAL_UNIT / normal_maximum
    weight = float(np.clip(WEIGHT_SCALE * ratio**WEIGHT_EXPONENT, *WEIGHT_RANGE))
    share = _compute_discrete_share(features)
    limit = MAX_CONTINUOUS_WEIGHT + share * (WEIGHT_RANGE[1] - MAX_CONTINUOUS_WEIGHT)
    return min(weight, limit), max(0.0, weight - limit)


def _find_leading_rows(features: PooledFeatures) -> tuple[Tensor, Tensor]:
    """Return each ranking's largest residuals and their rows, in order. Both are (V, K)."""
    count = int(GAP_RATIO * _list_set_sizes(features.row_count)[-1]) + 2
    values, rows, start = [], [], 0
    for block in features.table_blocks:
        block_values, block_rows = block.get_leading_residuals(count)
        values.append(block_values)
        rows.append(block_rows + start)
        start += len(block.rows)
    leading_VK, indices_VK = torch.cat(values, 1).topk(count)
    return leading_VK, torch.cat(rows, 1).gather(1, indices_VK)


class ResidualOutlierStatistic(NestedSetStatistic):
    """Counts the inspected rows among those with the largest residuals."""

    def __init__(self, features: PooledFeatures) -> None:
        sizes_S = _list_set_sizes(features.row_count)
        leading_VK, rows_VK = (tensor.numpy(force=True) for tensor in _find_leading_rows(features))
        self.prior_weight = split_tail_weight(features)[0]
        logs_VK = np.log(leading_VK.clip(min=0) + RESIDUAL_OFFSET)
        prior_VS = _compute_prior(logs_VK, sizes_S)
        is_separated_VS = logs_VK[:, sizes_S - 1] - logs_VK[:, sizes_S] > MIN_STEP
        totals_V = prior_VS.sum(1)
        kept = np.flatnonzero(totals_V >= np.sort(totals_V)[-MAX_RANKING_COUNT:][0])
        self.rankings_V = kept
        super().__init__(features, rows_VK[kept], sizes_S, prior_VS[kept], is_separated_VS[kept])

    @classmethod
    def from_features(cls, features: PooledFeatures) -> Self | None:
        return cls(features) if features.table_model.regression else None

    def list_candidates(self, labels: LabelBatch) -> list[Candidate]:
        (block,) = self.features.table_blocks
        log_priors: dict[int, float] = {}
        for observed in self.rank_sets(labels):
            ranking = int(self.rankings_V[observed.set_index // self.size_count])
            log_priors.setdefault(ranking, observed.log_prior)
        candidates, feature_count = [], sum(map(len, block.residuals))
        for ranking, log_prior in list(log_priors.items())[:CANDIDATE_COUNT]:
            is_negated, index = divmod(ranking, feature_count)
            feature = SignedFeature(FeatureFamily.RESIDUAL, index, -1 if is_negated else 1)
            if finding := fit_feature_finding(block, feature, labels.observed_N, self.rate):
                candidates.append(Candidate(finding, log_prior))
        return candidates
