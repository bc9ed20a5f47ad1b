"""The interface of every test statistic."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from sparker.calibration.null_distributions import Labels
from sparker.calibration.pooling import LabelDistribution, PooledSample
from sparker.core.table_layout import TableLayout
from sparker.models.components import RowScorer

if TYPE_CHECKING:
    from sparker.core.runtime import Runtime


class Statistic(ABC):
    """Maps labels of the pooled rows to values that are large if the two samples differ.

    The constructor receives the rows in random order and no labels, so whatever it computes is the
    same for every toy. p is valid as long as every column of labels is then treated alike.
    """

    has_slow_toys: ClassVar[bool] = False
    """If so, the command fits the observed sample first, so that a tracker can show it early."""
    accepts_buckets: ClassVar[bool] = False
    """If so, `compute_values` may also receive `BucketedLabels`, which make toys cheaper."""

    def __init__(
        self,
        rows: np.ndarray,
        label_distribution: LabelDistribution,
        seed: int,
        config: Any,
        runtime: "Runtime",
        layout: TableLayout | None = None,
    ) -> None:
        self.layout = layout or TableLayout.from_numeric_count(rows.shape[1])
        self.rows, self.label_distribution = rows, label_distribution
        self.seed, self.config, self.runtime = seed, config, runtime

    @classmethod
    def from_pool(cls, pool: PooledSample, seed: int, config: Any, runtime: "Runtime") -> Self:
        """Build the statistic on a pool's rows, without its labels."""
        return cls(pool.rows, pool.label_distribution, seed, config, runtime, pool.layout)

    @abstractmethod
    def compute_values(self, labels_NT: Labels) -> np.ndarray:
        """Return shape (toys, columns). The calibration combines the columns."""

    def fit_scorer(self, labels_N: np.ndarray) -> RowScorer | None:
        """Fit the scores and components of the observed labels. None uses the default's."""
        return None

    def build_refinement(self, observed_value: float) -> "Statistic | None":
        """Return a costlier statistic with less dependence on the seed, if one is worthwhile.

        None may depend on `observed_value` only where both statistics give the same p-value.
        """
        return None

    def compute_log_e_value(self, labels_N: np.ndarray) -> float:
        """Return log E, where E has a null mean of at most 1 for independent rows.

        If no toy reaches the observed value, 1 / E may lower the p-value. The default, E = 1,
        never does.
        """
        return 0.0

    def compute_tail_values(self, labels_NT: Labels, threshold: float) -> np.ndarray:
        """Return values that need to be exact only at or above `threshold`."""
        return self.compute_values(labels_NT)

    def sample_labels(self, toy_count: int, rng: np.random.Generator) -> Labels:
        """Draw the labels of independent rows, in any form that `compute_values` accepts."""
        return self.label_distribution.sample_labels(len(self.rows), toy_count, rng)

    @classmethod
    def evaluate_pools(
        cls, pools: Iterable[tuple[PooledSample, int]], config: Any, runtime: "Runtime"
    ) -> Iterator[np.ndarray]:
        """Yield the values of each pool's own labels, given the pools and their seeds."""
        for pool, seed in pools:
            statistic = cls.from_pool(pool, seed, config, runtime)
            yield statistic.compute_values(pool.labels[:, None])[0]
