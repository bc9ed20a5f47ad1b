"""The command's Trainer: callbacks, the profiler, a custom loss, and resuming an anneal."""

import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import sparker
from sparker.models.ensemble.training import AnnealTraining

SIZES = "experiment=exponential", "data.reference=300", "data.background=100", "toys=19"
ANNEAL = *SIZES, "model=paper", "model.steps=20", "logger=none"
USER_CODE = """
from pathlib import Path
import pytorch_lightning as pl

class Recorder(pl.Callback):
    def on_train_end(self, trainer, module):
        Path("steps").write_text(f"{trainer.global_step} {module.dtype}")

class Meddler(pl.Callback):
    def __init__(self, action):
        self.action = action

    def on_before_optimizer_step(self, trainer, module, optimizer):
        if self.action == "gradient":
            module.ensemble.amplitudes.grad.mul_(0.5)

    def on_train_batch_end(self, trainer, module, *_):
        if self.action == "interrupt":
            raise KeyboardInterrupt
        if self.action == "stop":
            trainer.should_stop = True
        if self.action == "rate":
            trainer.optimizers[0].param_groups[0]["lr"] /= 2
        if self.action == "weights":
            module.ensemble.amplitudes.data.zero_()

def weighted_bce(log_ratio, label, factor):
    return factor * (log_ratio.exp().log1p() - label * log_ratio)
"""


@pytest.fixture(autouse=True)
def _write_user_code(run_cli):
    Path("user_code.py").write_text(USER_CODE)
    yield
    sys.modules.pop("user_code", None)


@pytest.mark.parametrize(
    ("model", "step_count"), [(ANNEAL[4:6], 20), ((), 12)], ids=["paper", "default"]
)
def test_trainer_runs_callbacks_and_profiler_and_keeps_the_result(run_cli, model, step_count):
    common = *SIZES, *model, "trainer.precision=64-true", "trainer.accelerator=auto"
    run_cli(*common, "output=plain")
    callbacks = "callbacks=checkpoint", "+callbacks.mine._target_=user_code.Recorder"
    run_cli(*common, *callbacks, "trainer.profiler=simple", "output=out")
    assert Path("steps").read_text() == f"{step_count} torch.float64"
    assert "training_step" in next(Path("out/profile").iterdir()).read_text()
    result, plain = sparker.load("out"), sparker.load("plain")
    np.testing.assert_array_equal(result.statistics, plain.statistics)
    np.testing.assert_array_equal(result.scores, plain.scores)
    module = sparker.KernelEnsembleModule.load_from_checkpoint("out/checkpoints/ensemble.ckpt")
    rows = np.linspace(0, 5, 9)[:, None]
    assert np.isfinite(module(rows).numpy()).all()
    if model:
        np.testing.assert_allclose(module(rows), result.score(rows), atol=1e-9)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        ("gradient", "gradients"),
        ("stop", "stopped the fit"),
        ("rate", "optimiser's"),
        ("weights", "parameters"),
    ],
)
def test_callback_that_changes_the_training_is_refused(run_cli, action, message):
    with pytest.raises(SystemExit, match=message):
        run_cli(
            *ANNEAL, f"+callbacks.x={{_target_:user_code.Meddler,action:{action}}}", "output=out"
        )
    assert not Path("out/result.json").exists()


def test_early_stopping_is_refused_before_any_work(run_cli):
    callback = "+callbacks.x={_target_:pytorch_lightning.callbacks.EarlyStopping,monitor:fit/loss}"
    with pytest.raises(SystemExit, match=r"callbacks\.x changes the training"):
        run_cli(*ANNEAL, callback, "output=out")
    assert not Path("out").exists()


def test_interrupt_in_the_trainer_exits_and_restores_the_signal_handler(run_cli):
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(SystemExit, match="130"):
        run_cli(*ANNEAL, "+callbacks.x={_target_:user_code.Meddler,action:interrupt}")
    assert signal.getsignal(signal.SIGINT) == handler


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_accelerator_gpu_without_one_is_refused(run_cli):
    with pytest.raises(SystemExit, match="is not available"):
        run_cli(*SIZES, "trainer.accelerator=gpu")


def test_custom_loss_by_target_receives_its_arguments(run_cli):
    run_cli(*ANNEAL, "model.loss=bce", "output=expected")
    run_cli(
        *ANNEAL, "+model.loss._target_=user_code.weighted_bce", "+model.loss.factor=1", "output=out"
    )
    np.testing.assert_allclose(
        sparker.load("out").scores, sparker.load("expected").scores, atol=1e-4
    )


@pytest.mark.parametrize("killed_step", [8, 31], ids=["observed", "toys"])
def test_killed_anneal_resumes_to_the_same_result(run_cli, monkeypatch, killed_step):
    run_cli(*ANNEAL, "output=expected")
    steps, record_step = [], AnnealTraining.record_step

    def record_or_stop(training, step):
        steps.append(step)
        if len(steps) == killed_step:
            raise MemoryError("killed")
        record_step(training, step)

    monkeypatch.setattr(AnnealTraining, "record_step", record_or_stop)
    arguments = *ANNEAL, "trainer.checkpoint_seconds=1e-9", "output=out"
    with pytest.raises((MemoryError, SystemExit)):
        run_cli(*arguments)
    run_cli(*arguments)
    assert len(steps) == 3 * 20 + 1, "the fit, the toys, the scored toy and the interrupted step"
    result, expected = sparker.load("out"), sparker.load("expected")
    np.testing.assert_array_equal(result.scores, expected.scores)
    assert result.diagnostics["anneal"] == expected.diagnostics["anneal"]
    assert not Path("out/resume").exists()
