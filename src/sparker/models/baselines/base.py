"""Base classes of the baseline statistics.

Notation in this package: n inspected rows X, m reference rows Y, and N = n + m.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sparker.calibration.pooling import LabelDistribution
from sparker.core.runtime import Runtime
from sparker.core.seeds import Stream, create_generator
from sparker.core.table_layout import TableLayout
from sparker.models.baselines.scorer import OutlierScorer
from sparker.models.components import RowScorer
from sparker.models.ops.neighbours import NeighbourIndex
from sparker.models.ops.quantization import VectorQuantization
from sparker.models.ops.transforms import FeatureTransform
from sparker.models.scan.isolation import compute_isolation
from sparker.models.statistic import Statistic

TOP_ROW_COUNT = 10
DISTANCE_ROW_COUNT = 500
"""Quantiles of the pairwise distance are estimated from this many rows."""


class BaselineStatistic(Statistic):
    """A statistic of `points`, the standardised pooled rows. Subclasses define `compute_columns`.

    Label-independent quantities belong in cached properties, so that all toys share them.
    """

    def __init__(
        self,
        rows: np.ndarray,
        label_distribution: LabelDistribution,
        seed: int,
        config: Any,
        runtime: Runtime,
        layout: TableLayout | None = None,
    ) -> None:
        super().__init__(rows, label_distribution, seed, config, runtime, layout)
        self.rng = create_generator(seed, Stream.MODEL)
        self.transform = FeatureTransform.fit_standardisation(rows, runtime.device)
        self.points = self.transform(rows, runtime.dtype)

    def compute_values(self, labels_NT: np.ndarray) -> np.ndarray:
        """Return `compute_columns` as a NumPy array."""
        labels = torch.as_tensor(labels_NT, device=self.runtime.device)
        return self.compute_columns(labels).numpy(force=True)

    def compute_columns(self, labels_NT: Tensor) -> Tensor:
        """Return the statistic, shape (toys, columns), for boolean labels on the device."""
        raise NotImplementedError

    @cached_property
    def cells(self) -> VectorQuantization:
        """The points, quantized as in the default statistic if they exceed its cell limit."""
        neighbour_index = NeighbourIndex.from_points(self.points)
        isolation = compute_isolation(neighbour_index)
        cells = VectorQuantization.from_covering(self.points, neighbour_index, isolation, self.rng)
        return cells.move_to_centroids(self.points)

    def compute_distance_quantiles(self, levels: Sequence[float], norm: int = 2) -> list[float]:
        """Return quantiles of the non-zero pairwise distances, or 1 if all rows are identical."""
        distances = torch.pdist(self.points[:DISTANCE_ROW_COUNT], norm)
        distances = distances[distances > 0] if distances.any() else distances + 1
        return distances.quantile(distances.new_tensor(levels)).tolist()


class OutlierBaseline(BaselineStatistic):
    """A baseline that is also an outlier detector, and provides the row scores of its result."""

    def fit_scorer(self, labels_N: np.ndarray) -> RowScorer:
        return OutlierScorer(self.rows[~labels_N], self.config, self.seed)

    def fit_outlier_score(self) -> Callable[[Tensor], Tensor]:
        """Fit the detector to `points`, and return the function from points to outlier scores."""
        raise NotImplementedError


def compute_mean_and_top_mean(values: np.ndarray) -> list[float]:
    """Return the mean of `values` and the mean of their `TOP_ROW_COUNT` largest.

    The first is sensitive to a broad shift, and the second to a few outliers.
    """
    if not len(values):
        return [0.0, 0.0]
    largest = np.partition(values, max(0, len(values) - TOP_ROW_COUNT))[-TOP_ROW_COUNT:]
    return [values.mean(dtype=np.float64), largest.mean(dtype=np.float64)]
