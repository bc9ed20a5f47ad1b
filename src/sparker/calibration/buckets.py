"""Permutation toys that relabel random buckets of rows (Domingo-Enrich, Dwivedi and Mackey 2025).

Each sample is partitioned at random into buckets, and a toy permutes the labels among buckets of
equal size. If the rows are exchangeable, so are these buckets, and p is exact. A statistic sums its
features over each bucket once, after which a toy's cost does not depend on the row count.

Array shapes in names: N rows, B buckets, T toys.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from sparker.calibration.null_distributions import (
    MAX_TOY_BATCH_SIZE,
    LabelStatistic,
    NullDistribution,
    PermutationNull,
)
from sparker.calibration.pooling import PooledSample
from sparker.calibration.subsets import sample_subsets
from sparker.core import distributed
from sparker.core.progress import iterate_slices
from sparker.core.seeds import Stream, create_generator

MIN_BUCKET_COUNT, MIN_BUCKETS_PER_SAMPLE = 256, 40
"""With fewer buckets, the toys would noticeably reduce the power."""
MIN_BUCKET_SIZE, MAX_BUCKET_COUNT = 4, 2**15
"""Smaller or more buckets save no time."""
SIZE_RATIO = 8
"""The rows that do not fill a bucket go into buckets that are this many times smaller."""


class BucketedLabels(NamedTuple):
    """Labels of shape (N, T), in which row n has the labels of bucket `bucket_N[n]`."""

    bucket_N: np.ndarray
    values_BT: np.ndarray


class BucketStatistic(LabelStatistic, Protocol):
    """A statistic that declares whether `compute_values` takes `BucketedLabels`."""

    @property
    def accepts_buckets(self) -> bool: ...


def select_bucket_size(labels_N: np.ndarray) -> int:
    """Return the size of the largest buckets. It depends only on the sizes of the two samples."""
    inspected_count = int(np.count_nonzero(labels_N))
    smaller_count = min(inspected_count, len(labels_N) - inspected_count)
    return min(len(labels_N) // MIN_BUCKET_COUNT, smaller_count // MIN_BUCKETS_PER_SAMPLE)


class BucketPermutationNull:
    """Toys are permutations of the buckets' labels, within each stratum of equal size."""

    def __init__(
        self, statistic: LabelStatistic, labels_N: np.ndarray, bucket_size: int, seed: int
    ) -> None:
        self.statistic, self.rng = statistic, create_generator(seed, Stream.TOYS)
        self.bucket_N = np.empty(len(labels_N), np.int64)
        self.strata: list[np.ndarray] = []
        """The observed labels of the buckets of each size."""
        remaining = [self.rng.permutation(np.flatnonzero(mask)) for mask in (~labels_N, labels_N)]
        bucket_count = 0
        while any(map(len, remaining)):
            counts = [len(rows) // bucket_size for rows in remaining]
            for side, count in enumerate(counts):
                rows, remaining[side] = np.split(remaining[side], [count * bucket_size])
                self.bucket_N[rows] = bucket_count + np.arange(count).repeat(bucket_size)
                bucket_count += count
            self.strata.append(np.repeat([False, True], counts))
            bucket_size = max(1, bucket_size // SIZE_RATIO)

    def compute_pilot(self, toy_count: int) -> np.ndarray:
        return np.concatenate(list(self._evaluate_batches(1 + toy_count, has_observed=True)))

    def sample_statistics(self, toy_count: int, threshold: float) -> Iterator[np.ndarray]:
        return self._evaluate_batches(toy_count, has_observed=False)

    def _evaluate_batches(self, column_count: int, has_observed: bool) -> Iterator[np.ndarray]:
        batches = (
            self.sample_labels(batch.stop - batch.start, has_observed and batch.start == 0)
            for batch in iterate_slices(column_count, MAX_TOY_BATCH_SIZE, "toys")
        )
        return distributed.map_over_processes(partial(map, self.statistic.compute_values), batches)

    def sample_labels(self, column_count: int, has_observed: bool = False) -> BucketedLabels:
        """Draw toys. With `has_observed`, the observed labels replace the first."""
        values_BT = np.vstack(
            [
                sample_subsets(len(observed), np.full(column_count, observed.sum()), self.rng)
                for observed in self.strata
            ]
        )
        if has_observed:
            values_BT[:, 0] = np.concatenate(self.strata)
        return BucketedLabels(self.bucket_N, values_BT)


def has_independent_rows(pool: PooledSample) -> bool:
    """Return whether all rows are exchangeable under the null hypothesis."""
    return pool.groups is None and pool.weights is None and pool.strata is None


def create_permutation_null(
    statistic: BucketStatistic, pool: PooledSample, seed: int
) -> NullDistribution:
    """Permute buckets if the statistic accepts them and all rows are exchangeable, else rows."""
    is_exchangeable = has_independent_rows(pool) and pool.label_distribution.has_fixed_total
    if statistic.accepts_buckets and is_exchangeable:
        bucket_size = select_bucket_size(pool.labels)
        if bucket_size >= max(MIN_BUCKET_SIZE, len(pool.labels) / MAX_BUCKET_COUNT):
            return BucketPermutationNull(statistic, pool.labels, bucket_size, seed)
    return PermutationNull(statistic, pool, seed)
