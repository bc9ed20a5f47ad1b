"""The validated and encoded input of a test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparker.data.covariates import Covariates
from sparker.data.tabular.identifiers import ColumnRole
from sparker.data.tabular.rows import RawRows
from sparker.data.tabular.schema import ColumnSchema

ROLES = ("reference", "inspected")
"""The names of the two samples, in the order of every pair of values."""
MIN_ROWS = 5
"""The minimum row count of a sample."""


@dataclass(frozen=True)
class SamplePair:
    """The reference and the inspected sample, as matrices of finite floats with equal columns."""

    reference: np.ndarray
    inspected: np.ndarray
    schema: ColumnSchema
    untested_columns: dict[str, np.ndarray]
    """Columns of the inspected sample that are copied to the result but not tested."""
    sources: dict[str, str]
    """The file name or description of "reference" and "inspected", for messages."""
    notes: list[str]
    weights: np.ndarray | None = None
    """The weight of each reference row. Weights are relative, and may be negative."""
    inspected_weights: np.ndarray | None = None
    covariates: Covariates | None = None
    groups: list[np.ndarray] | None = None
    """The group index of each reference row, and of each inspected row."""
    variations: "dict[str, tuple[SamplePair, ...]]" = field(default_factory=dict)
    """For each systematic uncertainty, this pair with the reference shifted up and down."""
    build_previews: Callable[[str, np.ndarray], list[dict[str, Any]]] | None = None
    """Maps "reference" or "inspected" and row indices to the previews that a report displays."""
    predict_class_names: Callable[[np.ndarray], list[str]] | None = None
    """Maps rows to the class names that a classifier predicts."""
    item_settings: dict[str, Any] | None = None
    """For embedded items, their `modality`, `pixel_range` and `precision`."""
    raw_rows: Sequence[RawRows] = ()
    """The two samples, and any shifted references, after validation and before encoding."""
    ambiguous_columns: dict[str, ColumnRole] = field(default_factory=dict)
    """The tested columns that could be identifiers or weights."""
    drop_ambiguous_columns: "Callable[[], SamplePair] | None" = None
    """Builds this pair again without `ambiguous_columns`."""
    is_random_draw: bool = False
    """Rows were assigned to the samples at random, so row order and duplicates need no check."""

    @property
    def has_weights(self) -> bool:
        """Whether the user gave weights for either sample."""
        return self.weights is not None or self.inspected_weights is not None

    def list_arrays(self) -> list[np.ndarray]:
        """Return every array that the result of a test depends on."""
        candidates = [self.reference, self.inspected, self.weights, *(self.groups or ())]
        candidates += [
            self.inspected_weights,
            *(self.covariates.samples if self.covariates else ()),
        ]
        arrays = [array for array in candidates if array is not None]
        for sides in self.variations.values():
            for side in sides:
                arrays += side.list_arrays()
        return arrays
