"""Detect the delimiter, the header and the first data row of a delimited text file."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sparker.core.errors import InputError
from sparker.data.tabular.categorical import (
    MISSING_MARKERS,
    NUMERIC_MISSING_MARKERS,
    is_number_text,
)

DELIMITERS = "\t;|, "
"""The candidates, in order of precedence for a tie."""


class Dialect(NamedTuple):
    """The format of a delimited text file."""

    delimiter: str
    column_count: int
    names: list[str] | None
    skipped_line_count: int
    """The number of lines above the first data row."""


def detect_dialect(lines: list[str], source: str, missing_values: Sequence[str] = ()) -> Dialect:
    """Infer the dialect from a file's first lines. The header is below titles and above numbers.

    >>> detect_dialect(["Run 7", "", "pt;eta", "1,5;2", "3;4"], "a.csv")
    Dialect(delimiter=';', column_count=2, names=['pt', 'eta'], skipped_line_count=3)
    """
    delimiter, column_count = _detect_delimiter(lines)
    rows = [_split_line(line, delimiter) for line in lines]
    complete_rows = [row for row in rows if len(row) == column_count and any(row)]
    # The first quarter of the rows is ignored, because it may hold titles and the header.
    is_numeric_column = [
        any(map(is_number_text, cells[len(cells) // 4 :]))
        for cells in zip(*complete_rows, strict=True)
    ]
    missing_markers = {*MISSING_MARKERS, *NUMERIC_MISSING_MARKERS, *map(str.lower, missing_values)}

    names: list[str] | None = None
    is_header_final = False
    title_index = None  # the last title line that no header has followed yet
    skipped_line_count = 0
    for index, (line, row) in enumerate(zip(lines, rows, strict=True)):
        if not any(row):
            continue
        if _is_comment(line, row):
            if not is_header_final:
                names = _parse_commented_header(line, delimiter, column_count) or names
        elif len(row) != column_count or (not is_header_final and _is_padded_title(row)):
            if all(map(is_number_text, row)) or (names and any(map(is_number_text, row))):
                break  # a malformed data row, which the parser reports
            title_index = index
        elif not is_header_final and _is_header(row, is_numeric_column, missing_markers):
            names = row
            title_index = None
            is_header_final = all(row[1:])  # a row with empty cells may still be a title
        elif names is None and _is_range_header(row):
            if row[0] == "0" and _has_only_integers(complete_rows):
                raise InputError(
                    f"{source}, line {index + 1}: {line[:40]!r} could be a row, or a header of "
                    "column indices. Add a header line with column names."
                )
            names = row
            title_index = None
        else:
            break
        skipped_line_count = index + 1
    if title_index is not None:
        raise InputError(
            f"{source}, line {title_index + 1}: {lines[title_index][:40]!r} does not name the "
            f"{column_count} columns below it. Name every column or, if the commas are decimal "
            "separators, save the file with decimal points."
        )
    return Dialect(delimiter, column_count, names, skipped_line_count)


def _detect_delimiter(lines: list[str]) -> tuple[str, int]:
    """Return the delimiter that yields the most numeric cells, and the modal column count."""
    content_lines = [line for line in lines if line.strip() and not line.startswith("#")] or [""]
    best_delimiter, best_column_count, best_number_count = ",", 1, -1
    max_consistent_count = 0
    for delimiter in DELIMITERS:
        rows = [_split_line(line, delimiter) for line in content_lines]
        row_lengths = Counter(map(len, reversed(rows)))  # later rows win a tie
        column_count, consistent_count = row_lengths.most_common(1)[0]
        if column_count <= 1:
            continue
        number_count = sum(is_number_text(cell) for row in rows[-5:] for cell in row)
        # Spaces also occur inside dates and names, where they yield inconsistent row lengths.
        required_count = max_consistent_count if number_count else len(rows)
        if delimiter == " " and consistent_count < required_count:
            continue
        max_consistent_count = max(max_consistent_count, consistent_count)
        if number_count > best_number_count:
            best_delimiter, best_column_count = delimiter, column_count
            best_number_count = number_count
    return best_delimiter, best_column_count


def _split_line(line: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        line = line.replace("\t", " ").strip().removeprefix("# ")
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _is_comment(line: str, row: list[str]) -> bool:
    """Distinguish a comment from a column named #, a spreadsheet's #DIV/0! and a row label #12."""
    if not line.startswith("#") or re.fullmatch(r"#(N/A|[A-Z/0]+[!?])?", row[0]):
        return line.strip() == "#"
    return line[1] in " #" or not any(map(is_number_text, row[1:]))


def _parse_commented_header(line: str, delimiter: str, column_count: int) -> list[str] | None:
    """Return the column names in a comment, as `numpy.savetxt` writes them, or None."""
    cells = _split_line(line.lstrip("# "), delimiter)
    if column_count > 1 and len(cells) == column_count and not any(map(is_number_text, cells)):
        return cells
    return None


def _is_padded_title(row: list[str]) -> bool:
    """Return whether a row is one text cell followed by empty cells, as spreadsheets export."""
    return len(row) > 2 and not any(row[1:]) and not is_number_text(row[0])


def _is_header(row: list[str], is_numeric_column: list[bool], missing_markers: set[str]) -> bool:
    """Return whether a row has text in a numeric column, or is in a table without numbers.

    In the first case, any numbers in the row must be integers, such as years.
    """
    cells = [
        (cell, is_numeric)
        for cell, is_numeric in zip(row, is_numeric_column, strict=True)
        if cell.lower() not in missing_markers
    ]
    if any(is_numeric and not is_number_text(cell) for cell, is_numeric in cells):
        return all(cell.isdigit() for cell, _ in cells if is_number_text(cell))
    return bool(cells) and not any(is_numeric_column)


def _is_range_header(row: list[str]) -> bool:
    """Return whether a row is 0, 1, 2, ..., the header that pandas writes for unnamed columns."""
    cells = row if is_number_text(row[0]) else row[1:]
    return bool(cells) and cells == [str(index) for index in range(len(cells))]


def _has_only_integers(rows: list[list[str]]) -> bool:
    return all(re.fullmatch(r"-?\d+", cell) for row in rows for cell in row)
