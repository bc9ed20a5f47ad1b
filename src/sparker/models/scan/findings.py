"""Sets of rows that can be named in the terms of a table's columns."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from sparker.models.ops.binomial import DEFICIT_PENALTY, compute_binomial_log_ratio
from sparker.models.scan.table_features import FeatureFamily, TableBlock

MEMBER_HEIGHT = 0.5
"""The rows of a finding have at least this height."""
HEIGHT_EXPONENT = 4
MIN_LOG_GAP = 1e-3
RULE_BONUS = 5.0  # nats; of two descriptions of the same rows, prefer a simple rule


class Condition(NamedTuple):
    """lower < value ≤ upper in one encoded column. None is no bound."""

    column: int
    lower: float | None
    upper: float | None
    missing_column: int = -1
    """The encoded column that flags a missing value, which meets no condition; or -1."""

    @classmethod
    def from_indicator(cls, column: int) -> "Condition":
        """Return the condition that an indicator is 1."""
        return cls(column, 0.5, None)

    def select_interval(self, lowest: float, highest: float) -> "Condition":
        """Return the condition that lowest ≤ value ≤ highest."""
        return self._replace(lower=math.nextafter(lowest, -math.inf), upper=highest)

    @property
    def is_equality(self) -> bool:
        """Whether only one value meets the condition, but for rounding errors."""
        if self.lower is None or self.upper is None:
            return False
        return math.isclose(self.lower, self.upper, rel_tol=1e-11, abs_tol=1e-300)

    def select_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the mask of the rows that meet the condition."""
        values = rows[:, self.column].astype(np.float64)
        is_selected = np.ones(len(rows), bool)
        if self.lower is not None:
            is_selected &= values > self.lower
        if self.upper is not None:
            is_selected &= values <= self.upper
        if self.missing_column >= 0:
            is_selected &= rows[:, self.missing_column] == 0
        return is_selected


@dataclass(frozen=True)
class RuleFinding:
    """The rows that meet all conditions."""

    conditions: tuple[Condition, ...]

    def select_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return the mask of the finding's rows."""
        return np.logical_and.reduce([condition.select_rows(rows) for condition in self.conditions])

    def compute_heights(self, block: TableBlock) -> np.ndarray:
        """Return 1 for the rows of the finding, and 0 for the others."""
        return self.select_rows(block.rows).astype(np.float64)

    def replace_bounds(self, position: int, **bounds: float | None) -> "RuleFinding":
        """Return a copy with other bounds in one condition."""
        conditions = list(self.conditions)
        conditions[position] = conditions[position]._replace(**bounds)  # type: ignore[arg-type]
        return RuleFinding(tuple(conditions))


@dataclass(frozen=True)
class FeatureFinding:
    """The rows in which one feature lies beyond a threshold, on the side away from 0."""

    family: FeatureFamily
    index: int
    threshold: float
    alternatives: tuple[int, ...] = ()
    """The indices of the family's features that find the same rows about as clearly."""

    @property
    def affects_all_rows(self) -> bool:
        """Whether the evidence is a change of the feature's mean, rather than of its tail."""
        return self.family != FeatureFamily.RESIDUAL

    def compute_heights(self, block: TableBlock) -> np.ndarray:
        """Return values that rise from 0 to 1 with the feature."""
        feature_N = block.compute_feature(self.family, self.index)
        powers_N = (feature_N / self.threshold).clip(min=0) ** HEIGHT_EXPONENT
        return powers_N / (1 + powers_N)


Finding = RuleFinding | FeatureFinding


class Candidate(NamedTuple):
    """A finding that a sub-statistic proposes for the observed labels."""

    finding: Finding
    log_prior: float
    """Including the cost of the choices that the labels decided."""
    min_log_ratio: float = 0.0
    """The evidence of the whole feature, if that is more than its rows' count can show."""


def compute_set_log_ratios(inspected: np.ndarray, pooled: np.ndarray, rate: float) -> np.ndarray:
    """Return the maximum log-likelihood ratio of sets of rows, less a penalty for a deficit."""
    counts = torch.as_tensor(np.array([inspected, pooled], np.float64), device="cpu")
    signed = compute_binomial_log_ratio(counts[0], counts[1], rate).numpy()
    return np.where(signed >= 0, signed, -signed - DEFICIT_PENALTY)


def score_thresholds(
    values_N: np.ndarray, labels_N: np.ndarray, rate: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values, largest first, and the signed log-ratio down to each."""
    distinct, indices_N, counts = np.unique(-values_N, return_inverse=True, return_counts=True)
    inspected = torch.as_tensor(np.bincount(indices_N, labels_N).cumsum(), device="cpu")
    ratios = compute_binomial_log_ratio(inspected, inspected.new_tensor(counts.cumsum()), rate)
    return -distinct, ratios.numpy()


def fit_bounds(
    rule: RuleFinding, position: int, rows: np.ndarray, labels_N: np.ndarray, rate: float, sign: int
) -> RuleFinding:
    """Fit the lower and then the upper bound of one condition, with all other bounds fixed."""
    for bound, direction in (("lower", 1), ("upper", -1)):
        rule = rule.replace_bounds(position, **{bound: None})
        is_selected = rule.select_rows(rows)
        values = rows[is_selected, rule.conditions[position].column].astype(np.float64)
        distinct, ratios = score_thresholds(direction * values, labels_N[is_selected], rate)
        last = int((sign * ratios).argmax())
        if last + 1 < len(distinct):  # a lower bound is exclusive, and an upper one inclusive
            value = distinct[last + 1] if direction > 0 else -distinct[last]
            rule = rule.replace_bounds(position, **{bound: float(value)})
    return rule


class SignedFeature(NamedTuple):
    """One feature, and the direction in which the inspected rows deviate."""

    family: FeatureFamily
    feature_index: int
    sign: int


def fit_feature_finding(
    block: TableBlock, feature: SignedFeature, labels_N: np.ndarray, rate: float
) -> FeatureFinding | None:
    """Return the tail of the feature with the clearest excess of inspected rows.

    The prior is uniform in the logarithm of the threshold, and so favours a gap in the values.
    """
    family, index, sign = feature
    values_N = sign * block.compute_feature(family, index)
    is_positive = values_N > 0
    if not is_positive.any():
        return None
    distinct, ratios = score_thresholds(values_N[is_positive], labels_N[is_positive], rate)
    next_values = np.append(distinct[1:], distinct[-1] / 2)
    last = int((ratios + np.log(np.log(distinct / next_values) + MIN_LOG_GAP)).argmax())
    return FeatureFinding(family, index, sign * math.sqrt(distinct[last] * next_values[last]))
