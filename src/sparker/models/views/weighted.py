"""Several views of rows with unequal weights."""

from functools import cached_property

import numpy as np

from sparker.calibration.pooling import PooledSample
from sparker.core.config import MixtureConfig
from sparker.core.runtime import Runtime
from sparker.models.components import RowScorer
from sparker.models.scan.statistic import MixtureStatistic
from sparker.models.views.statistic import MixtureViews, combine_views, select_view
from sparker.models.weighted.statistic import WeightedStatistic


def build_weighted_statistic(
    pool: PooledSample, seed: int, config: MixtureConfig, runtime: Runtime
) -> "WeightedStatistic | WeightedViews":
    """Build the default statistic of a weighted pool, on each view if it has several."""
    if pool.layout and pool.layout.views:
        return WeightedViews(pool, seed, config, runtime)
    return WeightedStatistic(MixtureStatistic.from_pool(pool, seed, config, runtime), pool)


class WeightedViews(MixtureViews):
    """Combines the weighted observed value of each view, as the toys combine their values."""

    def __init__(
        self, pool: PooledSample, seed: int, config: MixtureConfig, runtime: Runtime
    ) -> None:
        super().__init__(pool, seed, config, runtime)
        self.weighted_members = [
            WeightedStatistic(self.get_member(name), select_view(pool, columns))
            for name, columns in self.layout.views.items()
        ]

    @cached_property
    def observed_values_1V(self) -> np.ndarray:
        """The statistic of the observed weights in each view."""
        return np.hstack([member.compute_observed() for member in self.weighted_members])

    def compute_observed(self) -> np.ndarray:
        """Return the statistic of the observed weights, shape (1, 1)."""
        return combine_views(self.observed_values_1V)[:, None]

    def score_views(self, labels_N: np.ndarray) -> list[float]:
        return self.observed_values_1V[0].tolist()

    def fit_scorer(self, labels_N: np.ndarray) -> RowScorer:
        """Fit the view with the largest weighted value, on its unweighted sample."""
        values = self.score_views(labels_N)
        pool = self.weighted_members[int(np.argmax(values))].unweighted_pool
        member = MixtureStatistic.from_pool(pool, self.seed, self.config, self.runtime)
        return self.fit_view(member, pool.labels, values)
