"""Encode categories, angles and missing values as columns of finite numbers.

An encoding depends only on the pooled rows, not on their order or their sample labels. It is
therefore invariant under permutation of the labels, and the p-value stays exact.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from sparker.data.tabular.categorical import find_level_indices
from sparker.data.tabular.rows import RawRows
from sparker.data.tabular.table import check_size

MAX_LEVELS = 64
"""The maximum number of categories per column that get an indicator feature."""


@dataclass(frozen=True)
class ColumnEncoding:
    """The encoding of one tested column."""

    column: int
    has_missing: bool
    """Whether there is an indicator feature for missing values."""
    fill_value: float = 0.0
    """The replacement for a missing number: the pooled median."""
    levels: list[str] | None = None
    """The categories that have an indicator feature each; None for a numeric column."""
    has_other: bool = False
    """Whether there is one indicator feature for all remaining categories."""
    rare_levels: list[str] = field(default_factory=list)
    """The remaining categories, most frequent first. A rank feature counts them from 1."""
    period: float | None = None
    """The period of an angle. Its cosine and its sine are tested."""
    origin: float = 0.0
    """The lower end of the interval into which an angle is wrapped."""


class Feature(NamedTuple):
    """A column of the encoded matrix."""

    column: int
    """The index of the tested column that it derives from."""
    kind: Literal["value", "angle", "cos", "sin", "level", "other", "rank", "missing"]
    level: str = ""

    def format_name(self, column_name: str) -> str:
        """Return the feature's name, such as ``x``, ``x missing`` or ``colour=red``."""
        if self.kind in ("value", "angle"):
            return column_name
        if self.kind == "level":
            return f"{column_name}={self.level}"
        return f"{column_name} {self.kind}"

    @property
    def is_indicator(self) -> bool:
        """Whether every value is 0 or 1."""
        return self.kind in ("level", "other", "missing")


def list_features(column_count: int, encodings: Sequence[ColumnEncoding]) -> list[Feature]:
    """Return the features of `column_count` tested columns, in the order of the encoded matrix."""
    features_by_column = [[Feature(column, "value")] for column in range(column_count)]
    for encoding in encodings:
        features_by_column[encoding.column] = _list_column_features(encoding)
    return [feature for features in features_by_column for feature in features]


def fit_encodings(samples: Sequence[RawRows], periods: Mapping[int, float]) -> list[ColumnEncoding]:
    """Fit an encoding to each column that has categories, missing values or a period.

    The samples must have the same levels, as `align_samples` ensures.
    """
    levels_by_column = samples[0].levels
    columns = {*levels_by_column, *periods}
    for rows in samples:
        if not rows.needs_no_encoding:
            columns.update(np.flatnonzero(np.isnan(rows.values.min(0))).tolist())
    encodings = []
    for column in sorted(columns):
        values = np.concatenate([rows.values[:, column] for rows in samples], dtype=np.float64)
        encoding = _fit_column_encoding(column, values, levels_by_column.get(column))
        if period := periods.get(column):
            origin = -period / 2 if (values < 0).any() else 0.0
            encoding = replace(encoding, period=period, origin=origin)
        encodings.append(encoding)
    return encodings


def encode_rows(rows: RawRows, encodings: Sequence[ColumnEncoding]) -> np.ndarray:
    """Return the feature matrix. Without encodings it is `rows.values`, not a copy."""
    if not encodings:
        return rows.values
    features = list_features(rows.values.shape[1], encodings)
    check_size(f"{rows.source}, once encoded,", len(rows.values), len(features))
    source_columns = [feature.column for feature in features]
    matrix = rows.values.take(source_columns, axis=1)
    for encoding in encodings:
        start = source_columns.index(encoding.column)
        stop = start + source_columns.count(encoding.column)
        _write_column_features(rows, encoding, matrix[:, start:stop])
    return matrix


def _list_column_features(encoding: ColumnEncoding) -> list[Feature]:
    column = encoding.column
    if encoding.period:
        features = [Feature(column, "angle"), Feature(column, "cos"), Feature(column, "sin")]
    elif encoding.levels is None:
        features = [Feature(column, "value")]
    else:
        features = [Feature(column, "level", level) for level in encoding.levels]
    if encoding.has_other:
        features.append(Feature(column, "other"))
    if encoding.rare_levels:
        features.append(Feature(column, "rank"))
    if encoding.has_missing:
        features.append(Feature(column, "missing"))
    return features


def _fit_column_encoding(
    column: int, values: np.ndarray, levels: list[str] | None
) -> ColumnEncoding:
    """Fit to the pooled `values`, which are indices into `levels` unless that is None."""
    present_values = values[~np.isnan(values)]
    has_missing = len(present_values) < len(values)
    if levels is None:
        # Halving prevents overflow in the mean of the two middle values.
        median = 2 * float(np.median(present_values / 2)) if len(present_values) else 0.0
        return ColumnEncoding(column, has_missing, fill_value=median)
    counts = np.bincount(present_values.astype(np.intp))
    # All levels that tie with the first one beyond MAX_LEVELS are rare, so no tie is broken.
    max_rare_count = np.sort(counts)[-MAX_LEVELS - 1] if len(counts) > MAX_LEVELS else 0
    by_frequency = np.argsort(-counts, kind="stable")
    return ColumnEncoding(
        column,
        has_missing,
        levels=[levels[index] for index in np.flatnonzero(counts > max_rare_count)],
        has_other=bool(max_rare_count),
        rare_levels=[
            levels[index] for index in by_frequency if 0 < counts[index] <= max_rare_count
        ],
    )


def _write_column_features(rows: RawRows, encoding: ColumnEncoding, output: np.ndarray) -> None:
    """Write one column's features to `output`, whose columns are initially copies of it."""
    is_missing = np.isnan(rows.values[:, encoding.column])
    if encoding.levels is None:
        output[is_missing, 0] = encoding.fill_value
        if encoding.period:
            values = output[:, 0].astype(np.float64)
            angles = (values - encoding.origin) % encoding.period + encoding.origin
            phasors = np.exp(2j * np.pi / encoding.period * angles).round(12)  # sin π is 0
            output[:, :3] = np.column_stack([angles, phasors.real, phasors.imag])
    else:
        row_levels = rows.levels[encoding.column]
        level_indices = rows.get_level_indices(encoding.column)
        indicator_count = len(encoding.levels)
        indicator_indices = find_level_indices(row_levels, encoding.levels)[level_indices]
        output[:, :indicator_count] = indicator_indices[:, None] == np.arange(indicator_count)
        if encoding.has_other:
            output[:, indicator_count] = (indicator_indices < 0) & ~is_missing
        if encoding.rare_levels:
            ranks = find_level_indices(row_levels, encoding.rare_levels) + 1
            output[:, indicator_count + 1] = ranks[level_indices]
    if encoding.has_missing:
        output[:, -1] = is_missing
