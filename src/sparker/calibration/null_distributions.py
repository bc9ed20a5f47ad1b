"""Sources of a statistic's values under the null hypothesis.

Array shapes in names: N rows, T toys.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, Protocol

import numpy as np

from sparker.calibration.pooling import PooledSample, RowSampler, sample_labels
from sparker.core import distributed
from sparker.core.progress import iterate_slices, track_progress
from sparker.core.seeds import Stream, create_generator, draw_seed

TOY_BATCH_ENTRIES, MAX_TOY_BATCH_SIZE = 2**27, 1024
"""A batch has about this many labels, or this many toys. A seed's toys depend on both."""

Labels = Any
"""A boolean array or tensor of shape (rows, toys). True marks an inspected row."""
PoolEvaluator = Callable[[Iterable[tuple[PooledSample, int]]], Iterator[np.ndarray]]
"""Yields the statistic of each pool's observed labels, given the pools and their seeds."""


class LabelStatistic(Protocol):
    """The part of `sparker.Statistic` that a calibration uses."""

    def compute_values(self, labels_NT: Labels) -> np.ndarray: ...

    def compute_tail_values(self, labels_NT: Labels, threshold: float) -> np.ndarray: ...

    def sample_labels(self, toy_count: int, rng: np.random.Generator) -> Labels: ...


class NullDistribution(Protocol):
    """Computes the statistic of the observed sample, and then of any number of toys."""

    def compute_pilot(self, toy_count: int) -> np.ndarray:
        """Return the observed values in row 0, and those of up to `toy_count` toys below."""

    def sample_statistics(self, toy_count: int, threshold: float) -> Iterator[np.ndarray]:
        """Yield the next toys in batches of shape (toys, columns).

        A value below `threshold` may be replaced by any other value below it.
        """


class PermutationNull:
    """Toys are new labels for the pooled rows, or for their groups or blocks."""

    def __init__(self, statistic: LabelStatistic, pool: PooledSample, seed: int) -> None:
        self.statistic, self.pool = statistic, pool
        self.rng = create_generator(seed, Stream.TOYS)
        multiple = 16  # matrix products are faster on multiples of the vector width
        batch_size = multiple * -(-TOY_BATCH_ENTRIES // multiple // len(pool.labels))
        self.batch_size = min(MAX_TOY_BATCH_SIZE, batch_size)

    def compute_pilot(self, toy_count: int) -> np.ndarray:
        return self.evaluate_with_toys(self.pool.labels[:, None], toy_count)

    def evaluate_with_toys(self, given_NT: np.ndarray, toy_count: int) -> np.ndarray:
        """Evaluate the given columns of labels and then the next toys, in the same batches."""
        values = []
        for batch in iterate_slices(given_NT.shape[1] + toy_count, self.batch_size, "toys"):
            labels_NT = self._sample_labels(batch.stop - batch.start)
            given = given_NT[:, batch]
            is_array = isinstance(labels_NT, np.ndarray)
            labels_NT[:, : given.shape[1]] = given if is_array else labels_NT.new_tensor(given)
            values.append(_evaluate_distributed(self.statistic.compute_values, labels_NT))
        return np.concatenate(values)

    def sample_statistics(self, toy_count: int, threshold: float) -> Iterator[np.ndarray]:
        compute_values = partial(self.statistic.compute_tail_values, threshold=threshold)
        for batch in iterate_slices(toy_count, self.batch_size, "toys"):
            labels_NT = self._sample_labels(batch.stop - batch.start)
            yield _evaluate_distributed(compute_values, labels_NT)

    def _sample_labels(self, toy_count: int) -> Labels:
        if (
            self.pool.groups is None
            and self.pool.strata is None
            and distributed.get_world_size() == 1
        ):
            return self.statistic.sample_labels(toy_count, self.rng)
        return sample_labels(self.pool, self.rng, toy_count)


class WeightedNull(PermutationNull):
    """Permutation toys for an observed statistic that allows for weights or systematic shifts.

    Each of its terms is as significant as that of a toy with the same value, so p is approximate.
    """

    def __init__(
        self, statistic: LabelStatistic, pool: PooledSample, seed: int, observed_11: np.ndarray
    ) -> None:
        super().__init__(statistic, pool, seed)
        self.observed_11 = observed_11

    def compute_pilot(self, toy_count: int) -> np.ndarray:
        no_labels = np.empty((len(self.pool.labels), 0), bool)
        return np.vstack([self.observed_11, self.evaluate_with_toys(no_labels, toy_count)])


def _evaluate_distributed(
    compute_values: Callable[[Labels], np.ndarray], labels_NT: Labels
) -> np.ndarray:
    """Evaluate the columns of labels, divided among the processes."""
    if (process_count := distributed.get_world_size()) == 1:
        return compute_values(labels_NT)

    def evaluate_chunks(chunks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return (compute_values(np.ascontiguousarray(chunk)) for chunk in chunks)

    chunks = np.array_split(labels_NT, min(process_count, labels_NT.shape[1]), axis=1)
    return np.concatenate(list(distributed.map_over_processes(evaluate_chunks, chunks)))


class ResampledNull:
    """Toys are new pairs of signal-free samples, with the sizes of the pool's two samples."""

    def __init__(
        self,
        evaluate_pools: PoolEvaluator,
        row_sampler: RowSampler,
        pool: PooledSample,
        expected: float | None,
        seed: int,
    ) -> None:
        self.evaluate_pools, self.row_sampler = evaluate_pools, row_sampler
        self.pool, self.expected, self.seed = pool, expected, seed
        self.rng = create_generator(seed, Stream.TOYS)

    def compute_pilot(self, toy_count: int) -> np.ndarray:
        observed = next(self.evaluate_pools([(self.pool, self.seed)]))
        return np.vstack([observed, *self.sample_statistics(toy_count, -np.inf)])

    def sample_statistics(self, toy_count: int, threshold: float) -> Iterator[np.ndarray]:
        pools = self.iterate_pools(toy_count)
        return (row[None] for row in distributed.map_over_processes(self.evaluate_pools, pools))

    def iterate_pools(self, toy_count: int) -> Iterator[tuple[PooledSample, int]]:
        """Yield new pooled samples, each with the seed of its statistic."""
        observed_count = int(self.pool.labels.sum())
        reference_count = len(self.pool.labels) - observed_count
        for _ in track_progress(range(toy_count), toy_count, "toys"):
            inspected_count = (
                observed_count if self.expected is None else self.rng.poisson(self.expected)
            )
            rows = self.row_sampler(self.rng, reference_count + inspected_count)
            rows = self.rng.permutation(rows)  # a sampler may return sorted rows
            seed = draw_seed(self.rng)
            reference, inspected = np.split(rows, [reference_count])
            pool = PooledSample.from_samples(
                reference, inspected, self.expected, seed, layout=self.pool.layout
            )
            yield pool, seed
