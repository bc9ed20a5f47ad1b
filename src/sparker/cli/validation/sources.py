"""Reject a config file that Hydra would skip, or whose selection another file would replace."""

from pathlib import Path

from hydra.core.config_loader import ConfigLoader
from hydra.types import RunMode
from omegaconf import OmegaConf

from sparker.cli.validation.job_config import JobConfig
from sparker.cli.validation.overrides import GROUPS
from sparker.core.config.tasks import PRESET_GROUPS
from sparker.core.errors import InputError


def validate_sources(job: JobConfig, loader: ConfigLoader) -> None:
    """Raise InputError for a list in a defaults list, a shadowed file or conflicting presets."""
    _validate_single_options(job)
    _validate_not_shadowed(job)
    for group in ("experiment", "case"):
        if job.choices[group]:
            _validate_preset_data(job, group, loader)


def _validate_single_options(job: JobConfig) -> None:
    """Hydra records no choice for a group that has a list of options, or that is deleted."""
    for group in GROUPS:
        is_disabled_logger = group == "logger" and job.config.logger is None
        if group not in job.choices and not is_disabled_logger:
            raise InputError(
                f"A defaults list gives {group} a list of options. "
                f"Give it one, or sweep over several with -m {group}=A,B."
            )


def _validate_not_shadowed(job: JobConfig) -> None:
    """Hydra searches the package first, so it never reads a user's file of the same name."""
    names = [f"{group}/{option}" for group, option in job.choices.items() if option]
    for directory in job.get_directories(packaged=False):
        for name in (job.config.hydra.job.config_name, *names):
            user_path, packaged_path = directory / _add_suffix(name), _find_packaged_file(job, name)
            if not (packaged_path and user_path.is_file()):
                continue
            if user_path.read_bytes() != packaged_path.read_bytes():
                raise InputError(
                    f"{user_path} has no effect, because the packaged {_add_suffix(name)} is "
                    "found first. Rename the file, and select it by its new name."
                )


def _validate_preset_data(job: JobConfig, group: str, loader: ConfigLoader) -> None:
    """Reject an experiment or a case whose data another preset, or data=, has replaced."""
    option = job.choices[group]
    competitors = [name for name in PRESET_GROUPS if name != group and job.choices[name]]
    if "data" in job.overridden_keys:
        if not _find_packaged_file(job, f"{group}/{option}"):
            return  # a user's preset may set other keys, so data= may replace its data
        competitors = ["data"]
    if competitors and _get_preset_data(job, group, loader) not in (None, job.choices["data"]):
        raise InputError(
            f"{group}={option} has no effect on the data, because "
            f"{competitors[0]}={job.choices[competitors[0]]} replaces them. Drop one of the two."
        )


def _get_preset_data(job: JobConfig, group: str, loader: ConfigLoader) -> str | None:
    """Return the option of `data` that the preset selects when it is given alone."""
    hydra_overrides = OmegaConf.to_container(job.config.hydra.overrides.hydra)
    arguments = [*map(str, hydra_overrides or ()), f"{group}={job.choices[group]}"]
    defaults = loader.compute_defaults_list(
        job.config.hydra.job.config_name, arguments, RunMode.RUN
    )
    return defaults.overrides.override_choices.get("data")


def _find_packaged_file(job: JobConfig, name: str) -> Path | None:
    paths = (directory / _add_suffix(name) for directory in job.get_directories(packaged=True))
    return next((path for path in paths if path.is_file()), None)


def _add_suffix(name: str) -> str:
    return name.removesuffix(".yaml") + ".yaml"
