"""The key `plugins`: modules that register a user's statistics when they are imported."""

import importlib
from argparse import Namespace
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, QuotedString
from omegaconf import DictConfig, ListConfig, OmegaConf

from sparker.cli.imports import update_import_path
from sparker.core.config.tasks import PRESET_GROUPS
from sparker.core.digest import compute_digest
from sparker.core.errors import InputError, summarise_error


def parse_plugin_names(value: Any) -> list[str]:
    """Convert a value of `plugins` to a list of module names.

    >>> parse_plugin_names(None), parse_plugin_names("a"), parse_plugin_names(["a", "b.c"])
    ([], ['a'], ['a', 'b.c'])
    """
    if value is None:
        return []
    names = list(value) if isinstance(value, list | ListConfig) else [value]
    if not all(isinstance(name, str) and name and not name.startswith(".") for name in names):
        raise InputError(f"plugins={value!r} is invalid: it must be one or more module names.")
    return names


def find_plugin_names(arguments: Namespace) -> list[str]:
    """Read `plugins` from the parsed command line, or else from the config files that it selects.

    Hydra cannot provide the value: it composes `model=<name>` only once that name is registered.
    """
    overrides = OverridesParser.create().parse_overrides(arguments.overrides)
    for override in overrides:
        if override.key_or_group != "plugins":
            continue
        if override.is_sweep_override():
            raise InputError(
                f"{override.input_line} is not supported: plugins cannot be swept. "
                "Give a list, as in plugins=[A,B]."
            )
        return parse_plugin_names(override.value())
    names = []
    for path in _iterate_user_config_paths(arguments, overrides):
        if path.is_file() and isinstance(config := OmegaConf.load(path), DictConfig):
            names += parse_plugin_names(config.get("plugins"))
    return names


def import_plugins(names: list[str]) -> list[ModuleType]:
    """Import the modules from `sys.path` or the working directory, or raise InputError."""
    update_import_path(names)
    return [_import_plugin(name) for name in names]


@cache
def compute_plugin_digest(module: ModuleType) -> bytes:
    """Hash a module's file, or all Python files of a package.

    The result is cached, because a later edit does not change the code that this process runs.
    """
    if hasattr(module, "__path__"):
        paths = [path for root in module.__path__ for path in sorted(Path(root).rglob("*.py"))]
    else:
        paths = [Path(getattr(module, "__file__", None) or "")]  # a built-in module has no file
    return compute_digest(*(path.read_bytes() for path in paths if path.is_file()))


def _iterate_user_config_paths(arguments: Namespace, overrides: list[Override]) -> Iterator[Path]:
    """Yield the candidate paths of the primary config and of the selected presets."""
    config_names = [arguments.config_name or "config"]
    for override in overrides:
        if override.key_or_group in PRESET_GROUPS:
            config_names += [f"{override.key_or_group}/{name}" for name in _list_options(override)]
    for directory in filter(None, (arguments.config_path, arguments.config_dir)):
        for config_name in config_names:
            yield Path(directory, config_name.removesuffix(".yaml") + ".yaml")


def _list_options(override: Override) -> list[str]:
    value = override.value()
    options = value.list if isinstance(value, ChoiceSweep) else [value]
    return [option.text if isinstance(option, QuotedString) else str(option) for option in options]


def _import_plugin(name: str) -> ModuleType:
    try:
        module = importlib.import_module(name)
    except InputError:
        raise
    except Exception as error:  # a user's module may raise anything
        raise _create_import_error(name, error) from error
    local_path = Path(f"{name}.py")
    module_path = Path(getattr(module, "__file__", None) or "")
    if local_path.is_file() and local_path.resolve() != module_path.resolve():
        raise InputError(
            f"plugins: {local_path} is shadowed by another module named {name!r}. Rename the file."
        )
    return module


def _create_import_error(name: str, error: Exception) -> InputError:
    """Distinguish a missing plugin from a plugin that fails, such as on a missing dependency."""
    if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
        return InputError(
            f"plugins: no module named {name!r} is installed or in the working directory. "
            "Give the module's name, without a directory or .py."
        )
    return InputError(
        f"plugins: importing {name!r} failed ({type(error).__name__}: {summarise_error(error)}). "
        "Set HYDRA_FULL_ERROR=1 for the traceback."
    )
