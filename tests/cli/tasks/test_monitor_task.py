from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparker
from sparker.api.result import Result
from sparker.cli.tasks.monitor_state import RunState

COMMAND = ("task=monitor", "reference=reference.csv", "toys=19", "task.horizon=2", "logger=none")
DIRECTORY = (*COMMAND, "inspected=batches", "output=out")


def draw_table(day, row_count=30, shift=0.0):
    values = np.random.default_rng(day).normal(shift, 1, row_count)
    return pd.DataFrame({"x": values, "day": day})


def write_batch(day, **options):
    draw_table(day, **options)[["x"]].to_csv(f"batches/{day}.csv", index=False)


def read_timeline(directory="out"):
    return pd.read_csv(Path(directory, "timeline.csv"))


@pytest.fixture(autouse=True)
def _write_reference(run_cli):
    Path("batches").mkdir()
    draw_table(0, 300)[["x"]].to_csv("reference.csv", index=False)


@pytest.fixture
def _skip_rendering(monkeypatch):
    monkeypatch.setattr(RunState, "write_figure", lambda *_: b"")
    monkeypatch.setattr(Result, "report", lambda *_, **__: None)


def test_monitor_task_time_column_writes_timeline_report_and_exit_code(run_cli):
    draw_table(0, 300).to_csv("reference.csv", index=False)
    days = [draw_table(day, shift=3 * (day == 2)) for day in (1, 2, 3)]
    pd.concat(days).to_csv("stream.csv", index=False)
    arguments = "inspected=stream.csv", "task.time_column=day", "output=out"
    with pytest.raises(SystemExit) as exit_info:
        run_cli(*COMMAND, *arguments, "fail_on_discovery=true")
    timeline = read_timeline()
    assert exit_info.value.code == 3
    assert timeline["name"].tolist() == [1, 2, 3]
    assert timeline["alarm"].tolist() == [False, True, False]
    assert "x" in timeline["finding"][1]
    assert "Found" in Path("out", timeline["report"][1]).read_text()
    assert Path("out/timeline.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.usefixtures("_skip_rendering")
def test_monitor_task_interrupted_and_resumed_equals_the_api(run_cli, monkeypatch):
    test_batch, tested_names = sparker.Monitor.test, []

    def interrupt_once(monitor, batch):
        tested_names.append(Path(batch).stem)
        if len(tested_names) == 3:
            raise KeyboardInterrupt
        return test_batch(monitor, batch)

    for day in range(1, 5):
        write_batch(day, shift=3 * (day == 1))
    with monkeypatch.context() as patch:
        patch.setattr(sparker.Monitor, "test", interrupt_once)
        for expected_code in (130, 3):  # the second run reports the alarm of the first
            with pytest.raises(SystemExit) as exit_info:
                run_cli(*DIRECTORY, "fail_on_discovery=true")
            assert exit_info.value.code == expected_code
        write_batch(5)
        assert "New batches: 1, of 5" in run_cli(*DIRECTORY, "fail_on_discovery=true")
    assert tested_names == list("123345")
    monitor = sparker.Monitor("reference.csv", toys=19, alarm=0.05, horizon=2)
    checks = [monitor.test(f"batches/{day}.csv") for day in range(1, 6)]
    timeline = read_timeline()
    assert timeline["z"].tolist() == pytest.approx([check.z for check in checks])
    assert timeline["window_z"][3] == pytest.approx(checks[3].windows[0].z)


@pytest.mark.usefixtures("_skip_rendering")
def test_monitor_task_changed_settings_or_reference_are_refused(run_cli):
    write_batch(1)
    run_cli(*DIRECTORY)
    saved_state = Path("out/monitor.json").read_bytes()
    with pytest.raises(SystemExit, match=r"task\.alarm=0\.05, not task\.alarm=0\.1"):
        run_cli(*DIRECTORY, "task.alarm=0.1")
    draw_table(9, 300)[["x"]].to_csv("reference.csv", index=False)
    with pytest.raises(SystemExit, match="other reference rows"):
        run_cli(*DIRECTORY)
    assert Path("out/monitor.json").read_bytes() == saved_state
    assert "New batches: 1, of 1" in run_cli(*DIRECTORY, "overwrite=true")


@pytest.mark.usefixtures("_skip_rendering")
def test_monitor_task_invalid_batch_is_reported_and_does_not_block_later_ones(run_cli):
    write_batch(1, row_count=2)
    write_batch(2)
    with pytest.raises(SystemExit, match=r"1\.csv has only 2 rows"):
        run_cli(*DIRECTORY)
    write_batch(1)
    run_cli(*DIRECTORY)
    assert read_timeline()["name"].tolist() == ["batches/2.csv", "batches/1.csv"]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("output=batches/out", "would be read as a batch"),
        ("task.period=1D", r"without task\.time_column"),
        ("model=energy", "no effect with task=monitor"),
    ],
)
def test_monitor_task_invalid_argument_is_refused(run_cli, argument, message):
    with pytest.raises(SystemExit, match=message):
        run_cli(*COMMAND, "inspected=batches", argument)
