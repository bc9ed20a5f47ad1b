"""The interface of one class of alternatives in the default statistic."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sparker.models.scan.features import PooledFeatures
from sparker.models.scan.findings import Candidate
from sparker.models.scan.label_batch import LabelBatch


class FeatureSums(NamedTuple):
    """The features k of a sub-statistic, summed with V vectors of row values."""

    sums_2FV: Tensor
    """Σ v·k and Σ v·k² for each vector v."""
    score_residuals: Callable[[Tensor], Tensor]
    """Maps Σ k · (label - π), of shape (F, T), to log Λ."""
    is_count: bool = True
    """No feature is negative."""


class SubStatistic(ABC):
    """A log-likelihood ratio log Λ, whose exponential averages about 1 under random labels."""

    prior_weight: float
    """The prior probability of its alternatives, relative to that of a single kernel."""
    tail_slope = 1.0
    """The null probability that log Λ exceeds x falls about as exp(-tail_slope · x)."""

    @classmethod
    @abstractmethod
    def from_features(cls, features: PooledFeatures) -> Self | None:
        """Do the label-free work. Return None if the sub-statistic does not apply to the rows."""

    @abstractmethod
    def compute_sums(self, labels: LabelBatch) -> Tensor:
        """Return sums over each toy's inspected rows, with the toys on the last axis."""

    @abstractmethod
    def compute_log_ratio(self, sums: Tensor) -> Tensor:
        """Return log Λ of each toy, (T,)."""

    def estimate_log_ratio(self, sums: Tensor) -> Tensor:
        """Return log Λ, or an approximation of it that is much cheaper."""
        return self.compute_log_ratio(sums)

    def compute_with_estimate(self, sums: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values of `compute_log_ratio` and `estimate_log_ratio` in one pass."""
        log_ratio_T = self.compute_log_ratio(sums)
        return log_ratio_T, log_ratio_T

    def compute_log_e_value(self, sums: Tensor) -> Tensor:
        """Return the log of a version of Λ whose null mean is provably at most 1, as a scalar.

        `sums` are those of one column of labels. ops/e_values.py has the bounds. The default is 1.
        """
        return sums.new_zeros(())

    def sum_weighted_features(self, values_NV: Tensor) -> FeatureSums | None:
        """Sum the features with real row values. With None, a weighted test omits this term."""
        return None

    def enlarge_sample(self, factor: int, rng: np.random.Generator) -> Self | None:
        """Return a version that samples `factor` times as many alternatives, if that applies."""
        return None

    def list_candidates(self, labels: LabelBatch) -> list[Candidate]:
        """Propose findings for one column of labels. Without any, kernels describe the rows."""
        return []

    def score_labels(self, labels: LabelBatch) -> Tensor:
        """Return log Λ of each column of labels."""
        return self.compute_log_ratio(self.compute_sums(labels))


def combine_log_ratios(weighted_ratios: Iterable[tuple[float, Tensor]]) -> Tensor:
    """Return log(Σ w·Λ / Σ w) from pairs of a prior weight w and log Λ."""
    pairs = list(weighted_ratios)
    total_weight = sum(weight for weight, _ in pairs)
    terms = [log_ratio + math.log(weight / total_weight) for weight, log_ratio in pairs]
    return torch.stack(terms).logsumexp(0)
