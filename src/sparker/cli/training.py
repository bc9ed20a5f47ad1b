"""The command's `Trainer`, which runs the fit of the observed sample with the user's callbacks."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from hydra.utils import instantiate
from pytorch_lightning import callbacks as builtin
from pytorch_lightning import profilers

from sparker.cli.imports import update_import_path
from sparker.core.checkpoints import CheckpointStore
from sparker.core.config import TrainerSettings
from sparker.core.errors import InputError, summarise_error
from sparker.core.lightning import open_trainer
from sparker.core.runtime import Runtime
from sparker.data.module import RepeatedBatch
from sparker.models.ensemble.module import KernelEnsembleModule
from sparker.models.ensemble.training import MAX_SNAPSHOT_COUNT, Training
from sparker.models.ops.transforms import FeatureTransform

PROFILERS = {
    "simple": profilers.SimpleProfiler,
    "advanced": profilers.AdvancedProfiler,
    "pytorch": profilers.PyTorchProfiler,
}
TRAINING_CALLBACKS = (
    builtin.BaseFinetuning,
    builtin.BatchSizeFinder,
    builtin.EarlyStopping,
    builtin.GradientAccumulationScheduler,
    builtin.LearningRateFinder,
    builtin.ModelPruning,
    builtin.StochasticWeightAveraging,
    builtin.WeightAveraging,
)
"""Lightning's callbacks that change the training. `TrainingGuard` detects any other that does."""
CHECKPOINT_DIRECTORY = "checkpoints"
REMEDY = "The toys would be trained differently. Drop it, or fit KernelEnsembleModule in a script."


def build_callbacks(configs: Mapping[str, Any], output_directory: Path) -> list[pl.Callback]:
    """Instantiate the key `callbacks`. A `dirpath` of null is under the output directory."""
    callbacks = []
    for name, config in configs.items():
        update_import_path([config["_target_"]])
        if config.get("dirpath", "") is None:
            config = config | {"dirpath": str(output_directory / CHECKPOINT_DIRECTORY)}
        try:
            callback = instantiate(config, _convert_="all")
        except Exception as error:  # a user's constructor may raise anything
            cause = summarise_error(error.__cause__ or error)
            raise InputError(f"callbacks.{name} cannot be built ({cause}). Correct it.") from None
        if not isinstance(callback, pl.Callback):
            raise InputError(f"callbacks.{name} must be a subclass of pytorch_lightning.Callback.")
        if isinstance(callback, TRAINING_CALLBACKS):
            raise InputError(f"callbacks.{name} changes the training. {REMEDY}")
        callbacks.append(callback)
    return callbacks


class TrainingGuard:
    """Two callbacks, before and after the user's, that detect any change to the training."""

    def __init__(self, training: Training) -> None:
        self.training = training
        self.first = builtin.LambdaCallback(
            on_fit_start=self._save_state,
            on_after_backward=self._save_state,
            on_train_batch_end=self._save_state,
        )
        self.last = builtin.LambdaCallback(
            on_train_batch_start=self._validate_state,
            on_before_optimizer_step=self._validate_step,
            on_train_end=self._validate_end,
        )

    def _save_state(self, *_: Any) -> None:
        self.values = [parameter.detach().clone() for parameter in self.training.parameters]
        self.gradients = [
            None if value.grad is None else value.grad.clone() for value in self.training.parameters
        ]

    def _validate_state(self, *_: Any) -> None:
        self._validate_equal("parameters", self.training.parameters, self.values)

    def _validate_step(self, trainer: pl.Trainer, module: Any, optimizer: Any) -> None:
        self._validate_state()
        self._validate_equal(
            "gradients", [value.grad for value in self.training.parameters], self.gradients
        )
        groups = optimizer.param_groups
        if any(
            group[key] != value for group in groups for key, value in optimizer.defaults.items()
        ):
            raise InputError(f"A callback changed the optimiser's settings. {REMEDY}")

    def _validate_end(self, trainer: pl.Trainer, module: Any) -> None:
        self._validate_state()
        if trainer.global_step != self.training.config.steps:
            raise InputError(f"A callback stopped the fit at step {trainer.global_step}. {REMEDY}")

    @staticmethod
    def _validate_equal(name: str, tensors: list[Any], saved: list[Any]) -> None:
        for tensor, expected in zip(tensors, saved, strict=True):
            if tensor is None or not torch.allclose(tensor, expected, 0, 0, equal_nan=True):
                raise InputError(f"A callback changed the {name} of the fit. {REMEDY}")


class ResumeCheckpoint(pl.Callback):
    """Saves Lightning's checkpoint in the store that also holds those of the toys."""

    def __init__(self, store: CheckpointStore, key: str) -> None:
        self.store, self.key = store, key

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any, **__: Any) -> None:
        if self.store.is_due(is_finished=trainer.global_step == trainer.max_steps):
            self.store.write_state(self.key, trainer.save_checkpoint)


class TrainerFitRunner:
    """The `fit_runner` of a `Runtime`."""

    def __init__(
        self,
        settings: TrainerSettings,
        runtime: Runtime,
        callbacks: list[pl.Callback],
        logger: pl.loggers.Logger,
        output_directory: Path,
    ) -> None:
        self.settings, self.runtime, self.output_directory = settings, runtime, output_directory
        self.callbacks, self.logger = callbacks, logger

    def __call__(self, training: Training, transform: FeatureTransform) -> None:
        step_count, store = training.config.steps, self.runtime.checkpoints
        assert store is not None
        key, guard = training.compute_checkpoint_key(store), TrainingGuard(training)
        guarded = [guard.first, *self.callbacks, guard.last] if self.callbacks else []
        default_interval = math.ceil(step_count / MAX_SNAPSHOT_COUNT)
        options = {
            "callbacks": [*guarded, ResumeCheckpoint(store, key)],
            "logger": self.logger,
            "log_every_n_steps": self.settings.log_every_n_steps or default_interval,
            "default_root_dir": self.output_directory,
            "profiler": self._build_profiler(),
        }
        module = KernelEnsembleModule.from_training(training, transform)
        checkpoint_path = store.get_path(key) if store.load_state(key) else None
        with open_trainer(self.runtime, step_count, "fit", **options) as trainer:
            trainer.fit(module, RepeatedBatch(0, step_count), ckpt_path=checkpoint_path)
        module.zero_grad()
        module.requires_grad_(False).to(self.runtime.device)

    def _build_profiler(self) -> profilers.Profiler | None:
        if self.settings.profiler is None:
            return None
        return PROFILERS[self.settings.profiler](self.output_directory / "profile", "profile")
