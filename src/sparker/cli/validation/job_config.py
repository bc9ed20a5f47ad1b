"""The composed config of each job, and which of its keys the user has set."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, cast

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import InterpolationResolutionError

from sparker.cli.config import (
    CSV_LOGGER_TARGET,
    FILES_TARGET,
    IDENTITY_TARGET,
    CommandConfig,
    is_example_run,
)
from sparker.cli.tracking.configs import list_logger_configs
from sparker.cli.validation.overrides import iterate_assignments
from sparker.core.config import MixtureConfig, StatisticConfig
from sparker.core.config.tasks import COLUMN_KEYS, FILE_KEYS, METADATA_KEYS, Task

SAMPLE_KEYS = (*FILE_KEYS, *METADATA_KEYS, *COLUMN_KEYS, "columns")
SECTIONS = ("data", "encoder", "logger", "model", "task", "trainer", "embedding", "table")
SELECTOR_KEYS = {
    "data._target_": "data",
    "encoder._target_": "encoder",
    "logger._target_": "logger",
    "model.name": "model",
}
"""The key that identifies the selected option of each group."""
GROUP_DEFAULTS = {
    "data._target_": FILES_TARGET,
    "encoder._target_": IDENTITY_TARGET,
    "logger._target_": CSV_LOGGER_TARGET,
    "model.name": MixtureConfig.name,
    "data.fresh_toys": False,
    "encoder.checkpoint": None,
}
PACKAGE_PROVIDERS = ("main", "sparker")
"""Hydra's names for the directories `conf` and `experiments`."""


@dataclass(frozen=True)
class JobConfig:
    """One job's config, including the node `hydra`, and the overrides that it was composed from."""

    config: DictConfig
    overrides: list[Override]
    is_sweep: bool

    @cached_property
    def values(self) -> dict[str, Any]:
        """The unresolved value of each top-level key, and of each key of a section."""
        return flatten_sections(cast(dict[str, Any], OmegaConf.to_container(self.config)))

    @cached_property
    def choices(self) -> dict[str, str | None]:
        """The selected option of each config group."""
        return dict(self.config.hydra.runtime.choices)

    @cached_property
    def task_class(self) -> type[Task]:
        """The dataclass of the selected task."""
        return cast(type[Task], OmegaConf.get_type(self.config, "task"))

    @cached_property
    def model_class(self) -> type[StatisticConfig]:
        """The dataclass of the selected model."""
        return cast(type[StatisticConfig], OmegaConf.get_type(self.config, "model"))

    @cached_property
    def overridden_keys(self) -> set[str]:
        """The keys and groups that the overrides name."""
        return {key for override in self.overrides for key, _ in iterate_assignments(override)}

    @cached_property
    def explicit_keys(self) -> list[str]:
        """The keys that the user has set, on the command line or in a config file."""
        # A plugin's config class may have required fields, so it is not instantiated.
        model_defaults = OmegaConf.to_container(OmegaConf.structured(self.model_class))
        sections = asdict(CommandConfig(task=self.task_class())) | {"model": model_defaults}
        defaults = flatten_sections(sections) | GROUP_DEFAULTS
        presets = [group for group in ("experiment", "case") if self.choices.get(group)]
        keys = (key for key in self.values if self._is_explicit(key, defaults))
        return presets + [SELECTOR_KEYS.get(key, key) for key in keys]

    @cached_property
    def target_nodes(self) -> dict[str, Any]:
        """By dotted key, the nodes whose keys are the arguments of the class in `_target_`."""
        values = cast(dict[str, Any], OmegaConf.to_container(self.config))
        callbacks = {f"callbacks.{name}": node for name, node in values["callbacks"].items()}
        nodes = {group: values[group] for group in ("data", "encoder")}
        return nodes | list_logger_configs(values["logger"]) | callbacks

    @cached_property
    def is_example(self) -> bool:
        """Whether the built-in example provides the samples."""
        try:
            return is_example_run(self.config)
        except InterpolationResolutionError:  # such as ${hydra:job.num}, before the job starts
            return False

    @property
    def reads_files(self) -> bool:
        """Whether the user's files provide the samples."""
        return self.values.get("data._target_") == FILES_TARGET and not self.is_example

    @property
    def has_encoder(self) -> bool:
        """Whether the encoder is other than the identity."""
        return self.values.get("encoder._target_") != IDENTITY_TARGET

    def get_value(self, key: str) -> Any:
        """Return the resolved value, or None if the key is absent or cannot be resolved yet."""
        return OmegaConf.select(self.config, key, throw_on_resolution_failure=False)

    def get_canonical_key(self, key: str) -> str:
        """Map a key such as data.pool to the top-level key that it stands for."""
        aliases = SAMPLE_KEYS if self.values.get("data._target_") == FILES_TARGET else ("columns",)
        name = key.removeprefix("data.")
        return name if name in aliases else key

    def is_interpolated(self, key: str) -> bool:
        """Return whether another value refers to the key, or to one of its subkeys."""
        text = str(self.values)
        return f"${{{key}}}" in text or f"${{{key}." in text

    def get_directories(self, *, packaged: bool) -> list[Path]:
        """Return the package's config directories, or the user's, in search order."""
        return [
            Path(source.path)
            for source in self.config.hydra.runtime.config_sources
            if source.schema == "file" and (source.provider in PACKAGE_PROVIDERS) == packaged
        ]

    def _is_explicit(self, key: str, defaults: dict[str, Any]) -> bool:
        """Overriding a key with its default counts, unless that default is null, false or 0."""
        value, canonical_key = self.values[key], self.get_canonical_key(key)
        is_overridden = any(has_key_prefix(name, [key]) for name in self.overridden_keys)
        if canonical_key not in defaults:  # a constructor argument, or a user's variable
            return is_overridden and "." in key
        if is_overridden:
            return bool(value) or value != defaults[canonical_key]
        is_derived = value == f"${{{canonical_key}}}" or str(value).startswith("${data.")
        return value != defaults[canonical_key] and not is_derived


def has_key_prefix(key: str, prefixes: Iterable[str]) -> bool:
    """Return whether the key is one of the prefixes, or a subkey of one.

    >>> has_key_prefix("model.l2", ["model"])
    True
    >>> has_key_prefix("trainer.devices", ["trainer.device"])
    False
    """
    return any(key == prefix or key.startswith(f"{prefix}.") for prefix in prefixes)


def flatten_sections(config: dict[str, Any]) -> dict[str, Any]:
    """Replace each section by its dotted keys, and omit the node `hydra`."""
    values: dict[str, Any] = {}
    for key, value in config.items():
        if key in SECTIONS and isinstance(value, dict):
            values |= {f"{key}.{name}": child for name, child in value.items()}
        elif key not in (*SECTIONS, "hydra"):
            values[key] = value
    return values


def compose_jobs(config: DictConfig, loader: ConfigLoader) -> Iterator[JobConfig]:
    """Yield the config of a single run, or that of every job of a sweep."""
    parser = OverridesParser.create(config_loader=loader)
    arguments = cast(list[str], OmegaConf.to_container(config.hydra.overrides.task))
    if config.hydra.mode != RunMode.MULTIRUN:
        yield JobConfig(config, parser.parse_overrides(arguments), is_sweep=False)
        return
    parameters = config.hydra.sweeper.get("params") or {}
    arguments = [f"{key}={value}" for key, value in parameters.items()] + arguments
    for job_arguments in _expand_sweep(parser.parse_overrides(arguments)):
        job_config = loader.load_sweep_config(config, job_arguments)
        yield JobConfig(job_config, parser.parse_overrides(job_arguments), is_sweep=True)


def _expand_sweep(overrides: list[Override]) -> list[list[str]]:
    """Return the arguments of each job. The command line replaces the sweeper's parameters."""
    axes = {}
    for override in overrides:
        key = override.get_key_element()
        if not override.is_sweep_override():
            axes[key] = [str(override.input_line)]
        elif override.is_discrete_sweep():  # only a sweeper plugin can enumerate an interval
            axes[key] = [f"{key}={value}" for value in override.sweep_string_iterator()]
    return [list(arguments) for arguments in product(*axes.values())]
