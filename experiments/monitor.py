"""Measure the monitor: false alarms, slow drift, power on single batches, and speed.

``python experiments/monitor.py PART...`` runs the trials that results/monitor_PART.json lacks, so
an interrupted run resumes, and prints a summary. The parts are the keys of PARTS.
"""

import json
import sys
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.stats import binomtest

import sparker
from sparker.core.config import Settings
from sparker.data.gate import admit
from sparker.inference.engine import Engine

sys.path.append(str(Path(__file__).parent / "outside"))
from cases import TableCase
from tables import load_table

RESULTS_DIRECTORY = Path(__file__).parent / "results"
SEED, ALARM, LEVEL = 2028, 0.05, 0.05
STREAM_TOY_COUNT = 19
"""A monitor adds toys whenever an alarm is within reach, so `toys` does not affect its alarms."""
TABLES = ("adult", "bank", "california", "diamonds", "taxis", "telco")
FAULT_SIZES = {
    "wrong_join": 8,
    "mean_fill": 8,
    "scale": 8,
    "subgroup_shift": 8,
    "wrong_category": 24,
    "new_code": 4,
}
Trial = Callable[[np.random.Generator], Any]


class Part(NamedTuple):
    """Each case is a function of one trial, with its number of trials."""

    cases: dict[str, tuple[Trial, int]]
    summarise: Callable[[list[Any]], str]


def run_stream(reference: Any, batches: Iterable[Any], **options: Any) -> list[int | None]:
    """Return the batches until the first alarm or None, the batches with p ≤ LEVEL, and all."""
    monitor = sparker.Monitor(reference, alarm=ALARM, toys=STREAM_TOY_COUNT, **options)
    significant_count = 0
    for batch in batches:
        check = monitor.test(batch)
        significant_count += check.p_value <= LEVEL
        if check.alarm:
            return [monitor.batches, significant_count, monitor.batches]
    return [None, significant_count, monitor.batches]


def run_normal_stream(
    rng: np.random.Generator,
    column_count: int,
    shift: float,
    batch_count: int = 100,
    **options: Any,
) -> list[int | None]:
    """2,000 reference rows, and batches of 200. One column's mean rises linearly to `shift`."""
    batches = rng.normal(size=(batch_count, 200, column_count))
    batches[..., 0] += np.linspace(0, shift, batch_count)[:, None]
    return run_stream(rng.normal(size=(2000, column_count)), batches, **options)


def run_table_stream(rng: np.random.Generator, name: str, shift: float) -> list[int | None]:
    """2,000 reference rows, and 16 batches. One column rises in a growing share of the rows."""
    table = load_table(name)
    reference, rows = np.split(rng.permutation(table.values)[:4400], [2000])
    value_counts = [len(np.unique(column)) for column in table.values.T]
    numeric = [c for c, count in enumerate(value_counts) if c not in table.levels and count > 50]
    column = rng.choice(numeric)
    # The larger of two recorded values creates no value that the reference cannot have.
    ordered = np.sort(table.values[~np.isnan(table.values[:, column]), column])
    is_shifted = rng.random(len(rows)) < np.linspace(0, shift, len(rows))
    rows[is_shifted, column] = np.maximum(
        rows[is_shifted, column], rng.choice(ordered, is_shifted.sum())
    )
    batches = map(table.decode_rows, np.array_split(rows, 16))
    return run_stream(table.decode_rows(reference), batches, horizon=8)


def run_serial_stream(rng: np.random.Generator, shift: float) -> list[int | None]:
    """One AR(1) series at 0.9: 4,000 reference rows, then 8 batches of 400."""
    series = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], rng.normal(size=(8200, 2)), axis=0)[1000:]
    series[4000:, 0] += shift
    return run_stream(series[:4000], np.split(series[4000:], 8), horizon=1)


def run_grouped_stream(rng: np.random.Generator, shift: float) -> list[int | None]:
    """Groups of 2 to 4 similar rows: 400 in the reference, and 40 in each of 8 batches."""
    sizes = rng.integers(2, 5, 720)
    centres = rng.normal(size=(720, 2))
    centres[400:, 0] += shift
    frame = pd.DataFrame(rng.normal(centres.repeat(sizes, 0), 0.1), columns=["x", "y"])
    frame["group"] = np.arange(720).repeat(sizes)
    batches = (rows for _, rows in frame[frame["group"] >= 400].groupby(frame["group"] // 40))
    return run_stream(frame[frame["group"] < 400], batches, horizon=1, reference_groups="group")


def format_rate(count: int, total: int) -> str:
    """Format a fraction with its 95% Clopper-Pearson interval."""
    interval = binomtest(count, total).proportion_ci()
    return f"{count} of {total}, {count / total:.3f} ({interval.low:.3f}-{interval.high:.3f})"


def summarise_streams(streams: list[list[Any]]) -> str:
    """Format the rate of alarms, their median delay, and the rate of p ≤ LEVEL."""
    delays, significant_counts, batch_counts = zip(*streams, strict=True)
    median = np.median([delay or np.inf for delay in delays])
    return (
        f"alarms: {format_rate(sum(map(bool, delays)), len(streams))}; median batch {median:g}; "
        f"p ≤ {LEVEL}: {format_rate(sum(significant_counts), sum(batch_counts))}"
    )


def compare_on_fault(rng: np.random.Generator, fault: str) -> list[float]:
    """Return p of a monitor and of `detect`, for 2,400 + 600 rows of a table with one fault."""
    from faults import UnsuitableTableError

    while True:
        case = TableCase(str(rng.choice(TABLES)), fault, int(rng.integers(100)))
        try:
            reference, batch, *_ = case.draw_trial(rng, FAULT_SIZES[fault])
        except UnsuitableTableError:
            continue
        return compare_p_values(reference, batch)


def compare_on_cluster(rng: np.random.Generator, column_count: int, size: int) -> list[float]:
    """The same for 2,000 + 200 normal rows, with a cluster of `size` rows."""
    width = 0.6 if column_count < 32 else 0.85
    reference, batch = np.split(rng.normal(size=(2200, column_count)), [2000])
    batch[:size] = rng.normal(np.sqrt(1 - width**2), width, (size, column_count))
    return compare_p_values(reference, batch)


def compare_p_values(reference: Any, batch: Any) -> list[float]:
    """Return p of a monitor and of `detect`."""
    check = sparker.Monitor(reference, toys=99).test(batch)
    return [check.p_value, sparker.detect(reference, batch, toys=99).p_value]


def summarise_power(p_values: list[list[float]]) -> str:
    """Format the power of the monitor and of `detect`."""
    counts = (np.array(p_values) <= LEVEL).sum(0).tolist()
    return "monitor {}; detect {}".format(*(format_rate(count, len(p_values)) for count in counts))


def draw_mixed_table(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    """Draw six real columns, one with missing values, a count, and three columns of categories."""
    frame = pd.DataFrame(rng.normal(size=(row_count, 6)), columns=list("abcdef"))
    frame.loc[rng.random(row_count) < 0.05, "a"] = np.nan
    frame["count"] = rng.poisson(3, row_count)
    for name, level_count in (("size", 3), ("colour", 8), ("town", 26)):
        levels = np.array([name + chr(ord("a") + index) for index in range(level_count)])
        frame[name] = levels[rng.zipf(1.5, row_count) % level_count]
    return frame


def measure_cpu_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    """Return the CPU time of one call."""
    start = time.process_time()
    function(*arguments)
    return round(time.process_time() - start, 4)


def compute_p_value(reference: Any, batch: Any) -> float:
    """Do the work of `detect` up to the p-value."""
    return Engine(Settings()).test_samples(admit(reference, batch), 0).p_value


def compute_scores(reference: Any, batch: Any) -> np.ndarray:
    """Do all the work of `detect`."""
    return sparker.detect(reference, batch).scores


def time_batches(rng: np.random.Generator, draw_rows: Callable[..., Any]) -> dict[str, Any]:
    """Time 16 signal-free batches of a tenth of the reference, and `detect` on three of them."""
    rows = draw_rows(rng)
    size = len(rows) // 26
    reference, batches = rows[: 10 * size], [rows[size * i : size * (i + 1)] for i in range(10, 26)]
    sparker.detect(reference[:300], batches[0][:50], toys=9)  # warm-up
    times: dict[str, Any] = {"rows": len(reference)}
    times["prepare"] = measure_cpu_seconds(sparker.Monitor, reference)
    for name, alarm in (("single", None), ("memory", ALARM)):
        monitor = sparker.Monitor(reference, alarm=alarm)
        times[name] = [measure_cpu_seconds(monitor.test, batch) for batch in batches]
    for name, function in (("p_value", compute_p_value), ("result", compute_scores)):
        times[name] = [measure_cpu_seconds(function, reference, batch) for batch in batches[:3]]
    return times


def summarise_times(trials: list[dict[str, Any]]) -> str:
    """Format the median times, and the mean time with a memory."""
    (times,) = trials
    single, p_value, result = (np.median(times[key]) for key in ("single", "p_value", "result"))
    return (
        f"{times['rows']} rows; prepare {times['prepare']:.2f} s; batch {1e3 * single:.0f} ms, "
        f"{p_value / single:.1f}x to the p-value, {result / single:.1f}x to the result; "
        f"mean {1e3 * np.mean(times['single']):.0f} ms, with memory "
        f"{1e3 * np.mean(times['memory']):.0f} ms"
    )


def shuffle_table(rng: np.random.Generator, name: str) -> pd.DataFrame:
    """Return a table's rows in random order, with categories as text."""
    table = load_table(name)
    frame = table.decode_rows(rng.permutation(table.values))
    return frame.astype({table.names[column]: object for column in table.levels})


SPEED_CASES: dict[str, Callable[..., Any]] = {
    "2,000 x 5": lambda rng: rng.normal(size=(5200, 5)),
    "20,000 x 5": lambda rng: rng.normal(size=(52_000, 5)),
    "10,000 x 64": lambda rng: rng.normal(size=(26_000, 64)),
    "mixed": partial(draw_mixed_table, row_count=52_000),
    **{name: partial(shuffle_table, name=name) for name in ("adult", "california", "telco")},
}
PARTS = {
    "null": Part(
        {
            "2 columns, 16 batches, horizon=2": (
                partial(run_normal_stream, column_count=2, shift=0, batch_count=16, horizon=2),
                300,
            ),
        },
        summarise_streams,
    ),
    "drift": Part(
        {
            "1 of 5 columns": (partial(run_normal_stream, column_count=5, shift=0.2), 34),
            "1 column": (partial(run_normal_stream, column_count=1, shift=0.2), 40),
            "5 columns, memory=0": (
                partial(run_normal_stream, column_count=5, shift=0.2, memory=0),
                11,
            ),
        },
        summarise_streams,
    ),
    "tables": Part(
        {
            f"{name}, shift {shift}": (partial(run_table_stream, name=name, shift=shift), count)
            for shift, count in ((0, 4), (0.6, 2))
            for name in TABLES
        },
        summarise_streams,
    ),
    "dependence": Part(
        {
            "AR(1)": (partial(run_serial_stream, shift=0), 60),
            "groups": (partial(run_grouped_stream, shift=0), 20),
            "groups, shift 0.4": (partial(run_grouped_stream, shift=0.4), 10),
        },
        summarise_streams,
    ),
    "power": Part(
        {
            **{fault: (partial(compare_on_fault, fault=fault), 12) for fault in FAULT_SIZES},
            "cluster in 8D": (partial(compare_on_cluster, column_count=8, size=15), 20),
            "cluster in 64D": (partial(compare_on_cluster, column_count=64, size=9), 20),
        },
        summarise_power,
    ),
    "speed": Part(
        {name: (partial(time_batches, draw_rows=draw), 1) for name, draw in SPEED_CASES.items()},
        summarise_times,
    ),
}


def run_part(name: str) -> None:
    """Run the missing trials, and save the results after each."""
    path, part = RESULTS_DIRECTORY / f"monitor_{name}.json", PARTS[name]
    results = json.loads(path.read_text()) if path.exists() else {}
    for case, (run_trial, trial_count) in part.cases.items():
        trials = results.setdefault(case, [])
        for index in range(len(trials), trial_count):
            trials.append(run_trial(np.random.default_rng([SEED, index, *case.encode()])))
            lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in results.items())
            path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(f"{case}: {part.summarise(trials)}", flush=True)


if __name__ == "__main__":
    if not sys.argv[1:] or not set(sys.argv[1:]) <= set(PARTS):
        sys.exit(f"Usage: monitor.py PART..., with parts {', '.join(PARTS)}.")
    for part_name in sys.argv[1:]:
        run_part(part_name)
