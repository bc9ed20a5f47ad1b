"""The device and the dtype of a test, and how the command observes its fits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from sparker.core import distributed
from sparker.core.checkpoints import CheckpointStore
from sparker.core.config import TrainerSettings
from sparker.core.errors import InputError

MAX_MMAP_THRESHOLD_BYTES = 2**25 - 2**16
"""Just below 32 MiB, the upper limit of glibc's dynamic mmap threshold."""


def _select_device(settings: TrainerSettings) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    device = settings.select_device_name(has_gpu=bool(gpus))
    requested = "cuda:0" if device == "cuda" else device
    name = distributed.get_device() or requested
    if name not in ("cpu", *gpus):
        options = ", ".join(["cpu", *gpus])
        raise InputError(f"device={device!r} is not available: choose from {options}.")
    is_multi_gpu = name != "cpu" and settings.devices > 1
    if is_multi_gpu and (device != "cuda" or settings.devices > len(gpus)):
        raise InputError(
            f"Several GPUs need trainer.device=cuda and trainer.devices <= {len(gpus)}, got "
            f"trainer.device={settings.device} and trainer.devices={settings.devices}."
        )
    return torch.device(name)


def _set_mmap_threshold() -> None:
    """Allocate and free one large block, which raises glibc's mmap threshold to its size.

    Smaller blocks then stay on the heap. Otherwise each is unmapped when freed, and the resulting
    page faults take half of the time of a small test.
    """
    np.empty(MAX_MMAP_THRESHOLD_BYTES, np.uint8)


@dataclass(frozen=True)
class Runtime:
    """The device and dtype of tensors and of training."""

    device: torch.device
    dtype: torch.dtype
    fit_runner: Callable[[Any, Any], None] | None = None
    """Runs the `Training` of the observed sample, given its transform, under a `Trainer`."""
    checkpoints: CheckpointStore | None = None

    @classmethod
    def from_settings(cls, settings: TrainerSettings) -> Self:
        """Return the runtime for `settings`. Raise InputError if the device is unavailable."""
        device = _select_device(settings)
        _set_mmap_threshold()
        return cls(device, torch.float64 if settings.precision == 64 else torch.float32)
