"""A copy of the rows that a result describes, which later changes to the input do not affect."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sparker.calibration.pooling import PooledSample
from sparker.data.tabular.schema import ColumnSchema
from sparker.data.weighted_rows import WeightedRows
from sparker.inference.hypotheses import Hypothesis


@dataclass(frozen=True)
class DescribedSamples:
    """The described pool and its relation to the input."""

    pool: PooledSample
    schema: ColumnSchema
    reference_indices: np.ndarray
    """The index in the input of each described reference row."""
    groups_N: np.ndarray | None
    """The index of each pooled row's group or block, if the rows are not independent."""
    has_variations: bool
    build_previews: Callable[[str, np.ndarray], list[dict[str, Any]]] | None = None
    predict_class_names: Callable[[np.ndarray], list[str]] | None = None

    @classmethod
    def from_hypothesis(cls, hypothesis: Hypothesis) -> Self:
        """Keep no reference to the samples, which may share memory with the caller's arrays."""
        samples, pool = hypothesis.samples, hypothesis.described_pool
        reference_indices = np.arange(len(samples.reference))
        groups = samples.groups
        if length := hypothesis.block_length:
            groups = [reference_indices // length, np.arange(len(samples.inspected)) // length]
        groups_N = None
        if groups:  # even indices in the reference, and odd ones in the inspected sample
            reference_groups = 2 * groups[0][hypothesis.described_rows]
            groups_N = np.append(reference_groups, 2 * groups[1] + 1)[pool.order]
        return cls(
            pool,
            samples.schema,
            reference_indices[hypothesis.described_rows],
            groups_N,
            bool(samples.variations),
        )

    def split_samples(self) -> list[WeightedRows]:
        """Return the reference and the inspected rows, each in input order."""
        pool = self.pool
        weights = np.ones(len(pool.rows)) if pool.weights is None else pool.weights
        return list(
            map(WeightedRows, pool.split_by_sample(pool.rows), pool.split_by_sample(weights))
        )
