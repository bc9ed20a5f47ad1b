"""The command's datamodules, for a user's own script."""

import hydra
from hydra.core.global_hydra import GlobalHydra
from omegaconf import OmegaConf

from sparker.cli import job
from sparker.cli.config import build_settings
from sparker.cli.encoder_lists import register_encoder_lists
from sparker.cli.errors import USER_ERRORS, format_error
from sparker.cli.main import quote_path, register_plugins
from sparker.cli.validation import validate_overrides
from sparker.core.errors import InputError
from sparker.core.paths import CONFIG_DIRECTORY
from sparker.data.module import SamplesModule

UNRELATED_KEYS = ("model", "task", "toys", "logger", "callbacks", "output", "table")


def build_datamodule(*overrides: str) -> SamplesModule:
    """Return the datamodule that the command would use with `overrides`, with its encoder.

    For example: ``build_datamodule("experiment=cifar5m", "data.root=data/cifar5m", "seed=1")``.
    """
    for override in overrides:
        if override.lstrip("+~").partition("=")[0].partition(".")[0] in UNRELATED_KEYS:
            raise InputError(f"{override} has no effect on a datamodule. Drop it.")
    arguments = [
        quote_path(register_encoder_lists(override), is_sweep=False) for override in overrides
    ]
    callers_hydra = GlobalHydra.instance().hydra  # the caller may be a Hydra application too
    GlobalHydra.instance().clear()
    try:
        validate_overrides(arguments)
        register_plugins()
        with hydra.initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
            config = hydra.compose("config", arguments)
        OmegaConf.resolve(config)
        settings, data = build_settings(config), job.build_datamodule(config)
    except USER_ERRORS as error:
        raise InputError(format_error(error)) from None
    finally:
        GlobalHydra.instance().hydra = callers_hydra
    data.seed, data.expected = settings.seed, settings.expected
    return data
