"""Hashes of everything that an embedding depends on."""

import importlib.metadata
import inspect
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from sparker.core.digest import compute_digest
from sparker.data.items import Item
from sparker.encoders.base import Encoder

PACKAGE_DIRECTORY = Path(__file__).parents[1]
SOURCE_PATTERNS = (
    "encoders/**/*.py",
    "data/items.py",
    "data/io/decoding.py",
    "data/io/high_depth.py",
    "data/io/orientation.py",
)
"""The code between an item's content and its embedding, relative to `PACKAGE_DIRECTORY`."""


def find_package_sources() -> list[Path]:
    """Return the files that match `SOURCE_PATTERNS`.

    Raises:
        FileNotFoundError: A pattern matches no file, so the cache would miss changes to that code.
    """
    paths: list[Path] = []
    for pattern in SOURCE_PATTERNS:
        matches = sorted(PACKAGE_DIRECTORY.glob(pattern))
        if not matches:
            raise FileNotFoundError(
                f"{pattern!r} in SOURCE_PATTERNS matches no file in {PACKAGE_DIRECTORY}."
            )
        paths += matches
    return paths


def serialize_config(config: Mapping[str, Any]) -> str:
    """Return the part of a cache key that identifies the config. The layers are another part."""
    return yaml.safe_dump({key: value for key, value in config.items() if key != "layers"})


def hash_code(encoder: Encoder) -> bytes:
    """Hash the package's sources, those of the encoder's classes, and the library versions."""
    sources = {path.read_bytes() for path in find_package_sources()}
    for module in (encoder, *encoder.children()):
        for module_class in type(module).__mro__:
            with suppress(TypeError, OSError):  # a built-in or interactively defined class
                sources.add(Path(inspect.getfile(module_class)).read_bytes())
    libraries = ("torch", "pillow", *encoder.libraries)
    return compute_digest(*sorted(sources), *map(importlib.metadata.version, libraries))


def hash_weights(encoder: Encoder) -> bytes:
    """Hash the bytes of the encoder's parameters and buffers."""
    tensors = (*encoder.parameters(), *encoder.buffers())
    flat_tensors = (tensor.cpu().contiguous().view(-1) for tensor in tensors)
    return compute_digest(*(tensor.view(torch.uint8).numpy() for tensor in flat_tensors))


def hash_item(item: Item) -> bytes:
    """Hash the item's contents and pixel range, but not its identity."""
    pixel_range = [] if item.pixel_range is None else [np.array(item.pixel_range, np.float64)]
    return compute_digest(*item.contents, *pixel_range)
