"""The cases of the suite: faults in real tables, and three benchmarks from the literature."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from faults import FAULTS, FaultSite, UnsuitableTableError
from sklearn.datasets import load_digits
from tables import READ_OPTIONS, load_table

HELD_OUT_TABLES, HELD_OUT_FAULTS = ("bank", "credit", "taxis"), ("swap", "truncation")
"""No constant of the default was chosen with these."""
INSPECTED_SHARE, MAX_INSPECTED_COUNT, REFERENCE_FACTOR = 0.15, 600, 4
"""The rows that neither sample uses supply the values that some faults copy."""


class Trial(NamedTuple):
    """Two samples, and the truth about the inspected one."""

    reference: pd.DataFrame
    inspected: pd.DataFrame
    is_faulty: np.ndarray
    faulty_columns: list[str]


@dataclass(frozen=True)
class TableCase:
    """One fault in one table. `instance` selects the faulty columns."""

    table: str
    fault: str
    instance: int

    @property
    def is_held_out(self) -> bool:
        """Whether the table or the fault took no part in tuning."""
        return self.table in HELD_OUT_TABLES or self.fault in HELD_OUT_FAULTS

    @property
    def inspected_count(self) -> int:
        """The number of inspected rows."""
        row_count = len(load_table(self.table).values)
        return min(MAX_INSPECTED_COUNT, round(INSPECTED_SHARE * row_count))

    @cached_property
    def site(self) -> FaultSite:
        """The columns and the subgroups on which the fault may act."""
        return FaultSite(load_table(self.table), self.instance)

    def draw_trial(self, rng: np.random.Generator, size: int) -> Trial:
        """Split the table at random, and apply the fault to `size` inspected rows."""
        table, count = self.site.table, self.inspected_count
        ends = np.cumsum([REFERENCE_FACTOR * count, count])
        reference, inspected, unused = np.split(rng.permutation(table.values), ends)
        indices, columns = FAULTS[self.fault](self.site, inspected, unused, size)
        order = rng.permutation(count)
        return Trial(
            table.decode_rows(reference),
            table.decode_rows(inspected[order]),
            np.isin(order, indices),
            [table.names[column] for column in columns],
        )


def iterate_table_cases(instance: int) -> Iterator[TableCase]:
    """Yield each pair of a table and a fault for which the table has suitable columns."""
    for table in READ_OPTIONS:
        for fault in FAULTS:
            case = TableCase(table, fault, instance)
            try:
                case.draw_trial(np.random.default_rng(0), 1)
            except UnsuitableTableError:
                continue
            yield case


def draw_blobs(rng: np.random.Generator, row_count: int = 360) -> list[np.ndarray]:
    """Draw the Blob benchmark (Liu et al. 2020): nine blobs, of which eight change covariance."""
    covariances = np.array([-0.020, -0.022, -0.024, -0.026, 0, 0.020, 0.022, 0.024, 0.026])
    samples = []
    for correlations in (0 * covariances, covariances / 0.03):
        blobs = rng.integers(9, size=row_count)
        offsets = _draw_correlated_rows(rng, row_count, 2, correlations[blobs]) * np.sqrt(0.03)
        samples.append(np.column_stack(np.divmod(blobs, 3)) + offsets)
    return samples


def draw_changed_correlation(rng: np.random.Generator, column_count: int) -> list[np.ndarray]:
    """Draw 1,600 independent normal rows, and 400 whose first columns have a correlation of 0.3."""
    return [
        rng.normal(size=(1600, column_count)),
        _draw_correlated_rows(rng, 400, column_count, np.array(0.3)),
    ]


def draw_new_digit(rng: np.random.Generator, signal_count: int = 8) -> list[np.ndarray]:
    """Split nine classes of 8 × 8 digits, and add a few rows of the tenth to 300 inspected rows."""
    rows, classes = load_digits(return_X_y=True)
    is_new = classes == rng.integers(10)
    reference, background, _ = np.split(rng.permutation(rows[~is_new]), [1200, 1500 - signal_count])
    inspected = np.vstack([background, rng.permutation(rows[is_new])[:signal_count]])
    return [reference, rng.permutation(inspected)]


def _draw_correlated_rows(
    rng: np.random.Generator, row_count: int, column_count: int, correlations: np.ndarray
) -> np.ndarray:
    rows = rng.normal(size=(row_count, column_count))
    rows[:, 1] = correlations * rows[:, 0] + np.sqrt(1 - correlations**2) * rows[:, 1]
    return rows
