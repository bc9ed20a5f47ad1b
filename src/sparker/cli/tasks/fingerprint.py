"""The hash that decides whether saved trials and finished jobs can be reused."""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from sparker.core.digest import compute_digest
from sparker.data.sample_pair import SamplePair

PACKAGE_DIRECTORY = Path(__file__).parents[2]
HASHED_DIRECTORIES = ("calibration", "cli/tasks", "core", "data", "inference", "models")
"""The code that draws and tests a trial's rows. The encoders are covered by the hashed rows."""


@cache
def compute_source_digest(root: Path) -> bytes:
    """Hash the Python files of `HASHED_DIRECTORIES` under `root`.

    Raises:
        RuntimeError: A directory has no Python file, so changes to that code would go undetected.
    """
    paths = []
    for name in HASHED_DIRECTORIES:
        directory_paths = sorted((root / name).rglob("*.py"))
        if not directory_paths:
            raise RuntimeError(f"HASHED_DIRECTORIES names {root / name}, which has no Python file.")
        paths += directory_paths
    return compute_digest(*(path.read_bytes() for path in paths))


def compute_fingerprint(
    samples: SamplePair, settings: Sequence[Any], plugin_digests: Sequence[bytes]
) -> str:
    """Hash the rows, the settings, and the source code of the package and of the plugins."""
    source_digest = compute_source_digest(PACKAGE_DIRECTORY)
    settings_json = json.dumps(settings, sort_keys=True, default=str)
    digest = compute_digest(source_digest, *plugin_digests, settings_json, *samples.list_arrays())
    return digest.hex()[:32]
