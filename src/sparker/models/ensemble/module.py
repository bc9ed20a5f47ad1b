"""The kernel ensemble as a LightningModule, for any `Trainer`."""

from dataclasses import asdict, fields
from typing import Any, Self

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor

from sparker.core.config import AnnealingConfig
from sparker.core.config.losses import describe_loss, is_custom_loss_name
from sparker.core.errors import InputError, format_names
from sparker.core.runtime import Runtime
from sparker.core.torch_state import use_default_torch_state
from sparker.data.module import SamplesModule
from sparker.models.ensemble.annealing import AnnealedStatistic
from sparker.models.ensemble.ensemble import Ensemble
from sparker.models.ensemble.training import Training
from sparker.models.ops.transforms import FeatureTransform

DTYPES = {"32-true": torch.float32, "64-true": torch.float64}


class KernelEnsembleModule(pl.LightningModule):
    """Anneals the paper's ensemble on the two samples of a SparKer datamodule.

    The arguments are the keys of `model=paper`. One epoch has `steps` optimiser steps on all rows,
    after which the fit stops. It logs `fit/loss`, `fit/width` and `fit/t`. The module gives scores
    but no p-value, which needs the same fit of many toys: see `sparker.detect`.
    """

    ensemble: Ensemble
    transform: FeatureTransform

    def __init__(
        self,
        kernels: int = AnnealingConfig.kernels,
        loss: Any = AnnealingConfig.loss,
        softmax: bool = AnnealingConfig.softmax,
        steps: int = AnnealingConfig.steps,
        learning_rate: float = AnnealingConfig.learning_rate,
        l2: float = AnnealingConfig.l2,
        clip: float = AnnealingConfig.clip,
        width_start: float | None = AnnealingConfig.width_start,
        width_end: float | None = AnnealingConfig.width_end,
        records: int = AnnealingConfig.records,
        cells: bool = AnnealingConfig.cells,
        init: str = AnnealingConfig.init,
    ) -> None:
        super().__init__()
        arguments = locals()
        values = {field.name: arguments[field.name] for field in fields(AnnealingConfig)[1:]}
        # A checkpoint holds only the name of a custom loss, so that loading one runs no code.
        self.save_hyperparameters(values | {"loss": describe_loss(loss)})
        self._missing_loss = loss if is_custom_loss_name(loss) else None
        values["loss"] = AnnealingConfig.loss if self._missing_loss else loss
        self.config = AnnealingConfig(**values)
        self.column_names: list[str] | None = None
        self._training: Training | None = None
        self._uses_datamodule = True

    @classmethod
    def from_training(cls, training: Training, transform: FeatureTransform) -> Self:
        """Wrap a prepared fit of one toy. It then ignores the batches."""
        config = training.config
        module = cls(**{field.name: getattr(config, field.name) for field in fields(config)[1:]})
        module._attach_training(training, transform)
        module._uses_datamodule = False
        return module

    @property
    def step_count(self) -> int:
        """The number of batches that a SparKer datamodule provides in one epoch."""
        return self.config.steps

    def _attach_training(self, training: Training, transform: FeatureTransform) -> None:
        self._training, self.ensemble, self.transform = training, training.ensemble, transform
        for parameter in training.parameters:
            parameter.requires_grad_(True)

    def setup(self, stage: str) -> None:
        """Initialise the ensemble for a new fit, or check the columns of the rows to predict."""
        if self.trainer.precision not in DTYPES:
            raise InputError(
                f"precision={self.trainer.precision} cannot resolve the distances between rows. "
                "Use precision=32 or 64."
            )
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        is_continued = self._training is not None and self.trainer.global_step > 0
        if stage == "fit" and self._uses_datamodule and not is_continued:
            self._initialize_fit(data)
        elif stage == "predict" and isinstance(data, SamplesModule) and self.column_names:
            names = data.samples(data.seed).schema.feature_names
            if names != self.column_names:
                raise InputError(
                    f"The module was fitted on the columns {format_names(self.column_names)}, but "
                    f"the datamodule has {format_names(names)}. Provide the same columns."
                )

    @use_default_torch_state()
    def _initialize_fit(self, data: Any) -> None:
        if not isinstance(data, SamplesModule):
            raise InputError(
                "KernelEnsembleModule needs both samples at once. Call "
                "trainer.fit(module, sparker.ArrayDataModule(reference, inspected))."
            )
        if self._missing_loss:
            raise InputError(
                f"The checkpoint has only the name of its loss, {self._missing_loss}. To train "
                "again, pass loss= to load_from_checkpoint."
            )
        samples, pool = data.build_training_pool()
        runtime = Runtime(self.trainer.strategy.root_device, DTYPES[self.trainer.precision])
        statistic = AnnealedStatistic.from_pool(pool, data.seed, self.config, runtime)
        self.column_names = samples.schema.feature_names
        self._attach_training(statistic.build_training(pool.labels[:, None]), statistic.transform)

    def _get_training(self) -> Training:
        assert self._training is not None
        return self._training

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self._get_training().build_optimizer()

    def transfer_batch_to_device(
        self, batch: Any, device: torch.device, dataloader_idx: int
    ) -> Any:
        """Leave the batch where it is: `setup` has moved the pooled rows, and `forward` chunks."""
        return batch

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        if self.global_step < self.config.steps:
            return None
        self.trainer.should_stop = True
        return -1  # Lightning's code for skipping the rest of the epoch

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        """Return the loss, whose autograd gradient is the analytic gradient of the objective."""
        training = self._get_training()
        with torch.no_grad():
            training.prepare_step(self.global_step)
            gradients = training.compute_gradients()
            loss = training.compute_loss(training.loss)[0]
            statistic = training.compute_statistic()[0]
        self.log("fit/loss", loss, prog_bar=True, batch_size=1)
        self.log_dict({"fit/width": self.ensemble.widths.mean(), "fit/t": statistic}, batch_size=1)
        pairs = zip(training.parameters, gradients, strict=True)
        return loss + sum(((value - value.detach()) * gradient).sum() for value, gradient in pairs)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        step, training = self.global_step, self._get_training()
        super().optimizer_step(*args, **kwargs)
        with torch.no_grad():
            training.constrain_parameters()
            training.record_step(step)
        self.trainer.should_stop |= step + 1 >= self.config.steps

    @torch.no_grad()
    def compute_log_ratio(self, rows: Tensor | np.ndarray) -> Tensor:
        """Return f of encoded rows in the input's units, shape (N,)."""
        if not hasattr(self, "ensemble"):
            raise InputError("The module is not fitted. Call trainer.fit or load_from_checkpoint.")
        values = rows.numpy(force=True) if isinstance(rows, Tensor) else np.asarray(rows)
        column_count = len(self.transform.is_varying)
        if values.ndim != 2 or values.shape[1] != column_count:
            raise InputError(f"rows must have the shape (N, {column_count}), got {values.shape}.")
        amplitudes_1M = self.ensemble.amplitudes
        points_ND = self.transform(values, amplitudes_1M.dtype).to(amplitudes_1M.device)
        return amplitudes_1M[0] @ self.ensemble.evaluate_basis(points_ND)[0]

    def forward(self, rows: Tensor | np.ndarray) -> Tensor:
        """Return the score sigmoid(f) of each row: above 0.5 in an excess."""
        return self.compute_log_ratio(rows).sigmoid()

    def predict_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> Tensor:
        """Return the scores of a batch of rows, or of the first entry of a tuple."""
        return self(batch[0] if isinstance(batch, list | tuple) else batch)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["transform"], checkpoint["columns"] = asdict(self.transform), self.column_names
        checkpoint["records"] = self._training.records if self._training else {}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Resume a prepared fit, or else create an ensemble of the saved shape."""
        if self._training is not None and self.trainer.state.fn == "fit":
            self._training.restore_records(checkpoint["records"])
            return
        state = checkpoint["state_dict"]
        self.ensemble = Ensemble(
            state["ensemble.centres"].clone(),
            state["ensemble.widths"].clone(),
            state.get("ensemble.squared_distance_offsets"),
            self.config.softmax,
        )
        self.transform = FeatureTransform(**checkpoint["transform"])
        self.column_names, self._training = checkpoint["columns"], None
