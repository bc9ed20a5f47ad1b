"""Load and validate weights. A checkpoint is never allowed to run code."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import nn

from sparker.core.errors import InputError, format_names
from sparker.data.io.files import convert_read_errors, resolve_existing_path


def load_weights(module: nn.Module, path: Path, ignored_prefixes: tuple[str, ...] = ()) -> None:
    """Load all weights of `module` from safetensors, a state dict or a Lightning checkpoint.

    The module's keys may have a common prefix in the file, such as ``encoder.``. Unexpected keys
    under that prefix raise InputError, unless they start with one of `ignored_prefixes`.
    """
    path = resolve_existing_path(str(path))
    expected = module.state_dict()
    with convert_read_errors(str(path), Exception):  # a corrupt pickle can raise any exception
        loaded = _strip_key_prefix(_read_state_dict(path), next(iter(expected)))
    loaded = {key: value for key, value in loaded.items() if not key.startswith(ignored_prefixes)}
    differences = _list_shapes(expected) ^ _list_shapes(loaded)
    if mismatched_keys := sorted({key for key, _ in differences}):
        raise InputError(
            f"{path} does not match the encoder: {format_names(mismatched_keys, 3)} are missing, "
            "unexpected or of another shape. Use the encoder settings that it was trained with."
        )
    module.load_state_dict(loaded)


def _read_state_dict(path: Path) -> dict[str, Any]:
    if path.suffix == ".safetensors":
        return load_file(path)
    content = torch.load(path, "cpu", weights_only=True)
    return content.get("state_dict", content)


def _strip_key_prefix(state_dict: dict[str, Any], first_key: str) -> dict[str, Any]:
    """Find the shortest prefix of `first_key`, and return the entries under it."""
    prefixes = [key.removesuffix(first_key) for key in state_dict if key.endswith(first_key)]
    prefix = min(prefixes, key=len, default="")
    return {
        key.removeprefix(prefix): value
        for key, value in state_dict.items()
        if key.startswith(prefix)
    }


def _list_shapes(state_dict: dict[str, Any]) -> set[tuple[str, Any]]:
    return {(key, getattr(value, "shape", None)) for key, value in state_dict.items()}


def validate_loaded_weights(name: str, model: Any, missing_keys: Collection[str]) -> None:
    """Reject a transformers model with randomly initialised weights, except in its pooler."""
    if required := sorted(key for key in missing_keys if not key.startswith("pooler.")):
        raise InputError(f"{name} has no weights for {format_names(required, 3)}. Choose another.")
    if missing_keys:
        model.pooler = None  # it is unused, and its random weights would change the cache key
