"""The labels of a batch of toys, and sums of them that are computed once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from sparker.calibration.buckets import BucketedLabels
from sparker.calibration.null_distributions import Labels
from sparker.core.runtime import Runtime
from sparker.models.ops.factored import FactoredLabels

RowSum = Callable[[Any], Any]
"""Maps the labels of some rows, (N, T), to the sums of some features over each toy's rows."""


class LabelBatch:
    """Labels of shape (N, T), as a tensor or as `FactoredLabels`, with a cache of their sums."""

    def __init__(self, values_NT: Any) -> None:
        self.values_NT = values_NT
        self._sums: dict[RowSum, Tensor] = {}

    @classmethod
    def from_labels(cls, labels_NT: Labels, runtime: Runtime) -> Self:
        """Move labels to the device of `runtime`."""
        if not isinstance(labels_NT, BucketedLabels):
            return cls(torch.as_tensor(labels_NT, device=runtime.device))
        bucket_N, values_BT = (torch.as_tensor(array, device=runtime.device) for array in labels_NT)
        return cls(FactoredLabels(bucket_N, values_BT.view(torch.int8).to(runtime.dtype)))

    @cached_property
    def observed_N(self) -> np.ndarray:
        """The first column, which holds the observed labels when a scorer is fitted."""
        return self.values_NT[:, 0].numpy(force=True)

    def get_sums(self, row_sum: RowSum, row_count: int | None = None) -> Tensor:
        """Return `row_sum` of the first `row_count` rows. The caller must not modify the result."""
        if row_sum not in self._sums:
            self._sums[row_sum] = row_sum(self.values_NT[:row_count])
        return self._sums[row_sum]


@dataclass(frozen=True)
class SplitSum:
    """A sum over leading rows whose features never change, plus a sum over the remaining rows.

    A monitor reuses its label batches, so the reference's part is computed only once.
    """

    remaining_sum: RowSum
    fixed_sum: RowSum | None = None
    fixed_row_count: int = 0

    @classmethod
    def from_blocks(cls, block_sums: Sequence[RowSum], first_row_count: int) -> "SplitSum":
        """Combine the sums over one block of rows, or over a fixed block and another."""
        if len(block_sums) == 1:
            return cls(block_sums[0])
        return cls(block_sums[1], block_sums[0], first_row_count)

    def __call__(self, labels: LabelBatch) -> Tensor:
        """Return the sums over all rows, in a tensor that the caller may modify."""
        sums = self.remaining_sum(labels.values_NT[self.fixed_row_count :])
        if self.fixed_sum is None:
            return sums
        return sums.add_(labels.get_sums(self.fixed_sum, self.fixed_row_count))
