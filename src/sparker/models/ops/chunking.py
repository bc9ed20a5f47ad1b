"""Chunk sizes, and functions that map over chunks to bound peak memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sparker.core.progress import iterate_slices

CACHE_ENTRIES = 2**20
"""The chunk size of elementwise operations, which fits in a CPU cache."""
BLOCK_ENTRIES = 2**22
"""The chunk size of matrix products and of operations on an accelerator."""
MAX_HEAP_ENTRIES = 8_000_000
"""glibc maps a float32 buffer with more entries anew for every allocation."""
MAX_SILENT_CHUNK_COUNT = 32
"""`map_chunks` shows a progress bar only for more chunks than this."""


def get_elementwise_chunk_size(entries_per_item: int, device: torch.device) -> int:
    """Return the items per chunk that fit in a CPU's cache, or that need few kernel launches."""
    entry_count = CACHE_ENTRIES if device.type == "cpu" else 32 * MAX_HEAP_ENTRIES
    return max(1, entry_count // max(1, entries_per_item))


def get_chunk_size(entries_per_item: int, points: Tensor) -> int:
    """Return the items per chunk, if each gives `entries_per_item` entries against `points`.

    Every chunk reads all of `points`, so the chunk size grows with their column count.
    """
    if not points.is_cpu:
        return get_elementwise_chunk_size(entries_per_item, points.device)
    amortising_size = min(640, 2 * points.shape[-1], MAX_HEAP_ENTRIES // entries_per_item)
    return max(1, amortising_size, CACHE_ENTRIES // entries_per_item)


def map_chunks(
    function: Callable[[slice], Tensor], total: int, size: int, name: str | None = None
) -> Tensor:
    """Call `function` on slices of ``range(total)``, and write the outputs into one tensor."""
    if total <= size:
        return function(slice(0, total))
    output: Any = None
    bar_name = name if total > MAX_SILENT_CHUNK_COUNT * size else None
    for chunk in iterate_slices(total, size, bar_name):
        values = function(chunk)
        if output is None:
            output = values.new_empty(total, *values.shape[1:])
        output[chunk] = values
    return output


def map_rows(function: Callable[[Any], Tensor], rows: Any, device: torch.device) -> Tensor:
    """Apply a row-wise `function` to the matrix `rows`, in chunks sized for `device`."""
    entry_count = CACHE_ENTRIES // 4 if device.type == "cpu" else 8 * MAX_HEAP_ENTRIES
    size = max(entry_count // rows.shape[1], min(256, rows.shape[1]))
    return map_chunks(lambda chunk: function(rows[chunk]), len(rows), size, "scaling")
