"""Match the columns of the reference and the inspected table, and select those to test."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from sparker.core.errors import InputError, format_names
from sparker.data.tabular.identifiers import ColumnRole, classify_columns
from sparker.data.tabular.schema import (
    MAX_LISTED_NAMES,
    ColumnSchema,
    expand_vector_names,
    find_column,
    find_tested_column,
    list_content_columns,
    validate_column_order,
)
from sparker.data.tabular.table import ColumnType, Table

ColumnPair = tuple[int, int]
"""The index of one column in the reference table and in the inspected table."""


def match_columns(
    reference: Table,
    inspected: Table,
    requested_columns: Sequence[Any] | str | None,
    excluded_names: Sequence[str],
) -> tuple[ColumnSchema, list[ColumnPair]]:
    """Return the schema of the selected columns, and their indices in both tables.

    Columns are matched by name if both tables have names, and otherwise by position.
    """
    has_names = reference.has_names and inspected.has_names
    match = _match_by_name if has_names else _match_by_position
    schema, column_pairs = match(reference, inspected, requested_columns, excluded_names)
    if not column_pairs:
        remedy = "Remove a name from exclude_columns" if excluded_names else "Add a header"
        raise InputError(f"{reference.source} has no named column to test. {remedy}.")
    return schema, column_pairs


def set_declared_categorical(
    tables: Sequence[Table],
    column_pairs: list[ColumnPair],
    schema: ColumnSchema,
    categorical_names: Sequence[str],
) -> None:
    """Add the columns named in `categorical_columns` to each table's `declared_categorical`."""
    for name in categorical_names:
        index = find_tested_column(schema, tables[0].source, name, "categorical_columns")
        for table, column in zip(tables, column_pairs[index], strict=True):
            table.declared_categorical.add(column)


def assign_roles(
    tables: Sequence[Table], column_pairs: list[ColumnPair], schema: ColumnSchema
) -> list[ColumnRole]:
    """Classify the columns so that at least one is a measurement, or raise InputError.

    If none is, the ambiguous columns count as measurements or, failing that, the columns of an
    unnamed numeric table do.
    """
    roles = classify_columns(tables, column_pairs)
    if ColumnRole.MEASUREMENT in roles:
        return roles
    if set(roles) != {ColumnRole.IDENTIFIER}:
        return [role if role == ColumnRole.IDENTIFIER else ColumnRole.MEASUREMENT for role in roles]
    reference = tables[0]
    column_types = (reference.infer_type(column) for column, _ in column_pairs)
    if not schema.has_names and set(column_types) == {ColumnType.NUMBERS}:
        return [ColumnRole.MEASUREMENT] * len(column_pairs)
    raise InputError(
        f"{reference.source} has only identifiers and timestamps: {format_names(schema.names)}. "
        "If one is a measurement, name it in columns=[...]. Sentences or paths of images need an "
        "encoder, such as minilm or clip."
    )


def _match_by_name(
    reference: Table,
    inspected: Table,
    requested_columns: Sequence[Any] | str | None,
    excluded_names: Sequence[str],
) -> tuple[ColumnSchema, list[ColumnPair]]:
    content_columns = list_content_columns(reference)
    positions = _find_requested_positions(reference, content_columns, requested_columns)
    reference_excluded, inspected_excluded = _find_excluded_columns(
        [reference, inspected], excluded_names
    )
    positions = [
        position for position in positions if content_columns[position] not in reference_excluded
    ]
    names = [reference.names[content_columns[position]] for position in positions]
    column_pairs = [(find_column(reference, name), find_column(inspected, name)) for name in names]
    if requested_columns is None:
        matched_columns = {column for _, column in column_pairs}
        extra_columns = set(list_content_columns(inspected)) - matched_columns - inspected_excluded
        for column in sorted(extra_columns):
            find_column(reference, inspected.names[column])  # raises if the reference lacks it
    return ColumnSchema(names, positions, len(content_columns), has_names=True), column_pairs


def _match_by_position(
    reference: Table,
    inspected: Table,
    requested_columns: Sequence[Any] | str | None,
    excluded_names: Sequence[str],
) -> tuple[ColumnSchema, list[ColumnPair]]:
    reference_columns = list_content_columns(reference)
    inspected_columns = list_content_columns(inspected)
    if len(reference_columns) != len(inspected_columns):
        raise InputError(
            f"{reference.source} has {len(reference_columns)} columns, but {inspected.source} has "
            f"{len(inspected_columns)}. Provide the same columns in both, or names for both."
        )
    validate_column_order(reference)
    validate_column_order(inspected)
    if Counter(reference.names) == Counter(inspected.names):  # integer names, possibly permuted
        inspected_columns = [
            inspected.names.index(reference.names[column]) for column in reference_columns
        ]
    # The names come from the table that has a header, if either does.
    table, content_columns = (
        (inspected, inspected_columns) if inspected.has_names else (reference, reference_columns)
    )
    positions = _find_requested_positions(table, content_columns, requested_columns)
    (excluded,) = _find_excluded_columns([table], excluded_names)
    positions = [position for position in positions if content_columns[position] not in excluded]
    names = [table.names[content_columns[position]] for position in positions]
    column_pairs = [
        (reference_columns[position], inspected_columns[position]) for position in positions
    ]
    return ColumnSchema(names, positions, len(reference_columns), table.has_names), column_pairs


def _find_requested_positions(
    table: Table, content_columns: list[int], requested_columns: Sequence[Any] | str | None
) -> list[int]:
    """Return the index in `content_columns` of each requested column, or all indices for None."""
    if requested_columns is None:
        return list(range(len(content_columns)))
    names = [requested_columns] if np.isscalar(requested_columns) else list(requested_columns)
    columns = [
        find_column(table, name)
        for name in expand_vector_names([table], [str(name).strip() for name in names])
    ]
    has_duplicates = len(set(columns)) < len(columns)
    if not columns or has_duplicates or not set(columns) <= set(content_columns):
        raise InputError(
            f"columns={names} is invalid: name at least one column, each once, and no column of "
            "weights, groups or a saved index."
        )
    return [content_columns.index(column) for column in columns]


def _find_excluded_columns(tables: Sequence[Table], names: Sequence[str]) -> list[set[int]]:
    """Return each table's columns with these names. A name must occur in at least one table."""
    names = expand_vector_names(tables, names)
    for name in names:
        if not any(name.casefold() in table.indices_by_name for table in tables):
            raise InputError(
                f"exclude_columns names {name!r}, but {tables[0].source} has only "
                f"{format_names(tables[0].names, MAX_LISTED_NAMES)}. Correct the name."
            )
    return [
        {find_column(table, name) for name in names if name.casefold() in table.indices_by_name}
        for table in tables
    ]
