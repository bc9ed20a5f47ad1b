"""An encoding that is fitted once, on a holdout of the reference that takes no part in any test.

All other rows pass through the same fixed map, so a permutation of their labels is exact. The
values that the holdout lacks have no feature, and are listed as sets of rows instead.

Array shapes in names: E memberships of a row in a set.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparker.data.tabular.categorical import find_level_indices
from sparker.data.tabular.encoding import encode_rows, fit_encodings
from sparker.data.tabular.rows import RawRows
from sparker.data.tabular.schema import ColumnSchema

MIN_DOMINANT_SHARE = 0.95
"""If this share of a column is one number or missing, the holdout shows too few other values."""
MEDIAN_ROW_COUNT = 255
ANY_VALUE, MISSING_VALUE = -2, -1
"""The codes of all rare values of a column, and of missing ones. Others are level indices."""


class RareValues(NamedTuple):
    """The memberships of rows in the sets of rare values. A column and a code name a set."""

    rows_E: np.ndarray
    columns_E: np.ndarray
    codes_E: np.ndarray


class HoldoutEncoding:
    """Encodes any rows that have the columns of `holdout`."""

    def __init__(self, holdout: RawRows, schema: ColumnSchema) -> None:
        encodings = fit_encodings([holdout], schema.periods_by_index)
        encodings = [replace(encoding, rare_levels=[]) for encoding in encodings]
        self.schema, self.levels = replace(schema, encodings=encodings), holdout.levels
        self._encodings = {encoding.column: encoding for encoding in encodings}
        self._source_columns = np.array([feature.column for feature in self.schema.features])
        subsample = holdout.values[:: max(1, len(holdout.values) // MEDIAN_ROW_COUNT)]
        middle_indices = (~np.isnan(subsample)).sum(0) // 2  # NaN is sorted last
        self._medians = np.sort(subsample, axis=0)[middle_indices, np.arange(subsample.shape[1])]
        is_usual = (holdout.values == self._medians) | np.isnan(holdout.values)
        is_dominated = is_usual.mean(0) >= MIN_DOMINANT_SHARE
        self._dominated_columns = set(np.flatnonzero(is_dominated).tolist()) - set(self.levels)

    def encode_rows(self, rows: RawRows) -> np.ndarray:
        """Return the feature matrix. A missing number without an indicator becomes the median."""
        matrix = encode_rows(rows, self.schema.encodings)
        if rows.needs_no_encoding:
            return matrix
        return np.where(np.isnan(matrix), self._medians[self._source_columns], matrix)

    def list_rare_values(self, rows: RawRows) -> RareValues:
        """Return the rows that have a value without a feature, or not the dominant value."""
        columns = self._dominated_columns | set(self.levels)
        if not rows.needs_no_encoding:
            columns |= set(np.flatnonzero(np.isnan(rows.values.min(0))).tolist())
        memberships = [np.empty((3, 0), int)]
        for column in sorted(columns):
            is_rare, codes = self._classify_values(rows, column)
            rare_rows = np.flatnonzero(is_rare)
            named_rows = rare_rows[codes[rare_rows] != ANY_VALUE]
            for members, code in ((rare_rows, ANY_VALUE), (named_rows, codes[named_rows])):
                memberships.append(np.array(np.broadcast_arrays(members, column, code)))
        return RareValues(*np.hstack(memberships))

    def _classify_values(self, rows: RawRows, column: int) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each row's value in a column is rare, and its code."""
        values, encoding = rows.values[:, column], self._encodings.get(column)
        is_missing = np.isnan(values)
        is_rare = is_missing & (encoding is None or not encoding.has_missing)
        if encoding is None or encoding.levels is None:
            if column in self._dominated_columns:
                is_rare |= (values != self._medians[column]) & ~is_missing
            return is_rare, np.where(is_missing, MISSING_VALUE, ANY_VALUE)
        levels, level_indices = rows.levels[column], rows.get_level_indices(column)
        is_rare |= (find_level_indices(levels, encoding.levels)[level_indices] < 0) & ~is_missing
        codes = find_level_indices(levels, self.levels[column])  # its last entry is MISSING_VALUE
        new_levels = np.flatnonzero(codes[:-1] < 0)
        codes[new_levels] = len(self.levels[column]) + new_levels
        return is_rare, codes[level_indices]
