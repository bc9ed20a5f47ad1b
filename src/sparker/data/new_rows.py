"""Validate new rows against an existing schema, so that they can be scored."""

from typing import Any

import numpy as np

from sparker.data.assembly import (
    read_schema_columns,
)
from sparker.data.io.readers import load_table
from sparker.data.tabular.encoding import encode_rows
from sparker.data.tabular.schema import ColumnSchema
from sparker.data.tabular.table import Table


def prepare_scored_rows(rows: Any, schema: ColumnSchema, source: str) -> np.ndarray:
    """Validate rows and apply the encoding of a finished test. `source` names them in errors."""
    table = load_table(rows, source, schema.missing_values)
    categorical_indices = {
        encoding.column for encoding in schema.encodings if encoding.levels is not None
    }
    raw_rows = read_schema_columns(table, schema, categorical_indices)
    if not raw_rows.needs_no_encoding:
        _validate_unencoded_columns(table, schema)
    return encode_rows(raw_rows, schema.encodings)


def _validate_unencoded_columns(table: Table, schema: ColumnSchema) -> None:
    """Raise InputError for a missing value in a column that has no encoding, so no fill value."""
    encoded_indices = {encoding.column for encoding in schema.encodings}
    unencoded_columns = [
        column
        for index, column in enumerate(schema.find_columns(table))
        if index not in encoded_indices
    ]
    table.read_matrix(unencoded_columns, allow_missing=False)
