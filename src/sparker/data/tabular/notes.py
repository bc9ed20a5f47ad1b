"""Notes for the user about columns that are excluded, rounded or encoded."""

from collections.abc import Mapping

from sparker.core.errors import format_names
from sparker.data.tabular.identifiers import ColumnRole
from sparker.data.tabular.schema import MAX_LISTED_NAMES, ColumnSchema

RESOLVING_OPTIONS = {
    ColumnRole.AMBIGUOUS: "exclude_columns",
    ColumnRole.AMBIGUOUS_WEIGHT: "reference_weights or exclude_columns",
}
"""The options that remove a column of each ambiguous role from the test."""


def describe_identifiers(names: list[str]) -> list[str]:
    """Return a note on the columns that were excluded as identifiers, if there are any."""
    if not names:
        return []
    return [
        f"Not tested, as {ColumnRole.IDENTIFIER.value}: {format_names(names, MAX_LISTED_NAMES)}. "
        "columns=[...] tests exactly the columns that it names."
    ]


def describe_ambiguity(roles: Mapping[str, ColumnRole]) -> str:
    """Return a message that names the ambiguous columns and the options that resolve them."""
    sentences = []
    for role, options in RESOLVING_OPTIONS.items():
        if names := [name for name in roles if roles[name] == role]:
            sentences.append(
                f"{format_names(names)} could be {role.value}: if so, name it in {options}."
            )
    return " ".join([*sentences, "To test it, name it in columns or categorical_columns."])


def describe_precision(formats: Mapping[int, str], schema: ColumnSchema) -> list[str]:
    """Return a note on the rounded columns, if any. `formats` maps each to its number format."""
    if not formats:
        return []
    names = format_names([schema.names[column] for column in formats])
    distinct_formats = list(dict.fromkeys(formats.values()))
    precision = ", ".join(distinct_formats[:3])
    return [f"Compared at the coarser precision of the two samples ({precision}): {names}."]


def describe_encodings(schema: ColumnSchema) -> list[str]:
    """Return notes on the columns that have categories or missing values."""
    categorical_names = [
        schema.names[encoding.column]
        for encoding in schema.encodings
        if encoding.levels is not None
    ]
    incomplete_names = [
        schema.names[encoding.column] for encoding in schema.encodings if encoding.has_missing
    ]
    notes = []
    if categorical_names:
        notes.append(f"Tested as categories: {format_names(categorical_names)}.")
    if incomplete_names:
        notes.append(
            f"The rate of missing values is also tested: {format_names(incomplete_names)}."
        )
    return notes
