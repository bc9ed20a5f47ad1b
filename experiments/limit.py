"""Estimate the upper bound on power in the 1D benchmark, given by the Neyman-Pearson test."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from sparker.calibration.power import estimate_power
from sparker.data.synthetic import Exponential

RESULT_PATH = Path(__file__).parent / "results" / "limit.json"
BACKGROUND_ROW_COUNT, TRIAL_COUNT, SEED = 2000, 10_000, 2027
SIGNAL_DISTRIBUTIONS = {  # those of `Exponential.draw_signal`
    "bulk": stats.norm(1.6, 0.16),
    "tail": stats.norm(6.4, 0.16),
    "extreme": stats.norm(9.0, 0.16),
    "excess": stats.gamma(3),
}


def estimate_optimal_power(anomaly: str) -> dict[str, Any]:
    """Estimate the power of the likelihood ratio with known signal and background densities."""
    benchmark = Exponential(20_000, BACKGROUND_ROW_COUNT, anomaly)
    rng = np.random.default_rng(SEED)

    def sample_log_ratio(has_signal: bool) -> float:
        rows = benchmark.draw_background(rng, rng.poisson(BACKGROUND_ROW_COUNT))
        if has_signal:
            rows, _ = benchmark.inject(rng, rows, None)
        signal_density = benchmark.shares[anomaly] * SIGNAL_DISTRIBUTIONS[anomaly].pdf(rows)
        return np.log1p(signal_density * np.exp(rows)).sum()  # the background density is exp(-x)

    null_values = np.sort([sample_log_ratio(False) for _ in range(TRIAL_COUNT)])
    signal_values = [sample_log_ratio(True) for _ in range(TRIAL_COUNT)]
    exceedance_counts = TRIAL_COUNT - np.searchsorted(null_values, signal_values)
    p_values = (1 + exceedance_counts) / (1 + TRIAL_COUNT)
    return asdict(estimate_power(p_values.tolist(), 0.05, 0.95))


def main() -> None:
    """Print and save the optimal power for each signal."""
    table = {anomaly: estimate_optimal_power(anomaly) for anomaly in SIGNAL_DISTRIBUTIONS}
    text = json.dumps(table, indent=1)
    print(text)
    RESULT_PATH.write_text(text + "\n")


if __name__ == "__main__":
    main()
