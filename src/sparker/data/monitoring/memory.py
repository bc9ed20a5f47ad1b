"""The recent batches of a monitor, and their concatenation into windows."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from sparker.calibration.duplicates import SIGNIFICANCE_LEVEL, assign_set_indices
from sparker.data.monitoring.reference import Batch, MonitoredReference
from sparker.data.tabular.precision import match_precision
from sparker.data.tabular.rows import RawRows, align_samples

MAX_ROW_RATIO = 4
"""Relative to the reference. Such a window has 89% of the significance of an infinite one."""
MAX_ROW_COUNT = 2**17
"""It applies only if the reference has fewer rows; otherwise the limit is the reference's size."""


@dataclass(frozen=True)
class BatchMemory:
    """Batches by their index in the stream, the oldest first."""

    batches: dict[int, Batch] = field(default_factory=dict)

    def add_batch(self, index: int, batch: Batch, max_count: int, reference_count: int) -> Self:
        """Return a memory with one more batch, and without the oldest ones beyond the limits."""
        max_row_count = max(reference_count, min(MAX_ROW_RATIO * reference_count, MAX_ROW_COUNT))
        batches = self.batches | {index: replace(batch, untested_columns={}, notes=[])}
        row_count = sum(map(len, batches.values()))
        while len(batches) > max_count or row_count > max_row_count:
            row_count -= len(batches.pop(next(iter(batches))))
        return type(self)(batches)

    def list_recent_indices(self, count: int) -> tuple[int, ...]:
        """Return the indices of the last `count` batches, or of all if there are fewer."""
        return tuple(self.batches)[-count:]

    def build_window(
        self, indices: tuple[int, ...], reference: MonitoredReference, rng: np.random.Generator
    ) -> Batch:
        """Concatenate some batches. A record or a group that is in several enters only once."""
        batches = [self.batches[index] for index in indices]
        columns = sorted(set.intersection(*(set(batch.columns) for batch in batches)))
        reference_rows, *batch_rows = _align_batches(batches, columns, reference)
        values = np.concatenate([rows.values for rows in batch_rows])
        batch_indices = np.repeat(indices, list(map(len, batches)))
        groups = _concatenate_groups(batches, indices)
        if groups is None:
            is_kept = _select_distinct_records(reference_rows.values, values, batch_indices, rng)
        else:
            is_kept = _select_last_batch(np.unique(groups, return_inverse=True)[1], batch_indices)
        source = f"batches {indices[0]} to {indices[-1]}"
        rows = replace(batch_rows[0], source=source, values=values[is_kept])
        notes = [f"The inspected sample consists of {len(indices)} batches: {source}."]
        if removed_count := np.count_nonzero(~is_kept):
            unit = "rows" if groups is None else "rows of groups"
            notes.append(f"{removed_count:,} {unit} that recur in a later batch were excluded.")
        return Batch(
            rows,
            columns,
            None if groups is None else groups[is_kept],
            reference.has_other_precision(rows, columns),
            {"batch": batch_indices[is_kept]},
            notes,
            batches[-1].ambiguous_columns,
        )


def _align_batches(
    batches: list[Batch], columns: list[int], reference: MonitoredReference
) -> list[RawRows]:
    """Return the reference and the batches with equal columns, levels and precision.

    A mixture of rounded and unrounded batches would differ from the reference at any precision.
    """
    samples = [reference.select_columns(columns)]
    for batch in batches:
        positions = np.searchsorted(batch.columns, columns).tolist()
        is_complete = batch.columns == columns
        samples.append(batch.rows if is_complete else batch.rows.select_columns(positions))
    for position, batch in enumerate(batches, start=1):
        if batch.has_other_precision:
            samples = match_precision([samples[0], samples[position], *samples])[0][2:]
    return align_samples(samples)


def _concatenate_groups(batches: list[Batch], indices: tuple[int, ...]) -> np.ndarray | None:
    """Return the group names. Each row of a batch without groups is a separate group."""
    if all(batch.groups is None for batch in batches):
        return None
    return np.concatenate(
        [
            [f"row {row} of batch {index}" for row in range(len(batch))]
            if batch.groups is None
            else batch.groups
            for index, batch in zip(indices, batches, strict=True)
        ]
    )


def _select_last_batch(set_indices: np.ndarray, batch_indices: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that belong to the last batch in which their set occurs."""
    last_batches = np.zeros(set_indices.max() + 1, int)
    np.maximum.at(last_batches, set_indices, batch_indices)
    return batch_indices == last_batches[set_indices]


def _select_distinct_records(
    reference: np.ndarray, window: np.ndarray, batch_indices: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a mask without the rows that a later batch repeats, if the batches overlap.

    Among independent rows, a set of s identical rows lies entirely in the window with probability
    at most rate**s. The batches overlap if many more such sets than that span several batches.
    """
    is_kept = np.ones(len(window), bool)
    if (set_indices := assign_set_indices(reference, window)) is None:
        return is_kept
    sizes = np.bincount(np.concatenate(set_indices))
    is_exclusive = ~np.isin(set_indices[1], set_indices[0])
    is_last = _select_last_batch(set_indices[1], batch_indices)
    observed = len(np.unique(set_indices[1][is_exclusive & ~is_last]))
    probabilities = (len(window) / (len(window) + len(reference))) ** sizes[sizes > 1]
    if not _is_significant_excess(observed, probabilities):
        return is_kept
    # A row that the reference has too may be a common value, so such rows are thinned at random.
    return np.where(is_exclusive, is_last, rng.random(len(window)) < is_last[is_exclusive].mean())


def _is_significant_excess(observed: int, probabilities: np.ndarray) -> bool:
    """Test a count of independent events, whose tail is at most that of a binomial count."""
    from scipy.special import bdtrc

    if observed < math.fsum(probabilities) + 1:
        return False
    return bool(bdtrc(observed - 1, len(probabilities), probabilities.mean()) < SIGNIFICANCE_LEVEL)
