import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparker
from sparker.core.config.tasks import COLUMN_KEYS
from sparker.data.gate import admit


@pytest.fixture
def file_arguments(cluster_samples, tmp_path):
    for name, rows in zip(("a.csv", "b.csv"), cluster_samples, strict=True):
        pd.DataFrame(rows, columns=["x", "y", "z"]).to_csv(tmp_path / name, index=False)
    return "reference=a.csv", "inspected=b.csv", "toys=199"


def test_command_two_files_matches_detect(run_cli, file_arguments, cluster_result):
    stdout = run_cli(*file_arguments, "output=out")
    summary = json.loads(Path("out/result.json").read_text())
    scores = pd.read_csv("out/scores.csv")
    keys = "p_value", "z", "toys", "n_reference", "n_inspected", "seed"
    expected_values = [cluster_result.p_value, cluster_result.z, 199, 1500, 440, 0]
    assert [summary[key] for key in keys] == expected_values
    assert scores["row"].tolist() == list(range(440))
    np.testing.assert_allclose(scores["score"], cluster_result.scores, rtol=1e-12)
    first_words = [line.split()[0] for line in stdout.splitlines()]
    assert first_words == ["Found:", "p", "Excess", "Effect", "Report:"]
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "b.csv", "out"]


def test_command_overrides_match_detect_keywords(run_cli, file_arguments, cluster_samples):
    overrides = "seed=3", "expected=400", "columns=[z,x]", "model=paper", "model.steps=9"
    run_cli(*file_arguments, *overrides, "output=out")
    model = {"name": "paper", "steps": 9}
    result = sparker.detect(
        *cluster_samples, toys=199, seed=3, expected=400, columns=[2, 0], model=model
    )
    np.testing.assert_array_equal(sparker.load("out").statistics, result.statistics)


def test_command_existing_output_requires_overwrite(run_cli, file_arguments):
    run_cli(*file_arguments, "output=out")
    with pytest.raises(SystemExit, match="already exists"):
        run_cli(*file_arguments, "output=out", "seed=1")
    assert sparker.load("out").seed == 0
    run_cli(*file_arguments, "output=out", "seed=1", "overwrite=true")
    assert sparker.load("out").seed == 1


def test_command_no_arguments_runs_example_in_new_directory(run_cli):
    assert all("Found:" in run_cli() for _ in range(2))
    assert len(list(Path("outputs").glob("*/report.html"))) == 2


@pytest.mark.parametrize("name", ["run (2), a=b [é].csv", "it's.csv", "2027.csv"])
def test_command_special_characters_in_path_accepted(run_cli, file_arguments, name):
    Path("b.csv").rename(name)
    run_cli(file_arguments[0], f"inspected={name}", "toys=9", "output=2027")
    assert sparker.load("2027").sources["inspected"] == name


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("reference=a.csv inspected=c.csv", "c.csv does not exist"),
        ("reference=a.csv", "Add inspected="),
        ("reference=a.csv inspected=b.csv columns=[w]", "no column 'w'"),
        ("reference=a.csv inspected=b.csv task=power", "the data are fixed"),
        ("reference=a.csv inspected=b.csv output=a.csv/out", "a.csv is not a"),
        ("experiment=mixture reference=a.csv", "provides the samples"),
        ("experiment=mixture data.anomaly=x", "bulk, ood"),
        ("experiment=mixture task=power toys=9", "more toys"),
        ("model=best", "paper"),
        ("toy=9", "'toy'"),
        ("toys=many", "many"),
        ("columns=[a(]", "quotes"),
    ],
)
def test_command_invalid_input_exits_with_one_line(
    run_cli, file_arguments, capsys, arguments, message
):
    with pytest.raises(SystemExit) as exit_info:
        run_cli(*arguments.split())
    assert message in exit_info.value.code
    assert "\n" not in exit_info.value.code
    assert capsys.readouterr().err == ""


def test_sweep_ablation_grid_saves_power_of_each_job(run_cli):
    grid = (
        "model=paper",
        "model.steps=4",
        "model.init=scan",
        "model.kernels=2,20",
        "model.loss=np,bce,mse",
        "model.softmax=true,false",
    )
    sizes = "data.reference=400", "data.background=100", "data.signal=60"
    task = "experiment=exponential", "task=power", "task.trials=2", "toys=19", "logger=none"
    run_cli("-m", *task, *grid, *sizes, "output=out")
    summaries = [json.loads(path.read_text()) for path in Path("out").glob("*/power.json")]
    assert len({str(summary["settings"]["model"]) for summary in summaries}) == 12
    for summary in summaries:
        assert summary["power"] == 1
        assert summary["interval"][0] == pytest.approx(0.025**0.5)


def test_sweep_failed_jobs_listed_in_exit_message(run_cli, file_arguments):
    with pytest.raises(SystemExit) as exit_info:
        run_cli("-m", file_arguments[0], "inspected=c.csv,b.csv,d.csv", "toys=9", "output=out")
    first, last = exit_info.value.code.splitlines()
    assert re.fullmatch(
        r"sparker: Job 0 \(inspected='c\.csv'\) failed: c\.csv does not exist.*", first
    )
    assert re.fullmatch(
        r"sparker: Job 2 \(inspected='d\.csv'\) failed: d\.csv does not exist.*", last
    )
    assert sparker.load("out/1").toys == 9
    assert Path("out/table/table.md").read_text().count(" failed: ") == 2


def test_sweep_over_output_reports_failed_job(run_cli, file_arguments):
    Path("occupied/0/result.json").mkdir(parents=True)
    with pytest.raises(SystemExit, match="Job 0 failed: occupied/0"):
        run_cli("-m", *file_arguments[:2], "toys=9", "output=occupied,out")
    assert sparker.load("out/1").toys == 9


def test_sweep_with_chdir_resolves_paths_from_working_directory(
    run_cli, file_arguments, monkeypatch, tmp_path
):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    run_cli("-m", *file_arguments[:2], "toys=9", "output=~/out", "hydra.job.chdir=true")
    assert sparker.load("home/out/0").toys == 9
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "b.csv", "home"]


def test_command_help_and_table_run_import_no_unused_libraries(file_arguments, tmp_path):
    program = """if True:
        import socket, sys
        from sparker.cli.main import main

        file_arguments, sys.argv[1:] = sys.argv[1:], ["--help"]
        try:
            main()
        except SystemExit:
            assert not {"torch", "pandas", "matplotlib", "scipy"} & set(sys.modules)
        socket.socket.connect = lambda *_: sys.exit("socket.connect was called")
        sys.argv[1:] = file_arguments
        main()
        assert not {"sparker.encoders", "wandb", "open_clip", "timm"} & set(sys.modules)
    """
    command = [sys.executable, "-c", program, *file_arguments]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (0, "")
    assert "Found:" in process.stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", (None, None, None, None)),
        (
            "exclude_columns=x categorical_columns=y missing_values=? query=x>1",
            ("x", "y", "?", "x>1"),
        ),
        (
            "exclude_columns=[x,z] categorical_columns=[y] missing_values=[?,n/a]",
            (["x", "z"], ["y"], ["?", "n/a"], None),
        ),
    ],
)
def test_column_keys_list_or_string_passed_to_metadata(
    run_cli, file_arguments, monkeypatch, arguments, expected
):
    received = []

    def record_metadata(reference, inspected, columns, metadata):
        received.append(tuple(getattr(metadata, key) for key in COLUMN_KEYS[:4]))
        return admit(reference, inspected)

    monkeypatch.setattr("sparker.data.module.admit", record_metadata)
    run_cli(*file_arguments[:2], "toys=9", "logger=none", *arguments.split())
    assert received == [expected]
