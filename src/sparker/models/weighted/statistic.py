"""The default statistic of weighted rows, on the scale of its unweighted permutation toys."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sparker.calibration.null_distributions import Labels
from sparker.calibration.pooling import PooledSample
from sparker.core.seeds import Stream, create_generator
from sparker.models.components import RowScorer
from sparker.models.scan.statistic import MixtureStatistic
from sparker.models.scan.sub_statistic import FeatureSums
from sparker.models.statistic import Statistic
from sparker.models.weighted.on_off import OnOffRows, OnOffSums


class WeightedStatistic(Statistic):
    """Wraps the default statistic of a weighted pool's rows."""

    def __init__(self, statistic: MixtureStatistic, pool: PooledSample) -> None:
        super().__init__(
            pool.rows, pool.label_distribution, statistic.seed, statistic.config, statistic.runtime
        )
        self.statistic, self.on_off = statistic, OnOffRows.from_pool(pool, statistic)

    def compute_values(self, labels_NT: Labels) -> np.ndarray:
        return self.statistic.compute_values(labels_NT)

    def compute_tail_values(self, labels_NT: Labels, threshold: float) -> np.ndarray:
        return self.statistic.compute_tail_values(labels_NT, threshold)

    def compute_observed(self) -> np.ndarray:
        """Return the statistic of the observed weights, shape (1, 1)."""
        mixture, dtype = self.statistic.mixture, self.runtime.dtype
        vectors_NV = self.on_off.vectors_NV.to(dtype)
        families = [member.sum_weighted_features(vectors_NV) for member in mixture.members]
        residuals = {
            is_count: iter(
                self._convert_sums(
                    [family for family in families if family and family.is_count == is_count]
                )
            )
            for is_count in (True, False)
        }
        log_ratios = [
            family.score_residuals(next(residuals[family.is_count]))
            if family
            else vectors_NV.new_zeros(1)
            for family in families
        ]
        return mixture.average_members(log_ratios)[:, None].numpy(force=True)

    def _convert_sums(self, families: list[FeatureSums]) -> Sequence[Tensor]:
        """Return the equivalent residuals (F, 1) of families of one kind, converted together."""
        if not families:
            return ()
        sums = OnOffSums(self.on_off, torch.cat([family.sums_2FV for family in families], 1))
        residuals_F = sums.convert_counts() if families[0].is_count else sums.convert_normal_sums()
        sizes = [family.sums_2FV.shape[1] for family in families]
        return residuals_F[:, None].to(self.runtime.dtype).split(sizes)

    @cached_property
    def unweighted_pool(self) -> PooledSample:
        """The rows on which the scores are fitted."""
        return self.on_off.sample_unweighted_pool(create_generator(self.seed, Stream.THINNING))

    def fit_scorer(self, labels_N: np.ndarray) -> RowScorer:
        pool = self.unweighted_pool
        statistic = MixtureStatistic.from_pool(pool, self.seed, self.config, self.runtime)
        return statistic.fit_scorer(pool.labels)
