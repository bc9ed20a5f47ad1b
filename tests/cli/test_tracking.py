import base64
import io
import json
import os
import struct
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import sparker
from sparker.cli.tasks.journal import TrialJournal
from sparker.cli.tracking import channels, sinks
from sparker.core.lightning import DelayedProgress
from sparker.core.worker import Worker

SMALL_RUN = (
    "experiment=exponential",
    "data.reference=300",
    "data.background=100",
    "data.signal=20",
    "toys=19",
    "output=out",
)


def read_wandb_records(path):
    """Read W&B's log: blocks of 32 KiB, whose chunks have a checksum, a length and a type."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, offset, pending = path.read_bytes(), 7, b""
    while offset + 7 <= len(content):
        if (padding := -offset % 32768) in range(1, 7):
            offset += padding
            continue
        _, length, chunk_type = struct.unpack_from("<IHB", content, offset)
        pending += content[offset + 7 : offset + 7 + length]
        offset += 7 + length
        if chunk_type in (1, 4):  # a complete record, or its last chunk
            yield Record.FromString(pending)
            pending = b""


def test_logger_default_writes_csv_settings_and_figures(run_cli):
    run_cli(*SMALL_RUN)
    log_directory = Path("out/logs/version_0")
    metrics, result = pd.read_csv(log_directory / "metrics.csv"), sparker.load("out")
    assert metrics[["p_value", "z"]].iloc[-1].tolist() == pytest.approx([result.p_value, result.z])
    assert metrics["fit/loss"].count() > 10
    truth = result.untested_columns["signal"]
    assert metrics["roc_auc"].iloc[-1] == pytest.approx(roc_auc_score(truth, result.scores))
    top_rows = pd.read_csv(log_directory / "top_rows.csv")
    assert top_rows["score"].tolist() == pytest.approx(sorted(result.scores)[::-1][:20])
    assert "toys: 19" in (log_directory / "hparams.yaml").read_text()
    png = (log_directory / "scores.png").read_bytes()
    assert base64.b64encode(png) in Path("out/report.html").read_bytes()


def test_logger_tensorboard_receives_curves_figures_and_settings(run_cli):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run_cli(*SMALL_RUN, "logger=tensorboard")
    events = EventAccumulator("out/tensorboard/version_0").Reload()
    assert {"p_value", "z", "fit/loss"} <= set(events.Tags()["scalars"])
    assert set(events.Tags()["images"]) >= {"scores", "statistic"}
    assert "toys: 19" in Path("out/tensorboard/version_0/hparams.yaml").read_text()


def read_wandb_history(records):
    return [
        {
            "/".join(item.nested_key) or item.key: json.loads(item.value_json)
            for item in record.history.item
        }
        for record in records
        if record.HasField("history")
    ]


def test_logger_list_in_a_sweep_logs_live_named_runs_and_the_table(run_cli, monkeypatch, tmp_path):
    from mlflow import MlflowClient

    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / ".wandb"))
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    delivered, deliver_function = [], Worker.run_function

    def run_and_record(worker, function, timeout):
        deliver_function(worker, function, timeout)
        key, _, calls = function.args
        delivered.extend(key for call in calls if call.method == "log_points")

    def wait_for_points(callback, trainer, *_):
        """Hold the fit at its third step until both clients have taken a point."""
        if trainer.global_step == 1:
            delivered.clear()
        deadline = time.monotonic() + 120
        while trainer.global_step == 3 and len(set(delivered)) < 2 and time.monotonic() < deadline:
            time.sleep(0.05)

    monkeypatch.setattr(Worker, "run_function", run_and_record)
    monkeypatch.setattr(DelayedProgress, "on_train_batch_end", wait_for_points)
    loggers = "logger=[wandb,mlflow]", "logger.wandb.offline=true"
    run_cli("-m", *SMALL_RUN, "model=paper", "model.steps=8", "model.kernels=2,3", *loggers)

    client = MlflowClient(f"sqlite:///{tmp_path}/out/mlflow/mlflow.db")
    experiment_id = client.get_experiment_by_name("sparker").experiment_id
    *mlflow_runs, table_run = client.search_runs([experiment_id], order_by=["start_time"])
    wandb_runs = []
    for job, mlflow_run in enumerate(mlflow_runs):
        end_time, run_id = Path(f"out/{job}/result.json").stat().st_mtime, mlflow_run.info.run_id
        (path,) = Path(f"out/{job}").glob("wandb/offline-run-*/*.wandb")
        records = list(read_wandb_records(path))
        wandb_runs.append(next(record.run for record in records if record.HasField("run")))
        history = read_wandb_history(records)
        assert history[0].keys() >= {"fit/loss", "fit/width", "fit/t"}
        assert history[0]["_timestamp"] < end_time
        assert client.get_metric_history(run_id, "fit/t")[0].timestamp / 1000 < end_time
        z_score = pytest.approx(sparker.load(f"out/{job}").z)
        assert next(point["z"] for point in history if "z" in point) == z_score
        assert mlflow_run.data.metrics["z"] == z_score
        assert any("top_rows/path" in point for point in history)
        assert any(record.artifact.type == "report" for record in records)
        artifacts = {entry.path for entry in client.list_artifacts(run_id)}
        assert artifacts >= {"report.html", "top_rows.json", "anneal.png"}
        assert wandb_runs[-1].display_name == mlflow_run.info.run_name
        assert mlflow_run.info.run_name.endswith(f"model.kernels={2 + job}")
    assert wandb_runs[0].run_group == wandb_runs[1].run_group == table_run.data.tags["sweep"]
    assert "table.tex" in {entry.path for entry in client.list_artifacts(table_run.info.run_id)}
    assert "WANDB_MODE" not in os.environ


def test_logger_power_study_writes_running_power_during_the_trials(run_cli, monkeypatch):
    row_counts, append_entry = [], TrialJournal._append_entry

    def count_rows_and_append(journal, *arguments):
        paths = Path("out").glob("logs/*/metrics.csv")
        row_counts.append(sum(len(pd.read_csv(path)) for path in paths))
        append_entry(journal, *arguments)

    monkeypatch.setattr(sinks, "FLUSH_SECONDS", 0)
    monkeypatch.setattr(TrialJournal, "_append_entry", count_rows_and_append)
    run_cli(*SMALL_RUN, "task=power", "task.trials=3")
    assert row_counts == [0, 1, 2]
    metrics = pd.read_csv("out/logs/version_0/metrics.csv")
    assert metrics["trials/power"][2] == metrics["power"][3]


def test_logger_failing_in_a_list_shows_its_cause_and_spares_the_other(run_cli, monkeypatch):
    def raise_error(*_):
        raise PermissionError("no access")

    monkeypatch.setattr(sinks.TensorBoardSink, "flush_points", raise_error)
    monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
    run_cli(*SMALL_RUN, "logger=[tensorboard,csv]")
    assert stderr.getvalue().count("TensorBoardLogger failed (PermissionError: no access)") == 1
    assert "z" in pd.read_csv("out/logs/version_0/metrics.csv")
    assert sparker.load("out").toys == 19


def test_logger_blocking_times_out_and_keeps_result(run_cli, monkeypatch):
    Path("blocking.py").write_text(
        "import threading\n"
        "class Logger:\n"
        "    def __init__(self, **settings):\n"
        "        threading.Event().wait()\n"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(channels, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
    channels.WORKERS["logger"].stop_process()
    assert "Report:" in run_cli(*SMALL_RUN, "logger._target_=blocking.Logger")
    assert "The tracker Logger failed (timeout after 0.5 s)" in stderr.getvalue()
    assert sparker.load("out").toys == 19


@pytest.mark.parametrize("logger", ["logger=none", "logger._target_=no.Such"])
def test_logger_disabled_or_missing_keeps_result(run_cli, logger):
    assert "Report:" in run_cli(*SMALL_RUN, logger)
    assert sparker.load("out").toys == 19
    assert not Path("out/logs").exists()
