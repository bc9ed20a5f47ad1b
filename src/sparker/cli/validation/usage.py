"""Reject a valid key that the selected task, data, encoder or model does not read.

Each task lists its `accepted_keys`. The restrictions here narrow that list.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hydra.types import RunMode
from omegaconf import DictConfig

from sparker.cli.plugins import parse_plugin_names
from sparker.cli.validation.job_config import SAMPLE_KEYS, JobConfig, has_key_prefix
from sparker.core.config import AnnealingConfig, MixtureConfig
from sparker.core.config.models import BaselineConfig
from sparker.core.config.tasks import (
    DEVICE_KEYS,
    METADATA_KEYS,
    SIGNAL_METADATA_KEYS,
    TASKS,
    TRAINER_KEYS,
)
from sparker.core.errors import InputError
from sparker.models.registry import get_config_classes

MIN_DISCOVERY_TOYS = 99
"""With fewer toys, p cannot reach 0.01."""
PROCESS_KEYS = ("trainer.devices", "trainer.num_nodes")
PER_JOB_KEYS = (
    *SAMPLE_KEYS,
    *PROCESS_KEYS,
    *SIGNAL_METADATA_KEYS,
    *("model", "encoder", "data.fresh_toys", "expected_uncertainty", "row_dependence"),
)
"""A job that skipped one of these would not be the requested test, so every job must read them.
Any other key needs to take effect in only one job of a sweep."""


class Restriction(NamedTuple):
    """Keys that have no effect under a condition, and the change that would give them one."""

    keys: Sequence[str]
    condition: str
    alternative: str = ""

    def create_error(self, key: str) -> InputError:
        """Build the error that rejects one of the keys."""
        remedy = f"{self.alternative}, or drop" if self.alternative else "Drop"
        return InputError(f"{key} has no effect {self.condition}. {remedy} {key}=.")


def validate_usage(jobs: list[JobConfig]) -> None:
    """Raise InputError for a key that the user has set and the jobs do not read."""
    unused_by_job = [find_unused_keys(job) for job in jobs]
    used_keys = {
        key
        for job, unused in zip(jobs, unused_by_job, strict=True)
        for key in job.explicit_keys
        if key not in unused
    }
    for job, unused in zip(jobs, unused_by_job, strict=True):
        for key, restriction in unused.items():
            if key not in used_keys or job.get_canonical_key(key) in PER_JOB_KEYS:
                raise restriction.create_error(key)


def validate_plugins(jobs: list[JobConfig]) -> None:
    """Raise InputError if the jobs differ in `plugins`. They share a process and its registry."""
    name_lists = [parse_plugin_names(job.get_value("plugins")) for job in jobs]
    for names in name_lists:
        if names != name_lists[0]:
            raise InputError(
                f"plugins must be the same in every job of a sweep, got {name_lists[0]} and "
                f"{names}. List all modules on the command line, as in plugins=[A,B]."
            )


def validate_hydra_usage(config: DictConfig) -> None:
    """Raise InputError for Hydra's sweep options in a single run, and for hydra.run.dir."""
    hydra = config.hydra
    is_sweep = hydra.mode == RunMode.MULTIRUN
    keys = [argument.lstrip("+").partition("=")[0] for argument in hydra.overrides.hydra]
    if hydra.run.dir != "." and (is_sweep or hydra.output_subdir is None):
        raise Restriction([], "on the output files", "Use output=").create_error("hydra.run.dir")
    if is_sweep:
        return
    groups = ("hydra/launcher", "hydra/sweeper")
    unused = [group for group in groups if hydra.runtime.choices.get(group) != "basic"]
    unused += [key for key in keys if has_key_prefix(key, ["hydra.sweep", "hydra.sweeper"])]
    unused += ["hydra.sweeper.params"] if hydra.sweeper.get("params") else []
    if unused:
        raise Restriction(unused, "in a single run", "Add -m").create_error(unused[0])


def find_unused_keys(job: JobConfig) -> dict[str, Restriction]:
    """Map each key that the user has set and the job does not read to the reason."""
    restrictions = [
        *_iterate_task_restrictions(job),
        *_iterate_data_restrictions(job),
        *_iterate_null_restrictions(job),
        *_iterate_encoder_restrictions(job),
        *_iterate_model_restrictions(job),
        *_iterate_table_restrictions(job),
        *_iterate_exit_code_restrictions(job),
    ]
    unused = {}
    for key in job.explicit_keys:
        names = key, job.get_canonical_key(key)
        if applicable := [rule for rule in restrictions if any(n in rule.keys for n in names)]:
            unused[key] = applicable[0]
        elif restriction := _find_link_restriction(job, key):
            unused[key] = restriction
    return unused


def _iterate_task_restrictions(job: JobConfig) -> Iterator[Restriction]:
    condition = f"with task={job.task_class.name}"
    for key in map(job.get_canonical_key, job.explicit_keys):
        if has_key_prefix(key, job.task_class.accepted_keys):
            continue
        if key in PROCESS_KEYS:
            yield Restriction([key], condition, "Run it as a sweep with a launcher")
        else:
            tasks = [task.name for task in TASKS if has_key_prefix(key, task.accepted_keys)]
            yield Restriction([key], condition, f"Use task={tasks[0]}" if tasks else "")
    if job.task_class.name == "pretrain":
        sample_sizes = ("data.reference", "data.background", "data.signal")
        yield Restriction((*sample_sizes, "encoder.checkpoint"), condition, "Use task=test")
    if job.task_class.name == "limit" and not job.has_encoder:
        yield Restriction(DEVICE_KEYS, f"{condition} and no encoder")
    if not job.values["signal"]:
        yield Restriction(SIGNAL_METADATA_KEYS, "without signal", "Add signal=FILE")
    if job.get_value("task.time_column") is None:
        yield Restriction(["task.period"], "without task.time_column", "Add task.time_column=")
    if "pool" not in job.task_class.accepted_keys:
        yield Restriction(["data.fresh_toys"], condition, "Use task=test or task=power")


def _iterate_data_restrictions(job: JobConfig) -> Iterator[Restriction]:
    if job.is_example:
        keys = [key for key in SAMPLE_KEYS if key != "columns"]
        yield Restriction(keys, "on the built-in example", "Add reference=FILE inspected=FILE")
    is_latent_signals = (
        job.values.get("data._target_") == "sparker.data.latent_signals.LatentSignals"
    )
    if is_latent_signals and job.get_value("data.anomaly") == "unrelated":
        yield Restriction(["data.size", "data.active"], "with data.anomaly=unrelated")


def _find_link_restriction(job: JobConfig, key: str) -> Restriction | None:
    """A datamodule receives a top-level key only through an interpolation in its config."""
    if key == "datasets":
        # One command line may loop over all tables, of which only some read a data set.
        is_read = job.is_interpolated(key) or bool(job.choices["table"])
        return None if is_read else Restriction([key], "unless data.root is derived from it")
    if key not in SAMPLE_KEYS or job.is_interpolated(key):
        return None
    if key == "signal" and "data.inspected" in job.values:
        return None  # a second datamodule receives it as data.inspected
    if f"data.{key}" in job.values and job.get_canonical_key(f"data.{key}") == key:
        return Restriction([key], f"because data.{key} replaces it", f"Drop data.{key}=")
    condition = f"with data={job.choices['data']}, which provides the samples"
    return Restriction([key], condition, "Use reference=FILE inspected=FILE instead")


def _iterate_null_restrictions(job: JobConfig) -> Iterator[Restriction]:
    """Fresh toys are independent, unweighted rows from the nominal distribution."""
    if job.values["expected"] is None:
        yield Restriction(["expected_uncertainty"], "without expected", "Add expected=")
    source = next((key for key in ("data.fresh_toys", "data.pool") if job.get_value(key)), None)
    if source is None or "pool" not in job.task_class.accepted_keys:
        return
    keys = [*METADATA_KEYS]
    if job.get_value("expected_uncertainty"):
        keys.append("expected_uncertainty")
    if job.task_class.name == "power":  # its trials share the toys, and skip Engine.test_samples
        keys.append("row_dependence")
    yield Restriction(keys, "with fresh toys", f"Drop {job.get_canonical_key(source)}=")


def _iterate_encoder_restrictions(job: JobConfig) -> Iterator[Restriction]:
    if not job.has_encoder:
        keys = ["embedding.precision", "embedding.batch_size"]
        yield Restriction(keys, "without an encoder", "Select one with encoder=")
    if job.get_value("encoder.checkpoint") and job.task_class.name != "pretrain":
        keys = ["encoder.steps", "encoder.learning_rate"]
        yield Restriction(keys, "on trained weights", "Drop encoder.checkpoint=")


def _iterate_model_restrictions(job: JobConfig) -> Iterator[Restriction]:
    """task=rows and task=surface use only a model's row scores; power studies only its p-value."""
    task, model = job.task_class.name, job.values["model.name"]
    if task in ("power", "sensitivity") and job.model_class is MixtureConfig:
        keys = [key for key in job.values if key.startswith("model.") and key != "model.name"]
        yield Restriction(
            keys, f"on the p-value of model=default in task={task}", "Use model=paper"
        )
    if not issubclass(job.model_class, AnnealingConfig):
        yield Restriction(["trainer.checkpoint_seconds"], f"with model={model}", "Use model=paper")
    if job.model_class.has_row_scores and not issubclass(job.model_class, MixtureConfig):
        yield Restriction(TRAINER_KEYS, f"with model={model}, which trains no ensemble")
    if task not in ("rows", "surface"):
        return
    condition = f"on the row scores of model={model} in task={task}"
    if issubclass(job.model_class, AnnealingConfig):
        yield Restriction(["model.records"], condition)
    elif not job.model_class.has_row_scores:
        condition = f"in task={task}, because model={model} does not score rows"
        names = [name for name, config in get_config_classes().items() if config.has_row_scores]
        alternative = f"Use {', '.join(names)}"
        yield Restriction(["model"], condition, alternative)
    elif task == "rows" and issubclass(job.model_class, BaselineConfig):
        # A built-in outlier score is fitted on the reference alone, on the CPU in 64 bits.
        keys = ["expected", "trainer.precision"] + ([] if job.has_encoder else [*DEVICE_KEYS])
        yield Restriction(keys, condition)


def _iterate_table_restrictions(job: JobConfig) -> Iterator[Restriction]:
    if not job.is_sweep:
        keys = [key for key in job.values if has_key_prefix(key, ["table"])]
        yield Restriction(keys, "in a single run", "Add -m")
    across = job.values["table.across"]
    if across not in (override.get_key_element() for override in job.overrides):
        yield Restriction(["table.across"], f"because {across} is not swept", f"Add {across}=A,B")


def _iterate_exit_code_restrictions(job: JobConfig) -> Iterator[Restriction]:
    keys = ["fail_on_discovery"]
    if job.is_sweep:
        yield Restriction(keys, "in a sweep", "Read p_value in each result.json")
    if any(job.values[key] != 1 for key in PROCESS_KEYS):
        yield Restriction(keys, "with several processes", "Read p_value in result.json")
    toys, adds_toys = job.values["toys"], job.task_class.name == "monitor"
    if isinstance(toys, int) and toys < MIN_DISCOVERY_TOYS and not adds_toys:
        yield Restriction(keys, f"with toys={toys}", f"Use toys={MIN_DISCOVERY_TOYS} or more")
