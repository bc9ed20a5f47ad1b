"""Reads the columns that `condition_on` names."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparker.core.errors import InputError, format_names
from sparker.data.tabular.rows import RawRows, align_samples, is_categorical
from sparker.data.tabular.schema import find_column
from sparker.data.tabular.table import Table

MAX_COVARIATE_COUNT = 16


@dataclass(frozen=True)
class Covariates:
    """The columns on which a test is conditional."""

    names: list[str]
    samples: list[np.ndarray]
    """The values of the reference and of the inspected sample. NaN is a missing value."""
    levels: dict[int, list[str]]
    """The categories of each covariate whose values are their indices."""

    def format_values(self, index: int, inspected_mask: np.ndarray) -> str:
        """Return the range or the categories of one covariate among some inspected rows."""
        values, name = self.samples[1][inspected_mask, index], self.names[index]
        present = np.unique(values[~np.isnan(values)])
        if not len(present):
            return f"{name} missing"
        if index in self.levels:
            return f"{name} {format_names([self.levels[index][int(code)] for code in present], 3)}"
        bounds = dict.fromkeys(f"{bound:.6g}" for bound in present[[0, -1]])
        return f"{name} {' to '.join(bounds)}"


def read_covariates(tables: Sequence[Table], names: list[str]) -> list[Covariates]:
    """Return the covariates of a pair of samples, and of that pair with each varied reference.

    `tables` are the reference, the inspected sample, and the varied references.
    """
    if len(names) > MAX_COVARIATE_COUNT:
        raise InputError(
            f"condition_on names {len(names)} columns, and the limit is {MAX_COVARIATE_COUNT}. "
            "Keep those whose distribution is expected to change."
        )
    sources = [_resolve_columns(table, names) for table in tables]
    categorical_indices = [
        index
        for index in range(len(names))
        if is_categorical([table for table, _ in sources], [found[index] for _, found in sources])
    ]
    reference, inspected, *varied = align_samples(
        [RawRows.from_table(table, columns, categorical_indices) for table, columns in sources]
    )
    return [
        Covariates(names, [rows.values, inspected.values], reference.levels)
        for rows in (reference, *varied)
    ]


def _resolve_columns(table: Table, names: list[str]) -> tuple[Table, list[int]]:
    """Find the columns. Those of embedded items, such as `label`, are their row identifiers."""
    if all(name in table.row_identifiers for name in names):
        columns = [table.row_identifiers[name] for name in names]
        return Table(table.source, columns, names), list(range(len(names)))
    for name in names:
        if name.casefold() not in table.indices_by_name:
            raise InputError(
                f"condition_on names {name!r}, but {table.source} has no such column. Both "
                "samples need it, under that name."
            )
    return table, [find_column(table, name) for name in names]
