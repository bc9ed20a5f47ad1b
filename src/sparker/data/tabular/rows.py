"""The tested columns of one sample, before categories and missing values are encoded."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sparker.core.errors import InputError
from sparker.core.parallel import map_row_chunks
from sparker.data.tabular.categorical import find_level_indices, list_distinct_levels
from sparker.data.tabular.table import ColumnType, Table


@dataclass(frozen=True)
class RawRows:
    """A float matrix that stores a missing value as NaN, and a category as its level index."""

    source: str
    values: np.ndarray
    levels: dict[int, list[str]] = field(default_factory=dict)
    """The categories of each categorical column."""
    float32_columns: Sequence[int] = ()
    """The columns that were read as float32, if `values` is float64."""

    @classmethod
    def from_table(
        cls, table: Table, columns: list[int], categorical_indices: Collection[int]
    ) -> "RawRows":
        """Read `columns` of a table. `categorical_indices` are indices into `columns`."""
        numeric_indices = [
            index for index in range(len(columns)) if index not in categorical_indices
        ]
        numeric_columns = [columns[index] for index in numeric_indices]
        numbers = table.read_matrix(numeric_columns, table.allows_missing)
        float32_columns = []
        if numbers.dtype != np.float32:
            float32_columns = [
                index for index in numeric_indices if table.is_float32(columns[index])
            ]
        if not categorical_indices:
            return cls(table.source, numbers, {}, float32_columns)
        values = np.empty((table.row_count, len(columns)), numbers.dtype)
        values[:, numeric_indices] = numbers
        levels = {}
        for index in sorted(categorical_indices):
            levels[index], level_indices = table.read_categories(columns[index])
            values[:, index] = np.where(level_indices < 0, np.nan, level_indices)
        return cls(table.source, values, levels, float32_columns)

    @cached_property
    def needs_no_encoding(self) -> bool:
        """Whether there are no categorical columns and no missing values."""
        minima = map_row_chunks(lambda chunk: self.values[chunk].min(initial=0), self.values)
        return not self.levels and not np.isnan(minima).any()

    def list_float32_columns(self) -> list[int]:
        """Return the indices of the numeric columns that have the precision of float32."""
        if self.values.dtype != np.float32:
            return list(self.float32_columns)
        return [column for column in range(self.values.shape[1]) if column not in self.levels]

    def get_level_indices(self, column: int) -> np.ndarray:
        """Return each row's index in `levels[column]`, or -1 for a missing value."""
        return np.nan_to_num(self.values[:, column], nan=-1).astype(np.intp)

    def to_table(self, names: list[str] | None) -> Table:
        """Convert the rows to a table in which categories are strings."""
        columns = list(self.values.T) if self.levels else self.values.T
        for column, levels in self.levels.items():
            columns[column] = np.array([*levels, None], object)[self.get_level_indices(column)]
        table = Table(self.source, columns, names)
        table.categorical_by_dtype = set(self.levels)
        return table

    def select_columns(self, columns: list[int]) -> "RawRows":
        """Return a copy that has only `columns`."""
        levels = {
            index: self.levels[column]
            for index, column in enumerate(columns)
            if column in self.levels
        }
        float32_columns = [
            index for index, column in enumerate(columns) if column in self.float32_columns
        ]
        return RawRows(self.source, self.values.take(columns, axis=1), levels, float32_columns)


def is_categorical(tables: Sequence[Table], columns: Sequence[int]) -> bool:
    """Return whether a column holds categories. `columns` is its index in each table.

    Text in one table is invalid input, not a category, if another table has numbers in that
    column and neither has a categorical dtype.
    """
    table_columns = list(zip(tables, columns, strict=True))
    non_text_columns = [
        (table, column)
        for table, column in table_columns
        if table.infer_type(column) != ColumnType.TEXT
    ]
    if len(non_text_columns) == len(table_columns):
        return False
    if any(column in table.categorical_by_dtype for table, column in table_columns):
        return True
    return not any(table.read_categories(column).levels for table, column in non_text_columns)


def align_samples(samples: Sequence[RawRows]) -> list[RawRows]:
    """Convert samples to the union of their levels and the narrowest of their float types.

    Otherwise 0.1 in float32 and 0.1 in float64 would differ. An unchanged sample is not copied.
    """
    dtype = min((rows.values.dtype for rows in samples), key=lambda dtype: dtype.itemsize)
    float32_columns = []
    if dtype != np.float32:
        float32_columns = sorted({column for rows in samples for column in rows.float32_columns})
    levels = {
        column: list_distinct_levels(level for rows in samples for level in rows.levels[column])
        for column in samples[0].levels
    }
    return [_convert_rows(rows, dtype, float32_columns, levels) for rows in samples]


def _convert_rows(
    rows: RawRows, dtype: np.dtype, float32_columns: list[int], levels: dict[int, list[str]]
) -> RawRows:
    has_precision = rows.values.dtype == dtype and list(rows.float32_columns) == float32_columns
    if has_precision and rows.levels == levels:
        return rows
    if dtype == np.float32:
        values = _cast_to_float32(rows.values, rows.source)
    else:
        values = rows.values.copy()
        values[:, float32_columns] = _cast_to_float32(values[:, float32_columns], rows.source)
    for column, old_levels in rows.levels.items():
        index_map = find_level_indices(old_levels, levels[column])
        level_indices = index_map[rows.get_level_indices(column)]
        values[:, column] = np.where(level_indices < 0, np.nan, level_indices)
    return replace(rows, values=values, levels=levels, float32_columns=float32_columns)


def _cast_to_float32(values: np.ndarray, source: str) -> np.ndarray:
    try:
        with np.errstate(over="raise"):
            return values.astype(np.float32)
    except FloatingPointError:
        raise InputError(
            f"{source} has values too large for the float32 of the other sample. "
            "Save both with the same dtype."
        ) from None
