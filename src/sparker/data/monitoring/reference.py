"""The validated reference of a monitor, and the validation of batches against it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from sparker.core.digest import compute_digest
from sparker.data.assembly import collect_untested_columns, encode_samples, validate_row_count
from sparker.data.covariates import Covariates
from sparker.data.io.readers import load_table
from sparker.data.metadata import SampleMetadata, read_groups, resolve_row_values
from sparker.data.sample_pair import MIN_ROWS, SamplePair
from sparker.data.tabular.categorical import normalise_value
from sparker.data.tabular.identifiers import ColumnRole
from sparker.data.tabular.matching import assign_roles
from sparker.data.tabular.notes import describe_identifiers
from sparker.data.tabular.precision import match_precision
from sparker.data.tabular.query import apply_query, describe_selections
from sparker.data.tabular.rows import RawRows, align_samples
from sparker.data.tabular.schema import ColumnSchema
from sparker.data.tabular.table import Table


@dataclass(frozen=True, eq=False)
class Batch:
    """The validated rows of one batch, or of a window of batches."""

    rows: RawRows
    columns: list[int]
    """The index of each column of `rows` among the reference's columns."""
    groups: np.ndarray | None
    """The group name of each row."""
    has_other_precision: bool
    """Whether these rows or the reference must be rounded before they are compared."""
    untested_columns: dict[str, np.ndarray] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    ambiguous_columns: dict[str, ColumnRole] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows.values)


def has_column(table: Table, name: Any) -> bool:
    """Return whether `name` is the name of a column, or of a row identifier, of `table`."""
    if not isinstance(name, str | int):
        return False
    return str(name).strip().casefold() in table.indices_by_name or name in table.row_identifiers


def read_group_names(table: Table, groups: Any, option_name: str) -> np.ndarray | None:
    """Return each row's group name. `groups` is a column name, the values, a file or None."""
    if groups is None:
        return None
    group_table, column = resolve_row_values(table, groups, option_name)
    return np.array(list(map(normalise_value, group_table.read_verbatim(column).tolist())), str)


@dataclass(frozen=True, eq=False)
class MonitoredReference:
    """The reference rows before encoding, and the rules by which each batch is read."""

    rows: RawRows
    schema: ColumnSchema
    """It has no encodings."""
    fixed_columns: list[str]
    """The columns that the user named, which no batch can show to be identifiers."""
    notes: list[str]
    groups: np.ndarray | None
    """The group name of each row."""
    covariate_names: list[str] = field(default_factory=list)
    """The columns on which each test is conditional. They are among `fixed_columns`."""

    def compute_digest(self) -> bytes:
        """Hash the rows, the names of the columns and of the categories, and the groups."""
        names = json.dumps([self.schema.names, self.rows.levels])
        return compute_digest(names, self.rows.values, "" if self.groups is None else self.groups)

    def load_batch_table(self, data: Any) -> Table:
        """Read a batch, and apply the missing-value markers and the query."""
        return apply_query(load_table(data, "batch", self.schema.missing_values), self.schema.query)

    def read_batch(self, table: Table, groups: Any) -> Batch:
        """Validate and copy the rows. A column that they reveal to be an identifier is excluded."""
        validate_row_count(table, MIN_ROWS)
        group_names = read_group_names(table, groups, "inspected_groups")
        table_columns, names = self.schema.find_columns(table), self.schema.names
        # The reference has shown these columns to be categories, which spares parsing them.
        table.categorical_by_dtype |= {table_columns[column] for column in self.rows.levels}
        roles = self._assign_roles(table, table_columns)
        columns = [index for index, role in enumerate(roles) if role != ColumnRole.IDENTIFIER]
        identifier_names = [
            name for index, name in enumerate(names) if roles[index] == ColumnRole.IDENTIFIER
        ]
        tested_columns = [table_columns[index] for index in columns]
        rows = RawRows.from_table(table, tested_columns, self.select_columns(columns).levels)
        return Batch(
            replace(rows, values=rows.values.copy()),
            columns,
            group_names,
            self.has_other_precision(rows, columns),
            collect_untested_columns(table, tested_columns),
            describe_selections(table) + describe_identifiers(identifier_names),
            {
                names[index]: roles[index]
                for index in columns
                if roles[index] != ColumnRole.MEASUREMENT
            },
        )

    def select_columns(self, columns: list[int]) -> RawRows:
        """Return the reference rows in some columns. All columns need no copy."""
        has_all_columns = len(columns) == len(self.schema.names)
        return self.rows if has_all_columns else self.rows.select_columns(columns)

    def has_other_precision(self, rows: RawRows, columns: list[int]) -> bool:
        """Return whether `rows` were saved at another precision than the reference."""
        return bool(match_precision([self.select_columns(columns), rows])[1])

    def convert_batch(self, batch: Batch) -> RawRows | None:
        """Return a batch at the reference's precision, or None if the reference must change."""
        if len(batch.columns) < len(self.schema.names):
            return None
        samples = [self.rows, batch.rows]
        if batch.has_other_precision:
            samples, _ = match_precision(samples)
        reference_rows, batch_rows = align_samples(samples)
        if reference_rows is self.rows:
            return batch_rows
        numeric_columns = [column for column in batch.columns if column not in self.rows.levels]
        before, after = (rows.values[:, numeric_columns] for rows in (self.rows, reference_rows))
        is_unchanged = before.dtype == after.dtype and np.array_equal(before, after, equal_nan=True)
        return batch_rows if is_unchanged else None

    def build_pair(self, batch: Batch) -> SamplePair:
        """Encode the reference and a batch together, as `detect` does."""
        samples, _ = encode_samples(
            [self.select_columns(batch.columns), batch.rows],
            self.schema.select_columns(batch.columns),
            batch.untested_columns,
            self.notes + batch.notes,
        )
        samples = replace(samples, groups=self._assign_group_indices(batch))
        if not self.covariate_names:
            return samples
        columns = list(map(samples.schema.names.index, self.covariate_names))
        reference, inspected = (rows.select_columns(columns) for rows in samples.raw_rows)
        covariates = Covariates(
            self.covariate_names, [reference.values, inspected.values], reference.levels
        )
        return replace(samples, covariates=covariates)

    def _assign_roles(self, table: Table, table_columns: Sequence[int]) -> list[ColumnRole]:
        if len(self.fixed_columns) == len(table_columns):
            return [ColumnRole.MEASUREMENT] * len(table_columns)
        return assign_roles([self._table, table], list(enumerate(table_columns)), self.schema)

    @cached_property
    def _table(self) -> Table:
        """The rows as a table, which caches its parsed columns across batches."""
        names = self.schema.names
        table = self.rows.to_table(names if self.schema.has_names else None)
        # A declared column is always classified as a measurement.
        table.declared_categorical = set(map(names.index, self.fixed_columns))
        return table

    def _assign_group_indices(self, batch: Batch) -> list[np.ndarray] | None:
        tables, options = [], []
        for rows, names in ((self.rows, self.groups), (batch.rows, batch.groups)):
            column = rows.values[:, 0] if names is None else names
            tables.append(Table(rows.source, [column], ["group"]))
            options.append(None if names is None else "group")
        metadata = SampleMetadata(reference_groups=options[0], inspected_groups=options[1])
        return read_groups(tables[0], tables[1], metadata)
