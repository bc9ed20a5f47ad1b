"""The key `plugins`. sweeps/test_jobs.py covers it under each launcher."""

import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import sparker
from sparker.cli.sweeps import status

FILES = "reference=a.npy", "inspected=b.npy", "toys=99", "logger=none", "output=out"
MOMENT = "plugins=[my_statistic]", "model=moment", "model.order=2"
POWER = (
    *("experiment=exponential", "data.reference=200", "data.background=50"),
    *("task=power", "task.trials=2", "toys=19", "logger=none"),
)


@pytest.fixture(autouse=True)
def samples(plugin_path, tmp_path, rng):
    """Two samples that differ in variance but not in mean."""
    reference, inspected = rng.normal(size=200), rng.normal(scale=2, size=50)
    inspected -= inspected.mean()
    np.save(tmp_path / "a", reference)
    np.save(tmp_path / "b", inspected)
    return reference, inspected


def update_plugin(path):
    """Append a line, and unload the module, as the next run would be a new process."""
    path.write_text(path.read_text() + "VERSION = 2\n")
    del sys.modules["my_statistic"]


@pytest.mark.parametrize("value", ["[my_statistic]", "my_statistic"])
def test_plugins_list_or_name_matches_detect(run_cli, samples, value):
    run_cli(f"plugins={value}", "model=moment", "model.order=2", *FILES)
    result = sparker.load("out")
    expected = sparker.detect(*samples, toys=99, model={"name": "moment", "order": 2})
    np.testing.assert_array_equal(result.statistics, expected.statistics)
    assert result.p_value <= 0.01
    assert result.settings["model"] == {"name": "moment", "order": 2}
    assert result.settings["plugins"] == ["my_statistic"]


@pytest.mark.parametrize(
    ("config_name", "argument"), [("experiment/moment", "experiment=moment"), ("main", "-cn=main")]
)
def test_plugins_in_config_file_imported_before_composition(run_cli, config_name, argument):
    path = Path("user_conf", f"{config_name}.yaml")
    path.parent.mkdir(parents=True)
    defaults = "config, _self_, " if config_name == "main" else ""
    path.write_text(
        "# @package _global_\n"
        f"defaults: [{defaults}{{override /model: moment}}]\n"
        "plugins: [my_statistic]\n"
    )
    run_cli("--config-dir", "user_conf", argument, *FILES)
    assert sparker.load("out").settings["model"] == {"name": "moment", "order": 1}


def test_plugins_help_lists_registered_model(run_cli, capsys):
    with pytest.raises(SystemExit, match="0"):
        run_cli("--help", "plugins=my_statistic")
    assert "mmd, moment, nplm" in capsys.readouterr().out


def test_plugins_required_config_field_must_be_set(run_cli, plugin_path):
    source = plugin_path.read_text().replace("@dataclass", "@dataclass(kw_only=True)")
    plugin_path.write_text(source.replace("order: int = 1", "order: int"))
    with pytest.raises(SystemExit, match="order"):
        run_cli(*MOMENT[:2], *FILES)
    with pytest.raises(SystemExit, match="datasets has no effect"):
        run_cli(*MOMENT, *FILES, "datasets=unused")


@pytest.mark.parametrize(
    ("arguments", "source", "message"),
    [
        ("plugins=[absent]", "", "no module named 'absent'"),
        ("plugins=absent.module", "", "no module named 'absent.module'"),
        ("plugins=my_statistic.py", "", "without a directory or .py"),
        ("plugins=./my_statistic", "", "one or more module names"),
        ("plugins=", "", "one or more module names"),
        ("plugins=[1]", "", "one or more module names"),
        ("-m plugins=my_statistic,other", "", "plugins cannot be swept"),
        ("plugins=my_statistic", "import absent", "failed (ModuleNotFoundError: No module named"),
        ("plugins=my_statistic", "def (", "my_statistic.py, line 1"),
        ("plugins=my_statistic model=moment", "", "Could not find 'model/moment'"),
    ],
)
def test_plugins_invalid_exits_with_one_line(run_cli, plugin_path, arguments, source, message):
    plugin_path.write_text(source)
    with pytest.raises(SystemExit) as exit_info:
        run_cli(*arguments.split(), *FILES)
    assert message in exit_info.value.code
    assert "\n" not in exit_info.value.code
    assert not Path("out").exists()


def test_plugins_file_named_as_installed_module_rejected(run_cli, plugin_path):
    plugin_path.rename("statistics.py")
    with pytest.raises(SystemExit, match=r"statistics\.py is shadowed"):
        run_cli("plugins=statistics", "model=moment", *FILES)


@pytest.mark.parametrize("is_package", [False, True])
def test_plugins_edited_file_invalidates_journal(run_cli, plugin_path, is_package):
    if is_package:
        Path("my_statistic").mkdir()
        Path("my_statistic/__init__.py").write_text("from my_statistic import moment\n")
        plugin_path = plugin_path.rename("my_statistic/moment.py")
    run_cli(*MOMENT, *POWER, "output=first")
    fingerprint = json.loads(Path("first/power.json").read_text())["fingerprint"]
    entry = {"of": [fingerprint, 0], "trial": 0.123, "seconds": 1}
    for name in ("unchanged", "edited"):
        Path(name).mkdir()
        Path(name, "trials.jsonl").write_text(json.dumps(entry) + "\n")

    run_cli(*MOMENT, *POWER, "output=unchanged")
    assert json.loads(Path("unchanged/power.json").read_text())["p_values"][0] == 0.123
    update_plugin(plugin_path)
    with pytest.raises(SystemExit, match="trials of another run"):
        run_cli(*MOMENT, *POWER, "output=edited")


def test_plugins_edited_file_invalidates_jobs_and_shared_toys(run_cli, plugin_path, monkeypatch):
    monkeypatch.setattr(status.WORKER, "run_function", lambda function: function())
    sweep = "-m", *MOMENT, *POWER, "data.fresh_toys=true", "output=out"
    run_cli(*sweep)
    assert "already complete" in run_cli(*sweep)
    update_plugin(plugin_path)
    with pytest.raises(SystemExit, match="already exists"):
        run_cli(*sweep)
    run_cli(*sweep, "overwrite=true")
    assert len(list(Path("out/toys").glob("*.npy"))) == 2


def test_plugins_sweep_uses_worker_although_torch_is_loaded(run_cli, monkeypatch):
    run_function = Mock(side_effect=ChildProcessError("The worker crashed."))
    monkeypatch.setattr(status.WORKER, "run_function", run_function)
    with pytest.raises(SystemExit, match="failed: The worker crashed"):
        run_cli("-m", "plugins=[my_statistic,torch]", "model=moment", *FILES)


def test_plugins_ddp_matches_single_process(run_cli):
    command = [sys.executable, "-P", "-m", "sparker", *MOMENT, *FILES, "trainer=ddp"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    ddp_statistics = sparker.load("out").statistics
    run_cli(*MOMENT, *FILES, "overwrite=true")
    np.testing.assert_allclose(ddp_statistics, sparker.load("out").statistics)
