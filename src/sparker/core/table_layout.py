"""Which encoded columns are numbers, the indicators of one category, or one view."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

VIEW_COLUMN_PATTERN = re.compile(r"view:(.+)\[\d+\]")


def format_view_columns(widths: Mapping[str, int]) -> list[str]:
    """Return the column names of views, which are embeddings of the same items, side by side.

    >>> format_view_columns({"clip": 2, "dinov2": 1})
    ['view:clip[0]', 'view:clip[1]', 'view:dinov2[0]']
    """
    return [f"view:{name}[{index}]" for name, width in widths.items() for index in range(width)]


def find_views(column_names: Sequence[str]) -> dict[str, slice]:
    """Return the columns of each view, if `format_view_columns` has named several, or else {}."""
    matches = map(VIEW_COLUMN_PATTERN.fullmatch, column_names)
    widths = Counter(match[1] for match in matches if match)
    if len(widths) < 2 or format_view_columns(widths) != list(column_names):
        return {}
    stops = np.cumsum(list(widths.values())).tolist()
    return {
        name: slice(stop - widths[name], stop) for name, stop in zip(widths, stops, strict=True)
    }


@dataclass(frozen=True)
class TableLayout:
    """Array shapes in names: J numeric columns, L indicators."""

    numeric_J: np.ndarray
    """The encoded columns that hold numbers."""
    missing_J: np.ndarray
    """For each, the encoded column that flags its missing values, or -1."""
    indicators_L: np.ndarray
    """The encoded columns that flag a category or a missing value."""
    groups_L: np.ndarray
    """For each, the index of its variable, from 0. A variable's indicators are consecutive."""
    ranks: np.ndarray
    """The encoded columns that number rare categories."""
    views: dict[str, slice] = field(default_factory=dict)
    """The columns of each view, by name. Empty unless the table consists of several views."""

    @classmethod
    def from_features(cls, feature_kinds: Sequence[str], source_columns: Sequence[int]) -> Self:
        """Build the layout from each encoded column's kind, and the input column behind it."""
        kinds, sources = np.array(feature_kinds, str), np.array(source_columns, int)
        numeric_J = np.flatnonzero(kinds == "value")
        is_followed = np.append(sources[1:] == sources[:-1], False)
        missing_J = np.where(is_followed[numeric_J], numeric_J + 1, -1)
        indicators_L = np.flatnonzero((kinds != "value") & (kinds != "rank"))
        groups_L = np.unique(sources[indicators_L], return_inverse=True)[1]
        return cls(numeric_J, missing_J, indicators_L, groups_L, np.flatnonzero(kinds == "rank"))

    @classmethod
    def from_numeric_count(cls, column_count: int) -> Self:
        """Return the layout of a matrix that holds only numbers."""
        return cls.from_features(["value"] * column_count, range(column_count))

    def select_columns(self, is_selected: np.ndarray) -> Self:
        """Return the layout of the encoded columns at which `is_selected` is true."""
        is_numeric_J, is_indicator_L = is_selected[self.numeric_J], is_selected[self.indicators_L]
        return type(self)(
            self.numeric_J[is_numeric_J],
            self.missing_J[is_numeric_J],
            self.indicators_L[is_indicator_L],
            np.unique(self.groups_L[is_indicator_L], return_inverse=True)[1],
            self.ranks[is_selected[self.ranks]],
        )

    @property
    def group_count(self) -> int:
        """The number of variables that have indicators."""
        return int(self.groups_L.max(initial=-1)) + 1

    @property
    def variable_count(self) -> int:
        """The number of numeric columns and of variables that have indicators."""
        return len(self.numeric_J) + self.group_count

    def list_variable_columns(self) -> list[int]:
        """Return each numeric column, and then the first indicator of each other variable."""
        starts = np.unique(self.groups_L, return_index=True)[1]
        return [*self.numeric_J.tolist(), *self.indicators_L[starts].tolist()]
