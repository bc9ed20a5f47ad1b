"""Row weights and groups, each specified as values, a column name or a single-column file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sparker.core.errors import InputError
from sparker.data.io.readers import load_table
from sparker.data.tabular.categorical import normalise_value
from sparker.data.tabular.schema import find_column
from sparker.data.tabular.table import Table


@dataclass(frozen=True)
class SampleMetadata:
    """The options of `detect` that describe the rows and columns of the samples."""

    reference_weights: Any = None
    reference_groups: Any = None
    inspected_groups: Any = None
    variations: Mapping[str, Any] | None = None
    exclude_columns: Any = None
    categorical_columns: Any = None
    missing_values: Any = None
    query: str | None = None
    inspected_weights: Any = None
    condition_on: Any = None
    periodic_columns: Mapping[Any, float] | None = None


def parse_names(value: Any) -> list[str]:
    """Convert an option that holds None, one name or several names to a list of strings.

    >>> parse_names(None), parse_names(" run"), parse_names([0, "x"])
    ([], ['run'], ['0', 'x'])
    """
    if value is None:
        return []
    names = [value] if np.isscalar(value) else value
    return [str(name).strip() for name in names]


def read_weights(sample: Table, other: Table, option_value: Any, option_name: str) -> np.ndarray:
    """Return one weight for each row of `sample`. `option_name` appears in errors.

    A column of the same name in the `other` sample is not tested either.
    """
    location = resolve_row_values(sample, option_value, option_name)
    return _read_weight_column(sample, other, location, option_name)


def read_sample_weights(
    reference: Table, inspected: Table, metadata: SampleMetadata
) -> list[np.ndarray | None]:
    """Return the weights of the reference and of the inspected sample, each None if not given."""
    options = [
        (reference, inspected, metadata.reference_weights, "reference_weights"),
        (inspected, reference, metadata.inspected_weights, "inspected_weights"),
    ]
    # Both weight columns must be reserved before either is read.
    locations = [
        None if value is None else resolve_row_values(sample, value, name)
        for sample, _, value, name in options
    ]
    return [
        None if location is None else _read_weight_column(sample, other, location, name)
        for (sample, other, _, name), location in zip(options, locations, strict=True)
    ]


def read_groups(
    reference: Table, inspected: Table, metadata: SampleMetadata
) -> list[np.ndarray] | None:
    """Return each sample's group indices, counted from 0, or None if neither sample has groups.

    If only one sample has groups, each row of the other is a separate group.
    """
    if metadata.reference_groups is None and metadata.inspected_groups is None:
        return None
    groups, name_sets = [], []
    for table, option_value, option_name in (
        (reference, metadata.reference_groups, "reference_groups"),
        (inspected, metadata.inspected_groups, "inspected_groups"),
    ):
        if option_value is None:
            groups.append(np.arange(table.row_count))
            continue
        indices, names = _read_group_column(*resolve_row_values(table, option_value, option_name))
        groups.append(indices)
        name_sets.append(names)
    if len(name_sets) == 2 and (shared_names := name_sets[0] & name_sets[1]):
        raise InputError(
            f"Group {min(shared_names)[:40]!r}, one of {len(shared_names):,}, is in both "
            f"{reference.source} and {inspected.source}. Keep each group in one sample or, if "
            "these are different groups, rename them."
        )
    return groups


def resolve_row_values(table: Table, option_value: Any, option_name: str) -> tuple[Table, int]:
    """Return the table and the column index that hold an option's value for each row of `table`.

    A column of `table` itself is reserved, which excludes it from the test.
    """
    if isinstance(option_value, str | int):
        name = str(option_value).strip()
        has_column = name.casefold() in table.indices_by_name
        if name in table.row_identifiers and not has_column:
            return Table(table.source, [table.row_identifiers[name]], [name]), 0
        if has_column or not Path(name).expanduser().is_file():
            column = find_column(table, name)
            table.reserved_columns.add(column)
            return table, column
    values = load_table(option_value, option_name)
    if (values.row_count, len(values.names)) != (table.input_row_count, 1):
        raise InputError(
            f"{values.source} has {values.row_count:,} rows of {len(values.names)} columns. "
            f"{option_name} must be a column name, or one value for each of the "
            f"{table.input_row_count:,} rows of {table.source}."
        )
    return (values if table.selected_rows is None else values.select_rows(table.selected_rows)), 0


def _read_weight_column(
    sample: Table, other: Table, location: tuple[Table, int], option_name: str
) -> np.ndarray:
    """Read and validate the weights of `sample` at a result of `resolve_row_values`."""
    table, column = location
    weights = table.read_matrix([column])[:, 0].astype(np.float64)
    if not weights.any() or (weights / np.abs(weights).max()).sum() <= 0:
        raise InputError(
            f"{table.source}: the weights of {option_name} sum to {weights.sum():g}. "
            "Their sum must be positive."
        )
    if table is sample and table is not other and other.has_names:
        _exclude_unused_weights(other, table.names[column], option_name)
    return weights


def _exclude_unused_weights(table: Table, name: str, option_name: str) -> None:
    """Exclude a weight column that no option names for this sample. It must be constant."""
    for column in set(table.indices_by_name.get(name.casefold(), [])) - table.reserved_columns:
        table.reserved_columns.add(column)
        if len(np.unique(table.read_numbers(column))) > 1:
            remedy = "reference" if option_name == "inspected_weights" else "inspected"
            raise InputError(
                f"{table.source}, column {table.names[column]!r} holds unequal weights too. "
                f"Name it in {remedy}_weights, or remove it."
            )


def _read_group_column(table: Table, column: int) -> tuple[np.ndarray, set[str]]:
    """Return the group index of each row, and the normalised group names."""
    distinct_values, value_indices = np.unique(table.read_verbatim(column), return_inverse=True)
    names = [normalise_value(value) for value in distinct_values.tolist()]
    if missing_indices := [index for index, name in enumerate(names) if name in ("", "nan")]:
        row = int((value_indices == missing_indices[0]).argmax())
        raise InputError(
            f"{table.format_location(row, column)}: the group is missing. Assign a group to "
            "every row, and a unique one to an independent row."
        )
    _, group_indices = np.unique(names, return_inverse=True)
    return group_indices[value_indices], set(names)
