"""Runs a Lightning `Trainer` without changing the process's global state."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.seed import isolate_rng
from tqdm import tqdm

from sparker.core.progress import create_progress_bar
from sparker.core.runtime import Runtime

LIGHTNING_PACKAGES = "pytorch_lightning", "lightning_fabric"


class DelayedProgress(pl.Callback):
    """Advances a delayed progress bar. `TQDMProgressBar` would draw one for even a short fit."""

    def __init__(self, progress_bar: tqdm) -> None:
        self.progress_bar = progress_bar

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        self.progress_bar.update(trainer.global_step - self.progress_bar.n)


@contextmanager
def suppress_lightning_output() -> Iterator[None]:
    """Hide Lightning's informational messages and warnings, which would repeat for every fit."""
    levels = {name: logging.getLogger(name).level for name in LIGHTNING_PACKAGES}
    try:
        for name in LIGHTNING_PACKAGES:
            logging.getLogger(name).setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="|".join(LIGHTNING_PACKAGES))
            yield
    finally:
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)


@contextmanager
def _restore_keyboard_interrupt() -> Iterator[None]:
    """Undo Lightning's handling of Ctrl-C, which disables SIGINT and raises SystemExit."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as system_exit:
        if not isinstance(system_exit.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)
        raise KeyboardInterrupt from None


@contextmanager
def open_trainer(
    runtime: Runtime, step_count: int, name: str, **options: Any
) -> Iterator[pl.Trainer]:
    """Yield a single-process `Trainer` for `step_count` steps. `name` labels the progress bar.

    `options` are further arguments of `Trainer`. By default it logs and saves nothing.
    """
    device, callbacks = runtime.device, options.pop("callbacks", [])
    # Lightning reseeds the global generators if the caller has ever used seed_everything.
    has_global_seed = "PL_GLOBAL_SEED" in os.environ
    with (
        suppress_lightning_output(),
        isolate_rng(device.type == "cuda") if has_global_seed else nullcontext(),
        create_progress_bar(step_count, name) as progress_bar,
        _restore_keyboard_interrupt(),
    ):
        defaults: dict[str, Any] = {
            "logger": False,
            "enable_checkpointing": _has_callback(callbacks, pl.callbacks.Checkpoint),
            "enable_progress_bar": _has_callback(callbacks, pl.callbacks.ProgressBar),
            "enable_model_summary": False,
        }
        yield pl.Trainer(
            accelerator=device.type,
            devices=1 if device.index is None else [device.index],
            precision=64 if runtime.dtype == torch.float64 else 32,
            max_steps=step_count,
            callbacks=[*callbacks, DelayedProgress(progress_bar)],
            plugins=[LightningEnvironment()],  # one process, even inside a SLURM job
            **defaults | options,
        )


def _has_callback(callbacks: list[pl.Callback], callback_class: type) -> bool:
    return any(isinstance(callback, callback_class) for callback in callbacks)
