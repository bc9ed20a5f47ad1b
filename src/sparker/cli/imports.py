"""Deferred imports: of Lightning, and of the user's modules in the working directory."""

import gc
import importlib
import sys
from collections.abc import Iterable
from pathlib import Path


def update_import_path(import_paths: Iterable[str]) -> None:
    """Append the working directory to `sys.path` if any import path is outside this package.

    The entry is absolute, because worker processes inherit `sys.path`.
    """
    if all(import_path.startswith("sparker.") for import_path in import_paths):
        return
    if (working_directory := str(Path.cwd())) not in sys.path:
        sys.path.append(working_directory)


def import_lightning() -> None:
    """Import Lightning, and exclude its many long-lived objects from garbage collection."""
    if "pytorch_lightning" in sys.modules or not gc.isenabled():
        return
    gc.disable()
    try:
        importlib.import_module("pytorch_lightning")
    finally:
        gc.freeze()
        gc.enable()
