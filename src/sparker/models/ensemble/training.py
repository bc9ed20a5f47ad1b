"""The optimiser step of a batch of ensembles, and a loop that runs it without a `Trainer`.

`KernelEnsembleModule` runs the same step under Lightning. Gradients are analytic. Adam updates
each element independently, so the toys of a batch do not affect each other.

Array shapes in names: T toys, M kernels, D dimensions, S snapshots, W recorded widths.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from sparker.core.checkpoints import CheckpointStore
from sparker.core.config import MixtureConfig
from sparker.core.progress import track_progress
from sparker.core.runtime import Runtime
from sparker.models.ensemble.acceleration import Acceleration
from sparker.models.ensemble.compilation import wrap_compiled
from sparker.models.ensemble.ensemble import Batch, Ensemble, FixedKernelBatch
from sparker.models.ensemble.losses import LOSSES, Loss, build_loss
from sparker.models.ensemble.schedule import WidthSchedule
from sparker.models.ensemble.step_runner import StepRunner
from sparker.models.ops.transforms import FeatureTransform

MAX_SNAPSHOT_COUNT = 100
MAX_STANDARD_ERROR = 2.0


class Training(ABC):
    """Full-batch Adam, with an L2 penalty and clipping on the amplitudes.

    A step is `prepare_step`, `compute_gradients`, the optimiser's own step, `constrain_parameters`
    and `record_step`. The first of `parameters` is the amplitudes.
    """

    acceleration = Acceleration()

    def __init__(
        self,
        ensemble: Ensemble,
        batch: Batch | FixedKernelBatch,
        config: MixtureConfig,
        step_scales: list[Tensor | None],
    ) -> None:
        """`step_scales` multiplies the update of the amplitudes and, if trained, of the centres."""
        self.ensemble, self.batch, self.config = ensemble, batch, config
        self.loss, self.step_scales = build_loss(config.loss), step_scales
        self.parameters = [ensemble.amplitudes, ensemble.centres][: len(step_scales)]
        self.records: dict[str, Tensor] = {}
        """Tensors that the steps fill in place. They are part of a checkpoint."""
        self.snapshot_steps: list[int] = []
        self._previous_values: list[Tensor | None] = []

    def enable_snapshots(self) -> None:
        """Record the first toy's loss and parameters at up to `MAX_SNAPSHOT_COUNT` steps."""
        interval = math.ceil(self.config.steps / MAX_SNAPSHOT_COUNT)
        self.snapshot_steps = list(range(self.config.steps - 1, -1, -interval))[::-1]
        for name, value in self._create_snapshot().items():
            self.records[name] = value.new_zeros(len(self.snapshot_steps), *value.shape)

    def _create_snapshot(self) -> dict[str, Tensor]:
        ensemble = self.ensemble
        return {
            "losses_S": self.compute_loss(self.loss)[0],
            "widths_SM": ensemble.widths[0],
            "amplitudes_SM": ensemble.amplitudes[0],
            "centres_SMD": ensemble.centres[0],
        }

    def build_optimizer(self, is_capturable: bool = False) -> torch.optim.Optimizer:
        """Return Adam on `parameters`."""
        rate = self.config.learning_rate
        return torch.optim.Adam(self.parameters, rate, fused=True, capturable=is_capturable)

    @abstractmethod
    def compute_loss(self, loss: Loss) -> Tensor:
        """Return each toy's loss, without the L2 penalty."""

    @abstractmethod
    def compute_loss_gradients(self) -> list[Tensor]:
        """Return the gradient of the loss for each of `parameters`."""

    def compute_statistic(self) -> Tensor:
        """Return each toy's t."""
        return -2 * self.compute_loss(LOSSES["np"])

    def prepare_step(self, step: int) -> None:  # noqa: B027
        """Set whatever depends on the step."""

    def compute_gradients(self) -> list[Tensor]:
        """Return the gradients with the L2 penalty, without synchronising with the host."""
        gradients = self.compute_loss_gradients()
        gradients[0].add_(self.ensemble.amplitudes, alpha=2 * self.config.l2)
        pairs = zip(self.parameters, self.step_scales, strict=True)
        self._previous_values = [None if scale is None else value.clone() for value, scale in pairs]
        return gradients

    def constrain_parameters(self) -> None:
        """Rescale the optimiser's update, and clip the amplitudes."""
        for parameter, previous, scale in zip(
            self.parameters, self._previous_values, self.step_scales, strict=True
        ):
            if previous is not None and scale is not None:
                parameter.copy_(previous.lerp_(parameter, scale))
        self.ensemble.amplitudes.clamp_(-self.config.clip, self.config.clip)

    def record_step(self, step: int) -> None:
        """Fill `records` after a step."""
        if step in self.snapshot_steps:
            for name, value in self._create_snapshot().items():
                self.records[name][self.snapshot_steps.index(step)] = value

    def restore_records(self, records: dict[str, Tensor]) -> None:
        """Copy the records of a checkpoint."""
        for name, record in self.records.items():
            record.copy_(records[name])

    def compute_checkpoint_key(self, store: CheckpointStore) -> str:
        """Hash everything that determines the fit. Call it before the first step."""
        self.prepare_step(0)
        tensors = [*self.batch, *self.ensemble.state_dict().values()]
        return store.compute_key(
            repr((self.config, self.acceleration, list(self.records))), tensors
        )


class AnnealTraining(Training):
    """The paper's training: centres and amplitudes are optimised while the width decreases."""

    batch: Batch

    def __init__(
        self,
        ensemble: Ensemble,
        batch: Batch,
        config: MixtureConfig,
        schedule: WidthSchedule,
        acceleration: Acceleration,
        step_scales: list[Tensor | None],
        statistic: Callable[[Ensemble, Batch], Tensor] | None = None,
    ) -> None:
        super().__init__(ensemble, batch, config, step_scales)
        self.statistic = statistic
        self.schedule, self.acceleration = schedule, acceleration
        self._compute_gradients = Ensemble.compute_gradients
        if acceleration.use_compiler:
            self._compute_gradients = wrap_compiled(Ensemble.compute_gradients)
        shape = len(ensemble.amplitudes), len(schedule.recorded_steps)
        self.records["statistics_TW"] = ensemble.amplitudes.new_zeros(shape)

    def compute_loss(self, loss: Loss) -> Tensor:
        return self.ensemble.compute_loss(self.batch, loss)

    def compute_statistic(self) -> Tensor:
        if self.statistic is None:
            return super().compute_statistic()
        return self.statistic(self.ensemble, self.batch)

    def prepare_step(self, step: int) -> None:
        self.ensemble.widths[:] = self.schedule.get_width(step)

    def compute_loss_gradients(self) -> list[Tensor]:
        return list(self._compute_gradients(self.ensemble, self.batch, self.loss))[::-1]

    def record_step(self, step: int) -> None:
        """Also record t. A short schedule may list the same step several times."""
        super().record_step(step)
        if step in self.schedule.recorded_steps:
            columns = [at for at, other in enumerate(self.schedule.recorded_steps) if other == step]
            self.records["statistics_TW"][:, columns] = self.compute_statistic()[:, None]


class AmplitudeTraining(Training):
    """Training at fixed centres and widths, so that the kernels are computed only once."""

    batch: FixedKernelBatch

    def __init__(self, ensemble: Ensemble, batch: FixedKernelBatch, config: MixtureConfig) -> None:
        super().__init__(ensemble, batch, config, [initialize_amplitudes(ensemble, batch, config)])

    def compute_loss(self, loss: Loss) -> Tensor:
        log_ratio_TC = self.batch.compute_log_ratio(self.ensemble.amplitudes)[:, 0]
        return loss.value(log_ratio_TC, self.batch.reference_TC, self.batch.inspected_TC).sum(1)

    def compute_loss_gradients(self) -> list[Tensor]:
        basis_TMC, reference_TC, inspected_TC = self.batch
        log_ratio_TC = self.batch.compute_log_ratio(self.ensemble.amplitudes)[:, 0]
        gradient_TC = self.loss.gradient(log_ratio_TC, reference_TC, inspected_TC)
        return [(gradient_TC[:, None] @ basis_TMC.mT)[:, 0]]


def initialize_amplitudes(
    ensemble: Ensemble, batch: FixedKernelBatch, config: MixtureConfig
) -> Tensor:
    """Set each amplitude to its kernel's log count ratio, and return its standard error."""
    counts_T2C = torch.stack([batch.inspected_TC, batch.reference_TC], dim=1)
    observed, expected = (counts_T2C @ batch.basis_TMC.mT).unbind(1)
    information = (counts_T2C @ batch.basis_TMC.square().mT).sum(1) + 1e-9
    count_unit = information / (observed + expected + 1e-9)
    ratio = (observed + count_unit / 2) / (expected + count_unit / 2)
    ensemble.amplitudes.copy_((ratio.log() / count_unit).clamp_(-config.clip, config.clip))
    return (information / 2 + 2 * config.l2).rsqrt().clamp_(max=MAX_STANDARD_ERROR)


def fit_observed_sample(training: Training, transform: FeatureTransform, runtime: Runtime) -> None:
    """Train one toy with snapshots, under the runtime's `Trainer` if it has one."""
    training.enable_snapshots()
    if runtime.fit_runner:
        runtime.fit_runner(training, transform)
    else:
        run_training(training, runtime.checkpoints)


@torch.no_grad()
def run_training(training: Training, store: CheckpointStore | None = None) -> None:
    """Run all steps. With a `store`, resume from its checkpoint and save new ones."""
    optimizer = training.build_optimizer(training.acceleration.use_cuda_graph)
    runner = StepRunner(partial(_update_parameters, training, optimizer), training.acceleration)
    step_count, first_step, key = training.config.steps, 0, ""
    if store:
        key = training.compute_checkpoint_key(store)
        first_step = _restore_state(training, optimizer, store.load_state(key))
    steps: Iterable[int] = range(first_step, step_count)
    for step in track_progress(steps, step_count - first_step, "fit"):
        training.prepare_step(step)
        runner.run_step()
        training.record_step(step)
        if store and store.is_due(is_finished=step + 1 == step_count):
            modules = {"ensemble": training.ensemble.state_dict(), "adam": optimizer.state_dict()}
            store.save_state(key, modules | {"records": training.records, "steps": step + 1})
    optimizer.zero_grad()


def _update_parameters(training: Training, optimizer: torch.optim.Optimizer) -> None:
    for parameter, gradient in zip(training.parameters, training.compute_gradients(), strict=True):
        parameter.grad = gradient
    optimizer.step()
    training.constrain_parameters()


def _restore_state(
    training: Training, optimizer: torch.optim.Optimizer, state: dict[str, Any] | None
) -> int:
    """Return the number of steps that `state` has completed."""
    if state is None:
        return 0
    training.ensemble.load_state_dict(state["ensemble"])
    training.restore_records(state["records"])
    optimizer.load_state_dict(state["adam"])
    return state["steps"]
