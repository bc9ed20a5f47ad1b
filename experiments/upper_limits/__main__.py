"""Measure the upper limits and the sensitivity against simulations with a known truth.

``python experiments/upper_limits PART [CASE...]`` prints each row, and merges it into
results/upper_limits_PART.json. The parts are the keys of PARTS; `pyhf` needs that package.
"""

import json
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from cases import CASES, COLUMN_COUNT, SHAPES, Case
from scipy.stats import norm

import sparker
from sparker.calibration.binned_likelihood import BinnedLikelihood, Template
from sparker.calibration.cls import compute_cls_limits
from sparker.calibration.power import estimate_power

RESULTS_DIRECTORY = Path(__file__).parents[1] / "results"
SEED = 2027
SAMPLE_COUNT, SIGNAL_FREE_COUNT, POWER_SAMPLE_COUNT = 300, 20, 100
Row = dict[str, Any]


def summarise_rate(outcomes: list[bool]) -> list[float]:
    """Return the fraction of true outcomes, and its 95% interval."""
    rate = estimate_power([float(not outcome) for outcome in outcomes], 0.5, 0.95)
    return [round(value, 3) for value in (rate.power, *rate.interval)]


def compute_limits(case: Case, signal_yield: float, sample_count: int) -> list[Any]:
    """Return the limits of independent samples."""
    rngs = (np.random.default_rng([SEED, int(signal_yield), seed]) for seed in range(sample_count))
    return [
        sparker.estimate_upper_limit(**case.draw_arguments(rng, signal_yield), seed=seed)
        for seed, rng in enumerate(rngs)
    ]


def build_likelihood(background: Any, signal: Any, reference_counts: Any) -> BinnedLikelihood:
    """Return the model of a histogram with a free total and an exactly known signal."""
    background, signal = np.array(background, float), np.array(signal) / np.sum(signal)
    no_variations = np.zeros((0, 2, len(signal)))
    return BinnedLikelihood(
        Template(background / background.sum(), np.array(reference_counts, float), no_variations),
        Template(signal, 1e6 * signal, no_variations),
        background.sum(),
        None,
    )


def compute_ideal_limit(case: Case) -> float:
    """Return the median limit from the true likelihood ratio, with no complication."""
    rng, (mean, width) = np.random.default_rng(SEED), SHAPES[case.shape]
    background = rng.normal(size=(2_000_000, COLUMN_COUNT))
    ratios = [
        (norm.logpdf(rows, mean, width) - norm.logpdf(rows)).sum(1)
        for rows in (background, mean + width * background[:200_000])
    ]
    edges = np.quantile(ratios[1], [0.01, 0.03, *np.linspace(0.1, 0.9, 9), 0.95, 0.98, 0.995])
    counts = [np.bincount(np.searchsorted(edges, x), minlength=len(edges) + 1) for x in ratios]
    means = (counts[0] + 0.1) * case.background_count / len(background)
    likelihood = build_likelihood(means, counts[1], 1e4 * means)
    return compute_cls_limits(likelihood, likelihood.build_measurements(means), 0.95, rng).expected[
        2
    ]


def measure_coverage(name: str) -> Row:
    """Measure how often the limit is above the yield, and its size without a signal."""
    case, start_time = CASES[name], time.process_time()
    limits = [limit.rows for limit in compute_limits(case, case.signal_yield, SAMPLE_COUNT)]
    seconds = (time.process_time() - start_time) / SAMPLE_COUNT
    signal_free = compute_limits(case, 0, SIGNAL_FREE_COUNT)
    return {
        "yield": case.signal_yield,
        "coverage": summarise_rate([limit >= case.signal_yield for limit in limits]),
        "median_limit": round(np.median(limits), 1),
        "signal_free_observed": round(np.median([limit.rows for limit in signal_free]), 1),
        "signal_free_expected": round(np.median([x.expected_rows for x in signal_free]), 1),
        "in_68_band": sum(x.expected_68[0] <= x.rows <= x.expected_68[1] for x in signal_free),
        "ideal": round(compute_ideal_limit(case), 1),
        "seconds": round(seconds, 2),
    }


HISTOGRAMS = {"deficit": [1010, 85, 12], "agreement": [1000, 100, 20], "excess": [990, 125, 38]}


def compare_with_pyhf(name: str) -> Row:
    """Compare the observed and the five expected limits with pyhf's asymptotic ones."""
    import pyhf

    background, signal, counts = [1000, 100, 20], [0.1, 0.3, 0.6], HISTOGRAMS[name]
    errors = [(mean / 5) ** 0.5 for mean in background]
    modifiers = [
        {"name": "mu", "type": "normfactor", "data": None},
        {"name": "total", "type": "normfactor", "data": None},
        {"name": "statistics", "type": "shapesys", "data": errors},
    ]
    samples = [
        {"name": "signal", "data": signal, "modifiers": modifiers[:1]},
        {"name": "background", "data": background, "modifiers": modifiers[1:]},
    ]
    parameters = [{"name": "mu", "bounds": [[0, 200]]}]
    model = pyhf.Model({"channels": [{"name": "a", "samples": samples}], "parameters": parameters})
    observed, expected = pyhf.infer.intervals.upper_limits.upper_limit(
        counts + model.config.auxdata, model, np.geomspace(4, 80, 40)
    )
    likelihood = build_likelihood(background, signal, 5 * np.array(background))
    data = likelihood.build_measurements(np.array(counts))
    limits = compute_cls_limits(likelihood, data, 0.95, np.random.default_rng(SEED))
    return {
        "sparker": np.round([limits.observed, *limits.expected], 1).tolist(),
        "pyhf": np.round([observed, *expected], 1).tolist(),
    }


SENSITIVITY_CASES = {
    f"{shape}, {complication}": Case(shape, 0, 2000, 400, 1000, complication, shift=0)
    for shape, complication in (
        ("narrow", "weights"),
        ("broad", "weights"),
        ("broad", "groups"),
        ("narrow", "systematics"),
    )
}


def measure_sensitivity(name: str) -> Row:
    """Estimate the rows for 50% power from one sample, and test new samples with that yield."""
    case, rng = SENSITIVITY_CASES[name], np.random.default_rng(SEED)
    arguments, start_time = case.draw_arguments(rng, 0), time.process_time()
    arguments.pop("signal_variations", None)
    sensitivity = sparker.estimate_sensitivity(**arguments)
    seconds = time.process_time() - start_time
    assert sensitivity.rows is not None
    rejections = []
    for seed in range(POWER_SAMPLE_COUNT):
        arguments = replace(case, example_count=8).draw_arguments(rng, sensitivity.rows)
        options = {key: value for key, value in arguments.items() if not key.startswith("signal")}
        rejections.append(sparker.detect(**options, toys=199, seed=seed).p_value <= 0.05)
    return {
        "rows": np.round([sensitivity.rows, *sensitivity.interval], 1).tolist(),
        "true_power": summarise_rate(rejections),
        "seconds": round(seconds, 1),
    }


PARTS: dict[str, tuple[Callable[[str], Row], dict[str, Any]]] = {
    "coverage": (measure_coverage, CASES),
    "pyhf": (compare_with_pyhf, HISTOGRAMS),
    "reach": (measure_sensitivity, SENSITIVITY_CASES),
}


def main(part: str = "", *names: str) -> None:
    """Measure the named cases of a part, or all of them."""
    if part not in PARTS or not set(names) <= set(PARTS[part][1]):
        sys.exit(f"Usage: upper_limits PART [CASE...], with parts {', '.join(PARTS)}.")
    (measure, cases), path = PARTS[part], RESULTS_DIRECTORY / f"upper_limits_{part}.json"
    for name in names or cases:
        row = measure(name)
        print(name, json.dumps(row), flush=True)
        rows = (json.loads(path.read_text()) if path.exists() else {}) | {name: row}
        lines = [f"{json.dumps(key)}: {json.dumps(rows[key])}" for key in cases if key in rows]
        path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
