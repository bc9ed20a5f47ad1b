"""Decide, from the order of the rows, whether to permute single rows or blocks of rows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sparker.calibration import autocorrelation
from sparker.calibration.autocorrelation import Dependence

MAX_STRIDE_LENGTHS = 6
"""The longest block with its gap, in correlation lengths. A gap is one such length."""
MAX_GAP_FRACTION = 0.8
PREFERRED_BLOCK_COUNT = 10  # in the smaller sample
TREND_BLOCK_COUNT = 4
"""A trend has no correlation length. It gets so few blocks that no discovery is possible."""
MIN_PERMUTATION_COUNT = 1000
CONFIRMATION_RATE = 0.1
"""The false trigger rate in the inspected sample, once the reference is known to be dependent."""
MIN_THINNED_ROW_COUNT, SHORT_SAMPLE_ROW_COUNT = 12, 96


class BlockLayout(NamedTuple):
    """Each sample is split into strides, and the first `length` rows of a stride form a block."""

    length: int
    strides: tuple[int, int]

    def assign_blocks(self, row_count: int, side: int) -> np.ndarray:
        """Return each row's block index, or -1 in a gap."""
        blocks, offsets = np.divmod(np.arange(row_count), self.strides[side])
        return np.where(
            (offsets < self.length) & (blocks < self.count_blocks(row_count, side)), blocks, -1
        )

    def count_blocks(self, row_count: int, side: int) -> int:
        """Return the number of complete blocks in a sample."""
        return (row_count - self.length) // self.strides[side] + 1

    def count_permutations(self, row_counts: tuple[int, int]) -> float:
        """Return the number of distinct assignments of blocks, or a lower bound if it is large."""
        counts = [self.count_blocks(count, side) for side, count in enumerate(row_counts)]
        return math.comb(sum(counts), min(*counts, 8))


class SerialPlan(NamedTuple):
    """How to treat samples whose rows are not in random order."""

    layout: BlockLayout
    permutes_blocks: bool
    """The p-value comes from blocks, not from single rows."""
    is_ambiguous: bool
    """The other choice is tested too, to tell whether the verdict depends on it."""


@dataclass(frozen=True)
class SerialPlanner:
    """Measures the reference once, for any number of inspected samples."""

    reference: np.ndarray

    @cached_property
    def dependence(self) -> Dependence | None:
        """The reference's dependence, unless sorting explains it."""
        sort_columns = autocorrelation.find_sort_columns(self.reference)
        if not sort_columns:
            return autocorrelation.estimate_dependence(self.reference)
        other_columns = np.delete(np.arange(self.reference.shape[1]), list(sort_columns))
        if not all(sort_columns.values()) or not len(other_columns):
            return None
        # The rows are sorted by a timestamp, so the other columns form a time series.
        dependence = autocorrelation.estimate_dependence(self.reference[:, other_columns])
        return dependence and dependence._replace(columns=other_columns[dependence.columns])

    def build_plan(self, inspected: np.ndarray, mode: str) -> SerialPlan | None:
        """Return the plan for a `row_dependence` mode, or None to permute single rows."""
        row_counts = len(self.reference), len(inspected)
        if mode == "serial":
            layout = _compute_block_layout(self._estimate_length(inspected), row_counts)
            return SerialPlan(layout, permutes_blocks=True, is_ambiguous=False)
        if mode == "none":
            return None
        if self.dependence is None:
            return _build_thinning_plan(inspected)
        length, columns = self.dependence
        layout = _compute_block_layout(length, row_counts)
        reference, inspected = self.reference[:, columns], inspected[:, columns]
        if autocorrelation.has_same_profile(reference, inspected):
            return SerialPlan(layout, permutes_blocks=False, is_ambiguous=True)
        is_dependent = autocorrelation.estimate_dependence(inspected, CONFIRMATION_RATE) or (
            len(inspected) < SHORT_SAMPLE_ROW_COUNT
            and autocorrelation.is_smooth(inspected, reference)
        )
        if not is_dependent:
            return SerialPlan(layout, permutes_blocks=math.isfinite(length), is_ambiguous=True)
        has_few_permutations = layout.count_permutations(row_counts) < MIN_PERMUTATION_COUNT
        return SerialPlan(layout, permutes_blocks=True, is_ambiguous=has_few_permutations)

    def _estimate_length(self, inspected: np.ndarray) -> float:
        """Return the correlation length for samples that the user declares dependent."""
        dependence = autocorrelation.estimate_dependence(self.reference)
        if dependence is None and autocorrelation.is_locally_dependent(inspected):
            dependence = autocorrelation.estimate_dependence(inspected)
        smaller_size = min(len(self.reference), len(inspected))
        return max(dependence.length if dependence else 0, math.sqrt(smaller_size) / 3)


def _build_thinning_plan(inspected: np.ndarray) -> SerialPlan | None:
    """Thin a dependent inspected sample: its blocks are unlike those of independent rows."""
    if not autocorrelation.is_locally_dependent(inspected):
        return None
    if autocorrelation.find_sort_columns(inspected):
        return None
    if (dependence := autocorrelation.estimate_dependence(inspected)) is None:
        return None
    stride = int(min(dependence.length, len(inspected) // MIN_THINNED_ROW_COUNT))
    return SerialPlan(BlockLayout(1, (1, stride)), permutes_blocks=True, is_ambiguous=True)


def _compute_block_layout(correlation_length: float, row_counts: tuple[int, int]) -> BlockLayout:
    smaller_size = min(row_counts)
    if math.isinf(correlation_length):
        stride = max(smaller_size, max(row_counts) // TREND_BLOCK_COUNT)
        return BlockLayout(smaller_size, (stride, stride))
    preferred_stride = min(
        smaller_size / PREFERRED_BLOCK_COUNT, MAX_STRIDE_LENGTHS * correlation_length
    )
    block_count = max(1, int(smaller_size / max(preferred_stride, correlation_length)))
    stride = max(smaller_size // block_count, math.ceil(correlation_length))
    gap = int(min(correlation_length, MAX_GAP_FRACTION * stride))
    return BlockLayout(min(stride - gap, smaller_size), (stride, stride))
