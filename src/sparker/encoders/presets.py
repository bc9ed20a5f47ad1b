"""Build an encoder from the command's config files, without Hydra."""

import copy
import os
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import chain, count
from pkgutil import resolve_name
from typing import Any, NamedTuple

import yaml
from torch import nn

from sparker.core.config.checks import validate_choice
from sparker.core.errors import InputError, format_names
from sparker.core.paths import CONFIG_DIRECTORY
from sparker.encoders.base import CustomEncoder, Encoder, wrap_module
from sparker.encoders.cache_keys import hash_weights
from sparker.encoders.combined import Combined

COMBINED_TARGET = f"{Combined.__module__}.{Combined.__name__}"

EncoderConfig = dict[str, Any]
"""The import path `_target_` of a class, and the arguments of its constructor."""


class ConfiguredEncoder(NamedTuple):
    """An encoder whose weights are not loaded yet, and the config that a result saves."""

    encoder: Encoder
    config: EncoderConfig


@cache
def read_presets() -> dict[str, EncoderConfig]:
    """Return the configs by name, except those of encoders that an application has to train."""
    paths = sorted((CONFIG_DIRECTORY / "encoder").glob("*.yaml"))
    files = {path.stem: yaml.safe_load(path.read_text(encoding="utf-8")) for path in paths}
    configs = {name: _compose_config(name, files) for name in files}
    return {name: config for name, config in configs.items() if "checkpoint" not in config}


def _compose_config(name: str, files: Mapping[str, EncoderConfig]) -> EncoderConfig:
    """Apply a file's defaults list, which must name other files and end with ``_self_``."""
    preset_values = dict(files[name])
    config: EncoderConfig = {}
    for base_name in preset_values.pop("defaults", [])[:-1]:
        config |= _compose_config(base_name, files)
    return config | preset_values


def build_encoder(specification: Any) -> ConfiguredEncoder:
    """Build from a preset's name, ``{"preset": name, **overrides}``, a module or a list of them."""
    if isinstance(specification, nn.Module):
        return _copy_module(specification)
    if isinstance(specification, list | tuple) and specification:
        members = list(map(build_encoder, specification))
        return members[0] if len(members) == 1 else _combine_members(specification, members)
    if isinstance(specification, str):
        specification = {"preset": specification}
    if not isinstance(specification, Mapping) or "preset" not in specification:
        raise InputError(
            "encoder must be a name, a torch module, settings such as "
            f"{{'preset': 'mbert', 'pooling': 'first'}}, or a list, got {specification!r:.60}."
        )
    overrides = {key: _convert_setting(value) for key, value in specification.items()}
    name = overrides.pop("preset")
    validate_choice("encoder", name, tuple(read_presets()))
    config = read_presets()[name]
    known_keys = [key for key in config if key != "_target_"]
    if unknown_keys := [key for key in overrides if key not in known_keys]:
        raise InputError(
            f"encoder {name!r} has no setting {unknown_keys[0]!r}. "
            f"Its settings are: {format_names(known_keys) or 'none'}."
        )
    return restore_encoder(config | overrides)


def _convert_setting(value: Any) -> Any:
    """Return a value that JSON and YAML can hold."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, tuple | range):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _copy_module(module: nn.Module) -> ConfiguredEncoder:
    encoder = wrap_module(copy.deepcopy(module))  # embedding freezes it and moves it to the device
    digest = hash_weights(encoder)
    if isinstance(encoder, CustomEncoder):  # any other encoder has yet to load its weights
        encoder.weights_digest = digest
    name = f"{type(module).__module__}.{type(module).__qualname__}"
    return ConfiguredEncoder(encoder, {"module": name, "weights": digest.hex()})


def _combine_members(
    specifications: Sequence[Any], members: list[ConfiguredEncoder]
) -> ConfiguredEncoder:
    """Name each member by its preset or class. A repeated name gets a number."""
    encoders: dict[str, Any] = {}
    configs: dict[str, EncoderConfig] = {}
    for specification, (encoder, config) in zip(specifications, members, strict=True):
        if isinstance(specification, nn.Module):
            stem = type(specification).__name__
        else:
            stem = specification if isinstance(specification, str) else specification["preset"]
        if config in configs.values():
            raise InputError(f"encoder lists {stem} twice with the same settings. Remove one.")
        candidates = chain([stem], (f"{stem}_{number}" for number in count(2)))
        name = next(name for name in candidates if name not in encoders)
        encoders[name], configs[name] = encoder, config
    module_names = [config["module"] for config in configs.values() if "module" in config]
    header = {"module": ", ".join(module_names)} if module_names else {"_target_": COMBINED_TARGET}
    return ConfiguredEncoder(Combined(**encoders), header | configs)


def restore_encoder(config: Mapping[str, Any]) -> ConfiguredEncoder:
    """Build from a saved config. Only the presets' classes are built, so a file runs no code."""
    arguments = dict(config)
    target = arguments.pop("_target_", None)
    if target not in [COMBINED_TARGET, *(preset["_target_"] for preset in read_presets().values())]:
        raise InputError(
            f"The encoder {target or config.get('module')} is your own code, which is not saved. "
            "Score sparker.embed(items, encoder=module), or pass encoder=module to Monitor.load."
        )
    if target == COMBINED_TARGET:
        members = {name: value for name, value in arguments.items() if isinstance(value, Mapping)}
        arguments |= {name: restore_encoder(value).encoder for name, value in members.items()}
    return ConfiguredEncoder(resolve_name(target)(**arguments), dict(config))
