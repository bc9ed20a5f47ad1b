"""Loading the jobs of a sweep, and the tables that are made from them."""

import json
from itertools import product
from pathlib import Path

import hydra
import pandas as pd
import pytest

from sparker.cli import main
from sparker.cli.sweeps.loader import Sweep
from sparker.cli.sweeps.plot import plot_sweep
from sparker.cli.sweeps.table import collect_sweep
from sparker.core.errors import InputError

SMALL_RUN = "data.reference=300", "data.background=60", "toys=19", "logger=none"
TABLE_PATHS = sorted(main.CONFIG_DIRECTORY.parent.glob("experiments/table/*.yaml"))


def write_job(directory, seed):
    directory.mkdir(parents=True)
    summary = {"p_value": 0.5, "settings": {"sweep": {"overrides": {"seed": str(seed)}}}}
    (directory / "result.json").write_text(json.dumps(summary))


def test_loader_symlinked_jobs_loaded_once_in_job_order(tmp_path):
    root = tmp_path / "sweep"
    write_job(root / "10", seed=10)
    write_job(tmp_path / "scratch", seed=9)
    write_job(tmp_path / "unrelated", seed=0)
    (root / "9").symlink_to(tmp_path / "scratch")
    (root / "latest").symlink_to(root / "10")
    (root / "parent").symlink_to(tmp_path)
    (cell,) = Sweep.from_directory(root).cells.values()
    assert [job.summary["settings"]["sweep"]["overrides"]["seed"] for job in cell.jobs] == [
        "9",
        "10",
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("power.json", "{}", "mixes power.json and result.json"),
        ("result.json", "{", "is corrupt"),
        ("result.json", '{"p_value": 1, "settings": 1}', "is corrupt"),
        ("result.json", None, "duplicates another job"),
    ],
)
def test_loader_inconsistent_jobs_raise(tmp_path, name, content, message):
    write_job(tmp_path / "0", seed=0)
    write_job(tmp_path / "1", seed=0)
    if content:
        (tmp_path / "1" / name).write_text(content)
    with pytest.raises(InputError, match=message):
        Sweep.from_directory(tmp_path)


def test_table_paper_values_shown_beside_measured_values(run_cli):
    models = "model=energy,paper_m2"
    stdout = run_cli("table=power_1d", models, "task.trials=2", *SMALL_RUN, "output=out")
    rows = [line for line in stdout.splitlines() if line.startswith("| ")]
    assert rows[0].startswith("| model | data.anomaly=bulk | data.anomaly=tail |")
    assert rows[2].startswith("| energy |")
    assert "*0.67*" in rows[2].split("|")[2]
    assert Path("out/table/table.png").stat().st_size > 5000
    assert rows[3] in run_cli("task=collect", "output=out")


def test_collect_missing_directory_exits_with_error(run_cli):
    with pytest.raises(SystemExit, match="no finished job"):
        run_cli("task=collect", "output=missing")


def test_table_suite_ranks_default_against_baseline(run_cli):
    grid = "case=cluster_8,outliers_40", "model=default,energy", "task.trials=6"
    stdout = run_cli("table=suite", *grid, *SMALL_RUN, "output=out")
    ratio_row = next(line for line in stdout.splitlines() if line.startswith("| energy |"))
    assert 1.2 < float(ratio_row.split()[3]) <= 4
    assert "closest cases" in stdout


def test_table_configs_found_beside_config_directory():
    assert "suite.yaml" in [path.name for path in TABLE_PATHS]


@pytest.mark.parametrize("path", TABLE_PATHS, ids=lambda path: path.stem)
def test_table_config_every_swept_option_composes(path):
    main.register_plugins()
    table = f"table={path.stem}"
    with hydra.initialize_config_dir(str(main.CONFIG_DIRECTORY), version_base="1.3"):
        config = hydra.compose("config", [table], return_hydra_config=True)
        swept_values = {
            key: [value.strip() for value in str(text).split(",")]
            for key, text in (config.hydra.sweeper.params or {}).items()
        }
        for group in ("model", "case"):
            for option in swept_values.get(group, []):
                hydra.compose("config", [table, f"{group}={option}"])  # raises if it is invalid
    assert set(config.table.paper) <= set().union(*swept_values.values())
    for cases in config.table.parts.values():
        assert set(cases) <= set(swept_values["case"])


def write_ablation(root, file_name, build_summary):
    for number, (kernels, loss, seed) in enumerate(product((2, 20), ("np", "=a_b%"), range(3))):
        overrides = {"model.kernels": str(kernels), "model.loss": loss, "seed": str(seed)}
        settings = {"seed": seed, "sweep": {"overrides": overrides}}
        (root / str(number)).mkdir()
        summary = build_summary(kernels, seed) | {"settings": settings}
        (root / str(number) / file_name).write_text(json.dumps(summary))


def test_collect_seeds_give_a_mean_with_its_interval_in_every_format(tmp_path):
    write_ablation(
        tmp_path, "power.json", lambda kernels, seed: {"power": kernels / 40 + seed / 10}
    )
    caption, _, header, _, _, last_row = collect_sweep(tmp_path).lines[:6]
    assert caption.startswith("Power by model.kernels, model.loss. Each entry is the mean over 3")
    assert header == "| model.kernels | model.loss=np | model.loss==a_b% |"
    assert last_row == "| 20 | 0.60 (0.35–0.85) | 0.60 (0.35–0.85) |"
    cells = pd.read_csv(tmp_path / "table" / "table.csv")
    assert cells["model.loss"].tolist() == ["np", "'=a_b%"] * 2
    assert cells["standard_deviation"].tolist() == pytest.approx([0.1] * 4)
    assert len(pd.read_csv(tmp_path / "table" / "jobs.csv")) == 12
    latex = (tmp_path / "table" / "table.tex").read_text()
    assert r"model.loss==a\_b\% \\" in latex and "0.60 (0.35--0.85)" in latex
    assert (tmp_path / "table" / "table.pdf").read_bytes().startswith(b"%PDF")
    (axes,) = plot_sweep(Sweep.from_directory(tmp_path)).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("model.kernels", "power")


def test_collect_p_value_at_its_floor_is_a_bound(tmp_path):
    def build_summary(kernels, seed):
        return {"p_value": 0.3 if (kernels, seed) == (2, 0) else 0.01, "toys": 99}

    write_ablation(tmp_path, "result.json", build_summary)
    lines = collect_sweep(tmp_path).lines
    assert lines[4].startswith("| 2 | ≤ 0.01 (≤ 0.01–0.3) |")
    assert lines[5] == "| 20 | ≤ 0.01 | ≤ 0.01 |"
