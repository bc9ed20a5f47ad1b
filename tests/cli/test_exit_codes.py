import numpy as np
import pytest

ARGUMENTS = "reference=a.npy", "inspected=b.npy", "toys=99", "output=out", "fail_on_discovery=true"


def save_samples(directory, reference, inspected):
    np.save(directory / "a.npy", reference)
    np.save(directory / "b.npy", inspected)


def test_fail_on_discovery_without_signal_exits_normally(run_cli, tmp_path, rng):
    save_samples(tmp_path, rng.normal(size=300), rng.normal(size=100))
    assert "No discovery" in run_cli(*ARGUMENTS)


def test_fail_on_discovery_with_signal_saves_result_and_exits_with_3(run_cli, tmp_path, rng):
    save_samples(tmp_path, rng.normal(size=300), rng.normal(2, size=100))
    with pytest.raises(SystemExit, match=r"^3$"):
        run_cli(*ARGUMENTS)
    assert (tmp_path / "out" / "report.html").exists()


def test_fail_on_discovery_with_undecided_verdict_exits_with_4(run_cli, tmp_path, rng):
    save_samples(tmp_path, *np.split(rng.normal(size=(1000, 2)).cumsum(0), [700]))
    with pytest.raises(SystemExit, match=r"^4$"):
        run_cli(*ARGUMENTS)


@pytest.mark.parametrize("arguments", [["toys=19"], ["-m", "seed=0,1"], ["task=power"]])
def test_fail_on_discovery_without_effect_is_rejected(run_cli, arguments):
    with pytest.raises(SystemExit, match="fail_on_discovery has no effect"):
        run_cli(*arguments, "experiment=exponential", "fail_on_discovery=true")
