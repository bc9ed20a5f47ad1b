"""The states of unfinished fits, from which a killed run resumes."""

import io
import pickle
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from sparker.core.atomic_io import write_files_atomically
from sparker.core.digest import compute_digest

FINISHED_INTERVAL_SHARE = 0.1
"""A finished fit is saved if this share of the interval has passed since the last save."""


class CheckpointStore:
    """One file per fit, named by a hash of its input and of `code_digest`."""

    def __init__(self, directory: Path, interval_seconds: float, code_digest: bytes) -> None:
        self.directory, self.code_digest = directory, code_digest
        self.interval_seconds = interval_seconds
        self._last_save_time = time.monotonic()

    def compute_key(self, settings: str, tensors: list[torch.Tensor]) -> str:
        """Return the name of the fit that starts from `tensors`."""
        arrays = (tensor.numpy(force=True) for tensor in tensors)
        return compute_digest(self.code_digest, settings, *arrays).hex()[:32]

    def is_due(self, is_finished: bool) -> bool:
        """Return whether enough work would be lost without a save."""
        share = FINISHED_INTERVAL_SHARE if is_finished else 1
        return time.monotonic() - self._last_save_time >= share * self.interval_seconds

    def get_path(self, key: str) -> Path:
        """Return the file of a fit."""
        return self.directory / f"{key}.ckpt"

    def write_state(self, key: str, write_file: Callable[[Path], object]) -> None:
        """Replace the file of a fit atomically."""
        write_files_atomically(
            self.directory, {self.get_path(key).name: write_file}, overwrite=True
        )
        self._last_save_time = time.monotonic()

    def save_state(self, key: str, state: dict[str, Any]) -> None:
        """Save a dictionary of tensors and numbers."""
        buffer = io.BytesIO()  # torch.save to a path does not raise OSError on a full disk
        torch.save(state, buffer)
        self.write_state(key, lambda path: path.write_bytes(buffer.getvalue()))

    def load_state(self, key: str) -> dict[str, Any] | None:
        """Return the state of a fit, or None if it is absent or damaged."""
        try:
            return torch.load(self.get_path(key), "cpu", weights_only=True)
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
            return None

    def delete_states(self) -> None:
        """Delete the directory, once the result is saved."""
        shutil.rmtree(self.directory, ignore_errors=True)
