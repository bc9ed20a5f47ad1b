"""Faults of data pipelines, applied to some rows of a table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from tables import CodedTable

MIN_MEASUREMENT_VALUES = 20
"""A numeric column with fewer distinct values holds codes."""
MAX_MODE_SHARE = 0.5
"""A column in which more rows share one value is not faulted: most rows would stay as they are."""
UNIT_FACTOR = 0.0929  # square feet to square metres
SCALE_FACTOR = 2.2  # kilograms to pounds
INFLATION_PER_STEP = 0.0025
SUBGROUP_SHARE_RANGE = (0.02, 0.05)
MAX_DECIMALS = 6


class UnsuitableTableError(ValueError):
    """The table lacks the columns that a fault needs."""


@dataclass(frozen=True)
class FaultSite:
    """Where a fault acts. `seed` selects the columns, so all draws of a case share them."""

    table: CodedTable
    seed: int

    def select_columns(self, candidates: list[int], count: int) -> list[int]:
        """Return `count` of the candidates. Successive seeds start at different ones."""
        if len(candidates) < count:
            raise UnsuitableTableError(f"Expected {count} columns, got {len(candidates)}.")
        order = np.random.default_rng(len(candidates)).permutation(candidates)
        return np.roll(order, -self.seed)[:count].tolist()

    @cached_property
    def distinct_counts(self) -> dict[int, int]:
        """The number of distinct values of each column that no single value dominates."""
        counts = {}
        for column, values in enumerate(self.table.values.T):
            frequencies = np.unique(values, return_counts=True)[1]
            max_share = 0.8 if column in self.table.levels else MAX_MODE_SHARE
            if frequencies.max() <= max_share * len(values):
                counts[column] = len(frequencies)
        return counts

    def list_columns(self, kind: str) -> list[int]:
        """Return the columns of one kind: "measurement", "code" or "category"."""

        def get_kind(column: int) -> str:
            if column in self.table.levels:
                return "category"
            is_code = self.distinct_counts[column] < MIN_MEASUREMENT_VALUES
            return "code" if is_code else "measurement"

        return [column for column in self.distinct_counts if get_kind(column) == kind]

    def select_measurement(self) -> int:
        """Return one numeric column with many values."""
        return self.select_columns(self.list_columns("measurement"), 1)[0]

    def round_like_column(self, values: np.ndarray, column: int) -> np.ndarray:
        """Round to the column's decimals, so that the precision does not reveal the fault."""
        known = self.table.values[:, column]
        for decimals in range(MAX_DECIMALS):
            if np.allclose(known.round(decimals), known, rtol=0, atol=1e-9, equal_nan=True):
                return np.round(values, decimals)
        return values

    @cached_property
    def subgroup(self) -> tuple[np.ndarray, list[int]]:
        """The mask of a rare subgroup of the table's rows, and the three columns that define it."""
        rng, values = np.random.default_rng(self.seed), self.table.values
        for _ in range(1000):
            columns = rng.choice(list(self.distinct_counts), 3, replace=False).tolist()
            anchor = values[rng.integers(len(values))]
            is_member = np.all([self.match_rows(values, anchor, at) for at in columns], axis=0)
            if SUBGROUP_SHARE_RANGE[0] <= is_member.mean() <= SUBGROUP_SHARE_RANGE[1]:
                return is_member, columns
        raise UnsuitableTableError("The table has no rare subgroup.")

    def match_rows(self, rows: np.ndarray, anchor: np.ndarray, column: int) -> np.ndarray:
        """Return which rows share the anchor's category, or its tercile, in a column."""
        if column in self.table.levels:
            return rows[:, column] == anchor[column]
        edges = np.nanquantile(self.table.values[:, column], [1 / 3, 2 / 3])
        return np.digitize(rows[:, column], edges) == np.digitize(anchor[column], edges)


Fault = Callable[[FaultSite, np.ndarray, np.ndarray, int], tuple[np.ndarray, list[int]]]
"""Takes the site, the inspected rows in random order, unused rows and the fault's size. Modifies
the inspected rows, and returns the indices of the faulty rows and columns."""


def _transform_measurement(function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Fault:
    """Return a fault that maps values by `function(values, all values of the column)`."""

    def apply_fault(
        site: FaultSite, rows: np.ndarray, unused: np.ndarray, size: int
    ) -> tuple[np.ndarray, list[int]]:
        column = site.select_measurement()
        values = function(rows[:size, column], site.table.values[:, column])
        rows[:size, column] = site.round_like_column(values, column)
        return np.arange(size), [column]

    return apply_fault


def _join_wrong_rows(
    site: FaultSite, rows: np.ndarray, unused: np.ndarray, size: int
) -> tuple[np.ndarray, list[int]]:
    column_count = rows.shape[1]
    columns = site.select_columns(list(range(column_count)), max(1, column_count // 3))
    rows[:size, columns] = unused[:size, columns]
    return np.arange(size), columns


def _replace_category(
    site: FaultSite, rows: np.ndarray, unused: np.ndarray, size: int
) -> tuple[np.ndarray, list[int]]:
    columns = site.select_columns(site.list_columns("category"), 1)
    rows[:size, columns] = unused[:size, columns]
    return np.arange(size), columns


def _swap_columns(
    site: FaultSite, rows: np.ndarray, unused: np.ndarray, size: int
) -> tuple[np.ndarray, list[int]]:
    """Swap a measurement with the one whose median is nearest."""
    first, medians = site.select_measurement(), np.nanmedian(site.table.values, axis=0)
    others = [column for column in site.list_columns("measurement") if column != first]
    site.select_columns(others, 1)
    second = min(others, key=lambda column: abs(medians[column] - medians[first]))
    swapped = {first: rows[:size, second].copy(), second: rows[:size, first].copy()}
    for column, values in swapped.items():
        rows[:size, column] = site.round_like_column(values, column)
    return np.arange(size), [first, second]


def _add_code(
    site: FaultSite, rows: np.ndarray, unused: np.ndarray, size: int
) -> tuple[np.ndarray, list[int]]:
    column = site.select_columns(site.list_columns("code"), 1)[0]
    rows[:size, column] = np.nanmax(site.table.values[:, column]) + 1
    return np.arange(size), [column]


def _inflate_column(
    site: FaultSite, rows: np.ndarray, unused: np.ndarray, size: int
) -> tuple[np.ndarray, list[int]]:
    """Raise a whole column by `size` steps of INFLATION_PER_STEP."""
    column = site.select_measurement()
    inflated = rows[:, column] * (1 + INFLATION_PER_STEP * size)
    rows[:, column] = site.round_like_column(inflated, column)
    return np.arange(len(rows)), [column]


def _truncate_column(
    site: FaultSite, rows: np.ndarray, unused: np.ndarray, size: int
) -> tuple[np.ndarray, list[int]]:
    """Cap the `size` largest values at the next one."""
    column = site.select_measurement()
    order = np.argsort(-rows[:, column], kind="stable")
    rows[order[:size], column] = rows[order[min(size, len(rows) - 1)], column]
    return order[:size], [column]


def _shift_subgroup(
    site: FaultSite, rows: np.ndarray, unused: np.ndarray, size: int
) -> tuple[np.ndarray, list[int]]:
    """Move a measurement by half of its quantile range, in rows alike in another column."""
    column = site.select_measurement()
    key = site.select_columns([other for other in site.distinct_counts if other != column], 1)[0]
    anchor = site.table.values[site.seed % len(site.table.values)]
    indices = np.flatnonzero(site.match_rows(rows, anchor, key))[:size]
    known = np.sort(site.table.values[:, column])
    known = known[~np.isnan(known)]
    ranks = np.searchsorted(known, rows[indices, column])
    rows[indices, column] = known[(ranks + len(known) // 2) % len(known)]
    return indices, [column, key]


def _oversample_subgroup(
    site: FaultSite, rows: np.ndarray, unused: np.ndarray, size: int
) -> tuple[np.ndarray, list[int]]:
    is_member, columns = site.subgroup
    anchor = site.table.values[is_member.argmax()]
    matches = [site.match_rows(unused, anchor, column) for column in columns]
    members = unused[np.all(matches, axis=0)][:size]
    rows[: len(members)] = members
    return np.arange(len(members)), columns


FAULTS: dict[str, Fault] = {
    "wrong_join": _join_wrong_rows,
    "mean_fill": _transform_measurement(lambda values, known: 0 * values + np.nanmean(known)),
    "zero_fill": _transform_measurement(lambda values, known: 0 * values),
    "scale": _transform_measurement(lambda values, known: SCALE_FACTOR * values),
    "unit": _transform_measurement(lambda values, known: UNIT_FACTOR * values),
    "subgroup_shift": _shift_subgroup,
    "subgroup_excess": _oversample_subgroup,
    "wrong_category": _replace_category,
    "new_code": _add_code,
    "inflation": _inflate_column,
    "swap": _swap_columns,
    "truncation": _truncate_column,
}
