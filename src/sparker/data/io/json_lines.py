"""Parse JSON Lines: one object per line, in which an absent key is a missing value."""

import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from sparker.core.errors import InputError
from sparker.data.io.adapters import wrap_in_memory_table
from sparker.data.tabular.table import Table, check_size

MAX_INT64 = 2.0**63
BLOCK_BYTES = 2**22
ENDING_LENGTH = 100
"""Blank lines within this many final characters are not counted."""


def parse_json_lines(text: str, source: str) -> Table:
    """Return a table whose rows are identified by their line numbers.

    Arrow's parser is several times faster than Python's, but it needs one type in each column, so
    it rejects a marker such as "n/a" among numbers, and it does not name the line of an error.
    """
    ending = text[-ENDING_LENGTH:]
    line_count = 1 + text.count("\n", 0, len(text) - len(ending) + len(ending.rstrip()))
    check_size(source, line_count, 1)
    data = _parse_typed_columns(text)
    if data is not None and len(data) == line_count:
        line_numbers = np.arange(1, 1 + line_count)
    else:
        lines = text.split("\n")
        numbers = [number for number, line in enumerate(lines, 1) if line.strip()]
        data = pd.DataFrame(
            [_parse_record(lines[number - 1], number, source) for number in numbers]
        )
        line_numbers = np.array(numbers)
    table = wrap_in_memory_table(data, source)
    table.row_identifiers["line"] = line_numbers
    return table


def _parse_typed_columns(text: str) -> pa.Table | None:
    """Return None if Arrow rejects the text, or may have rounded an integer of over 63 bits."""
    content = pa.py_buffer(text.encode())
    try:
        data = _read_arrow_table(content, [])
        if time_names := [field.name for field in data.schema if pa.types.is_timestamp(field.type)]:
            data = _read_arrow_table(content, time_names).select(data.column_names)
    except pa.ArrowInvalid:
        return None
    for column in data.columns:
        if pa.types.is_floating(column.type) and (pc.max(column).as_py() or 0) >= MAX_INT64:
            return None
    return data


def _read_arrow_table(content: pa.Buffer, string_names: list[str]) -> pa.Table:
    """The columns `string_names` keep their text, even if it looks like a time."""
    schema = pa.schema([(name, pa.string()) for name in string_names])
    return pyarrow.json.read_json(
        content,
        pyarrow.json.ReadOptions(block_size=BLOCK_BYTES),
        pyarrow.json.ParseOptions(explicit_schema=schema),
    )


def _parse_record(line: str, line_number: int, source: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise InputError(
            f"{source}, line {line_number}: {line[:40]!r} is not one JSON object. "
            "Correct or remove the line."
        )
    return record
