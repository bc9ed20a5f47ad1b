"""Read a table from a file or from shards, by extension. No reader runs code from a file."""

import glob
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from sparker.core.errors import InputError, format_names
from sparker.data.io import array_formats, columnar_formats
from sparker.data.io.adapters import wrap_in_memory_table
from sparker.data.io.directories import (
    is_image,
    iterate_visible_files,
    list_visible_files,
    sort_naturally,
)
from sparker.data.io.files import (
    DECOMPRESSORS,
    convert_read_errors,
    read_text,
    resolve_existing_path,
)
from sparker.data.io.spreadsheets import read_spreadsheet
from sparker.data.io.table_file import TableFile
from sparker.data.tabular.shards import concatenate_tables
from sparker.data.tabular.table import Table

Reader = Callable[[TableFile], Table]


def _read_delimited(file: TableFile) -> Table:
    from sparker.data.io.delimited import parse_delimited

    return parse_delimited(read_text(file.path, file.source), file.source, file.missing_values)


def _read_json_lines(file: TableFile) -> Table:
    from sparker.data.io.json_lines import parse_json_lines

    return parse_json_lines(read_text(file.path, file.source), file.source)


TEXT_READERS: dict[str, Reader] = {
    **dict.fromkeys((".csv", ".tsv", ".txt"), _read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson"), _read_json_lines),
}
"""These files may be compressed."""
KEYED_READERS: dict[str, Reader] = {
    ".npz": array_formats.read_npz,
    **dict.fromkeys((".h5", ".hdf5"), array_formats.read_hdf5),
    ".safetensors": array_formats.read_safetensors,
    **dict.fromkeys((".pt", ".pth"), array_formats.read_torch),
    ".root": columnar_formats.read_root,
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), read_spreadsheet),
}
"""These files may hold several tables, of which ``file:key`` selects one."""
READERS: dict[str, Reader] = {
    **TEXT_READERS,
    **dict.fromkeys((".parquet", ".pq"), columnar_formats.read_parquet),
    **dict.fromkeys((".feather", ".arrow"), columnar_formats.read_feather),
    ".npy": array_formats.read_npy,
    **KEYED_READERS,
}


def load_table(data: Any, source: str, missing_values: Sequence[str] = ()) -> Table:
    """Read a path or a list of paths, or wrap in-memory data, which `source` names in messages."""
    if isinstance(data, Table):
        return data
    if isinstance(data, str | os.PathLike):
        table = read_table(os.fspath(data), missing_values)
    elif isinstance(data, list | tuple) and data and all(map(_is_table_path, data)):
        table = _read_shards(list(map(os.fspath, data)), source, missing_values)
    else:
        table = wrap_in_memory_table(data, source)
    table.add_missing_markers(missing_values)
    return table


def read_table(name: str, missing_values: Sequence[str] = ()) -> Table:
    """Read a file, ``file:key``, the files that match a glob pattern, or those in a directory."""
    file_name, key = split_key(name)
    if matches := expand_pattern(file_name):
        return _read_shards(
            [f"{match}:{key}" if key else match for match in matches], name, missing_values
        )
    path = resolve_existing_path(file_name)
    if path.is_dir():
        return _read_directory(path, name, missing_values)
    reader = find_reader(path)
    if reader is None:
        raise InputError(
            f"{name} has an unsupported extension. Save it as one of {', '.join(READERS)}."
        )
    with convert_read_errors(name):
        if not path.stat().st_size:
            raise InputError(f"{name} is empty: it has no rows. Export it again.")
        return reader(TableFile(path, name, key, missing_values))


def find_reader(path: Path) -> Reader | None:
    """Return the reader for a file's extension, such as ``.root`` or ``.csv.gz``."""
    if path.suffix.lower() in DECOMPRESSORS:
        return TEXT_READERS.get(Path(path.stem).suffix.lower())
    return READERS.get(path.suffix.lower())


def is_image_directory(name: Any) -> bool:
    """Return whether `name` is a directory with images, or one without any table.

    The search stops at the first image.
    """
    path = Path(str(name)).expanduser()
    if not os.path.isdir(path):  # noqa: PTH112 (it accepts an overlong name)
        return False
    has_table = False
    for file in iterate_visible_files(path):
        if is_image(file):
            return True
        has_table = has_table or find_reader(Path(file)) is not None
    return not has_table


def _is_table_path(value: Any) -> bool:
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    return find_reader(Path(split_key(value)[0])) is not None


def split_key(name: str) -> tuple[str, str | None]:
    """Split ``file:key``, unless the format has no keys or a file has that full name."""
    file_name, _, key = name.rpartition(":")
    if Path(file_name).suffix.lower() in KEYED_READERS and not os.path.lexists(name):
        return file_name, key
    return name, None


def expand_pattern(name: str) -> list[str]:
    """Return the files that match a glob pattern. An existing path is not a pattern."""
    pattern = str(Path(name).expanduser())
    if os.path.lexists(pattern):
        return []
    matches = glob.glob(pattern, recursive=True)  # noqa: PTH207 (the pattern may be absolute)
    return sort_naturally(filter(os.path.isfile, matches))


def _read_directory(directory: Path, source: str, missing_values: Sequence[str]) -> Table:
    """Read the tables under a directory, which must have one format."""
    if (directory / "_delta_log").exists():
        raise InputError(
            f"{source} is a Delta table, whose files include deleted rows. Export it as Parquet."
        )
    # Spark and Dask prefix the names of metadata files with an underscore.
    paths = [
        path
        for path in map(Path, sort_naturally(list_visible_files(directory)))
        if find_reader(path)
        and not any(part.startswith("_") for part in path.relative_to(directory).parts)
    ]
    readers = {find_reader(path) for path in paths}
    if len(readers) != 1:
        extensions = format_names(sorted({path.suffix for path in paths}))
        content = f"tables in several formats: {extensions}" if paths else "no table"
        raise InputError(
            f"{source} is a directory with {content}. Name one file, or a pattern such as "
            f"{directory / '*.csv'}"
        )
    names = list(map(str, paths))
    is_partitioned = "=" in str(paths[0].relative_to(directory).parent)
    if is_partitioned and readers == {columnar_formats.read_parquet}:
        return columnar_formats.read_partitioned_parquet(directory, names, source)
    return _read_shards(names, source, missing_values)


def _read_shards(names: list[str], source: str, missing_values: Sequence[str]) -> Table:
    return concatenate_tables((read_table(name, missing_values) for name in names), source)
