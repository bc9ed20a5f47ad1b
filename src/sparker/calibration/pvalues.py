"""Computes p and Z from a table of statistics: the observed sample in row 0, then the toys."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

TIE_TOLERANCE = 1e-5
"""Values closer than this are tied. The tolerance is relative for magnitudes above 1."""
MIN_P_VALUE = 1e-300
"""A smaller bound is raised to this value, Z = 37.0, so that it cannot underflow."""


@dataclass(frozen=True)
class Calibration:
    """The outcome of comparing the observed sample with its toys."""

    p_value: float
    toy_count: int
    combined_statistics: np.ndarray
    """The combined statistic of the observed sample, then of each pilot toy."""
    pilot_table: np.ndarray
    """The same before the columns are combined."""

    @property
    def is_bound(self) -> bool:
        """Whether `p_value` comes from an e-value, and not from counting toys."""
        return is_e_value_bound(self.p_value, self.toy_count)


def is_e_value_bound(p_value: float, toy_count: int) -> bool:
    """Return whether p is below the smallest value that counting `toy_count` toys can give."""
    return p_value < 1 / (1 + toy_count)


def apply_e_value_bound(
    calibration: Calibration, compute_log_e_value: Callable[[], float]
) -> Calibration:
    """If no toy reached the observed statistic, lower p to 1 / E, where E is an e-value.

    The result is valid at every level α. Below 1 / (1 + toys), p ≤ α requires E ≥ 1 / α, and
    Markov's inequality applies. At any other level, p ≤ α holds exactly if it did before.
    """
    if calibration.p_value > 1 / (1 + calibration.toy_count):
        return calibration
    log_e_value = compute_log_e_value()
    if not log_e_value > -math.log(calibration.p_value):
        return calibration
    return replace(calibration, p_value=max(math.exp(-log_e_value), MIN_P_VALUE))


def compute_p_value(statistics: np.ndarray) -> Calibration:
    """Compute p = (1 + toys at least as extreme) / (1 + toys).

    p is valid because every step is symmetric in the rows of `statistics`.
    """
    combined = combine_columns(validate_finite(statistics))
    p_value = int(count_at_least(combined)[0]) / len(combined)
    return Calibration(p_value, len(combined) - 1, combined, statistics)


def compute_z_score(p_value: float, toy_count: int) -> float:
    """Return the one-sided Z = Φ⁻¹(1 - p). To keep it finite, 1 - p is at least half a toy.

    >>> round(compute_z_score(0.001, 999), 2), round(compute_z_score(1.0, 999), 2)
    (3.09, -3.29)
    >>> round(compute_z_score(1e-100, 999), 3)
    21.273
    """
    if p_value < 0.5:  # 1 - p would round a tiny p to 0
        return -NormalDist().inv_cdf(p_value)
    return NormalDist().inv_cdf(max(1 - p_value, 0.5 / (1 + toy_count)))


def validate_finite(statistics: np.ndarray) -> np.ndarray:
    """Return `statistics` as float64. Raise FloatingPointError if a value is NaN or infinite."""
    if not np.isfinite(statistics).all():
        raise FloatingPointError(
            "The statistic is not finite, so no p-value can be computed. "
            "Decrease model.learning_rate or model.clip."
        )
    return statistics.astype(np.float64)


def compute_tie_threshold(values: np.ndarray) -> np.ndarray:
    """Return, for each value, the smallest number that is tied with it."""
    return values - TIE_TOLERANCE * np.maximum(1, np.abs(values))


def count_at_least(values: np.ndarray) -> np.ndarray:
    """Count, for each value, the values that are larger or tied with it, itself included.

    >>> count_at_least(np.array([3.0, 1.0, 3.0 + 1e-9, 2.0])).tolist()
    [2, 4, 2, 3]
    """
    return len(values) - np.searchsorted(np.sort(values), compute_tie_threshold(values))


def combine_columns(statistics: np.ndarray) -> np.ndarray:
    """Combine the columns by the paper's rule, -½ min log p - ½ mean log p."""
    if statistics.shape[1] == 1:
        return statistics[:, 0]
    return _combine_negative_log_p([_compute_negative_log_p(column) for column in statistics.T])


def build_fixed_combiner(toys: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a version of `combine_columns` that takes each column's p-values from `toys`."""
    sorted_columns = np.sort(toys.T.astype(np.float64))

    def compute_negative_log_p(sorted_toys: np.ndarray, values: np.ndarray) -> np.ndarray:
        hit_counts = len(sorted_toys) - np.searchsorted(sorted_toys, compute_tie_threshold(values))
        negative_log_p = np.log((1 + len(sorted_toys)) / (1 + hit_counts))
        return negative_log_p + _estimate_tail_term(sorted_toys, values)

    def combine_table(statistics: np.ndarray) -> np.ndarray:
        pairs = zip(sorted_columns, statistics.T, strict=True)
        return _combine_negative_log_p([compute_negative_log_p(*pair) for pair in pairs])

    return combine_table


def _compute_negative_log_p(values: np.ndarray) -> np.ndarray:
    """Return -log p of each value, from its rank among `values`.

    The maximum gets an extra term that grows with its margin. Otherwise a sample with an extreme
    value in one column would tie with whichever toy has the maximum of another column.
    """
    counts = count_at_least(values)
    negative_log_p = np.log(len(values) / counts)
    if counts.min() == 1 and len(values) > 2:
        negative_log_p[values.argmax()] += _estimate_tail_term(np.sort(values)[:-1], values.max())
    return negative_log_p


def _estimate_tail_term(sorted_values: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return log(1 + excess / scale), where excess is how far a value exceeds `sorted_values`.

    The scale is that of an exponential tail fitted to the largest 5% of `sorted_values`.
    """
    tail = sorted_values[-max(2, (len(sorted_values) + 1) // 20 - 1) :]
    min_scale = 1e3 * TIE_TOLERANCE * max(1, abs(tail[-1]))  # the tail may consist of ties
    scale = max((tail[1:] - tail[0]).mean(), min_scale)
    return np.log1p(np.maximum(0, values - tail[-1]) / scale)


def _combine_negative_log_p(columns: list[np.ndarray]) -> np.ndarray:
    return (np.max(columns, axis=0) + np.mean(columns, axis=0)) / 2
