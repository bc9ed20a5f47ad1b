"""False-alarm rates and power on data as users bring it.

``python experiments/robustness PART...`` prints each part's rows and saves them in results/.
The parts are the keys of PARTS. SPARKER_DATA names the directory of the data sets.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cases
import numpy as np

import sparker
from sparker.calibration.power import estimate_power

SEED, SAMPLE_COUNT, TOY_COUNT = 2028, 300, 99
TABLE_SAMPLE_COUNT, ZPRIME_SAMPLE_COUNT = 100, 50
HEADERLESS_TABLES = ("adult", "horse_colic")

DEPENDENCE_CASES: dict[str, cases.Case] = {
    "AR(1) at 0.3": partial(cases.draw_autoregression, coefficient=0.3),
    "AR(1) at 0.9": partial(cases.draw_autoregression, coefficient=0.9),
    "AR(1) at 0.99": partial(cases.draw_autoregression, coefficient=0.99),
    "AR(1) at 0.15 in 64 columns": partial(
        cases.draw_autoregression, coefficient=0.15, column_count=64
    ),
    "AR(1) in one column of 16": cases.draw_one_dependent_column,
    "AR(1) in the inspected sample only": cases.draw_dependent_inspected,
    "volatility clusters": cases.draw_volatility_clusters,
    "slow drift under white noise": cases.draw_slow_drift,
    "Markov chain of categories": cases.draw_markov_categories,
    "random walk": cases.draw_random_walk,
    "raw LIGO strain": cases.draw_strain,
    "all inspected rows shared": partial(cases.draw_shared_rows, shared_count=500),
    "40% of them shared": partial(cases.draw_shared_rows, shared_count=200),
    "3 copies on average": partial(cases.draw_copies, mean_count=3),
    "1.1 copies on average": partial(cases.draw_copies, mean_count=1.1),
    "copies, and 20% rows of zeros": partial(cases.draw_copies, mean_count=3, zero_share=0.2),
    "saved with 6 digits": partial(cases.draw_rounded, pattern="%.6g"),
    "saved with 2 decimals": partial(cases.draw_rounded, pattern="%.2f"),
    "values depend on the group size": cases.draw_informative_group_sizes,
    "300 categories": cases.draw_many_categories,
}
SYSTEMATIC_CASES: dict[str, cases.Case] = {
    "weights, +2σ": partial(cases.draw_weight_variation, shift=2),
    "narrow peak, unpaired, +2σ": partial(cases.draw_narrow_peak, shift=2, width=0.01),
    "thin ridge, paired, +2σ": partial(cases.draw_thin_ridge, shift=2),
    "2 columns, six sources, paired": partial(cases.draw_offsets, column_count=2, is_paired=True),
    "2 columns, six sources, unpaired": partial(
        cases.draw_offsets, column_count=2, is_paired=False
    ),
    "40 columns, six sources, unpaired": partial(
        cases.draw_offsets, column_count=40, is_paired=False
    ),
}
DIMUON_CASES: dict[str, cases.Case] = {
    "di-muon, paired, +1.5σ": partial(cases.draw_dimuon, shift=1.5),
    "di-muon, six sources, unpaired": partial(
        cases.draw_dimuon, shift=None, source_count=6, is_paired=False
    ),
}

Row = dict[str, Any]


def run_trials(case: cases.Case, sample_count: int = SAMPLE_COUNT) -> Iterator[sparker.Result]:
    """Test independent draws of a case with default settings."""
    for seed in range(sample_count):
        arguments = case(np.random.default_rng([SEED, seed]))
        yield sparker.detect(**arguments, toys=TOY_COUNT, seed=seed)


def summarise_alarms(p_values: list[float]) -> Row:
    """Return the share of alarms and its 95% interval at two levels."""
    rates = {level: estimate_power(p_values, level, 0.95) for level in (0.05, 0.01)}
    shares = {
        str(level): [round(value, 3) for value in (rate.power, *rate.interval)]
        for level, rate in rates.items()
    }
    return {"samples": len(p_values)} | shares


def measure_cases(named_cases: dict[str, cases.Case]) -> Iterator[Row]:
    """Count the false alarms, and the verdicts that depend on the row order."""
    for name, case in named_cases.items():
        outcomes = [(result.p_value, str(result)) for result in run_trials(case)]
        undecided_count = sum(text.startswith("Undecided") for _, text in outcomes)
        alarms = summarise_alarms([p_value for p_value, _ in outcomes])
        yield {"case": name, **alarms, "undecided": undecided_count}


def measure_monitor() -> Iterator[Row]:
    """Count the AR(1) streams of ten batches that raise any alarm, at alarm=0.05."""
    p_values, alarm_count = [], 0
    for seed in range(SAMPLE_COUNT):
        series = cases.simulate_autoregression(np.random.default_rng([SEED, seed]), 8000, 2, 0.9)
        monitor = sparker.Monitor(series[:4000], alarm=0.05, horizon=1, toys=TOY_COUNT, seed=seed)
        checks = [monitor.test(batch) for batch in np.split(series[4000:], 10)]
        alarm_count += any(check.alarm for check in checks)
        p_values.append(checks[0].p_value)
    yield {
        "case": "Monitor, AR(1) at 0.9",
        **summarise_alarms(p_values),
        "streams_with_alarm": alarm_count,
    }


def measure_zprime() -> Iterator[Row]:
    """Measure the power on a Z' at 300 GeV without variations, and with 1.5 times the rows."""
    for name, signal_count, options in (
        ("no variations", 18, {"shift": 0, "source_count": 0}),
        ("one source, +1.5σ", 27, {"shift": 1.5}),
        ("six sources, all shifted", 27, {"shift": None, "source_count": 6}),
    ):
        case = partial(cases.draw_dimuon, signal_count=signal_count, **options)
        p_values = [result.p_value for result in run_trials(case, ZPRIME_SAMPLE_COUNT)]
        yield {"case": name, "signal_rows": signal_count, **summarise_alarms(p_values)}


def write_halves(rng: np.random.Generator, path: Path, directory: Path) -> cases.Arguments:
    """Split the lines of a file at random. Half of the splits keep the lines in their order."""
    lines = path.read_bytes().splitlines()
    header = [] if path.stem in HEADERLESS_TABLES else [lines.pop(0)]
    halves = np.array_split(rng.permutation(len(lines)), 2)
    halves = list(map(np.sort, halves)) if rng.random() < 0.5 else halves
    paths = {role: directory / f"{role}.csv" for role in ("reference", "inspected")}
    for output_path, indices in zip(paths.values(), halves, strict=True):
        output_path.write_bytes(b"\n".join(header + [lines[index] for index in indices]))
    return paths


def measure_tables() -> Iterator[Row]:
    """Count the false alarms on random halves of each public table, and list what is excluded."""
    for path in sorted((cases.DATA_DIRECTORY / "tables").glob("*.csv")):
        p_values, excluded = [], set()
        with tempfile.TemporaryDirectory() as directory:
            case = partial(write_halves, path=path, directory=Path(directory))
            for result in run_trials(case, TABLE_SAMPLE_COUNT):
                p_values.append(result.p_value)
                excluded |= result.untested_columns.keys() - {"line"}
        yield {"case": path.stem, **summarise_alarms(p_values), "excluded": sorted(excluded)}


PARTS = {
    "rows": partial(measure_cases, DEPENDENCE_CASES),
    "monitor": measure_monitor,
    "systematics": partial(measure_cases, SYSTEMATIC_CASES),
    "dimuon": partial(measure_cases, DIMUON_CASES),
    "zprime": measure_zprime,
    "tables": measure_tables,
}

if __name__ == "__main__":
    for part in sys.argv[1:]:
        lines = []
        for row in PARTS[part]():
            lines.append(json.dumps(row, ensure_ascii=False))
            print(lines[-1], flush=True)
        output_path = Path(__file__).parents[1] / "results" / f"robustness_{part}.json"
        output_path.write_text("[\n" + ",\n".join(lines) + "\n]\n", encoding="utf-8")
