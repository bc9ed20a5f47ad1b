"""The argument of every task. A task logs to its tracker, and returns the lines to print."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback

from sparker.calibration.pooling import RowSampler
from sparker.cli.tasks.fingerprint import (
    PACKAGE_DIRECTORY,
    compute_fingerprint,
    compute_source_digest,
)
from sparker.cli.tracking.tracker import Tracker
from sparker.cli.training import TrainerFitRunner
from sparker.core.atomic_io import restore_interrupted_write, validate_output_paths
from sparker.core.checkpoints import CheckpointStore
from sparker.core.config import Settings
from sparker.core.config.tasks import PowerTask, Task
from sparker.core.digest import compute_digest
from sparker.core.runtime import Runtime
from sparker.data.module import SamplesModule
from sparker.data.sample_pair import SamplePair
from sparker.inference.engine import Engine

RESUME_DIRECTORY = "resume"


class JobAlreadyComplete(Exception):
    """An earlier run of the sweep has finished this job with the same fingerprint."""


@dataclass(frozen=True)
class JobContext:
    """The inputs and the output directory of a single run, or of one job of a sweep."""

    data: SamplesModule
    settings: Settings
    description: dict[str, Any]
    """Saved with the settings: `data`, `encoder` and, if there are any, `plugins` and `sweep`."""
    output_directory: Path
    overwrite: bool
    plugin_digests: tuple[bytes, ...]
    tracker: Tracker
    callbacks: list[Callback]

    @cached_property
    def checkpoints(self) -> CheckpointStore:
        """The states of the job's unfinished anneals."""
        digest = compute_digest(compute_source_digest(PACKAGE_DIRECTORY), *self.plugin_digests)
        interval = self.settings.trainer.checkpoint_seconds
        return CheckpointStore(self.output_directory / RESUME_DIRECTORY, interval, digest)

    def build_engine(
        self, row_sampler: RowSampler | None = None, uses_trainer: bool = False
    ) -> Engine:
        """Return an engine that resumes. With `uses_trainer`, a `Trainer` fits the sample."""
        trainer = self.settings.trainer
        runtime = replace(Runtime.from_settings(trainer), checkpoints=self.checkpoints)
        if uses_trainer:
            runner = TrainerFitRunner(
                trainer, runtime, self.callbacks, self.tracker, self.output_directory
            )
            runtime = replace(runtime, fit_runner=runner)
        return Engine(self.settings, row_sampler, runtime)

    def log_curves(self) -> None:
        """Log what the datamodule's `setup` has recorded, such as the loss of pretraining."""
        for name, curve in self.data.curves.items():
            for step, value in enumerate(curve):
                self.tracker.log_metrics({name: value}, step)

    @property
    def in_sweep(self) -> bool:
        """Whether the job belongs to a multirun."""
        return "sweep" in self.description

    def start_task(self, task: Task, file_names: Sequence[str]) -> tuple[SamplePair, str | None]:
        """Validate the output paths, and return the samples and, if resumable, the fingerprint.

        The last of `file_names` is the JSON file in which the task must save the fingerprint.

        Raises:
            JobAlreadyComplete: In a sweep, all files exist and have this fingerprint.
        """
        restore_interrupted_write(self.output_directory)
        has_summary = (self.output_directory / file_names[-1]).is_file()
        may_be_complete = self.in_sweep and not self.overwrite and has_summary
        if not may_be_complete:
            validate_output_paths(self.output_directory, file_names, self.overwrite)
        self.data.setup("predict")
        samples, fingerprint = self.data.samples(self.settings.seed), None
        if self.in_sweep or isinstance(task, PowerTask):
            data_config, encoder_config = self.description["data"], self.description["encoder"]
            settings = asdict(self.settings), asdict(task), data_config, encoder_config
            fingerprint = compute_fingerprint(samples, settings, self.plugin_digests)
        if may_be_complete and self._is_complete(file_names, fingerprint):
            raise JobAlreadyComplete
        validate_output_paths(self.output_directory, file_names, self.overwrite)
        self.log_curves()
        return samples, fingerprint

    def _is_complete(self, file_names: Sequence[str], fingerprint: str | None) -> bool:
        paths = [self.output_directory / name for name in file_names]
        try:
            summary = json.loads(paths[-1].read_bytes())
            saved_fingerprint = summary.get("fingerprint") or summary["settings"]["fingerprint"]
        except (ValueError, KeyError, TypeError, AttributeError):
            return False
        return saved_fingerprint == fingerprint and all(path.is_file() for path in paths)
