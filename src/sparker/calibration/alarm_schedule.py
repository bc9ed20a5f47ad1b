"""Divide the probability of a false alarm among the tests of a stream of batches.

The first k batches may use alarm · k / (horizon + k) of it. The schedule does not depend on the
rows, so the union bound holds however strongly the tests depend on each other.
"""

import math
from dataclasses import dataclass

from sparker.core.config.monitor_schedule import MIN_WINDOW_LENGTH, validate_schedule

WINDOW_SHARE = 0.5
"""The share of `alarm` that is divided equally among the window lengths."""
WINDOW_RATIO = 4


def list_window_lengths(memory: int) -> list[int]:
    """Return the number of batches in each window, the shortest first.

    >>> list_window_lengths(64), list_window_lengths(10), list_window_lengths(0)
    ([4, 16, 64], [2, 10], [])
    """
    if memory < MIN_WINDOW_LENGTH:
        return []
    return [*list_window_lengths(memory // WINDOW_RATIO), memory]


def compute_stride(window_length: int) -> int:
    """Return the number of batches between two tests of a window.

    >>> [compute_stride(length) for length in (2, 4, 16, 64)]
    [2, 4, 8, 16]
    """
    return min(window_length, math.ceil(2 * math.sqrt(window_length)))


@dataclass(frozen=True)
class AlarmSchedule:
    """The p-value thresholds of single batches and of windows. They sum to `alarm`."""

    alarm: float | None
    horizon: int
    memory: int
    """The length of the longest window, in batches. 0 disables the windows."""

    def __post_init__(self) -> None:
        validate_schedule(self.alarm, self.horizon, self.memory)

    def compute_batch_threshold(self, batch_index: int) -> float:
        """Return the threshold of a single batch. The index counts from 0."""
        share = 1 - WINDOW_SHARE if self.memory else 1
        return share * self._compute_budget(batch_index, batch_index + 1)

    def compute_window_thresholds(self, batch_index: int) -> dict[int, float]:
        """Map the length of each window that is tested after a batch to its threshold."""
        lengths, stop = list_window_lengths(self.memory), batch_index + 1
        return {
            length: WINDOW_SHARE / len(lengths) * self._compute_budget(stop - stride, stop)
            for length in lengths
            if stop % (stride := compute_stride(length)) == 0
        }

    def _compute_budget(self, start: int, stop: int) -> float:
        """Return the part of `alarm` that belongs to the batches in range(start, stop)."""
        horizon = self.horizon
        return (self.alarm or 0) * horizon * (stop - start) / ((horizon + start) * (horizon + stop))
