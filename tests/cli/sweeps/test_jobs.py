"""Resumption of sweeps, and the isolation of failed jobs under each launcher."""

import importlib
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sparker.data.synthetic import Exponential

POWER = (
    *("experiment=exponential", "data.reference=300", "data.background=60", "data.signal=6"),
    *("task=power", "task.trials=5", "toys=19", "logger=none"),
)
CRASHING_DATAMODULE = """
import os
import signal
from pathlib import Path

from sparker.data.synthetic import Exponential


class Crashing(Exponential):
    def setup(self, stage):
        assert Path("crashing.py").is_file(), "the job runs in the command's working directory"
        if self.anomaly == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        super().setup(stage)
"""


def read_p_values(directory):
    paths = sorted(Path(directory).glob("*/power.json"))
    return [json.loads(path.read_text())["p_values"] for path in paths]


def test_sweep_interrupted_resumes_with_same_result(run_cli, monkeypatch):
    sweep = "-m", *POWER, "data.anomaly=bulk,tail"
    run_cli(*sweep, "output=uninterrupted")
    seeds, draw_samples = [], Exponential.samples

    def draw_or_interrupt(self, seed):
        seeds.append(seed)
        if len(seeds) == 10:
            raise KeyboardInterrupt
        return draw_samples(self, seed)

    monkeypatch.setattr(Exponential, "samples", draw_or_interrupt)
    with pytest.raises(SystemExit, match="130"):
        run_cli(*sweep, "output=out")
    with Path("out/1/trials.jsonl").open("a") as journal:
        journal.write('{"of": [')
    stdout = run_cli(*sweep, "output=out")
    assert len(seeds) == 10 + 2 + 3, "one draw for each job's fingerprint, and three trials"
    assert "Skipped, already complete: out/0" in stdout
    assert read_p_values("out") == read_p_values("uninterrupted")
    assert not Path("out/1/trials.jsonl").exists()
    with pytest.raises(SystemExit, match="already exists"):
        run_cli(*sweep, "output=out", "seed=1")


def test_journal_other_fingerprint_requires_overwrite(run_cli):
    Path("out").mkdir()
    Path("out/trials.jsonl").write_text('{"of": ["other", 0], "trial": 0.0, "seconds": 1}\n')
    with pytest.raises(SystemExit, match="another run"):
        run_cli(*POWER, "output=out")
    run_cli(*POWER, "output=out", "overwrite=true")
    assert 0.0 not in json.loads(Path("out/power.json").read_text())["p_values"]


def test_sweep_changed_input_file_not_skipped(run_cli, rng):
    sweep = "-m", "reference=a.npy", "inspected=b.npy", "toys=9", "seed=0,1", "output=out"
    for name in "ab":
        np.save(name, rng.normal(size=30))
    run_cli(*sweep)
    assert run_cli(*sweep).count("already complete") == 2
    np.save("b", rng.normal(size=30))
    with pytest.raises(SystemExit, match="already exists"):
        run_cli(*sweep)


@pytest.mark.parametrize(
    ("launcher", "plugins", "anomalies"),
    [
        ("basic", "null", "bulk"),
        ("joblib hydra.launcher.n_jobs=2", "my_statistic", "bulk,tail"),
        ("submitit_local", "my_statistic", "bulk,tail"),
    ],
)
def test_launcher_killed_job_leaves_other_results_unchanged(
    run_cli, monkeypatch, plugin_path, launcher, plugins, anomalies
):
    monkeypatch.setenv("TQDM_DISABLE", "1")
    Path("crashing.py").write_text(CRASHING_DATAMODULE)
    model = "default" if plugins == "null" else "moment"
    sweep = "-m", *POWER, "data.fresh_toys=true", f"model={model}"
    # As with the sparker script, -P keeps the working directory out of sys.path.
    command = [sys.executable, "-P", "-m", "sparker", *sweep, f"plugins={plugins}"]
    command += ["data._target_=crashing.Crashing", f"data.anomaly=kill,{anomalies}"]
    command += f"hydra/launcher={launcher}".split()
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert re.fullmatch(r"sparker: Job 0 \(data.anomaly=kill\) failed: .*kill.*\n", process.stderr)
    assert "Table and plot" in process.stdout
    (output_directory,) = Path("outputs").iterdir()
    assert len(list(output_directory.glob("toys/*.npy"))) == 1

    monkeypatch.syspath_prepend(plugin_path.parent)
    importlib.import_module("my_statistic")
    run_cli(*sweep, f"data.anomaly={anomalies}", "output=in_process")
    assert read_p_values(output_directory) == read_p_values("in_process") != []


@pytest.mark.parametrize("error", [KeyError("key"), SystemExit(0), MemoryError()], ids=repr)
def test_sweep_exception_fails_only_its_job(run_cli, monkeypatch, error):
    def setup(self, stage):
        if self.anomaly == "bulk":
            raise error

    monkeypatch.setattr(Exponential, "setup", setup)
    with pytest.raises(SystemExit, match=f"Job 0 .* failed: {type(error).__name__}"):
        run_cli("-m", *POWER, "data.anomaly=bulk,tail", "output=out")
    assert [path.parent.name for path in Path("out").glob("*/power.json")] == ["1"]


def test_shared_toys_truncated_file_resampled(run_cli):
    sweep = "-m", *POWER, "data.fresh_toys=true", "output=out", "overwrite=true"
    run_cli(*sweep)
    (path,) = Path("out/toys").iterdir()
    expected_p_values = read_p_values("out")
    path.write_bytes(path.read_bytes()[:-9])
    run_cli(*sweep)
    assert read_p_values("out") == expected_p_values
    assert len(np.load(path)) == 19
