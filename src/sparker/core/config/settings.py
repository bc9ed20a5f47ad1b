"""The settings of a test and of its encoder."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sparker.core.config.checks import (
    MAX_TOYS,
    validate_choice,
    validate_integer,
    validate_positive,
)
from sparker.core.config.models import MixtureConfig, StatisticConfig
from sparker.core.errors import InputError

MAX_SHIFT = 2.0
"""Systematic shifts of up to this many standard deviations are part of the null hypothesis."""


@dataclass
class TrainerSettings:
    """The device, the floating-point precision, the processes, and the Lightning `Trainer`."""

    device: str = "cpu"
    precision: Any = 32  # or 64; Lightning's names 32-true and 64-true are accepted
    devices: int = 1  # processes on each node
    num_nodes: int = 1
    accelerator: str | None = None  # cpu, gpu or auto, in place of device
    profiler: str | None = None  # simple, advanced or pytorch
    log_every_n_steps: int | None = None  # None logs about 100 steps
    checkpoint_seconds: float = 30.0  # between the checkpoints of an anneal

    def __post_init__(self) -> None:
        if self.precision in ("32-true", "64-true"):
            self.precision = int(self.precision[:2])
        validate_choice("trainer.precision", self.precision, (32, 64))
        validate_integer("trainer.devices", self.devices, 1, 256)
        validate_integer("trainer.num_nodes", self.num_nodes, 1)
        validate_positive("trainer.checkpoint_seconds", self.checkpoint_seconds)
        if self.profiler is not None:
            validate_choice("trainer.profiler", self.profiler, ("simple", "advanced", "pytorch"))
        if self.log_every_n_steps is not None:
            validate_integer("trainer.log_every_n_steps", self.log_every_n_steps, 1)
        if self.accelerator is not None:
            validate_choice("trainer.accelerator", self.accelerator, ("cpu", "gpu", "cuda", "auto"))
            if self.accelerator == "cpu" != self.device:
                raise InputError(
                    f"trainer.accelerator=cpu contradicts trainer.device={self.device}. Drop one."
                )

    def select_device_name(self, has_gpu: bool) -> str:
        """Return `device`, or "cuda" if only `accelerator` asks for a GPU."""
        uses_gpu = has_gpu if self.accelerator == "auto" else self.accelerator in ("gpu", "cuda")
        return "cuda" if self.device == "cpu" and uses_gpu else self.device


@dataclass
class Settings:
    """The parameters that, with the rows, determine the result of a test."""

    seed: int = 0
    toys: int = 999
    expected: float | None = None
    model: StatisticConfig = field(default_factory=MixtureConfig)
    trainer: TrainerSettings = field(default_factory=TrainerSettings)
    expected_uncertainty: float | None = None  # one standard deviation, in rows
    row_dependence: str = "auto"

    def __post_init__(self) -> None:
        validate_integer("seed", self.seed, 0)
        validate_choice("row_dependence", self.row_dependence, ("auto", "none", "serial"))
        validate_integer("toys", self.toys, 1, MAX_TOYS)
        if self.expected is not None:
            validate_positive("expected", self.expected, below=1e9)
        if self.expected_uncertainty is not None:
            validate_positive("expected_uncertainty", self.expected_uncertainty, zero=True)
            if self.expected is None:
                raise InputError("expected_uncertainty needs expected. Give both, or neither.")
            if 0 < self.expected_uncertainty < 1 < self.expected / 100:
                raise InputError(
                    f"expected_uncertainty={self.expected_uncertainty:g} is in rows, not a "
                    f"fraction. For that fraction of expected={self.expected:g}, "
                    f"give {self.expected_uncertainty * self.expected:g}."
                )


@dataclass
class EmbeddingSettings:
    """The cache, the precision and the batch size of an encoder."""

    cache: str | None = None  # None selects sparker in the user's cache directory
    precision: str = "auto"
    batch_size: int | None = None  # None selects the encoder's default

    def __post_init__(self) -> None:
        validate_choice("embedding.precision", self.precision, ("auto", "32", "bf16"))
        if self.batch_size is not None:
            validate_integer("embedding.batch_size", self.batch_size, 1)

    @property
    def cache_directory(self) -> Path:
        """The directory of cached embeddings and trained encoders."""
        from platformdirs import user_cache_path

        return Path(self.cache).expanduser() if self.cache else user_cache_path("sparker")
