"""Estimates the power of a test: the fraction of repeated trials that reject the null."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy.stats import binomtest


@dataclass(frozen=True)
class PowerEstimate:
    """A rejection rate with its Clopper-Pearson interval. The field names are output keys."""

    power: float
    interval: tuple[float, float]
    confidence: float
    alarms: int
    """The number of trials with p <= `alpha`."""
    trials: int
    alpha: float


def estimate_power(p_values: Sequence[float], alpha: float, confidence: float) -> PowerEstimate:
    """Return the fraction of `p_values` that are at most `alpha`, with its interval.

    >>> estimate = estimate_power([0.01] * 8 + [0.5] * 2, 0.05, 0.95)
    >>> [round(bound, 3) for bound in estimate.interval]
    [0.444, 0.975]
    """
    trial_count = len(p_values)
    rejection_count = sum(p_value <= alpha for p_value in p_values)
    low, high = binomtest(rejection_count, trial_count).proportion_ci(confidence, method="exact")
    return PowerEstimate(
        power=rejection_count / trial_count,
        interval=(float(low), float(high)),
        confidence=confidence,
        alarms=rejection_count,
        trials=trial_count,
        alpha=alpha,
    )
