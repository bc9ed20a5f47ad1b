"""An input table with lazily parsed columns, and the size limits for input."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property
from typing import Any

import numpy as np

from sparker.core.errors import InputError
from sparker.core.memory_limits import check_memory
from sparker.core.parallel import compute_extrema
from sparker.data.tabular.categorical import (
    BOOLEAN_VALUES,
    MISSING_MARKERS,
    NUMERIC_MISSING_MARKERS,
    TIME_PATTERN,
    CategoricalColumn,
    is_number,
    select_evenly,
    to_text,
)

MAX_ROWS = 20_000_000
MAX_COLUMNS = 8192
MAX_VALUES = 2**29
NUMERIC_KINDS = "biuf"
"""The values of `numpy.dtype.kind` for booleans, integers and floats."""
TEXT_KINDS = "OUST"
"""The values of `numpy.dtype.kind` for objects and strings."""
SECOND = np.timedelta64(1, "s")


def check_size(source: str, row_count: int, column_count: int) -> None:
    """Raise InputError if a shape exceeds a limit. Readers call this before they load values."""
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"{source} has {column_count:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Check that each row is one event, or reduce the number of columns."
        )
    description = f"{source} has {row_count:,} rows of {column_count:,} columns"
    if row_count > MAX_ROWS or row_count * column_count > MAX_VALUES:
        raise InputError(
            f"{description}, and the limit is {MAX_ROWS:,} rows or {MAX_VALUES:,} values. "
            "Test a random subsample."
        )
    check_memory(description, 4 * row_count * column_count)


class ColumnType(Enum):
    """The type of a column. A mostly numeric column is NUMBERS even if some cells are text."""

    NUMBERS = auto()
    TEXT = auto()
    TIMES = auto()


class Table:
    """Columns of equal length.

    Args:
        source: The file name or description that messages use.
        columns: One array per column, or a matrix of shape (columns, rows).
        names: The column names. They default to the column indices, from "0".
    """

    def __init__(
        self, source: str, columns: Sequence[Any] | np.ndarray, names: Sequence[Any] | None = None
    ) -> None:
        self.source = source
        self.columns = columns
        self.row_count = len(columns[0]) if len(columns) else 0
        check_size(source, self.row_count, len(columns))
        default_names = [str(column) for column in range(len(columns))]
        self.names = default_names if names is None else [str(name).strip() for name in names]
        self.has_names = self.names != default_names
        self.has_column_order = True
        """Whether the file format preserves the order of the columns."""
        self.row_identifiers: dict[str, np.ndarray] = {}
        """Row labels that are not columns, such as line numbers or a data frame's index."""
        self.reserved_columns: set[int] = set()
        """The columns that hold weights or groups."""
        self.categorical_by_dtype: set[int] = set()
        """The columns that have a categorical dtype."""
        self.declared_categorical: set[int] = set()
        """The columns that the option `categorical_columns` names."""
        self.missing_markers: tuple[str, ...] = MISSING_MARKERS
        self.allows_missing = self.has_names
        """Whether NaN is a missing value. In an unnamed array it more likely indicates a bug."""
        self.query: str | None = None
        self.selected_rows: np.ndarray | None = None
        """The index in the input of each row, if the table is a selection."""
        self.input_row_count = self.row_count
        self._missing_numbers: list[float] = []
        self._parse_cache: dict[int, np.ndarray | InputError] = {}
        self._category_cache: dict[int, CategoricalColumn] = {}

    @cached_property
    def indices_by_name(self) -> dict[str, list[int]]:
        """The column indices for each case-folded name."""
        indices: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            indices.setdefault(name.casefold(), []).append(column)
        return indices

    def add_missing_markers(self, markers: Sequence[str]) -> None:
        """Treat these values as missing too. Call this before any column is read."""
        self.missing_markers = (*MISSING_MARKERS, *(marker.lower() for marker in markers))
        self._missing_numbers = [float(marker) for marker in markers if is_number(marker)]
        self.allows_missing |= bool(markers)

    def select_rows(self, indices: np.ndarray) -> "Table":
        """Return the rows at `indices`. Errors still give their locations in the input."""
        table = copy.copy(self)
        table.row_count, table.selected_rows = len(indices), indices
        if isinstance(self.columns, np.ndarray):
            table.columns = self.columns.T[indices].T
        else:
            table.columns = [column.take(indices) for column in self.columns]
        table.row_identifiers = {
            name: values[indices] for name, values in self.row_identifiers.items()
        }
        table._parse_cache, table._category_cache = {}, {}
        return table

    def format_location(self, row: int, column: int) -> str:
        """Return the source, row and column of a cell, for a message."""
        return f"{self.source}, {self._format_row(row)}, column {self.names[column]!r}"

    def infer_type(self, column: int) -> ColumnType:
        """Return the type of a column, from its dtype or else from its cells."""
        if column in self.declared_categorical:
            return ColumnType.TEXT
        kind = self._get_dtype(column).kind
        if kind not in TEXT_KINDS:
            return ColumnType.TIMES if kind == "M" else ColumnType.NUMBERS
        has_categorical_dtype = column in self.categorical_by_dtype
        if not has_categorical_dtype:
            values = self._get_parse_result(column)
            if not isinstance(values, InputError):
                # NUMERIC_MISSING_MARKERS are categories in a column without any number.
                is_text = np.isnan(values).all() and self.read_categories(column).levels
                return ColumnType.TEXT if is_text else ColumnType.NUMBERS
        categories = self.read_categories(column)
        if categories.has_majority_match(TIME_PATTERN):
            return ColumnType.TIMES
        if has_categorical_dtype or categories.has_integers_and_codes():
            return ColumnType.TEXT
        return ColumnType.NUMBERS if categories.is_mostly_numeric() else ColumnType.TEXT

    def is_float32(self, column: int) -> bool:
        """Return whether a column's dtype is float32 or a narrower float."""
        dtype = self._get_dtype(column)
        return dtype.kind == "f" and dtype.itemsize <= 4

    def read_categories(self, column: int) -> CategoricalColumn:
        """Return a column as categories."""
        if column not in self._category_cache:
            try:
                self._category_cache[column] = CategoricalColumn.from_values(
                    self._get_cells(column), self.missing_markers
                )
            except TypeError:  # a cell is unhashable
                raise InputError(
                    f"{self.source}, column {self.names[column]!r} holds several values in a cell, "
                    "but not equally many numbers in each. Split it into scalar columns, or name "
                    "it in exclude_columns."
                ) from None
        return self._category_cache[column]

    def read_numbers(self, column: int) -> np.ndarray:
        """Return a column as numbers. A missing value becomes NaN, and a time becomes seconds."""
        if self._get_dtype(column).kind in NUMERIC_KINDS:
            return self._mask_missing_numbers(self._get_cells(column))
        values = self._get_parse_result(column)
        if not isinstance(values, InputError):
            return self._mask_missing_numbers(values)
        if self.infer_type(column) == ColumnType.TIMES:
            return self._parse_timestamps(column)
        raise values

    def sample_rows(self, columns: list[int]) -> np.ndarray:
        """Return a strided subsample of the rows as float64. An unparsable column is all NaN."""
        if (matrix := self._get_numeric_matrix()) is not None:
            return select_evenly(matrix).take(columns, axis=1).astype(np.float64)
        all_nan = np.broadcast_to(np.nan, self.row_count)
        subsamples = [
            select_evenly(all_nan if isinstance(values, InputError) else values)
            for values in map(self._get_parse_result, columns)
        ]
        return np.array(subsamples, float).T

    def read_matrix(self, columns: list[int], allow_missing: bool = False) -> np.ndarray:
        """Return a (rows, columns) matrix: float32 if all the columns are, and else float64.

        Raise InputError for an infinite value and, unless `allow_missing`, for NaN.
        """
        dtype = np.float32 if all(map(self.is_float32, columns)) else np.float64
        if (matrix := self._get_numeric_matrix()) is not None:
            if columns != list(range(len(self.columns))):
                matrix = matrix.take(columns, axis=1)
            values = np.ascontiguousarray(matrix, dtype)
        else:
            values = np.empty((self.row_count, len(columns)), dtype)
            for index, column in enumerate(columns):
                values[:, index] = self.read_numbers(column)
        self._validate_finite(values, columns, allow_missing)
        return values

    def read_verbatim(self, column: int) -> np.ndarray:
        """Return a column without validation: numbers unchanged, and other values as strings."""
        values = self._get_cells(column)
        if values.dtype.kind in NUMERIC_KINDS:
            return np.array(values)
        return np.array(list(map(to_text, values)), dtype=object)

    def _create_parse_error(self, row: int, column: int, value: Any) -> InputError:
        """Return the error for a text cell in a numeric column."""
        remedy = "Correct the value or name it in missing_values"
        if TIME_PATTERN.fullmatch(str(value)):
            remedy = "Write dates as 2024-01-31"
        return InputError(
            f"{self.format_location(row, column)}: {str(value)[:40]!r} is text, not a number. "
            f"{remedy}, or name the column in categorical_columns or exclude_columns."
        )

    def _validate_finite(self, values: np.ndarray, columns: list[int], allow_missing: bool) -> None:
        if not values.size or np.isfinite(compute_extrema(values, axis=None)).all():
            return
        is_invalid = np.isinf(values) if allow_missing else ~np.isfinite(values)
        if not is_invalid.any():
            return
        row, index = divmod(int(is_invalid.argmax()), len(columns))
        problem = "missing (NaN)" if np.isnan(values[row, index]) else "infinite"
        if other_count := int(is_invalid.sum()) - 1:
            problem += f", and {other_count:,} more are not finite"
        raise InputError(
            f"{self.format_location(row, columns[index])}: the value is {problem}. "
            "Remove or fill such rows, by the same rule in both samples."
        )

    def _get_numeric_matrix(self) -> np.ndarray | None:
        """Return a (rows, columns) view of the input, if it is a matrix that needs no parsing."""
        if not isinstance(self.columns, np.ndarray) or self._missing_numbers:
            return None
        return np.asarray(self.columns).T if self.columns.dtype.kind in NUMERIC_KINDS else None

    def _mask_missing_numbers(self, values: np.ndarray) -> np.ndarray:
        for marker in self._missing_numbers:
            values = np.where(values == marker, np.nan, values)
        return values

    def _get_dtype(self, column: int) -> np.dtype:
        if isinstance(self.columns, np.ndarray):
            return self.columns.dtype
        return self.columns[column].dtype

    def _get_cells(self, column: int) -> np.ndarray:
        return self.columns[column]

    def _format_row(self, row: int) -> str:
        return f"row {self._get_input_row(row)} (from 0)"

    def _get_input_row(self, row: int) -> int:
        return row if self.selected_rows is None else int(self.selected_rows[row])

    def _get_parse_result(self, column: int) -> np.ndarray | InputError:
        """Return the cached result of `_parse_numbers`: its values, or the error that it raised."""
        if column not in self._parse_cache:
            try:
                self._parse_cache[column] = self._parse_numbers(column)
            except InputError as error:
                self._parse_cache[column] = error
        return self._parse_cache[column]

    def _parse_numbers(self, column: int) -> np.ndarray:
        values = self.columns[column]
        kind = values.dtype.kind
        if kind in NUMERIC_KINDS:
            return values
        if kind == "M":
            return (values - np.datetime64(0, "s")) / SECOND
        if kind == "m":
            return values / SECOND
        if kind not in TEXT_KINDS:
            raise InputError(
                f"{self.source}, column {self.names[column]!r} holds {values.dtype} values, not "
                "real numbers. Convert it, or name it in exclude_columns."
            )
        with suppress(TypeError, ValueError, OverflowError):
            return values.astype(np.float64)
        levels = self.read_categories(column).levels
        level_values = [
            float(level) if is_number(level) else BOOLEAN_VALUES.get(level, np.nan)
            for level in levels
        ]
        is_missing = [level.lower() in NUMERIC_MISSING_MARKERS for level in levels]
        return self._expand_level_values(column, np.array(level_values), is_missing)

    def _parse_timestamps(self, column: int) -> np.ndarray:
        """Convert ISO 8601 strings to Unix time in seconds."""
        import pandas as pd

        levels = self.read_categories(column).levels
        timestamps = pd.to_datetime(levels, errors="coerce", utc=True, format="ISO8601")
        seconds = (timestamps - pd.Timestamp(0, tz="UTC")).total_seconds()
        return self._expand_level_values(column, seconds, [False] * len(levels))

    def _expand_level_values(
        self, column: int, level_values: np.ndarray, is_missing: list[bool]
    ) -> np.ndarray:
        """Return the value of each row's level. NaN is a parse error, except where `is_missing`."""
        levels, level_indices = self.read_categories(column)
        is_invalid_level = np.isnan(level_values) & ~np.array(is_missing, dtype=bool)
        # The appended entries are selected by the level index -1 of a missing cell.
        is_invalid_row = np.append(is_invalid_level, False)[level_indices]
        if is_invalid_row.any():
            row = int(is_invalid_row.argmax())
            raise self._create_parse_error(row, column, levels[level_indices[row]])
        return np.append(level_values, np.nan)[level_indices]
