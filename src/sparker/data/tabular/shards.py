"""One table from several files. Each parses its own cells, so errors name the file and its row."""

from collections.abc import Iterable, Sequence

import numpy as np

from sparker.core.errors import InputError, format_names
from sparker.data.tabular.schema import MAX_LISTED_NAMES, find_column
from sparker.data.tabular.table import NUMERIC_KINDS, Table, check_size


def concatenate_tables(tables: Iterable[Table], source: str) -> Table:
    """Return the rows of all tables. A lazy iterable is not consumed beyond the size limit."""
    shards, row_count = [], 0
    for shard in tables:
        row_count += shard.row_count
        check_size(source, row_count, len(shard.names))
        shards.append(shard)
    shards = [shard for shard in shards if shard.row_count] or shards[:1]
    return shards[0] if len(shards) == 1 else ShardedTable(source, shards)


class ShardedTable(Table):
    """Consecutive tables with the same columns, in any order."""

    def __init__(self, source: str, shards: list[Table]) -> None:
        first, row_counts = shards[0], [shard.row_count for shard in shards]
        super().__init__(source, [range(sum(row_counts))] * len(first.names), first.names)
        self.shards, self._offsets = shards, np.cumsum([0, *row_counts])
        self._shard_columns = [_align_columns(first, shard) for shard in shards]
        self.has_column_order = all(shard.has_column_order for shard in shards)
        self.allows_missing = any(shard.allows_missing for shard in shards)
        self.categorical_by_dtype = first.categorical_by_dtype
        sources = np.array([shard.source for shard in shards], dtype=object)
        self.row_identifiers["file"] = np.repeat(sources, row_counts)
        for name in first.row_identifiers:
            if all(name in shard.row_identifiers for shard in shards):
                self.row_identifiers[name] = _concatenate_cells(
                    [shard.row_identifiers[name] for shard in shards]
                )

    def add_missing_markers(self, markers: Sequence[str]) -> None:
        super().add_missing_markers(markers)
        for shard in self.shards:
            shard.add_missing_markers(markers)

    def select_rows(self, indices: np.ndarray) -> Table:
        """Return the rows at `indices`, which must be in ascending order."""
        parts = np.split(indices, np.searchsorted(indices, self._offsets[1:-1]))
        shards = [
            shard.select_rows(part - offset)
            for shard, part, offset in zip(self.shards, parts, self._offsets[:-1], strict=True)
        ]
        table = ShardedTable(self.source, shards)
        table.missing_markers, table._missing_numbers = self.missing_markers, self._missing_numbers
        return table

    def format_location(self, row: int, column: int) -> str:
        index = int(np.searchsorted(self._offsets, row, side="right")) - 1
        shard, shard_column = self._list_parts(column)[index]
        return shard.format_location(row - int(self._offsets[index]), shard_column)

    def _list_parts(self, column: int) -> list[tuple[Table, int]]:
        """Return each shard, with its index of the column."""
        return [
            (shard, columns[column])
            for shard, columns in zip(self.shards, self._shard_columns, strict=True)
        ]

    def _get_dtype(self, column: int) -> np.dtype:
        return _find_common_dtype(
            [shard._get_dtype(index) for shard, index in self._list_parts(column)]
        )

    def _get_cells(self, column: int) -> np.ndarray:
        return _concatenate_cells(
            [shard._get_cells(index) for shard, index in self._list_parts(column)]
        )

    def _parse_numbers(self, column: int) -> np.ndarray:
        return _concatenate_cells(
            [shard._parse_numbers(index) for shard, index in self._list_parts(column)]
        )


def _align_columns(first: Table, shard: Table) -> list[int]:
    """Return the index in `shard` of each column of `first`."""
    if shard.names == first.names:
        return list(range(len(first.names)))
    if shard.indices_by_name.keys() != first.indices_by_name.keys():
        raise InputError(
            f"{shard.source} has the columns {format_names(shard.names, MAX_LISTED_NAMES)}, but "
            f"{first.source} has {format_names(first.names, MAX_LISTED_NAMES)}. "
            "Give the files of one sample the same columns."
        )
    return [find_column(shard, name) for name in first.names]


def _find_common_dtype(dtypes: list[np.dtype]) -> np.dtype:
    """Return the promoted dtype, except that floats take the narrowest, as two samples do."""
    kinds = {dtype.kind for dtype in dtypes}
    if kinds == {"f"}:
        return min(dtypes, key=lambda dtype: dtype.itemsize)
    is_compatible = len(kinds) == 1 or kinds <= set(NUMERIC_KINDS)
    return np.result_type(*dtypes) if is_compatible else np.dtype(object)


def _concatenate_cells(parts: list[np.ndarray]) -> np.ndarray:
    dtype = _find_common_dtype([part.dtype for part in parts])
    return np.concatenate([part.astype(dtype, copy=False) for part in parts])
