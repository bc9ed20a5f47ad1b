"""Systematic variations: shifted copies of the reference, or alternative weights for its rows."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sparker.core.errors import InputError
from sparker.data.covariates import Covariates
from sparker.data.io.readers import load_table
from sparker.data.metadata import SampleMetadata, parse_names, read_weights
from sparker.data.sample_pair import SamplePair
from sparker.data.tabular.query import apply_query
from sparker.data.tabular.schema import list_content_columns
from sparker.data.tabular.table import ColumnType, Table

QUANTILE_LEVELS = np.linspace(0.05, 0.95, 19)
AMBIGUITY_RATIO = 3
"""Vectors count as values or as weights only if they are this many times closer to one."""


class VariedReference(NamedTuple):
    """One side of a variation. `table` is None if only the weights differ from the nominal."""

    source: str
    table: Table | None
    weights: np.ndarray | None


Variations = dict[str, list[VariedReference]]
"""The up and the down side of each named variation."""


def read_variations(
    reference: Table, inspected: Table, metadata: SampleMetadata, requested_columns: Any
) -> Variations:
    """Read `metadata.variations`, and reserve their weight columns in the tables."""
    option = {} if metadata.variations is None else metadata.variations
    pairs = option.values() if isinstance(option, Mapping) else [None]
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise InputError(
            "variations must map each name to two references or two weight vectors, as in "
            "{scale: [up, down]}."
        )
    variations = {}
    for name, pair in option.items():
        sides = dict(zip((f"{name} up", f"{name} down"), pair, strict=True))
        for source, side in sides.items():
            if not _is_column_name(reference, side):
                sides[source] = load_table(side, source, parse_names(metadata.missing_values))
        is_weight_vector = _has_weight_vectors(
            reference, inspected, list(sides.values()), metadata, requested_columns
        )
        variations[str(name)] = [
            _read_side(reference, inspected, source, side, is_weight_vector, metadata)
            for source, side in sides.items()
        ]
    return variations


def list_variation_tables(variations: Variations) -> list[Table]:
    """Return the tables of the sides that have shifted rows, not only alternative weights."""
    return [side.table for sides in variations.values() for side in sides if side.table]


def add_variations(
    nominal: SamplePair,
    variations: Variations,
    matrices: list[np.ndarray],
    covariates: list[Covariates],
) -> SamplePair:
    """Return `nominal` with its variations.

    `matrices` and any `covariates` are those of `list_variation_tables`.
    """
    matrix_iterator, covariate_iterator = iter(matrices), iter(covariates)
    varied_pairs = {}
    for name, sides in variations.items():
        varied_pairs[name] = tuple(
            replace(
                nominal,
                reference=next(matrix_iterator) if side.table else nominal.reference,
                weights=side.weights,
                covariates=next(covariate_iterator, None) if side.table else nominal.covariates,
                groups=None,
                sources=nominal.sources | {"reference": side.source},
            )
            for side in sides
        )
        if all(_has_same_reference(pair, nominal) for pair in varied_pairs[name]):
            raise InputError(
                f"variations: {name!r} is identical to {nominal.sources['reference']} in the "
                "tested columns and weights. If its weights differ, pass them as "
                f"{{{name}: [up_weights, down_weights]}}, by value or column name; else remove it."
            )
    return replace(nominal, variations=varied_pairs)


def _has_same_reference(first: SamplePair, second: SamplePair) -> bool:
    """Return whether the reference rows are equal, and their weights equal up to a factor."""
    if not np.array_equal(first.reference, second.reference):
        return False
    return np.allclose(_normalise_weights(first), _normalise_weights(second), rtol=1e-7, atol=0)


def _normalise_weights(samples: SamplePair) -> np.ndarray:
    return np.ones(1) if samples.weights is None else samples.weights / samples.weights.max()


def _is_column_name(reference: Table, side: Any) -> bool:
    """Return whether `side` is a column name rather than a path, which need not exist."""
    if not isinstance(side, str):
        return False
    if side.strip().casefold() in reference.indices_by_name:
        return True
    is_path = os.path.lexists(side) or "." in side or os.sep in side
    return not is_path


def _read_side(
    reference: Table,
    inspected: Table,
    source: str,
    side: Any,
    is_weight_vector: bool,
    metadata: SampleMetadata,
) -> VariedReference:
    if isinstance(side, str) or is_weight_vector:
        return VariedReference(source, None, read_weights(reference, inspected, side, source))
    side = apply_query(side, metadata.query)
    if metadata.reference_weights is None:
        return VariedReference(side.source, side, None)
    weights = read_weights(side, inspected, metadata.reference_weights, "reference_weights")
    return VariedReference(side.source, side, weights)


def _has_weight_vectors(
    reference: Table,
    inspected: Table,
    sides: list[Any],
    metadata: SampleMetadata,
    requested_columns: Any,
) -> bool:
    """Return whether two tables hold one weight for each reference row, rather than rows."""
    if not all(
        isinstance(side, Table)
        and (side.row_count, len(side.names)) == (reference.input_row_count, 1)
        and side.infer_type(0) == ColumnType.NUMBERS
        for side in sides
    ):
        return False
    columns = list_content_columns(reference)
    if len(names := parse_names(requested_columns)) == 1:
        columns = reference.indices_by_name.get(names[0].casefold(), columns)
    if len(columns) > 1 or reference.infer_type(columns[0]) != ColumnType.NUMBERS:
        return True
    if reference.has_names and all(side.has_names for side in sides):
        return sides[0].names[0].casefold() != reference.names[columns[0]].casefold()
    nominal_weights = np.ones(1)
    if metadata.reference_weights is not None:
        nominal_weights = read_weights(
            reference, inspected, metadata.reference_weights, "reference_weights"
        )
    up, down = (side.read_numbers(0).astype(np.float64) for side in sides)
    if min(up.min(), down.min()) < 0 <= nominal_weights.min():
        return False
    nominal_values = reference.read_numbers(columns[0])
    return _is_closer_to_weights(up, down, nominal_values, nominal_weights, sides[0].source)


def _is_closer_to_weights(
    up: np.ndarray, down: np.ndarray, values: np.ndarray, weights: np.ndarray, source: str
) -> bool:
    """Return whether `up` and `down` bracket the nominal `weights` rather than the `values`."""

    def compute_quantiles(vector: np.ndarray) -> np.ndarray:
        return np.nanquantile(vector.astype(np.float64), QUANTILE_LEVELS)

    mean_quantiles = (compute_quantiles(up) + compute_quantiles(down)) / 2
    value_distance = np.abs(mean_quantiles - compute_quantiles(values)).mean()
    weight_distance = np.abs(compute_quantiles((up + down) / 2) - compute_quantiles(weights)).mean()
    distances = value_distance, weight_distance
    if max(distances) <= AMBIGUITY_RATIO * min(distances):
        raise InputError(
            f"{source} could hold shifted values or weights, as only one column is tested. "
            "Provide tables with column names, and name the weight columns in variations."
        )
    return bool(weight_distance < value_distance)
