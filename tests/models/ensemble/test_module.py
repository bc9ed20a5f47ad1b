"""`KernelEnsembleModule` under a user's own Trainer."""

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader

import sparker
from sparker.data.module import ROW_BATCH_SIZE

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
STEP_COUNT = 40


@pytest.fixture
def build_trainer(tmp_path):
    def build_quiet_trainer(**options):
        defaults = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        return pl.Trainer(accelerator="cpu", default_root_dir=tmp_path, **defaults | options)

    return build_quiet_trainer


def fit_and_predict(trainer, module, data, **options):
    trainer.fit(module, data, **options)
    return torch.cat(trainer.predict(module, data)).numpy()


def compute_np_loss(log_ratio, label):
    return (1 - label) * log_ratio.expm1() - label * log_ratio


@pytest.mark.parametrize("options", [{}, {"max_epochs": 1}, {"max_steps": 500}], ids=str)
@pytest.mark.parametrize("init", ["random", "scan"])
def test_fit_any_trainer_gives_the_scores_of_detect(build_trainer, cluster_samples, options, init):
    trainer, module = (
        build_trainer(**options),
        sparker.KernelEnsembleModule(steps=STEP_COUNT, init=init),
    )
    scores = fit_and_predict(trainer, module, sparker.ArrayDataModule(*cluster_samples))
    result = sparker.detect(
        *cluster_samples, toys=1, model={"name": "paper", "steps": STEP_COUNT, "init": init}
    )
    assert trainer.global_step == STEP_COUNT
    np.testing.assert_allclose(scores, result.scores, atol=1e-4)
    np.testing.assert_allclose(module(torch.tensor(cluster_samples[1])), scores, atol=1e-6)


def test_fit_logs_metrics_and_saves_a_loadable_checkpoint(build_trainer, cluster_samples, tmp_path):
    logger, data = pl.loggers.CSVLogger(tmp_path), sparker.ArrayDataModule(*cluster_samples)
    trainer = build_trainer(logger=logger, log_every_n_steps=10, precision=64)
    scores = fit_and_predict(
        trainer, sparker.KernelEnsembleModule(3, "bce", False, STEP_COUNT), data
    )
    metrics = pd.read_csv(f"{logger.log_dir}/metrics.csv")
    assert len(metrics) == 4 and metrics["fit/width"].is_monotonic_decreasing
    assert metrics["fit/t"].iloc[-1] > metrics["fit/t"].iloc[0]

    loaded = sparker.KernelEnsembleModule.load_from_checkpoint(
        trainer.checkpoint_callback.best_model_path
    )
    assert (loaded.hparams.kernels, loaded.hparams.loss, loaded.hparams.softmax) == (
        3,
        "bce",
        False,
    )
    np.testing.assert_allclose(loaded(cluster_samples[1]), scores, atol=1e-9)
    other_columns = sparker.ArrayDataModule(*cluster_samples, columns=[0, 2])
    with pytest.raises(sparker.InputError, match="was fitted on the columns"):
        build_trainer().predict(loaded, other_columns)


@pytest.mark.parametrize("options", [{}, {"max_epochs": 1}], ids=str)
def test_fit_resumed_from_a_checkpoint_gives_the_same_scores(
    build_trainer, cluster_samples, tmp_path, options
):
    data = sparker.ArrayDataModule(*cluster_samples)
    saver = pl.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=15, save_top_k=-1)
    expected = fit_and_predict(
        build_trainer(callbacks=[saver]), sparker.KernelEnsembleModule(steps=STEP_COUNT), data
    )
    trainer, module = build_trainer(**options), sparker.KernelEnsembleModule(steps=STEP_COUNT)
    resumed = fit_and_predict(trainer, module, data, ckpt_path=tmp_path / "step=15.ckpt")
    assert trainer.global_step == STEP_COUNT
    np.testing.assert_array_equal(resumed, expected)


def test_fit_gradient_clipping_of_the_trainer_takes_effect(build_trainer, cluster_samples):
    data = sparker.ArrayDataModule(*cluster_samples)
    plain, clipped = (
        fit_and_predict(
            build_trainer(gradient_clip_val=limit),
            sparker.KernelEnsembleModule(steps=STEP_COUNT),
            data,
        )
        for limit in (None, 1e-12)
    )
    assert abs(clipped - 0.5).max() < abs(plain - 0.5).max() / 10


def test_fit_datamodule_of_the_command_predicts_in_input_order(build_trainer):
    sizes = "data.reference=3000", f"data.background={ROW_BATCH_SIZE}", "data.signal=300"
    data = sparker.build_datamodule("experiment=exponential", *sizes, "seed=4")
    scores = fit_and_predict(
        build_trainer(), sparker.KernelEnsembleModule(steps=60, init="scan"), data
    )
    is_signal = data.samples(4).untested_columns["signal"] > 0
    assert is_signal[np.argsort(-scores)[:100]].mean() > 0.3 > 4 * is_signal.mean()
    with pytest.raises(sparker.InputError, match="no effect on a datamodule"):
        sparker.build_datamodule("model=paper")


def test_fit_unsupported_input_raises(build_trainer, cluster_samples):
    module, data = sparker.KernelEnsembleModule(), sparker.ArrayDataModule(*cluster_samples)
    with pytest.raises(sparker.InputError, match="ArrayDataModule"):
        build_trainer().fit(module, DataLoader(cluster_samples[0]))
    with pytest.raises(sparker.InputError, match="precision=32 or 64"):
        build_trainer(precision="bf16-mixed").fit(module, data)
    with pytest.raises(sparker.InputError, match="not fitted"):
        module(cluster_samples[1])
    with pytest.raises(sparker.InputError, match=r"model\.kernels"):
        sparker.KernelEnsembleModule(kernels=0)


@pytest.mark.parametrize(
    ("name", "custom"),
    [
        ("np", compute_np_loss),
        ("bce", {"_target_": "torch.nn.BCEWithLogitsLoss", "reduction": "none"}),
    ],
)
def test_detect_custom_loss_equals_the_built_in_one(cluster_samples, tmp_path, name, custom):
    expected, result = (
        sparker.detect(
            *cluster_samples,
            toys=9,
            precision=64,
            model={"name": "paper", "steps": 20, "loss": loss},
        )
        for loss in (name, custom)
    )
    np.testing.assert_allclose(result.scores, expected.scores, atol=1e-6)
    np.testing.assert_allclose(
        result.diagnostics["anneal"]["toy_quantiles"],
        expected.diagnostics["anneal"]["toy_quantiles"],
        atol=1e-5,
    )
    assert sparker.load(result.save(tmp_path)).p_value == expected.p_value


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (torch.nn.BCEWithLogitsLoss(), "reduction=none"),
        (lambda log_ratio, label: log_ratio - log_ratio.mean(), "that element alone"),
        (lambda log_ratio: log_ratio, "must take two tensors"),
        ({"_target_": "no.such_loss"}, "cannot be loaded"),
    ],
)
def test_detect_invalid_custom_loss_raises(cluster_samples, loss, message):
    with pytest.raises(sparker.InputError, match=message):
        sparker.detect(*cluster_samples, toys=1, model={"name": "paper", "loss": loss})


def test_checkpoint_of_a_custom_loss_scores_but_imports_nothing(build_trainer, cluster_samples):
    trainer, data = build_trainer(), sparker.ArrayDataModule(*cluster_samples)
    scores = fit_and_predict(
        trainer, sparker.KernelEnsembleModule(loss=compute_np_loss, steps=5), data
    )
    path = trainer.checkpoint_callback.best_model_path
    loaded = sparker.KernelEnsembleModule.load_from_checkpoint(path)
    np.testing.assert_allclose(loaded(cluster_samples[1]), scores, atol=1e-6)
    with pytest.raises(sparker.InputError, match="pass loss="):
        build_trainer().fit(loaded, data)


@pytest.mark.parametrize("column_count", [1, 2, 6])
def test_detect_anneal_figure_survives_saving(rng, tmp_path, column_count):
    reference, inspected = np.split(50 + 3 * rng.normal(size=(400, column_count)), [300])
    result = sparker.detect(reference, inspected, toys=19, model={"name": "paper", "steps": 30})
    path_axes, amplitude_axes, statistic_axes = (
        sparker.load(result.save(tmp_path)).figures["anneal"].axes
    )
    assert len(path_axes.lines) == len(amplitude_axes.lines) == 5
    assert statistic_axes.lines[-1].get_ydata().tolist() == result.diagnostics["anneal"]["t"]
    assert (abs(path_axes.lines[0].get_ydata().mean() - 50) < 15) == (column_count <= 2)
    assert "Self-organisation" in (tmp_path / "report.html").read_text()
