"""Histograms of a discriminant's scores: their edges, their templates and their dispersion."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparker.calibration.binned_likelihood import Template
from sparker.calibration.weights import compute_effective_size

SIGNAL_SHARE_RANGE, BACKGROUND_SHARE = (0.025, 0.125), 0.25
"""A bin needs as much signal as all bins above it, within this range, or else this share of the
reference."""
MIN_EFFECTIVE_COUNT = 5.0
"""The effective number of reference rows that a bin needs."""
MIN_SIGNAL_ROWS_PER_BIN = 8
VARIANCE_STANDARD_ERRORS = 2.0
PSEUDO_COUNT = 0.1
"""Added to each bin of a template, so that none is empty."""
INDEPENDENT_MORPHING_NOISE = 2.0
"""The variance of the ratio of two independent histograms, relative to that of one."""


class ScoredRows(NamedTuple):
    """The score, the weight and the group index of each row. None stands for independent rows."""

    scores: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None = None

    def assign_bins(self, edges: np.ndarray) -> np.ndarray:
        """Return each row's bin. A score that equals an edge is in the bin above it."""
        return np.searchsorted(edges, self.scores, side="right")

    def sum_weights(self, edges: np.ndarray, power: int = 1) -> np.ndarray:
        """Return the sum of weight ** `power` in each bin."""
        return np.bincount(self.assign_bins(edges), self.weights**power, len(edges) + 1)


def select_edges(reference: ScoredRows, signal: ScoredRows) -> np.ndarray:
    """Return the inner edges, ascending. Bins are completed from the highest score downwards.

    Signal rows above all reference rows form a bin of their own, if there are enough of them.
    """
    candidates = np.unique(np.concatenate([reference.scores, signal.scores]))[::-1]

    def compute_tail_sums(sample: ScoredRows, power: int) -> np.ndarray:
        """Entry i is the sum over the rows in the i highest candidates."""
        return np.append(0, sample.sum_weights(candidates[-2::-1], power)[::-1].cumsum())

    totals, variances = compute_tail_sums(reference, 1), compute_tail_sums(reference, 2)
    signal_totals = compute_tail_sums(signal, 1) / signal.weights.sum()
    signal_count = compute_effective_size(signal.weights)
    min_share = max(SIGNAL_SHARE_RANGE[0], min(0.5, MIN_SIGNAL_ROWS_PER_BIN / signal_count))

    def has_enough_rows(total: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return (total > 0) & (total**2 >= MIN_EFFECTIVE_COUNT * variance)

    has_enough_below = has_enough_rows(totals[-1] - totals, variances[-1] - variances)
    empty_count = np.count_nonzero(variances[1:] == 0)
    stops = [int(empty_count)] if signal_totals[empty_count] >= min_share else []
    while True:
        start = stops[-1] if stops else 0
        signal_share = max(min_share, min(signal_totals[start], SIGNAL_SHARE_RANGE[1]))
        has_share = (signal_totals - signal_totals[start] >= signal_share) | (
            totals - totals[start] >= BACKGROUND_SHARE * totals[-1]
        )
        has_rows = has_enough_rows(totals - totals[start], variances - variances[start])
        is_complete = (has_share & has_rows & has_enough_below)[start:]
        if not is_complete.any():
            return candidates[np.array(stops[::-1], int) - 1]
        stops.append(start + int(is_complete.argmax()))


def build_template(
    nominal: ScoredRows,
    variations: Sequence[Sequence[ScoredRows]],
    edges: np.ndarray,
    design_effect: float,
) -> Template:
    """Histogram a sample and the two sides of each variation. A source may have no sides."""
    pseudo_weight = nominal.weights @ nominal.weights / np.abs(nominal.weights).sum()
    totals = nominal.sum_weights(edges).clip(0) + PSEUDO_COUNT * pseudo_weight
    variances = _bound_variances(nominal, edges) + PSEUDO_COUNT * pseudo_weight**2
    row_fractions = variances / totals / totals.sum()  # keeps the ratios of sparse bins near 1

    def compute_log_fractions(sample: ScoredRows) -> np.ndarray:
        return np.log(sample.sum_weights(edges).clip(0) / sample.weights.sum() + row_fractions)

    nominal_log_fractions = compute_log_fractions(nominal)
    log_ratios = np.zeros((len(variations), 2, len(totals)))
    for index, sides in enumerate(variations):
        for side, sample in enumerate(sides):
            log_ratios[index, side] = compute_log_fractions(sample) - nominal_log_fractions
    counts = totals**2 / variances / design_effect
    counts /= 1 + _estimate_morphing_noise(log_ratios, counts)
    return Template(totals / totals.sum(), counts, log_ratios)


def _estimate_morphing_noise(log_ratios: np.ndarray, counts: np.ndarray) -> float:
    """Return the variance that the varied histograms add at unit shifts, relative to the nominal.

    The part of a variation that is even in its shift is mostly sampling noise, and the odd part has
    up to as much again. Both are small if the varied samples hold the nominal events.
    """
    even_powers = np.mean(log_ratios.mean(1) ** 2 * counts, axis=1)
    return float(np.minimum(2 * even_powers, INDEPENDENT_MORPHING_NOISE).sum())


def _bound_variances(sample: ScoredRows, edges: np.ndarray) -> np.ndarray:
    """Return each bin's Σ w², raised by its own error, which is zero for equal weights.

    With uneven weights, Σ w² is usually too small, as a bin lacks the rare heavy rows.
    """
    counts, variances, fourth_powers = (sample.sum_weights(edges, power) for power in (0, 2, 4))
    errors = np.sqrt((fourth_powers - variances**2 / counts.clip(1)).clip(0))
    return variances + VARIANCE_STANDARD_ERRORS * errors


def estimate_design_effect(sample: ScoredRows, edges: np.ndarray, bin_values: np.ndarray) -> float:
    """Return the factor, at least 1, by which groups raise the variance of Σ weight · bin value.

    This is the correction of Rao and Scott (1981), for one linear function of the histogram.
    """
    if sample.groups is None:
        return 1.0
    terms = sample.weights * bin_values[sample.assign_bins(edges)]
    group_sums = np.bincount(sample.groups, terms)
    return max(1.0, group_sums @ group_sums / (terms @ terms)) if terms.any() else 1.0
