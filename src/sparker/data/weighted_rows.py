"""Rows with optional weights, and the comparison of their columns. Weights may be negative."""

from typing import Any, NamedTuple

import numpy as np

from sparker.data.tabular.schema import ColumnSchema

KS_ROW_COUNT = 1024
"""The maximum number of rows on each side of a Kolmogorov-Smirnov distance."""


class WeightedRows(NamedTuple):
    """Encoded rows, and one weight for each of them."""

    rows: np.ndarray
    weights: np.ndarray

    def select_rows(self, selection: np.ndarray) -> "WeightedRows":
        """Return the rows at a mask or at indices."""
        return WeightedRows(self.rows[selection], self.weights[selection])

    def sample_rows(self, max_count: int, mask: np.ndarray | None = None) -> "WeightedRows":
        """Return a reproducible sample of the rows at `mask`, with the same distribution."""
        indices = np.arange(len(self.rows)) if mask is None else np.flatnonzero(mask)
        if len(indices) <= max_count:
            return self.select_rows(indices)
        rng, magnitudes = np.random.default_rng(0), abs(self.weights[indices]).astype(np.float64)
        if not np.ptp(magnitudes):
            return self.select_rows(rng.choice(indices, max_count, replace=False))
        sampled = rng.choice(indices, max_count, p=magnitudes / magnitudes.sum())
        return WeightedRows(self.rows[sampled], np.sign(self.weights[sampled]))


def normalize_weights(weights: np.ndarray) -> np.ndarray:
    """Scale `weights` to a sum of 1. If they have no positive sum, return equal weights."""
    total = weights.sum(dtype=np.float64)
    return weights / total if total > 0 else np.full(len(weights), 1 / max(1, len(weights)))


class SortedColumn(NamedTuple):
    """The empirical distribution of one column."""

    values: np.ndarray
    weights: np.ndarray
    """They sum to 1."""

    def compute_cdf(self, points: np.ndarray) -> np.ndarray:
        """Return the weight at or below each point."""
        return np.append(0, self.weights.cumsum())[self.values.searchsorted(points, "right")]

    def compute_mean(self) -> float:
        """Return the weighted mean."""
        return float(self.weights @ self.values)

    def compute_quantiles(self, levels: Any) -> list[float]:
        """Return the smallest values at which the distribution function reaches `levels`."""
        cdf = np.maximum.accumulate(self.weights.cumsum())
        return self.values[cdf.searchsorted(levels)].tolist()


def sort_column(values: np.ndarray, weights: np.ndarray) -> SortedColumn:
    """Return the distribution of the values that are not NaN."""
    order = values.argsort()[: len(values) - np.isnan(values).sum()]
    return SortedColumn(values[order], normalize_weights(weights[order]))


def sort_columns(
    sample: WeightedRows, schema: ColumnSchema, mask: np.ndarray | None = None
) -> list[SortedColumn]:
    """Return each column's distribution in a subsample of the rows, without imputed values."""
    rows, weights = sample.sample_rows(KS_ROW_COUNT, mask)
    columns = restore_missing_values(rows, schema).T.copy()
    return [sort_column(values, weights) for values in columns]


def restore_missing_values(rows: np.ndarray, schema: ColumnSchema) -> np.ndarray:
    """Replace imputed values by NaN in place, and return `rows`."""
    if not schema.encodings:
        return rows
    features = list(enumerate(schema.features))
    flags = {feature.column: index for index, feature in features if feature.kind == "missing"}
    for index, feature in features:
        if feature.column in flags and not feature.is_indicator and feature.kind != "rank":
            rows[rows[:, flags[feature.column]] == 1, index] = np.nan
    return rows


def compute_ks_distance(first: SortedColumn, second: SortedColumn) -> float:
    """Return the Kolmogorov-Smirnov distance, or -1 if one column is empty.

    `scipy.stats.ks_2samp` takes no weights, and is much slower, as it also computes p-values.
    """
    if not len(first.values) or not len(second.values):
        return -1
    points = np.append(first.values, second.values)
    return min(1, abs(first.compute_cdf(points) - second.compute_cdf(points)).max())


def compute_ks_distances(first: list[SortedColumn], second: list[SortedColumn]) -> np.ndarray:
    """Return the distance in each column, for two outputs of `sort_columns`."""
    return np.array(list(map(compute_ks_distance, first, second)))
