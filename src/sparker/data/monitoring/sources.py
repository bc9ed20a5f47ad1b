"""Find the batches that a monitor has not tested: files, or the periods of one table."""

import hashlib
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparker.core.digest import compute_digest
from sparker.core.errors import InputError
from sparker.data.io.directories import list_visible_files, sort_naturally
from sparker.data.io.files import convert_read_errors, resolve_existing_path
from sparker.data.io.readers import expand_pattern, find_reader, split_key
from sparker.data.sample_pair import MIN_ROWS
from sparker.data.tabular.categorical import is_number, normalise_value
from sparker.data.tabular.schema import find_column
from sparker.data.tabular.table import ColumnType, Table

Receipt = dict[str, Any]
"""Identifies the input of a tested batch. It is saved as JSON."""
BOUNDARY_TOLERANCE = 1e-9  # periods; 0.3 / 0.1 is slightly below 3


class PendingBatch(NamedTuple):
    """A batch that has not been tested."""

    name: str
    receipt: Receipt
    get_data: Callable[[], Any]
    """Returns a path or a table."""


def iterate_file_batches(source: Any, receipts: Sequence[Receipt]) -> Iterator[PendingBatch]:
    """Yield each file or subdirectory, unless it was tested under this name with this content."""
    tested_stamps = {(receipt["name"], receipt["stamp"]) for receipt in receipts}
    tested_digests = {(receipt["name"], receipt["digest"]) for receipt in receipts}
    for path in _list_batch_paths(source):
        root = resolve_existing_path(split_key(path)[0])
        files = list(map(Path, list_visible_files(root))) if root.is_dir() else [root]
        name = Path(path).name
        with convert_read_errors(path):
            stamp = _compute_stamp(files)
            if (name, stamp) in tested_stamps:
                continue
            digest = compute_digest(*map(_compute_file_digest, files)).hex()
        if (name, digest) not in tested_digests:
            receipt = {"name": name, "stamp": stamp, "digest": digest}
            yield PendingBatch(path, receipt, partial(str, path))


def _list_batch_paths(source: Any) -> list[str]:
    """Expand a list, a pattern or a directory. Each path may end in the key of a table."""
    if isinstance(source, list | tuple):
        return [path for entry in source for path in _list_batch_paths(entry)]
    name, key = split_key(str(source))
    if matches := expand_pattern(name):
        return [f"{match}:{key}" if key else match for match in matches]
    if not (directory := resolve_existing_path(name)).is_dir():
        return [str(source)]
    table_files = (Path(file) for file in list_visible_files(directory) if find_reader(Path(file)))
    entries = {file.relative_to(directory).parts[0] for file in table_files}
    # Spark and Dask prefix the names of metadata and of unfinished output with an underscore.
    return [str(directory / entry) for entry in sort_naturally(entries) if entry[0] != "_"]


def _compute_stamp(files: list[Path]) -> str:
    """Hash the paths, sizes and modification times, which spares reading the unchanged files."""
    stamps = (f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files)
    return compute_digest(*stamps).hex()


def _compute_file_digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def iterate_period_batches(
    table: Table, time_column: str, period: str | None, receipts: Sequence[Receipt]
) -> Iterator[PendingBatch]:
    """Yield the untested rows of each period, in the order of time. The table may grow at its end.

    A period with too few rows joins the next one. A last period that has not ended is not yielded.
    """
    column = find_column(table, time_column)
    is_timestamp = table.infer_type(column) == ColumnType.TIMES
    times = starts = table.read_matrix([column])[:, 0].astype(np.float64)
    length = 0.0
    if period is not None:
        length = _parse_period(period, is_timestamp, time_column)
        starts = np.floor(times / length + BOUNDARY_TOLERANCE) * length
    tested_counts: Counter[str] = Counter()
    for receipt in receipts:
        tested_counts.update(receipt["row_counts"])
    order = np.argsort(starts, kind="stable")
    distinct_starts, offsets = np.unique(starts[order], return_index=True)
    if is_timestamp and length and len(times) and distinct_starts[-1] + length > time.time():
        distinct_starts = distinct_starts[:-1]

    pending: dict[str, np.ndarray] = {}
    for start, rows in zip(distinct_starts.tolist(), np.split(order, offsets[1:]), strict=False):
        name = _format_time(start, is_timestamp)
        if len(new_rows := rows[tested_counts[name] :]):
            pending[name] = new_rows
        if sum(map(len, pending.values())) >= MIN_ROWS:
            receipt = {"row_counts": {key: len(indices) for key, indices in pending.items()}}
            indices = np.sort(np.concatenate(list(pending.values())))
            yield PendingBatch(name, receipt, partial(_select_period, table, indices, name))
            pending = {}


def _parse_period(period: str, is_timestamp: bool, time_column: str) -> float:
    """Return the length of a period in seconds, or in the unit of a numeric column."""
    import pandas as pd

    length = math.nan
    if is_number(period) and not is_timestamp:
        length = float(period)
    elif is_timestamp and not is_number(period):
        length = pd.to_timedelta(period, errors="coerce").total_seconds()
    if not 0 < length < math.inf:
        remedy = "a duration, such as 1D, 6h or 15min" if is_timestamp else "a number > 0"
        content = "timestamps" if is_timestamp else "numbers"
        raise InputError(
            f"task.period={period} is invalid: column {time_column!r} holds {content}, so it must "
            f"be {remedy}."
        )
    return length


def _format_time(value: float, is_timestamp: bool) -> str:
    """Format Unix time, in UTC, or a number.

    >>> _format_time(86400.0, True), _format_time(90.5, True), _format_time(3 * 0.1, False)
    ('1970-01-02', '1970-01-01T00:01:30.500', '0.3')
    """
    if is_timestamp:
        return str(np.datetime_as_string(np.datetime64(round(value * 1e6), "us"), unit="auto"))
    return normalise_value(f"{value:.15g}")


def _select_period(table: Table, indices: np.ndarray, name: str) -> Table:
    """Return some rows. Errors and results still give their locations in the file."""
    selection = table.select_rows(indices)
    if table.selected_rows is not None:
        selection.selected_rows = table.selected_rows[indices]
    selection.row_identifiers.setdefault("input_row", indices)
    selection.source = f"{table.source} at {name}"
    return selection
