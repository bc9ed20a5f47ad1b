"""`task=monitor`: test the new batches of a directory or of a table, and extend the timeline."""

import json
import time
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from sparker.api.check import Check
from sparker.api.monitor import Monitor
from sparker.cli.tasks.context import JobContext
from sparker.cli.tasks.monitor_state import (
    FIGURE_FILE,
    MONITOR_FILE,
    REPORT_DIRECTORY,
    STATE_FILE,
    TIMELINE_FILE,
    RunState,
)
from sparker.core.atomic_io import lock_path, restore_interrupted_write, validate_output_paths
from sparker.core.config.tasks import MonitorTask
from sparker.core.errors import InputError
from sparker.core.runtime import Runtime
from sparker.data.io.readers import load_table
from sparker.data.metadata import parse_names
from sparker.data.module import Files
from sparker.data.monitoring.reference import has_column
from sparker.data.monitoring.sources import (
    PendingBatch,
    iterate_file_batches,
    iterate_period_batches,
)
from sparker.data.tabular.query import apply_query
from sparker.models.components import HINT_LEVEL
from sparker.reporting.summary import format_component, list_findings
from sparker.reporting.timeline import TimelineRow

MAX_SAVING_SHARE = 0.1
"""Of the run time. A killed run repeats the batches after its last save, with equal results."""
METRIC_NAMES = ("p_value", "z", "window_z", "alarm")
MAX_LISTED_COUNT = 5  # of alarms, and of errors


def run_task(job: JobContext, task: MonitorTask) -> list[str]:
    """Resume from the output directory, test the new batches, and save the timeline."""
    directory, data = job.output_directory, _validate_data(job)
    monitor, options = _build_monitor(job, task, data)
    settings = options | {f"task.{name}": value for name, value in asdict(task).items()}
    settings["reference"] = monitor.compute_reference_digest()
    with lock_path(directory / STATE_FILE, wait=False):
        state = _restore_state(job, json.loads(json.dumps(settings)))
        if state.timeline:
            monitor = _load_monitor(job, state)
        previous_count = len(state.timeline)
        errors = _test_batches(job, monitor, state, _iterate_batches(task, data, state))
        job.tracker.log_figure("timeline", state.write_figure(directory))
        lines = _summarise_run(state, previous_count, directory)
        if errors:
            print(*lines, sep="\n", flush=True)
            raise InputError(_summarise_errors(errors))
        state.is_complete = True
        state.write_files(monitor, directory)
    return lines


def _validate_data(job: JobContext) -> Files:
    if not isinstance(data := job.data, Files) or None in (data.reference, data.inspected):
        raise InputError("task=monitor needs tables. Add reference=FILE inspected=DIRECTORY.")
    if Path(str(data.inspected)).expanduser().resolve() in (
        job.output_directory.resolve(),
        *job.output_directory.resolve().parents,
    ):
        raise InputError(
            f"output={job.output_directory} is in inspected={data.inspected}, where the timeline "
            "would be read as a batch. Choose another output."
        )
    return data


def _get_device(job: JobContext) -> str:
    return str(Runtime.from_settings(job.settings.trainer).device)


def _build_monitor(
    job: JobContext, task: MonitorTask, data: Files
) -> tuple[Monitor, dict[str, Any]]:
    """Return a new monitor, and the values of the top-level keys that it was built from."""
    metadata, settings = data.metadata, job.settings
    reference = load_table(data.reference, "reference", parse_names(metadata.missing_values))
    excluded_names = parse_names(metadata.exclude_columns)
    if data.columns is None and has_column(reference, task.time_column):
        excluded_names.append(str(task.time_column))
    options = {
        "seed": settings.seed,
        "toys": settings.toys,
        "row_dependence": settings.row_dependence,
        "columns": data.columns,
        "exclude_columns": excluded_names,
        "categorical_columns": metadata.categorical_columns,
        "missing_values": metadata.missing_values,
        "query": metadata.query,
        "periodic_columns": metadata.periodic_columns,
        "condition_on": metadata.condition_on,
        "reference_weights": metadata.reference_weights,
        "reference_groups": metadata.reference_groups,
        "inspected_groups": metadata.inspected_groups,
    }
    schedule: dict[str, Any] = {"alarm": task.alarm, "horizon": task.horizon, "memory": task.memory}
    return Monitor(reference, device=_get_device(job), **schedule, **options), options


def _restore_state(job: JobContext, settings: dict[str, Any]) -> RunState:
    """Return the saved state if it has these settings, and else a new one, if that is allowed."""
    directory = job.output_directory
    restore_interrupted_write(directory)
    if not (directory / STATE_FILE).is_file():
        validate_output_paths(directory, [MONITOR_FILE, TIMELINE_FILE, FIGURE_FILE], job.overwrite)
        validate_output_paths(directory, [] if job.overwrite else [REPORT_DIRECTORY], False)
        return RunState(settings)
    state = RunState.read_file(directory)
    changed_keys = [key for key, value in settings.items() if state.settings.get(key) != value]
    if not changed_keys:
        return state
    if state.timeline and not job.overwrite:
        key = changed_keys[0]
        change = f"{key}={state.settings.get(key)}, not {key}={settings[key]}"
        change = "other reference rows" if key == "reference" else change
        raise InputError(
            f"The monitor in {directory} was started with {change}. Restore that, choose another "
            "output, or start again with overwrite=True."
        )
    for row in state.timeline:
        if row.alarm:
            (directory / _format_report_path(row.batch)).unlink(missing_ok=True)
    return RunState(settings)


def _load_monitor(job: JobContext, state: RunState) -> Monitor:
    path = job.output_directory / MONITOR_FILE
    monitor = Monitor.load(path, device=_get_device(job))
    if monitor.batches != len(state.timeline):
        raise InputError(
            f"{path} has tested {monitor.batches:,} batches, but {STATE_FILE} lists "
            f"{len(state.timeline):,}. Restore both files, or choose another output."
        )
    return monitor


def _iterate_batches(task: MonitorTask, data: Files, state: RunState) -> Iterator[PendingBatch]:
    if task.time_column is None:
        return iterate_file_batches(data.inspected, state.receipts)
    table = load_table(data.inspected, "inspected", parse_names(data.metadata.missing_values))
    table = apply_query(table, data.metadata.query)
    return iterate_period_batches(table, task.time_column, task.period, state.receipts)


def _test_batches(
    job: JobContext, monitor: Monitor, state: RunState, batches: Iterator[PendingBatch]
) -> list[str]:
    """Test and save. Return the errors of invalid batches, which the next run tries again."""
    errors, next_save_time = [], 0.0
    try:
        state.write_files(monitor, job.output_directory)
        for batch in batches:
            try:
                check = monitor.test(batch.get_data())
            except InputError as error:
                errors.append(str(error))
                continue
            row = _describe_check(check, batch.name, job.output_directory)
            state.add_row(row, batch.receipt)
            job.tracker.log_metrics(_select_metrics(row), row.batch)
            if (start_time := time.monotonic()) >= next_save_time:
                state.write_files(monitor, job.output_directory)
                next_save_time = start_time + (time.monotonic() - start_time) / MAX_SAVING_SHARE
    finally:
        if monitor.batches == len(state.receipts):  # not after an interrupt between the two
            state.write_files(monitor, job.output_directory)
    return errors


def _select_metrics(row: TimelineRow) -> dict[str, float]:
    return {name: value for name in METRIC_NAMES if (value := getattr(row, name)) is not None}


def _format_report_path(batch_index: int) -> str:
    return f"{REPORT_DIRECTORY}/batch_{batch_index}.html"


def _describe_check(check: Check, name: str, directory: Path) -> TimelineRow:
    """Return the timeline's row and, after an alarm, write the report."""
    (index,), finding, report = check.batch_indices, "", ""
    described = check.most_significant if check.alarm else check
    if described.alarm or described.p_value <= HINT_LEVEL:
        leading_indices = list_findings(described.result)[:1]
        finding = "".join(format_component(described.result, index) for index in leading_indices)
    if check.alarm:
        report = _format_report_path(index)
        described.result.report(directory / report, overwrite=True)
    row = TimelineRow(
        index,
        name,
        check.n_inspected,
        check.p_value,
        check.z,
        check.threshold,
        check.alarm,
        finding,
        report,
    )
    if not check.windows:
        return row
    window = min(check.windows, key=lambda window: window.p_value / window.threshold)
    return replace(
        row,
        window_batches=len(window.batch_indices),
        window_p_value=window.p_value,
        window_z=window.z,
        window_threshold=window.threshold,
    )


def _summarise_run(state: RunState, previous_count: int, directory: Path) -> list[str]:
    timeline, alarms = state.timeline, state.recent_alarms
    lines = [
        f"New batches: {len(timeline) - previous_count:,}, of {len(timeline):,} in all. Alarms: "
        f"{sum(row.alarm for row in timeline[previous_count:]):,}, of "
        f"{sum(row.alarm for row in timeline):,} in all."
    ]
    for row in alarms[:MAX_LISTED_COUNT]:
        is_single = row.p_value <= row.threshold
        scope = "" if is_single else f", over the last {row.window_batches} batches"
        z_score = row.z if is_single else row.window_z
        lines.append(f"Alarm at {row.name}{scope}: Z = {z_score:.2f}. {row.finding}".strip())
    lines += [f"Report: {directory / row.report}" for row in alarms[:1]]
    return [*lines, f"Result: {directory / TIMELINE_FILE}", f"Figure: {directory / FIGURE_FILE}"]


def _summarise_errors(errors: list[str]) -> str:
    summary = f"Invalid batches, not tested: {len(errors):,}. The next run tries them again."
    return "\n".join([summary, *list(dict.fromkeys(errors))[:MAX_LISTED_COUNT]])
