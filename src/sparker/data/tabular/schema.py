"""The schema of the tested columns, and the lookup of columns in a table."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from sparker.core.errors import InputError, format_names
from sparker.core.table_layout import TableLayout, find_views
from sparker.data.tabular.encoding import ColumnEncoding, Feature, list_features
from sparker.data.tabular.table import Table

SAVED_INDEX_PATTERN = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")
"""The column names, including the empty name, under which pandas saves an index."""
MAX_LISTED_NAMES = 24
"""The maximum number of a table's column names in one message."""


@dataclass(frozen=True)
class ColumnSchema:
    """The tested columns and their encodings."""

    names: list[str]
    positions: list[int]
    """The index of each tested column among the content columns of the reference."""
    content_column_count: int
    """The number of content columns of the reference: see `list_content_columns`."""
    has_names: bool
    """Whether `names` come from a header, rather than from the column indices."""
    encodings: list[ColumnEncoding] = field(default_factory=list)
    """The encodings of the columns that have categories or missing values."""
    missing_values: list[str] = field(default_factory=list)
    """The user's additional markers of a missing value."""
    query: str | None = None
    """The selection that applies to both samples, to a pool and to a monitor's batches."""
    periods: dict[str, float] = field(default_factory=dict)
    """The period of each of `names` that holds an angle."""

    @property
    def periods_by_index(self) -> dict[int, float]:
        """The same by the index in `names`."""
        return {
            index: self.periods[name]
            for index, name in enumerate(self.names)
            if name in self.periods
        }

    @cached_property
    def features(self) -> list[Feature]:
        """The columns of the encoded matrix."""
        return list_features(len(self.names), self.encodings)

    @cached_property
    def feature_names(self) -> list[str]:
        """The names of `features`, such as ``x``, ``x missing`` and ``colour=red``."""
        return [feature.format_name(self.names[feature.column]) for feature in self.features]

    @cached_property
    def layout(self) -> TableLayout:
        """The roles of the columns of the encoded matrix."""
        columns, kinds, _ = map(np.array, zip(*self.features, strict=True))
        # A cosine and a sine count as two numeric columns. The angle itself is only reported.
        sources = np.cumsum((np.diff(columns, prepend=-1) > 0) | np.isin(kinds, ("cos", "sin")))
        layout_kinds = np.where(np.isin(kinds, ("angle", "cos", "sin")), "value", kinds)
        layout = TableLayout.from_features(layout_kinds.tolist(), sources.tolist())
        return replace(
            layout.select_columns(kinds != "angle"), views=find_views(self.feature_names)
        )

    def select_columns(self, indices: list[int]) -> "ColumnSchema":
        """Return the schema of the columns at `indices`. There must be no encodings yet."""
        return replace(
            self,
            names=[self.names[index] for index in indices],
            positions=[self.positions[index] for index in indices],
        )

    def find_columns(self, table: Table) -> list[int]:
        """Return the tested columns' indices in a table, by name if possible, else by position."""
        content_columns = list_content_columns(table)
        has_integer_names = all(table.names[column].isdigit() for column in content_columns)
        if table.has_names and (self.has_names or has_integer_names):
            return [find_column(table, name) for name in self.names]
        validate_column_order(table)
        if len(content_columns) == self.content_column_count:
            return [content_columns[position] for position in self.positions]
        if len(content_columns) == len(self.names):
            return content_columns
        raise InputError(
            f"{table.source} has {len(content_columns)} columns, but the test has "
            f"{len(self.names)}: {format_names(self.names)}. Provide the same columns, in that "
            "order or with their names."
        )


def list_content_columns(table: Table) -> list[int]:
    """Return the indices of all columns except weights, groups and a saved index."""
    return [
        column
        for column, name in enumerate(table.names)
        if not SAVED_INDEX_PATTERN.fullmatch(name) and column not in table.reserved_columns
    ]


def list_saved_index_names(tables: Sequence[Table]) -> list[str]:
    """Return the distinct names of the tables' saved index columns. An empty name is "index"."""
    names = (name for table in tables for name in table.names)
    index_names = (name or "index" for name in names if SAVED_INDEX_PATTERN.fullmatch(name))
    return list(dict.fromkeys(index_names))


def find_column(table: Table, name: str) -> int:
    """Return the index of a column. An exact match precedes a case-insensitive one."""
    matches = table.indices_by_name.get(name.casefold(), [])
    exact_matches = [column for column in matches if table.names[column] == name]
    if len(exact_matches) == 1:
        return exact_matches[0]
    if len(matches) > 1:
        raise InputError(f"{table.source} has {len(matches)} columns named {name!r}. Rename them.")
    if not matches:
        raise InputError(
            f"{table.source} has no column {name!r}; it has "
            f"{format_names(table.names, MAX_LISTED_NAMES)}. Rename it, or select the columns to "
            "test with columns=[...] or exclude_columns=[...]."
        )
    return matches[0]


def find_tested_column(schema: ColumnSchema, source: str, name: str, option_name: str) -> int:
    """Return the index in `schema.names` of a column that the option `option_name` names."""
    header = Table("", [()] * len(schema.names), schema.names)
    if name.casefold() not in header.indices_by_name:
        raise InputError(
            f"{option_name} names {name!r}, but the tested columns of {source} are "
            f"{format_names(schema.names, MAX_LISTED_NAMES)}. Correct the name."
        )
    return find_column(header, name)


def expand_vector_names(tables: Sequence[Table], names: Sequence[str]) -> list[str]:
    """Replace the name of a column of lists by those of its elements, name[0], name[1], ..."""
    expanded_names: list[str] = []
    for name in names:
        element_names: list[str] = []
        for table in tables:
            if name.casefold() not in table.indices_by_name:
                pattern = re.compile(re.escape(name) + r"\[\d+\]", re.IGNORECASE)
                element_names += filter(pattern.fullmatch, table.names)
        is_scalar = any(name.casefold() in table.indices_by_name for table in tables)
        expanded_names += [name] if is_scalar or not element_names else []
        expanded_names += dict.fromkeys(element_names)
    return expanded_names


def validate_column_order(table: Table) -> None:
    """Raise InputError if the table's columns cannot be matched by position."""
    if not table.has_column_order:
        raise InputError(
            f"The columns of {table.source} have names but no order, and the other table has no "
            "names. Save both in the same format."
        )
