"""Compare the default with the baselines in a `task=sensitivity` sweep with one case per row."""

from typing import NamedTuple

import numpy as np

from sparker.calibration.sensitivity import BOOTSTRAP_COUNT, Staircase
from sparker.cli.sweeps.cells import Cell
from sparker.cli.sweeps.loader import Row, Sweep

DEFAULT_MODEL = "default"
MAX_RATIO = 4.0


class PowerGap(NamedTuple):
    """The comparison of the default with the best baseline of one case."""

    case: Row
    baseline: str
    difference: float
    """The default's power minus the baseline's, at the row count that the baseline needs."""


def compute_row_ratio(sweep: Sweep, baseline: str, cases: list[Row]) -> np.ndarray:
    """Return the geometric mean of baseline rows / default rows, and its 95% interval.

    Each ratio is clipped to [1 / `MAX_RATIO`, `MAX_RATIO`]. A model that does not reach the power
    counts with `max_row_count`, so the ratio is 1 if both fail. The interval is conditional on
    `cases`: it propagates the intervals of their cells.
    """
    rng = np.random.default_rng(0)

    def sample_log_counts(cell: Cell) -> np.ndarray:
        """Return the estimate, followed by normal draws whose ±2σ range is the cell's interval."""
        lower, upper = cell.clipped_interval
        noise = np.append(0, rng.normal(size=BOOTSTRAP_COUNT))
        return np.log(cell.clipped_value) + noise * np.log(upper / lower) / 4

    log_ratios = [
        sample_log_counts(sweep.cells[case, baseline])
        - sample_log_counts(sweep.cells[case, DEFAULT_MODEL])
        for case in cases
    ]
    means = np.exp(np.clip(log_ratios, -np.log(MAX_RATIO), np.log(MAX_RATIO)).mean(0))
    return np.append(means[0], np.quantile(means[1:], [0.025, 0.975]))


def find_gaps(sweep: Sweep, baselines: list[str], cases: list[Row]) -> list[PowerGap]:
    """Compare the default with the best baseline of each case, smallest difference first."""
    gaps = []
    for case in cases:
        counts = {name: sweep.cells[case, name].clipped_value for name in baselines}
        row_count = min(counts.values())
        powers = {
            name: _estimate_power(sweep.cells[case, name], row_count)
            for name in (*baselines, DEFAULT_MODEL)
        }
        best = min(baselines, key=lambda name: (counts[name], -powers[name]))
        gaps.append(PowerGap(case, best, powers[DEFAULT_MODEL] - powers[best]))
    return sorted(gaps, key=lambda gap: gap.difference)


def _estimate_power(cell: Cell, row_count: float) -> float:
    """Evaluate the fitted curve or, without one, average the trials with the most signal rows."""
    if cell.value is None:
        trials = cell.summary["trials"]
        max_count = max(count for count, _, _ in trials)
        return float(np.mean([power for count, _, power in trials if count == max_count]))
    task = cell.summary["settings"]["task"]
    staircase = Staircase(1, cell.max_row_count, task["power"], task["alpha"])
    ratio = np.array(row_count / cell.value)
    return float(staircase.compute_power_curve(ratio, cell.summary["slope"]))
