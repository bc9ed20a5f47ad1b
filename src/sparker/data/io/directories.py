"""Recursive listing of a data directory."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from sparker.core.errors import InputError

IMAGE_EXTENSIONS = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp")


def is_image(name: str) -> bool:
    """Return whether a file name has an image extension, in any letter case."""
    return name.lower().endswith(IMAGE_EXTENSIONS)


def sort_naturally(names: Iterable[str]) -> list[str]:
    """Sort names, comparing digits as numbers, which keeps the shards of a series in order.

    >>> sort_naturally(["part10", "part2"])
    ['part2', 'part10']
    """
    return sorted(
        names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(24), name), name)
    )


def is_hidden(name: str) -> bool:
    """Return whether a file or directory name is hidden, or is macOS archive metadata."""
    return name.startswith(".") or name == "__MACOSX"


def list_visible_files(root: Path) -> list[str]:
    """Return the files of `iterate_visible_files`."""
    return list(iterate_visible_files(root))


def iterate_visible_files(root: Path) -> Iterator[str]:
    """Yield the files under `root` in sorted order, following symbolic links.

    Each directory is listed once. A link to an ancestor of `root` is a cycle and is skipped:
    it would add the siblings of `root`, such as the other sample.
    """
    visited = set(root.resolve().parents)
    for parent, directories, names in os.walk(root, onerror=_raise_listing_error, followlinks=True):
        if (resolved := Path(parent).resolve()) in visited:
            directories.clear()
            continue
        visited.add(resolved)
        directories[:] = sorted(name for name in directories if not is_hidden(name))
        yield from (f"{parent}{os.sep}{name}" for name in sorted(names) if not is_hidden(name))


def _raise_listing_error(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be listed ({error.strerror}). Check the directory.")
