"""Parse delimited text. Cells stay strings until they are tested, so identifiers are preserved."""

import csv
import itertools
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sparker.core.errors import InputError
from sparker.data.io.dialect import Dialect, detect_dialect
from sparker.data.tabular.categorical import NUMERIC_MISSING_MARKERS, is_number
from sparker.data.tabular.table import Table, check_size

DIALECT_LINE_COUNT = 60
"""The number of initial lines from which the dialect is detected."""
RECORD_PATTERN = re.compile(r'((?:(?<![^\n,;\t|])"(?:[^"]|"")*+"(?![^\n,;\t|])|.)*+)\n')
"""One line, extended over any line breaks inside quoted cells."""
TOTAL_LABEL_PATTERN = re.compile(r"(?i)\s*((grand )?totals?|sum|average):?\s*")
AMBIGUOUS_NUMBER_TEMPLATE = r"^[-+]?[1-9]\d{0,2}%s\d{3}$"
"""A number whose one separator, inserted at %s, could be a decimal or a thousands separator."""
NUMBER_SUBSTITUTIONS = ((",", "."), ("−", "-"), ("^true$", "1"), ("^false$", "0"))
"""The patterns and replacements that convert a lowercase cell to a float literal."""


def parse_delimited(text: str, source: str, missing_values: Sequence[str]) -> Table:
    """Parse the content of a file, skipping blank rows, comments and titles above the header."""
    first_records = _find_first_records(text)
    if len(first_records) < DIALECT_LINE_COUNT or not text.endswith("\n"):
        text += "\n\n"
        first_records = _find_first_records(text)
    first_lines = [record[1].replace("\n", " ") for record in first_records]
    try:
        dialect = detect_dialect(first_lines, source, missing_values)
    except csv.Error as error:
        raise InputError(f"{source} is not a table ({error}). Check the file.") from None
    check_size(source, 0, dialect.column_count)
    if dialect.skipped_line_count:
        text = text[first_records[dialect.skipped_line_count - 1].end() :]
    if dialect.delimiter == " ":
        text = re.sub(r"[ \t]+", " ", text)
        text = re.sub(r"(?m)^ | $", "", text)
    columns, line_numbers = _parse_rows(text, dialect, source)
    _validate_last_row(columns, line_numbers, source)
    return TextTable(source, columns, line_numbers, dialect.names)


def _find_first_records(text: str) -> list[re.Match[str]]:
    return list(itertools.islice(RECORD_PATTERN.finditer(text), DIALECT_LINE_COUNT))


def _parse_rows(body: str, dialect: Dialect, source: str) -> tuple[list[Any], np.ndarray]:
    """Return the columns as Arrow string arrays, and the line number of each row."""
    skipped_rows: list[Any] = []
    malformed_rows: list[Any] = []

    def handle_invalid_row(row: Any) -> str:
        is_blank = not row.text.strip(dialect.delimiter + ' \t"')
        if is_blank or row.text.startswith("# "):
            skipped_rows.append(row)
            return "skip"
        malformed_rows.append(row)
        return "error"

    names = [str(column) for column in range(dialect.column_count)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(body.encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=2**24),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=handle_invalid_row,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
                # pandas writes a missing value in a single column as "". It is not a blank line.
                quoted_strings_can_be_null=dialect.column_count > 1,
            ),
        )
    except pa.ArrowInvalid:
        if not malformed_rows:
            raise
        row = malformed_rows[0]
        raise InputError(
            f"{source}, line {dialect.skipped_line_count + row.number}: {row.actual_columns} "
            f"fields, but the other lines have {dialect.column_count}. Correct or remove the line."
        ) from None
    line_numbers = dialect.skipped_line_count + np.arange(1, 1 + table.num_rows + len(skipped_rows))
    line_numbers = np.delete(line_numbers, [row.number - 1 for row in skipped_rows])
    has_content = np.zeros(table.num_rows, dtype=bool)
    for column in table.columns:
        has_content |= ~pc.fill_null(pc.utf8_is_space(column), True).to_numpy()
        if has_content.all():
            return table.columns, line_numbers
    return table.filter(has_content).columns, line_numbers[has_content]


def _validate_last_row(columns: list[Any], line_numbers: np.ndarray, source: str) -> None:
    """Raise InputError if the last row, and no other, has a label such as "Total" in a column."""
    if not len(line_numbers):
        return
    for column in columns:
        label = column[-1].as_py() or ""
        if not TOTAL_LABEL_PATTERN.fullmatch(label):
            continue
        if pc.index(column, label).as_py() == len(line_numbers) - 1:
            raise InputError(
                f"{source}, line {line_numbers[-1]}: {label!r} labels a summary row, not an event. "
                "Remove the line."
            )


class TextTable(Table):
    """A table of Arrow string columns, whose rows are identified by their line numbers."""

    def __init__(
        self, source: str, columns: list[Any], line_numbers: np.ndarray, names: list[str] | None
    ) -> None:
        super().__init__(source, columns, names)
        self.row_identifiers["line"] = line_numbers
        self.allows_missing = True

    def read_verbatim(self, column: int) -> np.ndarray:
        return self._get_cells(column)

    def _get_dtype(self, column: int) -> np.dtype:
        return np.dtype(object)

    def _get_cells(self, column: int) -> np.ndarray:
        return pc.fill_null(self.columns[column], "").to_numpy()

    def _format_row(self, row: int) -> str:
        return f"line {self.row_identifiers['line'][row]} (row {self._get_input_row(row)})"

    def _parse_numbers(self, column: int) -> np.ndarray:
        cells = self.columns[column]
        if (values := _cast_to_floats(cells)) is None:
            cells = pc.utf8_trim_whitespace(cells)
            if (values := _cast_to_floats(cells)) is None:
                return self._parse_nonstandard_numbers(cells, column)
        if _is_ambiguous_separator(cells, ".") and self._has_decimal_commas:
            raise self._create_separator_error(cells, column, ".")
        return values

    def _parse_nonstandard_numbers(self, cells: Any, column: int) -> np.ndarray:
        """Parse a column that may have decimal commas, booleans and missing-value markers."""
        has_commas = _has_match(cells, r"^[-+]?\d*,\d+$")
        if has_commas and _has_match(cells, r"^[-+]?\d*\.\d+$"):
            raise self._create_separator_error(cells, column, ",")
        if _is_ambiguous_separator(cells, ",") and not self._has_decimal_commas:
            raise self._create_separator_error(cells, column, ",")
        literals = pc.utf8_lower(cells)
        markers = pa.array(self.missing_markers + NUMERIC_MISSING_MARKERS, literals.type)
        literals = pc.if_else(pc.is_in(literals, markers), None, literals)
        for pattern, replacement in NUMBER_SUBSTITUTIONS:
            literals = pc.replace_substring_regex(literals, pattern, replacement)
        try:
            return pc.cast(literals, pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            row = next(
                index
                for index, text in enumerate(literals.to_pylist())
                if text and not _is_float_literal(text)
            )
            raise self._create_parse_error(row, column, cells[row].as_py()) from None

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Whether any number in the file has a comma that cannot be a thousands separator."""
        return any(
            _has_match(cells, r"^[-+]?\d+,\d+([eE][-+]?\d+)?$")
            and not _is_ambiguous_separator(cells, ",")
            for cells in map(pc.utf8_trim_whitespace, self.columns)
        )

    def _create_separator_error(self, cells: Any, column: int, separator: str) -> InputError:
        row = pc.index(pc.match_substring(cells, separator), True).as_py()
        return InputError(
            f"{self.format_location(row, column)}: in {cells[row].as_py()[:40]!r}, {separator!r} "
            "could separate decimals or thousands. Save the file with decimal points and without "
            "thousands separators."
        )


def _cast_to_floats(cells: Any) -> np.ndarray | None:
    """Return None unless every cell is a float literal. A failing cast is slow, so test a few."""
    try:
        pc.cast(cells[:100], pa.float64())
        return pc.cast(cells, pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None


def _is_float_literal(text: str) -> bool:
    """Return whether Arrow parses `text`. `float` also accepts underscores and non-ASCII digits."""
    return is_number(text) and text.isascii() and "_" not in text


def _has_match(cells: Any, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _is_ambiguous_separator(cells: Any, separator: str) -> bool:
    """Return whether `separator` occurs, and could be a thousands separator in every such cell."""
    pattern = AMBIGUOUS_NUMBER_TEMPLATE % re.escape(separator)
    for subset in (cells[:100], cells):  # the first rows nearly always hold a counterexample
        cells_with_separator = subset.filter(pc.match_substring(subset, separator))
        if pc.all(pc.match_substring_regex(cells_with_separator, pattern)).as_py() is False:
            return False
    return len(cells_with_separator) > 0
