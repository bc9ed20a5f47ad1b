"""Measure the false-alarm rate on signal-free samples with ties, heavy tails or many columns."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from sparker.calibration.power import PowerEstimate, estimate_power
from sparker.core.config import Settings
from sparker.core.seeds import draw_seed
from sparker.data.gate import admit
from sparker.data.sample_pair import SamplePair
from sparker.inference.engine import Engine
from sparker.inference.trials import iterate_p_values
from sparker.models.registry import parse_statistic_config

RESULT_PATH = Path(__file__).parent / "results" / "validity.json"
ROW_COUNTS, TOY_COUNT, SEED = (800, 200), 199, 2027
MODELS: list[tuple[dict[str, Any], int]] = [  # the model, and its number of sample pairs
    ({"name": "default"}, 1000),
    ({"name": "paper", "steps": 30, "learning_rate": 0.05}, 300),
]


def draw_sorted_rows(rng: np.random.Generator, row_count: int) -> np.ndarray:
    """Draw normal rows in 2D, rounded to one decimal and sorted lexicographically."""
    rows = rng.normal(size=(row_count, 2)).round(1)
    return np.array(sorted(rows.tolist()))


CASES: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "1D": lambda rng, row_count: rng.exponential(size=row_count),
    "1D, size expected": lambda rng, row_count: rng.exponential(size=row_count),
    "heavy tails, 5D": lambda rng, row_count: rng.standard_cauchy((row_count, 5)),
    "256D": lambda rng, row_count: rng.normal(size=(row_count, 256)),
    "small integer counts, 3D": lambda rng, row_count: rng.poisson(0.7, (row_count, 3)),
    "sorted rows with ties, 2D": draw_sorted_rows,
}


def compute_p_values(
    case: str, model: dict[str, Any], samples: int, rows: tuple[int, int], toys: int, seed: int
) -> list[float]:
    """Test `samples` independent sample pairs with `rows` reference and inspected rows."""
    reference_count, mean_inspected_count = rows
    expected = mean_inspected_count if "expected" in case else None
    draw_rows = CASES[case]

    def iterate_trials() -> Iterator[tuple[SamplePair, int]]:
        rng = np.random.default_rng([seed, list(CASES).index(case)])
        for _ in range(samples):
            inspected_count = rng.poisson(expected) if expected else mean_inspected_count
            reference = draw_rows(rng, reference_count)
            inspected = draw_rows(rng, inspected_count)
            yield admit(reference, inspected), draw_seed(rng)

    settings = Settings(toys=toys, expected=expected, model=parse_statistic_config(model))
    return list(iterate_p_values(Engine(settings), iterate_trials()))


def format_rate(rate: PowerEstimate) -> str:
    """Format an alarm rate with its confidence interval."""
    lower, upper = rate.interval
    return f"{rate.power:.3f} ({lower:.3f}–{upper:.3f})"


def main() -> None:
    """Print and save the rates at p <= 0.05 and p <= 0.01 for each model and case."""
    table = []
    for model, sample_count in MODELS:
        for case in CASES:
            case_p_values = compute_p_values(case, model, sample_count, ROW_COUNTS, TOY_COUNT, SEED)
            rates = [estimate_power(case_p_values, alpha, 0.95) for alpha in (0.05, 0.01)]
            table.append({"model": model, "case": case, "rates": list(map(asdict, rates))})
            print(model["name"], case, *map(format_rate, rates), sep=" | ", flush=True)
    summary = {"rows": ROW_COUNTS, "toys": TOY_COUNT, "seed": SEED, "table": table}
    RESULT_PATH.write_text(json.dumps(summary, indent=1) + "\n")


if __name__ == "__main__":
    main()
