"""Writes scores.csv: one line for each inspected row."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from sparker.data.tabular.categorical import is_number
from sparker.inference.record import ResultRecord

FORMULA_PREFIXES = ("=", "+", "-", "@")


def write_scores(result: ResultRecord, path: Path) -> None:
    """Write each row's index, score, component and untested columns."""
    import pyarrow as pa
    import pyarrow.csv

    header = ["row", "score", "component", *map(escape_formula, result.untested_columns)]
    row_indices = np.arange(len(result.scores))
    columns = [row_indices, result.scores, result.membership, *result.untested_columns.values()]
    placeholder_names = [str(index) for index in range(len(columns))]
    table = pa.table([_convert_column(values) for values in columns], placeholder_names)
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        csv.writer(file, lineterminator="\n").writerow(header)  # Arrow would quote every name
        file.flush()
        pyarrow.csv.write_csv(table, file.buffer, pyarrow.csv.WriteOptions(include_header=False))


def _convert_column(values: np.ndarray) -> Any:
    """Return numbers in native byte order, and all other values as escaped strings."""
    import pyarrow as pa

    if values.dtype.kind in "iuf":
        return values.astype(values.dtype.newbyteorder("="), copy=False)
    # A file name may contain bytes that are not valid UTF-8.
    cells = (escape_formula(str(value)).encode(errors="replace") for value in values)
    return pa.array(cells, pa.large_string())


def escape_formula(cell: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `cell` as a formula.

    >>> escape_formula("=1+1"), escape_formula("-2.5")
    ("'=1+1", '-2.5')
    """
    if cell.lstrip().startswith(FORMULA_PREFIXES) and not is_number(cell.replace(",", ".")):
        return f"'{cell}"
    return cell
