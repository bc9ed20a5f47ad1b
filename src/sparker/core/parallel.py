"""Passes over large arrays on several threads. NumPy releases the GIL during each."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from sparker.core.progress import iterate_slices

Value = TypeVar("Value")

MIN_VALUES_PER_THREAD = 2**20
MAX_THREAD_COUNT = 16  # more threads gain no memory bandwidth


def map_row_chunks(function: Callable[[slice], Value], rows: np.ndarray) -> list[Value]:
    """Call the function on slices that together cover `rows`, one slice for each thread."""
    thread_count = min(_count_threads(), rows.size // MIN_VALUES_PER_THREAD)
    if thread_count <= 1:
        return [function(slice(0, len(rows)))]
    chunks = iterate_slices(len(rows), math.ceil(len(rows) / thread_count))
    with ThreadPoolExecutor(thread_count) as executor:
        return list(executor.map(function, chunks))


def compute_extrema(rows: np.ndarray, axis: int | None = 0) -> np.ndarray:
    """Return the minimum and the maximum, of each column or of all values. NaN propagates."""
    extrema = map_row_chunks(lambda chunk: (rows[chunk].min(axis), rows[chunk].max(axis)), rows)
    minima, maxima = zip(*extrema, strict=True)
    return np.array([np.min(minima, 0), np.max(maxima, 0)])


def _count_threads() -> int:
    limit = os.environ.get("OMP_NUM_THREADS", "")
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(MAX_THREAD_COUNT, int(limit) if limit.isdigit() else available or 1)
