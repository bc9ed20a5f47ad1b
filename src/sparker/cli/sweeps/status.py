"""Run the jobs of a sweep in isolation, and record the status of each."""

import json
import sys
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sparker.cli.errors import USER_ERRORS, format_error
from sparker.cli.tracking.configs import drop_csv_loggers, fill_logger_configs
from sparker.core.atomic_io import convert_write_errors, write_files_atomically
from sparker.core.errors import InputError
from sparker.core.worker import Worker

if TYPE_CHECKING:
    from sparker.cli.sweeps.table import CollectedSweep

STATUS_DIRECTORY = ".jobs"
"""A subdirectory of `hydra.sweep.dir`, which the processes of every launcher can access."""
WORKER = Worker()


def start_sweep(sweep_directory: Path) -> None:
    """Create an empty status directory."""
    with convert_write_errors(sweep_directory):
        (sweep_directory / STATUS_DIRECTORY).mkdir(parents=True, exist_ok=True)
        for path in _list_status_paths(sweep_directory):
            path.unlink()


def run_job(
    job_number: int,
    overrides: list[str],
    function: Callable[[], None],
    sweep_directory: Path,
    use_worker: bool,
) -> None:
    """Call `function` and record any failure, which with `use_worker` includes a crash."""
    print(f"Job {job_number}: {' '.join(overrides)}", flush=True)
    status_path = sweep_directory / STATUS_DIRECTORY / f"{job_number}.json"
    _write_status(status_path, overrides, "It did not finish.")
    run_guarded = partial(_run_and_describe_failure, function)
    try:
        failure = WORKER.run_function(run_guarded) if use_worker else run_guarded()
    except ChildProcessError as error:
        failure = str(error)
    is_recorded = _write_status(status_path, overrides, failure)
    if failure:
        message = f"Job {job_number} failed: {failure}"
        print(message, flush=True)
        if not is_recorded:  # Hydra runs the other jobs, and then raises the first exception
            raise InputError(message)


def summarise_sweep(output_directory: Path, sweep_directory: Path, logger_node: Any) -> list[str]:
    """Stop the worker, print and log the table, and return a message for each failed job."""
    WORKER.stop_process(kill=False)  # a later sweep may import other plugins
    if not _list_status_paths(sweep_directory):
        return []
    failures = _read_failures(sweep_directory)

    from sparker.cli.sweeps.loader import NoFinishedJobs
    from sparker.cli.sweeps.table import collect_sweep

    try:
        table = collect_sweep(output_directory, failures)
        print("", *table.lines, sep="\n", flush=True)
        if loggers := drop_csv_loggers(logger_node):
            _log_table(table, loggers, output_directory, sweep_directory.name)
    except NoFinishedJobs:
        pass  # all jobs failed, or the task has no metric to tabulate
    except InputError as error:
        print(f"sparker: There is no table. {error}", file=sys.stderr)
    return list(failures.values())


def _log_table(
    table: "CollectedSweep", loggers: dict[str, Any], output_directory: Path, sweep_name: str
) -> None:
    """Log the table as one more run of the sweep's group."""
    from sparker.cli.sweeps.table import PLOT_FILE, TABLE_DIRECTORY
    from sparker.cli.tracking.sinks import Table
    from sparker.cli.tracking.tracker import Tracker

    directory = output_directory / TABLE_DIRECTORY
    configs = fill_logger_configs(loggers, directory, output_directory, "table", sweep_name)
    with Tracker(configs, {"sweep": sweep_name}) as tracker:
        tracker.log_table("table", Table(table.header, table.rows))
        tracker.log_figure("plot", (directory / PLOT_FILE).read_bytes())
        for path in sorted(directory.glob("table.*")):
            tracker.log_file(path)


def _read_failures(sweep_directory: Path) -> dict[int, str]:
    """Map the number of each failed job to a message with the overrides that distinguish it."""
    paths = _list_status_paths(sweep_directory)
    statuses = {int(path.stem): json.loads(path.read_text()) for path in paths}
    common_overrides = set.intersection(*(set(overrides) for overrides, _ in statuses.values()))
    messages = {}
    for job_number, (overrides, failure) in sorted(statuses.items()):
        if failure:
            swept_overrides = [item for item in overrides if item not in common_overrides]
            label = " ".join(swept_overrides or overrides)
            messages[job_number] = f"Job {job_number} ({label}) failed: {failure}"
    return messages


def _list_status_paths(sweep_directory: Path) -> list[Path]:
    return list((sweep_directory / STATUS_DIRECTORY).glob("*.json"))


def _run_and_describe_failure(function: Callable[[], None]) -> str | None:
    try:
        function()
    except (Exception, SystemExit) as error:
        if not isinstance(error, USER_ERRORS):
            traceback.print_exc()
        return format_error(error)
    return None


def _write_status(path: Path, overrides: list[str], failure: str | None) -> bool:
    """Return whether the status file could be written."""
    if not path.parent.is_dir():  # the case in a sweep over `output`
        return False
    content = json.dumps([overrides, failure])
    writers = {path.name: lambda staged_path: staged_path.write_text(content)}
    try:
        write_files_atomically(path.parent, writers, overwrite=True)
    except InputError:  # such as a full disk
        return False
    return True
