"""The entry point that validates two samples, from files or from memory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sparker.core.errors import InputError
from sparker.data.assembly import (
    apply_column_roles,
    collect_untested_columns,
    encode_samples,
    read_schema_columns,
    validate_row_count,
)
from sparker.data.covariates import read_covariates
from sparker.data.io.readers import load_table
from sparker.data.metadata import SampleMetadata, parse_names, read_groups, read_sample_weights
from sparker.data.sample_pair import MIN_ROWS, SamplePair
from sparker.data.tabular.matching import assign_roles, match_columns, set_declared_categorical
from sparker.data.tabular.periods import read_periods
from sparker.data.tabular.query import apply_query, describe_selections
from sparker.data.tabular.rows import RawRows, is_categorical
from sparker.data.tabular.schema import list_saved_index_names
from sparker.data.tabular.table import Table
from sparker.data.variations import add_variations, list_variation_tables, read_variations


def admit(
    reference: Any,
    inspected: Any,
    columns: Sequence[Any] | str | None = None,
    metadata: SampleMetadata | None = None,
) -> SamplePair:
    """Validate two samples, match their columns and encode them.

    Args:
        reference: A path, or an array, tensor, data frame or mapping of columns.
        inspected: The same, for the inspected sample.
        columns: The names or indices of the columns to test. None selects all except identifiers.
        metadata: Weights, groups, variations and column options.

    Raises:
        InputError: If a sample or an option is invalid.
    """
    metadata = metadata or SampleMetadata()
    missing_values = parse_names(metadata.missing_values)
    tables = (
        apply_query(load_table(reference, "reference", missing_values), metadata.query),
        apply_query(load_table(inspected, "inspected", missing_values), metadata.query),
    )
    for table in tables:
        validate_row_count(table, MIN_ROWS)

    # These reserve the columns of weights and groups, so they must precede `match_columns`.
    weights, inspected_weights = read_sample_weights(*tables, metadata)
    groups = read_groups(*tables, metadata)
    variations = read_variations(*tables, metadata, columns)

    schema, column_pairs = match_columns(*tables, columns, parse_names(metadata.exclude_columns))
    schema = replace(schema, missing_values=missing_values, query=metadata.query)
    set_declared_categorical(
        tables, column_pairs, schema, parse_names(metadata.categorical_columns)
    )

    schema = replace(
        schema, periods=read_periods(tables, column_pairs, schema, metadata.periodic_columns)
    )
    covariates = []
    if covariate_names := parse_names(metadata.condition_on):
        _validate_has_other_columns(schema.names, covariate_names)
        covariates = read_covariates([*tables, *list_variation_tables(variations)], covariate_names)

    def build_samples(indices: list[int], notes: list[str]) -> SamplePair:
        tested_schema = schema.select_columns(indices)
        tested_pairs = [column_pairs[index] for index in indices]
        raw_samples = _read_column_pairs(tables, tested_pairs)
        for table in list_variation_tables(variations):
            validate_row_count(table, MIN_ROWS)
            raw_samples.append(read_schema_columns(table, tested_schema, raw_samples[0].levels))
        untested_columns = collect_untested_columns(tables[1], [pair[1] for pair in tested_pairs])
        samples, varied_matrices = encode_samples(
            raw_samples, tested_schema, untested_columns, describe_selections(*tables) + notes
        )
        samples = replace(
            samples,
            weights=weights,
            inspected_weights=inspected_weights,
            groups=groups,
            covariates=next(iter(covariates), None),
        )
        return add_variations(samples, variations, varied_matrices, covariates[1:])

    if columns is not None:
        return build_samples(list(range(len(column_pairs))), [])
    roles = assign_roles(tables, column_pairs, schema)
    return apply_column_roles(build_samples, roles, schema.names, list_saved_index_names(tables))


def _validate_has_other_columns(tested_names: list[str], covariate_names: list[str]) -> None:
    if set(map(str.casefold, tested_names)) <= set(map(str.casefold, covariate_names)):
        raise InputError(
            f"condition_on names every tested column ({', '.join(tested_names)}), so nothing is "
            "left to test. Remove one of them."
        )


def _read_column_pairs(
    tables: Sequence[Table], column_pairs: list[tuple[int, int]]
) -> list[RawRows]:
    """Read the paired columns of both tables, each pair as numbers or as categories."""
    categorical_indices = {
        index for index, pair in enumerate(column_pairs) if is_categorical(tables, pair)
    }
    return [
        RawRows.from_table(table, [pair[side] for pair in column_pairs], categorical_indices)
        for side, table in enumerate(tables)
    ]
