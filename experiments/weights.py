"""Measure the weighted null: weights, and conditional tests.

``python experiments/weights.py PART [--samples N] [--cases NAME...]`` prints the part's rows and
saves them in results/. A rerun continues after the samples that are already saved.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sparker.calibration.power import estimate_power
from sparker.calibration.weights import compute_effective_size
from sparker.core.config import Settings
from sparker.data.gate import admit
from sparker.data.metadata import SampleMetadata
from sparker.inference.engine import Engine

RESULTS_DIRECTORY = Path(__file__).parent / "results"
TABLES_DIRECTORY = Path(__file__).parents[2] / "shared/data/tables"
SEED, LEVELS = 2028, (0.05, 0.01, 0.001)
SCREENING_TOY_COUNT, MAX_SCREENED_P_VALUE = 49, 0.2
Trial = tuple[Any, Any, dict[str, Any]]
"""The reference, the inspected sample, and fields of `SampleMetadata`."""
TrialSampler = Callable[[np.random.Generator], Trial]


def draw_weighted_rows(
    rng: np.random.Generator, scheme: str, effective_size: int, column_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Draw weighted rows that represent a standard normal, of about the given effective size."""
    name, _, width_text = scheme.partition("_")
    width = float(width_text or 0)
    inflation = {"negative": 1 / 0.7**2, "single": 4}.get(name, np.exp(width**2))
    rows = rng.normal(size=(int(effective_size * inflation), column_count))
    if name == "importance":
        rows[:, 0] -= width
        return rows, np.exp(width * rows[:, 0])
    weights = rng.lognormal(0, width, len(rows))
    weights[0] *= 100 if name == "single" else 1
    weights[rng.random(len(rows)) < 0.15 * (name == "negative")] *= -1
    return rows, weights


def draw_null_trial(scheme: str, column_count: int, rng: np.random.Generator) -> Trial:
    """Draw signal-free samples with 200 effective reference rows and 100 inspected rows."""
    reference, weights = draw_weighted_rows(rng, scheme, 200, column_count)
    return reference, rng.normal(size=(100, column_count)), {"reference_weights": weights}


def draw_grouped_trial(rng: np.random.Generator) -> Trial:
    """Draw signal-free groups of three similar rows, each group with one importance weight."""
    centres, weights = draw_weighted_rows(rng, "importance_1", 150, 2)
    reference, inspected = (
        rng.normal(rows.repeat(3, axis=0), 0.3) for rows in (centres, rng.normal(size=(100, 2)))
    )
    return (
        reference,
        inspected,
        {
            "reference_weights": weights.repeat(3),
            "reference_groups": np.arange(len(reference)) // 3,
            "inspected_groups": -1 - np.arange(len(inspected)) // 3,
        },
    )


def draw_varied_trial(rng: np.random.Generator) -> Trial:
    """Draw signal-free samples with signed importance weights, and a scale that is off by 1.5 σ."""
    reference, weights = draw_weighted_rows(rng, "importance_1", 600, 2)
    weights[rng.random(len(weights)) < 0.1] *= -1
    variations = {"scale": (reference * 1.1, reference * 0.9)}
    metadata = {"reference_weights": weights, "variations": variations}
    return reference, 1.15 * rng.normal(size=(400, 2)), metadata


def draw_signal_trial(
    scheme: str, signal: str, is_weighted: bool, rng: np.random.Generator
) -> Trial:
    """Draw a signal in 400 rows, and a weighted reference or one of the same effective size."""
    inspected, direction = rng.normal(size=(400, 3)), rng.normal(size=3)
    direction /= np.linalg.norm(direction)
    if signal == "narrow":
        inspected[::25] = rng.normal(1.7 * direction, 0.2, (16, 3))
    else:
        inspected += 0.22 * direction
    reference, weights = draw_weighted_rows(rng, scheme, 1000, 3)
    if is_weighted:
        return reference, inspected, {"reference_weights": weights}
    return rng.normal(size=(round(compute_effective_size(weights)), 3)), inspected, {}


def draw_pileup_rows(
    rng: np.random.Generator, row_count: int, mean: float, covariate_count: int
) -> np.ndarray:
    """Draw covariates, and two columns whose mean and width depend on them."""
    covariates = rng.normal(mean / np.sqrt(covariate_count), 1, (row_count, covariate_count))
    total = covariates.sum(1) / np.sqrt(covariate_count)
    return np.column_stack(
        [rng.normal(0.8 * total), rng.normal(0, np.exp(0.2 * total)), covariates]
    )


def draw_pileup_trial(
    shift: float, covariate_count: int, signal_count: int, rng: np.random.Generator
) -> Trial:
    """Draw 1,600 + 400 rows. The test is conditional if the covariates are shifted."""
    inspected = draw_pileup_rows(rng, 400, shift, covariate_count)
    angle = rng.uniform(0, 2 * np.pi)
    centre = 1.5 * np.array([np.cos(angle), np.sin(angle)]) + [0.8 * shift, 0]
    rows = rng.choice(400, signal_count, replace=False)
    inspected[rows, :2] = rng.normal(centre, 0.15, (signal_count, 2))
    metadata = {"condition_on": list(range(2, 2 + covariate_count))} if shift else {}
    return draw_pileup_rows(rng, 1600, 0, covariate_count), inspected, metadata


def draw_table_trial(
    frame: pd.DataFrame, column: str, option: str, rng: np.random.Generator
) -> Trial:
    """Split real rows with odds that depend on one column; condition on it, or give the odds."""
    rows = frame.sample(2000, random_state=rng, ignore_index=True)
    is_numeric = pd.api.types.is_numeric_dtype(rows[column])
    values = (
        rows[column].rank() if is_numeric else pd.Series(pd.factorize(rows[column], sort=True)[0])
    )
    odds = np.exp(0.8 * (values - values.mean()) / values.std()).to_numpy() / 4
    is_inspected = rng.random(len(rows)) < odds / (1 + odds)
    value = column if option == "condition_on" else odds[~is_inspected]
    return rows[~is_inspected], rows[is_inspected], {option: value}


def list_table_cases(tables_directory: Path) -> dict[str, TrialSampler]:
    """Return signal-free cases on real tables."""
    cases: dict[str, TrialSampler] = {}
    for name, column in (("diamonds", "carat"), ("taxis", "payment"), ("telco", "tenure")):
        frame = pd.read_csv(next(tables_directory.glob(f"{name}*")))
        for option in ("condition_on", "reference_weights"):
            cases[f"{name} {option}"] = partial(draw_table_trial, frame, column, option)
    return cases


def list_cases(part: str, tables_directory: Path) -> dict[str, TrialSampler]:
    """Return the samplers of one part, by name."""
    schemes = ("lognormal_1", "lognormal_1.5", "single", "negative", "importance_1.5")
    if part == "alarms":
        cases: dict[str, TrialSampler] = {
            scheme: partial(draw_null_trial, scheme, 2) for scheme in schemes
        }
        cases |= {"groups": draw_grouped_trial, "variations": draw_varied_trial}
        return cases | {f"{scheme} 16D": partial(draw_null_trial, scheme, 16) for scheme in schemes}
    if part == "power":
        return {
            f"{scheme} {signal} {label}": partial(
                draw_signal_trial, scheme, signal, label == "weighted"
            )
            for scheme in schemes
            for signal in ("narrow", "broad")
            for label in ("weighted", "unweighted")
        }
    if part == "conditional":
        cases = {f"null {count}": partial(draw_pileup_trial, 0.8, count, 0) for count in (1, 3)}
        for shift, signal_count in ((0, 16), (0, 20), (0.8, 20), (0.8, 24), (0.8, 30)):
            cases[f"shift {shift} rows {signal_count}"] = partial(
                draw_pileup_trial, shift, 1, signal_count
            )
        return cases
    return list_table_cases(tables_directory)


def compute_p_value(draw_trial: TrialSampler, seed: int, toy_count: int) -> float:
    """Test one trial. A large p-value from a few toys is final, which saves most of the time."""
    reference, inspected, metadata = draw_trial(np.random.default_rng([SEED, seed]))
    samples = admit(reference, inspected, None, SampleMetadata(**metadata))
    for toys in (SCREENING_TOY_COUNT, toy_count) if toy_count >= 999 else (toy_count,):
        p_value = Engine(Settings(toys=toys)).test_samples(samples, seed).p_value
        if p_value > MAX_SCREENED_P_VALUE:
            break
    return p_value


def format_counts(counts: dict[str, int]) -> str:
    """Format the fraction of the samples at each level, with its 95% interval."""
    texts = []
    for level in LEVELS:
        rate = estimate_power(
            (np.arange(counts["samples"]) >= counts[str(level)]).tolist(), level, 0.95
        )
        texts.append(f"{rate.power:.4f} ({rate.interval[0]:.4f}-{rate.interval[1]:.4f})")
    return f"{counts['samples']} samples: {', '.join(texts)}"


def main() -> None:
    """Run one part."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("alarms", "power", "conditional", "tables"))
    parser.add_argument("--samples", type=int, default=200)
    parser.add_argument("--cases", nargs="*")
    parser.add_argument("--tables", type=Path, default=TABLES_DIRECTORY)
    arguments = parser.parse_args()
    path = RESULTS_DIRECTORY / f"weights_{arguments.part}.json"
    results = json.loads(path.read_text()) if path.exists() else {}
    cases = list_cases(arguments.part, arguments.tables)
    toy_count = 999 if arguments.part == "alarms" else 99
    for name in arguments.cases or cases:
        counts = results.setdefault(name, dict.fromkeys(["samples", *map(str, LEVELS)], 0))
        for seed in range(counts["samples"], arguments.samples):
            p_value = compute_p_value(cases[name], seed, toy_count)
            counts["samples"] += 1
            for level in LEVELS:
                counts[str(level)] += p_value <= level
        path.write_text(json.dumps(results, indent=1) + "\n")
        print(name, format_counts(counts), flush=True)


if __name__ == "__main__":
    main()
