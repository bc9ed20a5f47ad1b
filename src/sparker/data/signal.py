"""The user's examples of a signal, in the columns and the encoding of the two samples."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from sparker.core.errors import InputError
from sparker.data.assembly import encode_samples, read_schema_columns, validate_row_count
from sparker.data.gate import admit
from sparker.data.io.readers import load_table
from sparker.data.metadata import SampleMetadata, parse_names, read_groups, read_weights
from sparker.data.sample_pair import MIN_ROWS, SamplePair
from sparker.data.tabular.notes import describe_ambiguity
from sparker.data.tabular.query import apply_query, describe_selections
from sparker.data.tabular.table import Table
from sparker.data.variations import add_variations, list_variation_tables, read_variations


@dataclass(frozen=True)
class SignalMetadata:
    """The options that describe the signal's rows, as `SampleMetadata` does the reference's."""

    signal_weights: Any = None
    signal_groups: Any = None
    signal_variations: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class SignalSamples(SamplePair):
    """Two samples and a signal."""

    signal: SamplePair
    """Its reference, with its weights, groups and variations, is the signal."""
    has_inspected: bool
    """If False, `inspected` is a placeholder."""

    def list_arrays(self) -> list[np.ndarray]:
        return super().list_arrays() + self.signal.list_arrays()


def admit_with_signal(
    reference: Any,
    inspected: Any,
    signal: Any,
    columns: Any,
    metadata: SampleMetadata,
    signal_metadata: SignalMetadata,
) -> SignalSamples:
    """Validate and encode three tables. `inspected` may be None."""
    missing_values, has_inspected = parse_names(metadata.missing_values), inspected is not None
    if not has_inspected:
        _validate_no_inspected_options(metadata)
        reference = apply_query(load_table(reference, "reference", missing_values), metadata.query)
    samples = admit(reference, inspected if has_inspected else reference, columns, metadata)
    table = apply_query(load_table(signal, "signal", missing_values), metadata.query)
    signal_metadata = _inherit_column_names(table, metadata, signal_metadata)
    return _attach_signal(samples, table, signal_metadata, has_inspected)


def attach_embedded_signal(
    samples: SamplePair | None, signal_pair: SamplePair, signal_metadata: SignalMetadata
) -> SignalSamples:
    """Add the inspected rows of `signal_pair` to `samples`, or to its reference if that is None."""
    if signal_metadata.signal_variations:
        raise InputError("signal_variations cannot be combined with an encoder. Drop it.")
    table = Table(signal_pair.sources["inspected"], signal_pair.inspected.T)
    table.row_identifiers = signal_pair.untested_columns
    return _attach_signal(samples or signal_pair, table, signal_metadata, samples is not None)


def list_inspected_options(metadata: SampleMetadata) -> list[str]:
    """Return the names of the given options that describe the inspected rows alone."""
    names = (field.name for field in fields(metadata) if field.name.startswith("inspected_"))
    return [name for name in names if getattr(metadata, name) is not None]


def _validate_no_inspected_options(metadata: SampleMetadata) -> None:
    if names := list_inspected_options(metadata):
        raise InputError(f"{names[0]} has no effect without inspected. Add inspected=, or drop it.")


def _inherit_column_names(
    table: Table, metadata: SampleMetadata, signal_metadata: SignalMetadata
) -> SignalMetadata:
    """By default, the signal's weights and groups are its columns with the samples' names."""

    def select_option(value: Any, *names: Any) -> Any:
        texts = (name for name in names if isinstance(name, str))
        columns = (name for name in texts if name.strip().casefold() in table.indices_by_name)
        return next(columns, None) if value is None else value

    return replace(
        signal_metadata,
        signal_weights=select_option(signal_metadata.signal_weights, metadata.reference_weights),
        signal_groups=select_option(
            signal_metadata.signal_groups, metadata.inspected_groups, metadata.reference_groups
        ),
    )


def _attach_signal(
    samples: SamplePair, table: Table, signal_metadata: SignalMetadata, has_inspected: bool
) -> SignalSamples:
    if samples.ambiguous_columns:
        raise InputError(describe_ambiguity(samples.ambiguous_columns))
    schema, no_table = samples.schema, Table("", [])
    validate_row_count(table, MIN_ROWS)
    metadata = SampleMetadata(
        reference_weights=signal_metadata.signal_weights,
        reference_groups=signal_metadata.signal_groups,
        variations=signal_metadata.signal_variations,
        missing_values=schema.missing_values,
        query=schema.query,
    )
    weights = None
    if metadata.reference_weights is not None:
        weights = read_weights(table, no_table, metadata.reference_weights, "signal_weights")
    groups = read_groups(table, no_table, metadata)
    variations = read_variations(table, no_table, metadata, schema.names)

    samples, (rows, *varied_matrices) = _encode_jointly(
        samples, [table, *list_variation_tables(variations)]
    )
    sources = {"reference": table.source, "inspected": samples.sources["inspected"]}
    signal = SamplePair(rows, rows[:0], samples.schema, {}, sources, [], weights, groups=groups)
    samples = replace(samples, notes=samples.notes + describe_selections(table))
    return SignalSamples(
        **{field.name: getattr(samples, field.name) for field in fields(samples)},
        signal=add_variations(signal, variations, varied_matrices, []),
        has_inspected=has_inspected,
    )


def _encode_jointly(
    samples: SamplePair, tables: list[Table]
) -> tuple[SamplePair, list[np.ndarray]]:
    """Return `samples` and the rows of `tables` in one encoding, as these may add categories."""
    levels = samples.raw_rows[0].levels
    new_rows = [read_schema_columns(table, samples.schema, levels) for table in tables]
    if not samples.schema.encodings and all(rows.needs_no_encoding for rows in new_rows):
        return samples, [rows.values for rows in new_rows]
    encoded, matrices = encode_samples([*samples.raw_rows, *new_rows], samples.schema, {}, [])
    matrix_iterator = iter(matrices)

    def replace_rows(pair: SamplePair) -> SamplePair:
        is_nominal = pair.reference is samples.reference
        reference = encoded.reference if is_nominal else next(matrix_iterator)
        return replace(
            pair, reference=reference, inspected=encoded.inspected, schema=encoded.schema
        )

    variations = {
        name: tuple(map(replace_rows, sides)) for name, sides in samples.variations.items()
    }
    return replace(replace_rows(samples), variations=variations), list(matrix_iterator)
