"""The pooled sample, and the distribution of its labels under the null hypothesis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from sparker.calibration.subsets import sample_subsets
from sparker.calibration.weights import compute_effective_size
from sparker.core.parallel import map_row_chunks
from sparker.core.seeds import Stream, create_generator
from sparker.core.table_layout import TableLayout

RowSampler = Callable[[np.random.Generator, int], np.ndarray]
"""Draws the given number of signal-free rows."""


@dataclass(frozen=True)
class LabelDistribution:
    """The null distribution of the labels, which mark the inspected rows."""

    reference_weight: float
    """w: the expected number of inspected rows per reference row."""
    has_fixed_total: bool
    """The test is conditional on the size of the inspected sample."""
    rows_per_effective_row: float = 1.0
    """Above 1 if the rows have unequal weights."""

    @property
    def rate(self) -> float:
        """π: the probability that a pooled row is inspected."""
        return self.reference_weight / (1 + self.reference_weight)

    def sample_labels(self, row_count: int, toy_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return (row_count, toy_count) labels for independent rows."""
        if self.has_fixed_total:
            sizes = np.full(toy_count, round(row_count * self.rate))
        else:
            sizes = rng.binomial(row_count, self.rate, toy_count)
        return sample_subsets(row_count, sizes, rng)


@dataclass(frozen=True)
class PooledSample:
    """Both samples in one random order, so that a row's index is independent of its label."""

    rows: np.ndarray
    labels: np.ndarray
    """True for the inspected rows."""
    order: np.ndarray
    """Each row's index in the concatenation of the reference and the inspected sample."""
    label_distribution: LabelDistribution
    groups: np.ndarray | None = None
    """Rows with the same group index have the same label in every toy."""
    layout: TableLayout | None = None
    """None if all columns are numeric."""
    weights: np.ndarray | None = None
    """Each row's weight, or None if all are equal. Inspected rows of weight 0 are not counted;
    otherwise the mean is 1 in each sample."""
    strata: np.ndarray | None = None
    """The weights balance the samples in each stratum, and so must the labels of a toy."""

    @classmethod
    def from_samples(
        cls,
        reference: np.ndarray,
        inspected: np.ndarray,
        expected: float | None,
        seed: int,
        groups: list[np.ndarray] | None = None,
        layout: TableLayout | None = None,
        weights: list[np.ndarray] | None = None,
    ) -> Self:
        """Pool and shuffle two samples. `groups` holds the group indices within each."""
        rng = create_generator(seed, Stream.SHUFFLE)
        order = rng.permutation(len(reference) + len(inspected))
        inverse_order = np.empty_like(order)
        inverse_order[order] = np.arange(len(order))
        rows = np.empty((len(order), *reference.shape[1:]), np.result_type(reference, inspected))
        _copy_rows(rows, inverse_order[: len(reference)], reference)
        _copy_rows(rows, inverse_order[len(reference) :], inspected)

        inspected_count, pooled_weights, size_ratio = len(inspected), None, 1.0
        if weights:
            inspected_count = int(np.count_nonzero(weights[1]))
            totals = len(reference), inspected_count
            scaled = [weights[side] * totals[side] / weights[side].sum() for side in (0, 1)]
            pooled_weights = np.concatenate(scaled)[order]
            size_ratio = max(1, len(order) / sum(map(compute_effective_size, weights)))
        reference_weight = (inspected_count if expected is None else expected) / len(reference)
        distribution = LabelDistribution(reference_weight, expected is None, size_ratio)
        pooled_groups = None
        if groups:
            disjoint_groups = np.concatenate([groups[0], groups[0].max() + 1 + groups[1]])
            pooled_groups = np.unique(disjoint_groups, return_inverse=True)[1][order]
        labels = order >= len(reference)
        return cls(rows, labels, order, distribution, pooled_groups, layout, pooled_weights)

    def expand_inspected_mask(self, inspected_mask: np.ndarray) -> np.ndarray:
        """Convert a mask of the inspected rows to a mask of the pooled rows."""
        reference_mask = np.zeros(len(self.order) - len(inspected_mask), bool)
        return np.concatenate([reference_mask, inspected_mask])[self.order]

    def split_by_sample(self, values: np.ndarray) -> list[np.ndarray]:
        """Return per-row values as those of the reference and of the inspected sample."""
        unshuffled = np.empty_like(values)
        unshuffled[self.order] = values
        return np.split(unshuffled, [int((~self.labels).sum())])


def _copy_rows(destination: np.ndarray, indices: np.ndarray, rows: np.ndarray) -> None:
    def copy_chunk(chunk: slice) -> None:
        destination[indices[chunk]] = rows[chunk]

    map_row_chunks(copy_chunk, rows)


def sample_labels(
    pool: PooledSample, rng: np.random.Generator, toy_count: int, is_fixed: np.ndarray | None = None
) -> np.ndarray:
    """Return (rows, toy_count) labels that respect the pool's groups.

    With a fixed total, a group is exchanged only with one of its own size. In a pool without
    groups, the rows marked by `is_fixed` stay inspected, and both sample sizes stay as they are.
    """
    distribution = pool.label_distribution
    if pool.strata is not None:
        return _sample_balanced_labels(pool.strata, distribution.rate, toy_count, rng)
    if pool.groups is None:
        if is_fixed is None:
            return distribution.sample_labels(len(pool.labels), toy_count, rng)
        return _permute_strata(pool.labels, [np.flatnonzero(~is_fixed)], toy_count, rng)
    group_sizes = np.bincount(pool.groups)
    if not distribution.has_fixed_total:
        return distribution.sample_labels(len(group_sizes), toy_count, rng)[pool.groups]
    group_labels = np.bincount(pool.groups, pool.labels) > 0
    strata = [np.flatnonzero(group_sizes == size) for size in np.unique(group_sizes)]
    return _permute_strata(group_labels, strata, toy_count, rng)[pool.groups]


def _sample_balanced_labels(
    strata: np.ndarray, rate: float, toy_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Label the fraction `rate` of each stratum as inspected, up to systematic rounding."""
    order, sizes = np.argsort(strata, kind="stable"), np.bincount(strata)
    ends = np.append(0, sizes.cumsum())
    counts_ST = np.diff((rate * ends[:, None] + rng.random(toy_count)).astype(int), axis=0)
    labels = np.empty((len(strata), toy_count), bool)
    for indices, counts_T in zip(np.split(order, ends[1:-1]), counts_ST, strict=True):
        labels[indices] = sample_subsets(len(indices), counts_T, rng)
    return labels


def _permute_strata(
    observed: np.ndarray, strata: list[np.ndarray], toy_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Permute the observed labels within each stratum. Labels outside all strata are True."""
    labels = np.ones((len(observed), toy_count), dtype=bool)
    for indices in strata:
        sizes = np.full(toy_count, observed[indices].sum())
        labels[indices] = sample_subsets(len(indices), sizes, rng)
    return labels


def build_row_sampler(*samples: np.ndarray) -> RowSampler:
    """Return a sampler that draws without replacement from the union of the samples.

    If the two observed samples are among them, the observed pair is itself one such draw. The
    p-value is then exact however small the union is, although toys overlap.
    """
    rows = np.concatenate(samples)
    return lambda rng, size: rows[rng.choice(len(rows), min(size, len(rows)), replace=False)]
