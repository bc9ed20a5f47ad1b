import json
from pathlib import Path

import numpy as np
import pytest


def read_summary(name):
    return json.loads(Path("out", f"{name}.json").read_text())


@pytest.mark.parametrize("inspected", ["inspected=b.npy", "expected=150", "seed=0"])
def test_sensitivity_user_files_estimates_row_count(run_cli, rng, inspected):
    np.save("a", rng.normal(size=(1500, 2)))
    np.save("b", rng.normal(size=(150, 2)))
    np.save("s", rng.normal(1, 0.1, (100, 2)))
    keys = "task=sensitivity", "reference=a.npy", "signal=s.npy", "task.trials=8", "toys=39"
    assert "signal rows, 50% of samples" in run_cli(*keys, inspected, "output=out")
    assert 5 < read_summary("sensitivity")["rows"] < 15


def test_sensitivity_signal_equal_to_background_reports_lower_bound(run_cli, rng):
    np.save("a", rng.normal(size=600))
    np.save("s", rng.normal(size=20))
    keys = "task=sensitivity", "reference=a.npy", "toys=19", "output=out"
    with pytest.raises(SystemExit, match="signal="):
        run_cli(*keys, "inspected=s.npy")
    assert "over 20 signal rows" in run_cli(*keys, "signal=s.npy")
    assert read_summary("sensitivity")["rows"] is None


@pytest.mark.parametrize(("model", "minimum", "maximum"), [("default", 0.6, 1), ("ecod", 0, 0.02)])
def test_rows_bulk_signal_flagged_by_default_not_by_ecod(run_cli, model, minimum, maximum):
    sizes = "data.reference=3000", "data.background=1000", "data.signal=300", "task.alpha=0.1"
    task = "experiment=exponential", "task=rows", "task.trials=2"
    run_cli(*task, *sizes, f"model={model}", "output=out")
    assert minimum <= read_summary("rows")["true_positive_rate"] <= maximum
    assert read_summary("rows")["false_positive_rate"] == pytest.approx(0.1, abs=0.03)


def test_surface_mixture_kernels_approximate_true_ratio(run_cli, monkeypatch):
    monkeypatch.setattr("sparker.cli.tasks.density_ratio.STEP_COUNT", 100)
    run_cli("table=kernels_vs_relu", "data.reference=5000", "data.background=2000", "output=out")
    assert read_summary("surface")["errors"]["kernels"] < 0.2
    assert Path("out/surface.png").is_file()
