"""Load the finished jobs of a sweep as the cells of a table."""

import json
import math
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from sparker.cli.sweeps.cells import Cell, JobMetric
from sparker.core.atomic_io import STAGING_DIRECTORY, restore_interrupted_write
from sparker.core.config.tasks import TableSettings
from sparker.core.errors import InputError

Row = tuple[str, ...]
"""The values of the keys that label the rows."""


class Metric(NamedTuple):
    """The tabulated value: its key in a summary file, its axis label, and its name in a caption."""

    key: str
    label: str
    description: str


METRICS = {
    "power.json": Metric("power", "power", "Power"),
    "sensitivity.json": Metric("rows", "signal rows", "The signal rows for the target power"),
    "limit.json": Metric("rows", "upper limit", "The upper limit on the signal rows"),
    "rows.json": Metric("true_positive_rate", "true-positive rate", "The true-positive rate"),
    "result.json": Metric("p_value", "p", "The p-value"),
}
"""By the name of each task's summary file."""
UNLABELLED_KEYS = ("output", "datasets", "overwrite")
"""Jobs that differ only in these keys are the same cell."""


class NoFinishedJobs(InputError):
    """The directory contains no summary file of a job."""


@dataclass(frozen=True)
class Sweep:
    """The cells by row and column, in job order. Without a `column_key` there is one column."""

    metric: Metric
    settings: TableSettings
    row_keys: list[str]
    column_key: str
    cells: dict[tuple[Row, str], Cell]

    @classmethod
    def from_directory(cls, directory: Path, excluded_directories: Collection[Path] = ()) -> Self:
        """Load every job under `directory`, except those in `excluded_directories`."""
        paths = _find_summary_paths(directory, excluded_directories)
        metric = METRICS[paths[0].name]
        jobs = [_read_job(path, metric.key) for path in paths]
        positions = [job.summary["settings"].get("sweep", {}) for job in jobs]
        settings = TableSettings(**positions[0].get("table", {}))
        job_values = [_normalise_values(position.get("overrides", {})) for position in positions]
        row_keys, column_key = _select_axis_keys(job_values, settings)
        cells: dict[tuple[Row, str], Cell] = {}
        seen_jobs = set()
        for path, job, values in zip(paths, jobs, job_values, strict=True):
            labels = tuple(values.get(key, "") for key in row_keys), values.get(column_key, "")
            if (labels, values.get("seed")) in seen_jobs:
                raise InputError(f"{path} duplicates another job. Give the output= of one sweep.")
            seen_jobs.add((labels, values.get("seed")))
            cells.setdefault(labels, Cell([])).jobs.append(job)
        return cls(metric, settings, row_keys, column_key, cells)

    @property
    def keys(self) -> list[str]:
        """The keys that distinguish the cells."""
        return [*self.row_keys, self.column_key] if self.column_key else self.row_keys

    @property
    def rows(self) -> list[Row]:
        """The values of `row_keys`."""
        return list(dict.fromkeys(row for row, _ in self.cells))

    @property
    def columns(self) -> list[str]:
        """The values of `column_key`."""
        return list(dict.fromkeys(column for _, column in self.cells))

    @property
    def total_minutes(self) -> float:
        """The run time of the trials, summed over the jobs."""
        jobs = (job for cell in self.cells.values() for job in cell.jobs)
        return math.fsum(job.summary.get("seconds", 0) for job in jobs) / 60

    def format_column_label(self, column: str) -> str:
        """Return the key with its value, or the metric for a single column."""
        return f"{self.column_key}={column}" if self.column_key else self.metric.label

    def get_paper_value(self, row: Row, column: str) -> float | None:
        """Return the paper's value for a cell, if the table's config has one."""
        return self.settings.paper.get(" ".join(row), {}).get(column)


def _find_summary_paths(root: Path, excluded_directories: Collection[Path]) -> list[Path]:
    """Return the summary files in job order. They must all belong to the same task."""
    paths = []
    for directory in _list_directories(root):
        restore_interrupted_write(directory)
        if directory not in excluded_directories:
            paths += [directory / name for name in METRICS if (directory / name).is_file()]
    file_names = [name for name in METRICS if any(path.name == name for path in paths)]
    if not file_names:
        raise NoFinishedJobs(f"{root} contains no finished job. Give the output= of one sweep.")
    if len(file_names) > 1:
        raise InputError(f"{root} mixes {' and '.join(file_names)}. Give the output= of one sweep.")
    return sorted(paths, key=_get_sort_key)


def _list_directories(root: Path) -> list[Path]:
    """List `root` and each readable directory under it once, following symbolic links.

    A listing of files would miss a job whose files an interrupted write has left in staging.
    """
    directories = []
    visited = set(root.resolve().parents)  # a link to an ancestor would add unrelated runs
    for parent, subdirectories, _ in os.walk(root, followlinks=True):
        if (resolved := Path(parent).resolve()) in visited:
            subdirectories.clear()
            continue
        visited.add(resolved)
        subdirectories[:] = sorted(set(subdirectories) - {STAGING_DIRECTORY})
        directories.append(Path(parent))
    return directories


def _get_sort_key(path: Path) -> list[tuple[int, str]]:
    """Order numeric path components by value, so that job 10 follows job 9."""
    return [(int(part) if part.isdecimal() else -1, part) for part in path.parts]


def _read_job(path: Path, metric_key: str) -> JobMetric:
    try:
        summary = json.loads(path.read_text(encoding="utf-8"))
        if isinstance(summary["settings"], dict):
            return JobMetric(summary[metric_key], summary.get("interval"), summary)
    except (ValueError, KeyError, TypeError):
        pass
    raise InputError(f"{path} is corrupt. Delete its directory, and run the job again.")


def _normalise_values(overrides: dict[str, str]) -> dict[str, str]:
    """Remove the quotes, and the capitals of booleans, that Hydra adds to override values."""
    booleans = {"True": "true", "False": "false"}
    return {
        key.lstrip("+"): booleans.get(value, value.strip("'")) for key, value in overrides.items()
    }


def _select_axis_keys(
    job_values: list[dict[str, str]], settings: TableSettings
) -> tuple[list[str], str]:
    """Return the keys that label the rows, and the key that labels the columns ("" if none)."""
    paper_keys = ("model", settings.across) if settings.paper else ()  # they index table.paper
    axis_keys = []
    for key in dict.fromkeys(key for values in job_values for key in values):
        is_swept = len({values.get(key) for values in job_values}) > 1
        if key in paper_keys or (is_swept and key not in (*UNLABELLED_KEYS, "seed")):
            axis_keys.append(key)
    column_key = settings.across or (axis_keys[-1] if len(axis_keys) > 1 else "")
    return [key for key in axis_keys if key != column_key], column_key
