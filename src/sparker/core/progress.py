"""Progress bars that appear only after `DELAY_SECONDS`, and iteration in chunks."""

import math
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

from tqdm import tqdm

from sparker.core import distributed

Item = TypeVar("Item")

DELAY_SECONDS = 2.0


def create_progress_bar(total: int, name: str) -> tqdm:
    """Return a bar on standard error. The environment variable ``TQDM_DISABLE=1`` hides it."""
    interval = 0.2 if sys.stderr and sys.stderr.isatty() else 2.0  # keeps log files short
    delay = DELAY_SECONDS if distributed.is_rank_zero() else math.inf
    return tqdm(total=total, desc=name, delay=delay, mininterval=interval, leave=False)


def track_progress(items: Iterable[Item], total: int, name: str) -> Iterator[Item]:
    """Yield `items` and advance a progress bar after each."""
    with create_progress_bar(total, name) as progress_bar:
        for item in items:
            yield item
            progress_bar.update()


def iterate_slices(total: int, size: int, name: str | None = None) -> Iterable[slice]:
    """Split ``range(total)`` into slices of at most `size`. With a `name`, show a progress bar."""
    size = max(1, size)
    starts = range(0, total, size)
    slices = (slice(start, min(start + size, total)) for start in starts)
    return track_progress(slices, len(starts), name) if name and len(starts) > 1 else slices
