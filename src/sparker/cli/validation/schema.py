"""Reject keys that the dataclasses do not declare, and values that the code would skip."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass

from omegaconf import DictConfig, OmegaConf

from sparker.cli.validation.job_config import JobConfig
from sparker.core.config.tasks import FILE_KEYS, WEIGHT_AND_GROUP_KEYS
from sparker.core.errors import InputError, format_names
from sparker.models.registry import get_config_classes

HYDRA_NODES = ("hydra", "hydra.env")
"""Hydra adds these itself, outside any dataclass."""
NON_EMPTY_KEYS = (
    *FILE_KEYS,
    *WEIGHT_AND_GROUP_KEYS,
    *("columns", "condition_on", "signal_weights", "signal_groups"),
    *("embedding.cache", "encoder.checkpoint"),
)
"""For these keys an empty value, as from an unset shell variable, does not mean "none"."""


def validate_schema(job: JobConfig) -> None:
    """Raise InputError for an unknown key, a wrong name, a missing target or an empty value."""
    for key, known_names in _iterate_unknown_keys(job.config, ""):
        if key not in HYDRA_NODES and not job.is_interpolated(key):
            raise create_unknown_key_error(key, known_names if "." in key else [])
    _validate_names(job)
    _validate_has_targets(job)
    _validate_non_empty(job)


def create_unknown_key_error(key: str, known_names: list[str]) -> InputError:
    """Build the error for an unknown key, given the names that its section has."""
    section = key.rpartition(".")[0]
    hint = f"{section} has {format_names(known_names, 12)}" if known_names else "see sparker --help"
    return InputError(f"{key} is not a known key ({hint}). Correct it, or drop it.")


def _iterate_unknown_keys(node: DictConfig, prefix: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each key that + or ++ has added to a dataclass node, with the declared names."""
    schema = OmegaConf.get_type(node)
    known_names = [field.name for field in fields(schema)] if is_dataclass(schema) else None
    for name, child in node.items_ex(resolve=False):
        if known_names is not None and name not in known_names:
            yield f"{prefix}{name!s}", known_names
        if isinstance(child, DictConfig) and child:
            yield from _iterate_unknown_keys(child, f"{prefix}{name!s}.")


def _validate_names(job: JobConfig) -> None:
    """The dataclass selects the code, so another `name` would only mislabel the result."""
    is_consistent = {
        "model": get_config_classes().get(job.values["model.name"]) is job.model_class,
        "task": job.values["task.name"] == job.task_class.name,
    }
    for group in (group for group in is_consistent if not is_consistent[group]):
        name = job.values[f"{group}.name"]
        raise InputError(
            f"{group}.name={name} does not select a {group}. Use {group}={name}, "
            f"or start the config file with defaults: [{name}, _self_]."
        )


def _validate_has_targets(job: JobConfig) -> None:
    for key, node in job.target_nodes.items():
        if isinstance(node, dict) and "_target_" in node:
            continue
        subject = f"{key}.{next(iter(node))}" if node and isinstance(node, dict) else key
        raise InputError(
            f"{subject} has no effect without {key}._target_. "
            f"Select an option with {key.partition('.')[0]}=, or drop the key."
        )


def _validate_non_empty(job: JobConfig) -> None:
    for key, value in job.values.items():
        if job.get_canonical_key(key) not in NON_EMPTY_KEYS or value is None or value:
            continue
        is_column_index = value == 0 and job.reads_files
        if not is_column_index:
            raise InputError(f"{key}={value!r} is empty. Give a value, or drop {key}=.")
