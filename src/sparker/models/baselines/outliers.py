"""Outlier detectors as two-sample tests: fit to the pooled rows, and average inspected scores."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from sklearn import ensemble
from torch import Tensor

from sparker.models.baselines.base import OutlierBaseline, compute_mean_and_top_mean


class _PooledScoreStatistic(OutlierBaseline):
    @cached_property
    def scores(self) -> np.ndarray:
        """N times each pooled row's score, so that distinct means exceed the tie tolerance."""
        return self.fit_outlier_score()(self.points).numpy(force=True) * len(self.points)

    def compute_columns(self, labels_NT: Tensor) -> Tensor:
        labels_TN = labels_NT.T.contiguous().numpy(force=True)
        values = [compute_mean_and_top_mean(self.scores[labels]) for labels in labels_TN]
        return torch.from_numpy(np.array(values))


class Ecod(_PooledScoreStatistic):
    """t = N · mean s(X), and N · mean of the ten largest s(X), for the ECOD score of PyOD.

        s(x) = -Σ_d log min(P(Z_d <= x_d), P(Z_d >= x_d))

    P is the empirical distribution of the pooled rows Z.
    """

    def fit_outlier_score(self) -> Callable[[Tensor], Tensor]:
        sorted_DN, row_count = self.points.T.contiguous().sort().values, len(self.points)

        def score_points(points: Tensor) -> Tensor:
            values_DN = points.T.contiguous().to(sorted_DN)
            lower_counts = torch.searchsorted(sorted_DN, values_DN, right=True)
            upper_counts = row_count - torch.searchsorted(sorted_DN, values_DN)
            tail_counts = torch.minimum(lower_counts, upper_counts).double().clamp(min=0.5)
            return -(tail_counts / row_count).log().sum(0)

        return score_points


class IsolationForest(_PooledScoreStatistic):
    """t = N · mean s(X), and N · mean of the ten largest s(X), for scikit-learn's forest.

        s(x) = 2^(-E h(x) / c)

    h(x) is the path length of x in a tree, and c its expectation for the trees' sample size.
    """

    def fit_outlier_score(self) -> Callable[[Tensor], Tensor]:
        forest = ensemble.IsolationForest(
            n_estimators=self.config.trees, random_state=self.rng.integers(2**31)
        )
        forest.fit(self.points.numpy(force=True))
        return lambda points: torch.from_numpy(-forest.score_samples(points.numpy(force=True)))
