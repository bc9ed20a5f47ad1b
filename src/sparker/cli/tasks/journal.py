"""The append-only log of finished trials, from which an interrupted task resumes."""

import json
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from sparker.cli.tasks.context import JobContext
from sparker.core.atomic_io import convert_write_errors, lock_path, write_files_atomically
from sparker.core.config.tasks import PowerTask
from sparker.core.errors import InputError
from sparker.core.progress import create_progress_bar
from sparker.inference.trials import draw_trial_seeds
from sparker.reporting.serialization import FORMAT_VERSION, write_json

JOURNAL_FILE = "trials.jsonl"
TrialRunner = Callable[[list[int]], Iterator[Any]]
"""Maps the seeds of trials to their results, which must be serialisable as JSON."""
TrialSummary = Callable[[list[Any]], dict[str, float]]
"""Maps the results so far to the metrics that are logged after a trial."""


class TrialJournal:
    """Runs the trials of a task, and appends each result to `JOURNAL_FILE`."""

    def __init__(self, job: JobContext, task: PowerTask) -> None:
        self.seeds = draw_trial_seeds(job.settings, task)
        self.job, self.task = job, task
        self.summary_path = job.output_directory / f"{task.name}.json"
        self.journal_path = job.output_directory / JOURNAL_FILE
        self.samples, self.fingerprint = job.start_task(task, [self.summary_path.name])
        self.results: list[Any] = []
        self.elapsed_seconds = 0.0

    def run_trials(self, runner: TrialRunner, summarise: TrialSummary) -> list[Any]:
        """Pass the seeds of the unfinished trials to `runner`, and return all results."""
        with lock_path(self.journal_path, wait=False):
            if self.journal_path.is_file():
                self._load_entries()
            for count in range(1, len(self.results) + 1):
                self.job.tracker.log_metrics(summarise(self.results[:count]), count - 1)
            self._run_remaining_trials(runner, summarise)
        return self.results

    def save_summary(self, values: dict[str, Any]) -> str:
        """Write the task's JSON file and delete the journal. Return the line to print."""
        settings = asdict(self.job.settings) | {"task": asdict(self.task)} | self.job.description
        summary = {
            "format_version": FORMAT_VERSION,
            **values,
            "seconds": round(self.elapsed_seconds, 2),
            "settings": settings,
            "fingerprint": self.fingerprint,
        }
        writers = {self.summary_path.name: lambda path: write_json(summary, path)}
        write_files_atomically(self.job.output_directory, writers, self.job.overwrite)
        self.journal_path.unlink(missing_ok=True)
        return f"Result: {self.summary_path}"

    def _load_entries(self) -> None:
        """Restore the results with this fingerprint, and truncate the journal after them."""
        content = self.journal_path.read_bytes()
        complete_lines = content[: content.rfind(b"\n") + 1]  # a kill may leave a partial line
        try:
            entries = [json.loads(line) for line in complete_lines.splitlines()]
            is_same_run = all(
                entry["of"] == [self.fingerprint, index] for index, entry in enumerate(entries)
            )
        except (ValueError, TypeError, KeyError):
            is_same_run = False
        if is_same_run:
            self.results = [entry["trial"] for entry in entries]
            self.elapsed_seconds = sum(entry["seconds"] for entry in entries)
        elif not self.job.overwrite:
            raise InputError(
                f"{self.journal_path} contains the trials of another run. Choose another output, "
                "or replace it with overwrite=True."
            )
        with convert_write_errors(self.job.output_directory), self.journal_path.open("r+b") as file:
            file.truncate(len(complete_lines) if is_same_run else 0)

    def _run_remaining_trials(self, runner: TrialRunner, summarise: TrialSummary) -> None:
        remaining_seeds = self.seeds[len(self.results) :]
        with create_progress_bar(len(remaining_seeds), "trials") as progress_bar:
            start_time = time.perf_counter()
            for result in runner(remaining_seeds):
                end_time = time.perf_counter()
                self._append_entry(result, end_time - start_time)
                self.job.tracker.log_metrics(summarise(self.results), len(self.results) - 1)
                start_time = end_time
                progress_bar.update()

    def _append_entry(self, result: Any, seconds: float) -> None:
        entry = {"of": [self.fingerprint, len(self.results)], "trial": result, "seconds": seconds}
        with (
            convert_write_errors(self.job.output_directory),
            self.journal_path.open("a", encoding="utf-8") as file,
        ):
            file.write(json.dumps(entry) + "\n")
        self.results.append(result)
        self.elapsed_seconds += seconds
