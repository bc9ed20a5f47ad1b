"""Measure the CPU time of each lazy part of a result, relative to that of its p-value."""

import json
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import sparker

RESULT_PATH = Path(__file__).parent / "results" / "result_cost.json"
SIZES = ((2000, 500, 16), (4000, 1000, 256), (80_000, 20_000, 5))
"""The reference rows, the inspected rows and the columns."""
PARTS: dict[str, Callable[[sparker.Result], object]] = {
    "scores": lambda result: result.details._fit,  # `result.scores` would release the statistic
    "toy_scores": lambda result: result.details.score_histograms,
    "diagnostics": lambda result: result.diagnostics,
    "select_rows": lambda result: result.select_rows(),
}


def measure_parts(
    reference_count: int, inspected_count: int, column_count: int
) -> dict[str, float]:
    """Return the seconds to the p-value, and each part's time divided by them."""
    rng = np.random.default_rng(0)
    reference = rng.normal(size=(reference_count, column_count)).astype(np.float32)
    inspected = rng.normal(size=(inspected_count, column_count)).astype(np.float32)
    inspected[:100] = 0.5 + 0.2 * inspected[:100]
    start = time.process_time()
    result = sparker.detect(reference, inspected)
    times = {"p_value_seconds": time.process_time() - start}
    for name, compute_part in PARTS.items():
        start = time.process_time()
        compute_part(result)
        times[name] = (time.process_time() - start) / times["p_value_seconds"]
    return {name: round(value, 2) for name, value in times.items()}


if __name__ == "__main__":
    measure_parts(*SIZES[0])  # imports
    lines = [f'"{size}": {json.dumps(measure_parts(*size))}' for size in SIZES]
    RESULT_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(RESULT_PATH.read_text())
