"""Estimates the number of signal rows that a test needs, by the adaptive staircase method.

The row count decreases after a trial whose power is above the target, and increases otherwise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

SEARCH_GAIN, TRACKING_GAIN = 2.0, 0.7
"""The step in log(row count) per unit of scaled power error, before and after the first trials on
both sides of the target."""
MIN_LOG_ROW_COUNT = -0.3
MAX_FAILED_TRIAL_COUNT = 5
"""The search stops after this many trials at `max_row_count` with under half the target power."""
BOOTSTRAP_COUNT = 1000
SLOPE_GRID = np.geomspace(0.8, 8, 16)
ROW_GRID_SIZE = 600


class Trial(NamedTuple):
    """One draw of samples with a signal."""

    requested_rows: int
    rows: int
    """The number of signal rows that were injected."""
    power: float
    """The fraction of its splits that rejected the null hypothesis."""


@dataclass(frozen=True)
class SensitivityEstimate:
    """The signal rows for the target power. The field names are output keys.

    None stands for a count above `Staircase.max_row_count`.
    """

    rows: float | None
    interval: tuple[float | None, float | None]
    slope: float
    """The slope of the power's probit against log(row count)."""


@dataclass(frozen=True)
class Staircase:
    """Searches for the signal row count at which a test of level `alpha` reaches `power`."""

    initial_row_count: float
    max_row_count: int
    power: float
    alpha: float

    def select_next_row_count(self, trials: Sequence[Trial]) -> int | None:
        """Return the row count of the next trial, or None if `max_row_count` is far too small.

        >>> Staircase(20, 1000, 0.5, 0.05).select_next_row_count([Trial(20, 20, 1.0)])
        7
        """
        powers_at_max = [
            trial.power for trial in trials if trial.requested_rows == self.max_row_count
        ]
        if len(powers_at_max) >= MAX_FAILED_TRIAL_COUNT and np.mean(powers_at_max) < self.power / 2:
            return None
        log_row_count = math.log(min(self.initial_row_count, self.max_row_count))
        error_scale = 2 * math.sqrt(self.power * (1 - self.power))
        outcomes = set()
        for trial in trials:
            outcomes.add(trial.power > self.power)
            gain = TRACKING_GAIN if len(outcomes) == 2 else SEARCH_GAIN
            log_row_count += gain * ((self.power - trial.power) / error_scale)
            log_row_count = min(max(log_row_count, MIN_LOG_ROW_COUNT), math.log(self.max_row_count))
        return max(1, round(math.exp(log_row_count)))

    def compute_power_curve(self, ratio: np.ndarray, slope: np.ndarray | float) -> np.ndarray:
        """Return the power at `ratio` times the required row count.

        It is α + (1 - α) Φ(offset + slope · log ratio), and equals `power` at ratio 1.
        """
        offset = ndtri((self.power - self.alpha) / (1 - self.alpha))
        return self.alpha + (1 - self.alpha) * ndtr(offset + slope * np.log(ratio))

    def fit_row_count(self, trials: Sequence[Trial], confidence: float) -> SensitivityEstimate:
        """Fit the power curve by least squares on a grid, with a bootstrap interval."""
        _, row_counts, powers = np.array(trials).T
        row_grid = np.geomspace(0.5, 2 * self.max_row_count, ROW_GRID_SIZE)
        curves = self.compute_power_curve(row_counts[:, None, None] / row_grid[:, None], SLOPE_GRID)
        losses = ((curves - powers[:, None, None]) ** 2).reshape(len(trials), -1)
        row_index, slope_index = divmod(int(losses.sum(0).argmin()), len(SLOPE_GRID))

        probabilities = np.full(len(trials), 1 / len(trials))
        weights = np.random.default_rng(0).multinomial(len(trials), probabilities, BOOTSTRAP_COUNT)
        bootstrap_estimates = row_grid[(weights @ losses).argmin(1) // len(SLOPE_GRID)]
        bounds = np.quantile(bootstrap_estimates, [(1 - confidence) / 2, (1 + confidence) / 2])
        estimate, low, high = (
            float(count) if count <= self.max_row_count else None
            for count in (row_grid[row_index], *bounds)
        )
        return SensitivityEstimate(estimate, (low, high), float(SLOPE_GRID[slope_index]))
