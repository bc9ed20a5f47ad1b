"""The steps that build a `SamplePair` from tables, shared by all entry points for input."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

import numpy as np

from sparker.core.errors import InputError
from sparker.core.memory_limits import check_memory
from sparker.data.sample_pair import SamplePair
from sparker.data.tabular.encoding import encode_rows, fit_encodings
from sparker.data.tabular.identifiers import ColumnRole
from sparker.data.tabular.notes import describe_encodings, describe_identifiers, describe_precision
from sparker.data.tabular.precision import match_precision
from sparker.data.tabular.rows import RawRows, align_samples
from sparker.data.tabular.schema import ColumnSchema
from sparker.data.tabular.table import Table

RESERVED_COLUMN_NAMES = ("row", "score", "component")
"""The columns that scores.csv has besides the untested columns."""

SamplePairBuilder = Callable[[list[int], list[str]], SamplePair]
"""Builds a pair from the indices of the schema columns to test, and from its initial notes."""


def validate_row_count(table: Table, min_row_count: int) -> None:
    """Raise InputError if the table has fewer than `min_row_count` rows."""
    if table.row_count >= min_row_count:
        return
    count_text = {0: "no rows", 1: "only 1 row"}.get(
        table.row_count, f"only {table.row_count} rows"
    )
    if table.query is not None:
        raise InputError(
            f"query={table.query!r} selects {count_text} of {table.source}, and a test needs at "
            f"least {min_row_count}. Check its values, or widen it."
        )
    raise InputError(
        f"{table.source} has {count_text}, and a test needs at least {min_row_count}. "
        "Provide more rows, one per event."
    )


def read_schema_columns(
    table: Table, schema: ColumnSchema, categorical_indices: Collection[int]
) -> RawRows:
    """Read the columns of `schema` from a table. `categorical_indices` index `schema.names`."""
    return RawRows.from_table(table, schema.find_columns(table), categorical_indices)


def collect_untested_columns(table: Table, tested_columns: list[int]) -> dict[str, np.ndarray]:
    """Return the table's other columns and its row identifiers, under unique names."""
    tested = set(tested_columns)
    named_values = [
        (name or "index", table.read_verbatim(column))
        for column, name in enumerate(table.names)
        if column not in tested
    ]
    untested_columns: dict[str, np.ndarray] = {}
    for name, values in [*named_values, *table.row_identifiers.items()]:
        while name in untested_columns or name in RESERVED_COLUMN_NAMES:
            name += "_input"
        untested_columns[name] = values
    return untested_columns


def apply_column_roles(
    build_samples: SamplePairBuilder,
    roles: list[ColumnRole],
    names: list[str],
    saved_index_names: Sequence[str] = (),
) -> SamplePair:
    """Build the pair from all columns except identifiers, and record the ambiguous columns."""
    tested = [index for index, role in enumerate(roles) if role != ColumnRole.IDENTIFIER]
    measured = [index for index in tested if roles[index] == ColumnRole.MEASUREMENT]
    identifier_names = [
        name for name, role in zip(names, roles, strict=True) if role == ColumnRole.IDENTIFIER
    ]
    notes = describe_identifiers([*saved_index_names, *identifier_names])
    samples = build_samples(tested, notes)
    if tested == measured:
        return samples
    return replace(
        samples,
        ambiguous_columns={names[index]: roles[index] for index in tested if index not in measured},
        drop_ambiguous_columns=lambda: build_samples(measured, notes),
    )


def encode_samples(
    raw_samples: Sequence[RawRows],
    schema: ColumnSchema,
    untested_columns: dict[str, np.ndarray],
    notes: list[str],
) -> tuple[SamplePair, list[np.ndarray]]:
    """Encode all samples with one encoding, fitted to their pooled rows.

    Return the pair of the first two samples, and the matrices of any others.
    """
    raw_samples, rounded_formats = match_precision(raw_samples)
    formats = _find_float32_mismatches(raw_samples[0], raw_samples[1]) | rounded_formats
    raw_samples = align_samples(raw_samples)
    schema = replace(schema, encodings=fit_encodings(raw_samples, schema.periods_by_index))
    _validate_encoded_size(raw_samples, schema)
    reference, inspected, *other_matrices = (
        encode_rows(rows, schema.encodings) for rows in raw_samples
    )
    samples = SamplePair(
        reference,
        inspected,
        schema,
        untested_columns,
        sources={"reference": raw_samples[0].source, "inspected": raw_samples[1].source},
        notes=notes + describe_encodings(schema) + describe_precision(formats, schema),
        raw_rows=raw_samples,
    )
    return samples, other_matrices


def _validate_encoded_size(raw_samples: Sequence[RawRows], schema: ColumnSchema) -> None:
    row_count, feature_count = sum(len(rows.values) for rows in raw_samples), len(schema.features)
    description = (
        f"{raw_samples[0].source} and {raw_samples[1].source} form a table of {row_count:,} rows "
        f"and, once encoded, {feature_count:,} columns"
    )
    check_memory(description, raw_samples[0].values.itemsize * row_count * feature_count)


def _find_float32_mismatches(reference: RawRows, inspected: RawRows) -> dict[int, str]:
    """Map each column that is float32 in exactly one sample to the format name "float32"."""
    columns = set(reference.list_float32_columns()) ^ set(inspected.list_float32_columns())
    return dict.fromkeys(sorted(columns), "float32")
