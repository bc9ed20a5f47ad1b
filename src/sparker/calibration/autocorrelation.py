"""Measure serial dependence: the correlation between neighbouring rows of one sample.

Each column gives two features, its clipped value and the absolute value of that. The second
reveals dependence in the variance. For independent rows, the variance of a sum of b consecutive
values is b times that of one; a larger *variance ratio* shows dependence at the scale b.
"""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

FALSE_TRIGGER_RATE = 2e-3
"""The maximum probability that independent rows are classified as dependent."""
MAX_FEATURE_VALUE = 3.0  # mean absolute deviations
MAX_VALUE_COUNT, MIN_ROW_COUNT = 2**19, 1024
"""A larger sample is measured on its first rows, and on evenly spaced ones."""
MIN_BLOCK_COUNT = 12
MAX_RESIDUAL_CORRELATION = 0.25
"""Sums over one correlation length correlate at most this much with their neighbours."""
SEGMENT_COUNTS, MIN_SEGMENT_LENGTH = (4, 8), 12
PROFILE_BIN_COUNT, MAX_PROFILE_DISTANCE = 24, 0.25


class Dependence(NamedTuple):
    """Serial dependence in one sample."""

    length: float
    """Rows this far apart are nearly independent. It is infinite for a trend."""
    columns: np.ndarray
    """The indices of the dependent columns."""


def estimate_dependence(
    rows: np.ndarray, false_trigger_rate: float = FALSE_TRIGGER_RATE
) -> Dependence | None:
    """Return the dependence of a sample, or None if no dependence is detected."""
    row_limit = _get_row_limit(rows)
    strided_samples = [(1, rows[:row_limit])]
    if (step := len(rows) // row_limit) > 1:
        strided_samples.append((step, rows[::step]))
    length, columns = 0.0, np.zeros(rows.shape[1], bool)
    for step, strided_rows in strided_samples:
        features = compute_features(strided_rows, strided_rows)
        lengths = _estimate_lengths(features, false_trigger_rate)
        if len(strided_samples) == 2 and step == 1:
            # The strided subsample measures longer correlations.
            lengths = np.minimum(lengths, len(strided_rows) / MIN_BLOCK_COUNT)
        length = max(length, step * lengths.max())
        columns |= lengths.reshape(2, -1).any(0)
    return Dependence(length, np.flatnonzero(columns)) if length else None


def _get_row_limit(rows: np.ndarray) -> int:
    return max(MIN_ROW_COUNT, MAX_VALUE_COUNT // rows.shape[1])


def compute_features(rows: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """Return the features as (2 * columns, rows), standardised by some rows of `baseline`."""
    subsample = baseline[np.linspace(0, len(baseline) - 1, 127).astype(int)]
    median = np.sort(subsample, axis=0)[len(subsample) // 2]
    features = np.empty((2, rows.shape[1], len(rows)), np.float32)
    with np.errstate(all="ignore"):
        deviations = np.sort(np.abs(subsample - median), axis=0)
        # The scale is 0 in a nearly constant column, whose rare values are then clipped.
        scale = deviations[: -len(subsample) // 20].mean(0)
        standardised = (rows - median) / np.maximum(scale, 1e-37)
        features[0] = np.clip(standardised, -MAX_FEATURE_VALUE, MAX_FEATURE_VALUE).T
    np.nan_to_num(features[0], copy=False)
    np.abs(features[0], out=features[1])
    return features.reshape(-1, len(rows))


def _iterate_block_sums(features: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the centred sums over blocks of 1, 2, 4, ... rows."""
    sums = features
    while sums.shape[1] >= MIN_BLOCK_COUNT:
        sums = sums - sums.mean(1, keepdims=True)
        yield sums
        sums = sums[:, :-1:2] + sums[:, 1::2]


def _estimate_lengths(features: np.ndarray, false_trigger_rate: float) -> np.ndarray:
    """Return each feature's correlation length in rows, or 0 if it is independent."""
    levels = list(_iterate_block_sums(features))
    lengths = np.zeros(len(features))
    if len(levels) < 2:
        return lengths
    block_counts = np.array([sums.shape[1] for sums in levels])
    variances = np.array([np.vecdot(sums, sums) for sums in levels], np.float64).T
    variances /= (block_counts - 1) * 2.0 ** np.arange(len(levels))
    threshold = -NormalDist().inv_cdf(false_trigger_rate / 2 / variances.size)
    with np.errstate(all="ignore"):
        squares = np.square(levels[0])
        effective_counts = squares.sum(1) ** 2 / np.vecdot(squares, squares)
        ratios = np.nan_to_num(variances / variances[:, :1])
        # In a sparse feature, a few values that are adjacent by chance raise the ratio.
        is_large = ratios > 1.1 + 16 / effective_counts[:, None]
        scores = np.where(is_large, _score_variance_ratios(ratios, block_counts), 0)
    for index in np.flatnonzero(scores.max(1) > threshold):
        lengths[index] = _find_length(variances[index], block_counts, int(scores[index].argmax()))
    if not lengths.any() and (level := _find_joint_level(levels, variances[:, 0], threshold)):
        lengths[:] = _find_length(ratios.mean(0), block_counts, level)
    return lengths


def _score_variance_ratios(ratios: np.ndarray, block_counts: np.ndarray) -> np.ndarray:
    """Convert ratios to the first level into z-scores (Wilson-Hilferty, for a chi-square)."""
    variance = 2 / (9 * (block_counts - 1)) * (1 - block_counts / block_counts[0]) + 1e-12
    return (np.cbrt(ratios) - 1 + variance) / np.sqrt(variance)


def _find_joint_level(levels: list[np.ndarray], variances: np.ndarray, threshold: float) -> int:
    """Return the last level at which the sum over features is autocorrelated, or 0 if none.

    This detects a dependence that is too weak in any single feature.
    """
    weights = np.divide(1, variances, out=np.zeros_like(variances), where=variances > 0)
    last_level = 0
    for level, sums in enumerate(levels[:-1], start=1):
        products = weights.astype(np.float32) @ (sums[:, 1:] * sums[:, :-1])
        mean_correlation = products.mean() / 2 ** (level - 1) / max(1, np.count_nonzero(weights))
        if mean_correlation > 0.02 and products.sum() > threshold * np.linalg.norm(products):
            last_level = level
    return last_level


def _find_length(variances: np.ndarray, block_counts: np.ndarray, level: int) -> float:
    """Return the first block size, from `level` on, after which the variance ratio stays flat."""
    while level + 1 < len(variances):
        later_ratios = variances[level:] / max(variances[level], 1e-30)
        correlation = later_ratios[1] - 1
        tolerance = 1 / math.sqrt(block_counts[level])  # one standard error
        # A correlation that decays from here on accounts for this much further growth.
        excess_ratios = later_ratios / (1 + 2 * max(0, correlation))
        later_scores = _score_variance_ratios(excess_ratios, block_counts[level:])
        grows_later = ((excess_ratios > 1.2) & (later_scores > 3)).any()
        if correlation < min(0.45, MAX_RESIDUAL_CORRELATION + tolerance) and not grows_later:
            return 2.0**level * max(1, correlation / MAX_RESIDUAL_CORRELATION)
        level += 1
    return math.inf


def is_locally_dependent(rows: np.ndarray) -> bool:
    """Return whether neighbouring rows correlate in most segments of a sample.

    An anomaly in consecutive rows affects only the segments at its two ends.
    """
    rows = rows[: _get_row_limit(rows)]
    segment_count = min(SEGMENT_COUNTS[1], len(rows) // MIN_SEGMENT_LENGTH)
    if segment_count < SEGMENT_COUNTS[0]:
        return False
    length = len(rows) // segment_count
    features = compute_features(rows[: length * segment_count], rows)
    segments = features.reshape(len(features), segment_count, length)
    segments -= segments.mean(2, keepdims=True)
    lagged = np.vecdot(segments[..., 1:], segments[..., :-1])
    correlations = lagged / (np.vecdot(segments, segments) + 1e-6) + 1 / length
    lower_median = np.sort(correlations, axis=1)[:, (segment_count - 1) // 2]
    threshold = -NormalDist().inv_cdf(FALSE_TRIGGER_RATE / len(features))
    standard_error = 1.15 / math.sqrt(len(rows))
    return bool((lower_median > max(0.1, threshold * standard_error)).any())


def is_smooth(rows: np.ndarray, baseline: np.ndarray) -> bool:
    """Return whether, in some column, successive rows differ far less than random baseline rows."""
    subsample = baseline[np.random.default_rng(0).integers(len(baseline), size=256)]
    step = np.abs(np.diff(rows, axis=0)).mean(0)
    random_step = np.abs(np.diff(subsample, axis=0)).mean(0)
    return bool(((step > 0) & (step < 0.4 * random_step)).any())


def find_sort_columns(rows: np.ndarray) -> dict[int, bool]:
    """Return the many-valued columns that are monotonic, except in up to 20% of rows at one end.

    Each maps to whether it changes at a uniform rate, as a timestamp does.
    """
    margin = len(rows) // 5
    is_uniform_by_column: dict[int, bool] = {}
    for segment in (rows[: len(rows) - margin], rows[margin:]):
        subsample = segment[:: max(1, len(segment) // 64)]
        has_increase = (subsample[1:] > subsample[:-1]).any(0)
        has_decrease = (subsample[1:] < subsample[:-1]).any(0)
        is_monotonic = has_increase ^ has_decrease
        for column in np.flatnonzero(is_monotonic).tolist():
            values = segment[:, column].astype(np.float64) / 2  # differences must not overflow
            steps = np.diff(values)
            increase_count, decrease_count = (steps > 0).sum(), (steps < 0).sum()
            if min(increase_count, decrease_count) == 0 and increase_count + decrease_count >= 8:
                positions = (values - values[0]) / (values[-1] - values[0])
                distance = np.abs(positions - np.linspace(0, 1, len(values))).max()
                is_uniform = bool(distance <= 0.1 + 0.5 / (increase_count + decrease_count))
                is_uniform_by_column[column] = is_uniform_by_column.get(column, True) and is_uniform
    return is_uniform_by_column


def has_same_profile(reference: np.ndarray, inspected: np.ndarray) -> bool:
    """Return whether every feature has the same trend over the row index in both samples.

    That holds if both samples were sorted or grouped by the same key, and not if the order is time.
    """
    bin_count = min(PROFILE_BIN_COUNT, len(reference) // 4, len(inspected) // 4)
    if bin_count < MIN_BLOCK_COUNT:
        return False
    means, noise = [], 0.0
    for rows in (reference, inspected):
        features = compute_features(rows[:: 1 + len(rows) // _get_row_limit(rows)], reference)
        edges = np.linspace(0, features.shape[1], bin_count + 1).astype(int)
        means.append(np.add.reduceat(features, edges[:-1], axis=1) / np.diff(edges))
        noise += features.var(1) * bin_count / features.shape[1]
    distance = np.square(means[0] - means[1]).mean(1)
    spread = means[0].var(1) + means[1].var(1)
    is_similar = distance <= np.maximum(MAX_PROFILE_DISTANCE * spread, 2.5 * noise)
    return bool(is_similar.all() and (distance < MAX_PROFILE_DISTANCE * spread).any())
