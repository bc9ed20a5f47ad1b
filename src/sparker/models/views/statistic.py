"""The statistic of several views.

Each view has its own statistic, and all receive the same labels in every toy. Any fixed function
of their values is therefore a valid statistic, however strongly the views are correlated.

Array shapes in names: N rows, T toys, V views.
"""

import copy
from dataclasses import replace

import numpy as np

from sparker.calibration.null_distributions import Labels
from sparker.calibration.pooling import PooledSample
from sparker.core.config import MixtureConfig, StatisticConfig
from sparker.core.runtime import Runtime
from sparker.models.components import RowScorer
from sparker.models.ensemble.scorer import EnsembleScorer
from sparker.models.scan.explanation import fit_components
from sparker.models.scan.statistic import MixtureStatistic
from sparker.models.statistic import Statistic
from sparker.models.views.scorer import ViewScorer

VIEW_EXPONENT = 0.5
"""Below 1, because correlated views repeat part of each other's evidence."""


def build_pool_statistic(
    statistic_class: type[Statistic],
    pool: PooledSample,
    seed: int,
    config: StatisticConfig,
    runtime: Runtime,
) -> Statistic:
    """Build the statistic on a pool's rows or, if they consist of views, on each of those."""
    if pool.layout is None or not pool.layout.views:
        return statistic_class.from_pool(pool, seed, config, runtime)
    if statistic_class is MixtureStatistic:
        return MixtureViews(pool, seed, config, runtime)
    return ViewStatistic(statistic_class, pool, seed, config, runtime)


def build_default_statistic(
    pool: PooledSample, seed: int, runtime: Runtime
) -> "MixtureStatistic | MixtureViews":
    """Build `model=default`, which always has a scorer."""
    statistic = build_pool_statistic(MixtureStatistic, pool, seed, MixtureConfig(), runtime)
    assert isinstance(statistic, MixtureStatistic | MixtureViews)
    return statistic


def combine_views(log_ratios_TV: np.ndarray) -> np.ndarray:
    """Return Σ log(1 + Λ^`VIEW_EXPONENT`) over the views, for each toy.

    With an exponent of 1 it is the likelihood ratio for independent views, each of which shows the
    signal with probability 1/2. Evidence adds up, and a view without any subtracts little.
    """
    return np.logaddexp(0, VIEW_EXPONENT * log_ratios_TV).sum(1)


def select_view(pool: PooledSample, columns: slice) -> PooledSample:
    """Return the pool with the columns of one view."""
    return replace(pool, rows=np.ascontiguousarray(pool.rows[:, columns]), layout=None)


class ViewStatistic(Statistic):
    """Returns the columns of every view's statistic, which the calibration combines by rank."""

    def __init__(
        self,
        member_class: type[Statistic],
        pool: PooledSample,
        seed: int,
        config: StatisticConfig,
        runtime: Runtime,
    ) -> None:
        super().__init__(pool.rows, pool.label_distribution, seed, config, runtime, pool.layout)
        self.members = {
            name: member_class.from_pool(select_view(pool, columns), seed, config, runtime)
            for name, columns in self.layout.views.items()
        }

    def sample_labels(self, toy_count: int, rng: np.random.Generator) -> Labels:
        return next(iter(self.members.values())).sample_labels(toy_count, rng)

    def compute_view_values(self, labels_NT: Labels) -> np.ndarray:
        """Return the members' columns, side by side."""
        return np.hstack([member.compute_values(labels_NT) for member in self.members.values()])

    def compute_values(self, labels_NT: Labels) -> np.ndarray:
        return self.compute_view_values(labels_NT)

    def score_views(self, labels_N: np.ndarray) -> list[float]:
        """Return the default statistic of each view."""
        defaults = (
            MixtureStatistic(
                member.rows, self.label_distribution, self.seed, MixtureConfig(), self.runtime
            )
            for member in self.members.values()
        )
        return [default.compute_values(labels_N[:, None]).item() for default in defaults]

    def select_member(self, log_ratios: list[float]) -> Statistic:
        """Return the member with the largest value. It tracks its fit as this statistic does."""
        member = copy.copy(list(self.members.values())[int(np.argmax(log_ratios))])
        member.runtime = self.runtime
        return member

    def fit_scorer(self, labels_N: np.ndarray) -> RowScorer | None:
        """Fit the view in which the default statistic is largest."""
        if not self.config.has_row_scores:
            return None
        values = self.score_views(labels_N)
        scorer = self.select_member(values).fit_scorer(labels_N)
        if not isinstance(scorer, EnsembleScorer):
            return None
        return ViewScorer.from_view(scorer, self.layout.views, values)


class MixtureViews(ViewStatistic):
    """The default statistic on each view. Its values are log-likelihood ratios, on one scale."""

    accepts_buckets = True

    def __init__(
        self, pool: PooledSample, seed: int, config: StatisticConfig, runtime: Runtime
    ) -> None:
        super().__init__(MixtureStatistic, pool, seed, config, runtime)

    def get_member(self, name: str) -> MixtureStatistic:
        """Return the statistic of one view."""
        member = self.members[name]
        assert isinstance(member, MixtureStatistic)
        return member

    def compute_values(self, labels_NT: Labels) -> np.ndarray:
        return combine_views(self.compute_view_values(labels_NT))[:, None]

    def compute_log_e_value(self, labels_N: np.ndarray) -> float:
        """The average of e-values is one, however they are correlated."""
        log_e_values = [member.compute_log_e_value(labels_N) for member in self.members.values()]
        return float(np.logaddexp.reduce(log_e_values) - np.log(len(log_e_values)))

    def score_views(self, labels_N: np.ndarray) -> list[float]:
        return self.compute_view_values(labels_N[:, None])[0].tolist()

    def fit_scorer(self, labels_N: np.ndarray) -> RowScorer:
        values = self.score_views(labels_N)
        member = self.select_member(values)
        assert isinstance(member, MixtureStatistic)
        return self.fit_view(member, labels_N, values)

    def fit_view(
        self, member: MixtureStatistic, labels_N: np.ndarray, log_ratios: list[float]
    ) -> ViewScorer:
        """Fit kernels only: a finding in single coordinates of an embedding has no meaning."""
        scorer = fit_components(member, member.wrap_labels(labels_N[:, None]))
        return ViewScorer.from_view(scorer, self.layout.views, log_ratios)
