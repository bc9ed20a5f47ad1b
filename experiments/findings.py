"""Measure the yields, widths, effect sizes and row selections of injected signals.

Run ``python experiments/findings.py CASE FIRST_SEED STOP_SEED``. Samples with the same case are
pooled, so a long run can be split; ``python experiments/findings.py`` prints and saves the table.
"""

import json
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sparker

RESULT_PATH = Path(__file__).parent / "results" / "findings.json"
SAMPLE_DIRECTORY = Path("outputs") / "findings"
REFERENCE_COUNT, BACKGROUND_COUNT, TOY_COUNT = 2000, 500, 19
FDR_LEVELS = (0.1, 0.3)


class Case(NamedTuple):
    """A Gaussian cluster on a standard normal background."""

    dimension: int
    signal_count: int
    width: float
    distance: float
    """Of its centre from the origin, in a random direction."""


CASES = {
    "narrow_3d": Case(3, 60, 0.2, 1.0),
    "broad_3d": Case(3, 150, 0.6, 2.0),
    "narrow_1d": Case(1, 60, 0.05, 1.5),
    "broad_16d": Case(16, 100, 0.8, 3.0),
}


def measure_sample(case: Case, seed: int) -> dict[str, float]:
    """Test one pair of samples, and compare the result with the injected signal."""
    rng = np.random.default_rng(seed)
    direction = rng.normal(size=case.dimension)
    centre = case.distance * direction / np.linalg.norm(direction)
    signal = rng.normal(centre, case.width, (case.signal_count, case.dimension))
    inspected = np.concatenate([signal, rng.normal(size=(BACKGROUND_COUNT, case.dimension))])
    reference = rng.normal(size=(REFERENCE_COUNT, case.dimension))
    result = sparker.detect(reference, inspected, toys=TOY_COUNT, seed=seed, row_dependence="none")

    component, effect_size = result.components[0], result.effect_size
    low, high = component.yield_interval
    share = case.signal_count / len(inspected)
    metrics = {
        "yield_ratio": component.signal_yield / case.signal_count,
        "excess_ratio": (component.seen - component.expected) / case.signal_count,
        "yield_coverage": low <= case.signal_count <= high,
        "width_ratio": component.width.mean() / case.width,
        "effect_size_ratio": effect_size.share / share if effect_size else 0,
        "effect_size_coverage": bool(effect_size and effect_size.low <= share <= effect_size.high),
    }
    for level in FDR_LEVELS:
        is_signal = result.select_rows(fdr=level) < case.signal_count
        metrics[f"fdr_at_{level}"] = (~is_signal).sum() / max(1, len(is_signal))
        metrics[f"recall_at_{level}"] = is_signal.sum() / case.signal_count
    return {name: float(value) for name, value in metrics.items()}


def summarize_samples(samples: list[dict[str, float]]) -> dict[str, object]:
    """Return each metric's mean and standard error."""
    summary: dict[str, object] = {"samples": len(samples)}
    for name in samples[0]:
        values = np.array([sample[name] for sample in samples])
        summary[name] = [round(values.mean(), 3), round(values.std() / len(values) ** 0.5, 3)]
    return summary


def main() -> None:
    """Measure a range of seeds or, without arguments, summarize all measured samples."""
    if len(sys.argv) > 1:
        name, first_seed, stop_seed = sys.argv[1:]
        seeds = range(int(first_seed), int(stop_seed))
        samples = {seed: measure_sample(CASES[name], seed) for seed in seeds}
        SAMPLE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        (SAMPLE_DIRECTORY / f"{name}.{first_seed}.json").write_text(json.dumps(samples))
        print(name, json.dumps(summarize_samples(list(samples.values()))))
        return
    lines = []
    for name in CASES:
        samples = {}
        for path in sorted(SAMPLE_DIRECTORY.glob(f"{name}.*.json")):
            samples |= json.loads(path.read_text())
        lines.append(f'"{name}": {json.dumps(summarize_samples(list(samples.values())))}')
    RESULT_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    print(RESULT_PATH.read_text())


if __name__ == "__main__":
    main()
