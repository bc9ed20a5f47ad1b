"""Row weights: their effective sample size, and rejection sampling of an unweighted sample."""

import numpy as np

EQUALITY_TOLERANCE = 1e-6  # relative; covers float32 rounding
MAX_ADDED_VARIANCE, MIN_ROWS_PER_EFFECTIVE_ROW = 0.1, 2
"""The limits of the Russian roulette, relative to the variance and the effective size before."""


def compute_effective_size(weights: np.ndarray) -> float:
    """Return (Σ w)² / Σ w², the size of an unweighted sample with the same variance.

    >>> compute_effective_size(np.array([1.0, 1.0, 1.0, -1.0]))
    1.0
    """
    weights = weights / np.abs(weights).max()
    return float(weights.sum() ** 2 / (weights @ weights))


def compute_scale(weights: np.ndarray) -> float:
    """Return Σ w² / Σ w, the variance of the sum of the weights per unit of its mean."""
    return float(weights @ weights / weights.sum())


def has_equal_weights(weights: np.ndarray | None) -> bool:
    """Return whether the rows are equivalent to unweighted ones."""
    return weights is None or bool(np.ptp(weights) <= EQUALITY_TOLERANCE * weights.max())


def sample_thinning_mask(
    weights: np.ndarray, rng: np.random.Generator, groups: np.ndarray | None = None
) -> np.ndarray:
    """Keep each row with probability weight / max(weights). A group's rows share one variate."""
    return _sample_variates(len(weights), rng, groups) * weights.max() < weights


def sample_roulette_weights(
    weights: np.ndarray, rng: np.random.Generator, groups: np.ndarray | None = None
) -> np.ndarray:
    """Set each small weight to 0 or to a common floor, at random and without changing its mean.

    Many rows of negligible weight cost time, and hide a cluster from the label-free priors.
    """
    magnitudes = np.abs(weights)
    variates = _sample_variates(len(weights), rng, groups)
    floor = _select_roulette_floor(magnitudes, compute_effective_size(weights))
    return np.copysign(np.maximum(magnitudes, floor), weights) * (variates * floor < magnitudes)


def _select_roulette_floor(magnitudes: np.ndarray, effective_size: float) -> float:
    floors = np.sort(magnitudes[magnitudes > 0])
    sums, squares = floors.cumsum(), np.square(floors).cumsum()
    kept_counts = sums / floors + np.arange(len(floors))[::-1]
    is_allowed = floors * sums - squares <= MAX_ADDED_VARIANCE * squares[-1]
    is_allowed &= kept_counts >= MIN_ROWS_PER_EFFECTIVE_ROW * effective_size
    return float(floors[is_allowed].max(initial=0))


def _sample_variates(
    row_count: int, rng: np.random.Generator, groups: np.ndarray | None
) -> np.ndarray:
    return rng.random(row_count) if groups is None else rng.random(groups.max() + 1)[groups]
