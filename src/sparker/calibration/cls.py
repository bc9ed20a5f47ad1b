"""Upper limits by the CLs method (Read 2002), from toys of a binned likelihood.

For a tested signal count μ, the statistic is t = log L(μ, fit at μ) - log L(best fit with μ ≥ 0).
Its observed value is -q̃/2 of the LHC's profile likelihood ratio. The toys keep both fits fixed,
so t is linear in their data and they need no fit. As t is then an exact log-likelihood ratio,
toys of the best fit with weights exp(t) are toys of μ, and one set of toys serves every μ:

    CLs(μ) = P(t ≤ observed | μ) / P(t ≤ observed | 0)
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import logsumexp, ndtr

from sparker.calibration.binned_likelihood import BinnedLikelihood, Fit, Measurements

TOY_COUNT = 10_000
BAND_DEVIATIONS = (-2, -1, 0, 1, 2)
TIE_TOLERANCE = 1e-9
MAX_SIGNAL_COUNT, BRACKET_FACTOR = 1e12, 3.0


class ClsLimits(NamedTuple):
    """Upper limits on the mean number of signal rows."""

    observed: float
    expected: list[float]
    """The quantiles of the limit without a signal, at `BAND_DEVIATIONS`."""
    best_fit: Fit


def compute_cls_limits(
    likelihood: BinnedLikelihood, data: Measurements, confidence: float, rng: np.random.Generator
) -> ClsLimits:
    """Return the signal counts at which CLs is 1 - `confidence`."""
    background_fit = likelihood.fit_nuisances(data, 0, None)
    best_fit = likelihood.fit_signal_count(data, background_fit)
    background_toys = _sample_toys(background_fit, data, rng)
    best_toys = background_toys if best_fit is background_fit else _sample_toys(best_fit, data, rng)

    def compute_observed_log_cls(excess: float) -> float:
        fit = likelihood.fit_nuisances(data, best_fit.signal_count + excess, best_fit)
        best_ratios = _compute_log_ratios(best_toys, fit, best_fit)
        background_ratios = _compute_log_ratios(background_toys, fit, best_fit)
        return _compute_log_cls(best_ratios, background_ratios, best_ratios[0])

    @cache
    def compute_asimov_ratios(signal_count: float) -> np.ndarray:
        fit = likelihood.fit_nuisances(background_fit.means, signal_count, background_fit)
        return _compute_log_ratios(background_toys, fit, background_fit)[1:]

    def compute_expected_log_cls(deviation: int, signal_count: float) -> float:
        ratios = compute_asimov_ratios(signal_count)
        return _compute_log_cls(ratios, ratios, np.quantile(ratios, ndtr(deviation)))

    observed = float(best_fit.signal_count) + _find_crossing(compute_observed_log_cls, confidence)
    expected = [
        _find_crossing(partial(compute_expected_log_cls, deviation), confidence)
        for deviation in BAND_DEVIATIONS
    ]
    return ClsLimits(observed, sorted(expected), best_fit)


def _sample_toys(fit: Fit, data: Measurements, rng: np.random.Generator) -> Measurements:
    """Return `data` in row 0, so that neither tail is empty, and toys of `fit` below it."""
    counts = rng.poisson(fit.means.counts, (TOY_COUNT, len(data.counts)))
    constraints = rng.normal(fit.means.constraints, 1, (TOY_COUNT, len(data.constraints)))
    return Measurements(
        np.vstack([data.counts, counts]), np.vstack([data.constraints, constraints])
    )


def _compute_log_ratios(toys: Measurements, tested: Fit, alternative: Fit) -> np.ndarray:
    """Return log L(tested) - log L(alternative) for each toy."""
    (counts, constraints), (other_counts, other_constraints) = tested.means, alternative.means
    poisson = toys.counts @ np.log(counts / other_counts) - (counts - other_counts).sum()
    midpoints = (constraints + other_constraints) / 2
    return poisson + (toys.constraints - midpoints) @ (constraints - other_constraints)


def _compute_log_cls(
    best_ratios: np.ndarray, background_ratios: np.ndarray, threshold: float
) -> float:
    threshold += TIE_TOLERANCE
    background_tail_count = int(np.sum(background_ratios <= threshold))
    log_tail_weight = logsumexp(best_ratios[best_ratios <= threshold])
    return float(log_tail_weight - math.log(max(background_tail_count, 1)))


def _find_crossing(compute_log_cls: Callable[[float], float], confidence: float) -> float:
    """Return the count at which CLs falls to 1 - `confidence`.

    It is at least -log(1 - confidence), the limit if no row is expected and none is observed.
    """

    @cache
    def compute_margin(count: float) -> float:
        return compute_log_cls(count) - math.log(1 - confidence)

    upper = min_count = -math.log(1 - confidence)
    while compute_margin(upper) > 0:
        upper *= BRACKET_FACTOR
        if upper > MAX_SIGNAL_COUNT:
            raise RuntimeError(f"CLs exceeds {1 - confidence:g} at {MAX_SIGNAL_COUNT:g} rows.")
    if upper == min_count:
        return upper
    return float(brentq(compute_margin, upper / BRACKET_FACTOR, upper, rtol=0.01))
