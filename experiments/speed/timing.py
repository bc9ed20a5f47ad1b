"""Benchmark inputs and timers. The peers' environment imports this, so it cannot import sparker."""

import json
import os
import signal
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

TOY_COUNT, CLUSTER_ROW_COUNT = 999, 20
TIME_BUDGET_SECONDS, MAX_RUN_COUNT = 3, 21
DEFAULT_TIMEOUT_SECONDS = 3600


class ProcessMeasurement(NamedTuple):
    """The wall-clock time, peak resident memory and standard output of a process."""

    seconds: float
    peak_gb: float
    stdout: str


def generate_samples(
    row_count: int, column_count: int, has_cluster: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Split `row_count` normal rows into reference and inspected rows, at 10:1, 5:1 or 4:1.

    With `has_cluster`, the last CLUSTER_ROW_COUNT rows have mean 0.5 and width 0.05.
    """
    rows = np.random.default_rng(2027).standard_normal((row_count, column_count), np.float32)
    if has_cluster:
        rows[-CLUSTER_ROW_COUNT:] = 0.5 + 0.05 * rows[-CLUSTER_ROW_COUNT:]
    divisor = next((divisor for divisor in (11, 6) if row_count % divisor == 0), 5)
    inspected_count = row_count // divisor
    return rows[:-inspected_count], rows[-inspected_count:]


def time_call(function: Callable[[], object]) -> float:
    """Return the seconds of one call."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_median_seconds(function: Callable[[], object], min_run_count: int = 1) -> float:
    """Return the median time of the calls that fit in TIME_BUDGET_SECONDS.

    The first call is a warm-up, and counts only if it alone exceeds the budget.
    """
    first_seconds = time_call(function)
    durations = [first_seconds] if first_seconds > TIME_BUDGET_SECONDS else []
    while len(durations) < min_run_count or (
        sum(durations) < TIME_BUDGET_SECONDS and len(durations) < MAX_RUN_COUNT
    ):
        durations.append(time_call(function))
    return statistics.median(durations)


def measure_process(
    *command: object, timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS
) -> ProcessMeasurement:
    """Run a command. Raise TimeoutError after `timeout_seconds`, ChildProcessError if it fails."""
    environment = os.environ | {"TQDM_DISABLE": "1"}
    start = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=environment, process_group=0
    )
    assert process.stdout is not None
    # The process group includes the worker processes of the command.
    timer = threading.Timer(timeout_seconds, os.killpg, (process.pid, signal.SIGKILL))
    timer.start()
    stdout = process.stdout.read()
    _, wait_status, usage = os.wait4(process.pid, 0)
    timer.cancel()
    seconds = time.perf_counter() - start
    if seconds >= timeout_seconds:
        raise TimeoutError(f"{command} exceeded timeout_seconds={timeout_seconds}.")
    if exit_code := os.waitstatus_to_exitcode(wait_status):
        raise ChildProcessError(f"{command} exited with code {exit_code}.")
    return ProcessMeasurement(seconds, round(usage.ru_maxrss * 1024 / 1e9, 2), stdout)


def run_in_subprocess(
    module_name: str,
    function_name: str,
    *arguments: Any,
    interpreter: str | Path = sys.executable,
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS,
) -> dict[str, Any]:
    """Call a function of a module in this directory, and add `peak_gb` to the dict it returns."""
    code = (
        f"import json, sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); "
        f"import {module_name}; print(json.dumps({module_name}.{function_name}(*{arguments!r})))"
    )
    measurement = measure_process(interpreter, "-c", code, timeout_seconds=timeout_seconds)
    return json.loads(measurement.stdout.splitlines()[-1]) | {"peak_gb": measurement.peak_gb}
