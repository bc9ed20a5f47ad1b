import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import sparker

SAMPLERS = {
    "1D": lambda rng, n: rng.exponential(size=n),
    "ties": lambda rng, n: rng.poisson(0.1, (n, 9)),
    "codes": lambda rng, n: rng.integers(0, 40, (n, 2)),
    "table": lambda rng, n: pd.DataFrame(
        {
            "x": np.where(rng.random(n) < 0.01, np.nan, rng.normal(size=n)),
            "flag": rng.random(n) < 0.02,
            "town": rng.choice([*"abcdefghijkl", None], n, p=[0.88, *[0.01] * 12]),
        }
    ),
    "wide": lambda rng, n: rng.normal(size=(n, 200)),
}


@pytest.mark.parametrize("case", SAMPLERS)
def test_monitor_signal_free_batches_alarm_at_the_level(case):
    p_values = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        monitor = sparker.Monitor(SAMPLERS[case](rng, 800), seed=seed, toys=39)
        p_values += [
            monitor.test(SAMPLERS[case](rng, 30 + 140 * (i % 2))).p_value for i in range(6)
        ]
    for level in (0.05, 0.2, 0.5):
        assert (np.array(p_values) <= level).sum() <= binom.isf(1e-3, 48, level)
    assert min(p_values) <= 0.1


@pytest.mark.parametrize("columns", [1, 3, 40])
def test_monitor_cluster_is_detected_and_located(rng, columns):
    monitor = sparker.Monitor(rng.normal(size=(2000, columns)))
    batch = np.vstack([rng.normal(1, 0.03, (40, columns)), rng.normal(size=(160, columns))])
    check = monitor.test(batch)
    batch[:] = 0
    assert check.result.p_value == check.p_value < 1e-4 and check.toys == 999
    assert check.components[0].centre == pytest.approx(1, abs=0.05)
    assert (np.argsort(-check.scores)[:20] < 40).mean() > 0.6


def test_monitor_p_value_is_independent_of_earlier_batches(rng):
    reference, batches = rng.normal(size=(600, 8)), rng.normal(size=(3, 50, 8))
    monitor = sparker.Monitor(reference)
    p = [monitor.test(batch[: 50 - index % 2]).p_value for index, batch in enumerate(batches)]
    assert sparker.Monitor(reference).test(batches[2]).p_value == p[2]


@pytest.mark.parametrize("sizes", [(50, 20), (400, 300)], ids=str)
def test_monitor_small_reference_or_large_batch_equals_detect(rng, sizes):
    reference, batch = (rng.normal(size=(rows, 2)) for rows in sizes)
    assert (
        sparker.Monitor(reference).test(batch).p_value == sparker.detect(reference, batch).p_value
    )


def test_monitor_float32_batch_equals_detect_at_that_precision(rng):
    values = rng.choice([0.1, 0.2, 0.7], (1100, 2))
    check = sparker.Monitor(values[:1000]).test(values[1000:].astype(np.float32))
    assert check.p_value == sparker.detect(values[:1000].astype(np.float32), values[1000:]).p_value


def test_monitor_thresholds_sum_to_the_budget_and_are_reachable(rng):
    monitor = sparker.Monitor(rng.normal(size=1000), alarm=0.05, horizon=20, toys=99, memory=0)
    checks = [monitor.test(rng.normal(size=50)) for _ in range(20)]
    assert sum(check.threshold for check in checks) == pytest.approx(0.025)
    assert not any(check.alarm for check in checks)
    shifted = monitor.test(rng.normal(2, 1, 50))
    assert shifted.alarm
    assert shifted.p_value < shifted.threshold < 1 / 999


def test_monitor_load_restores_the_state(rng, tmp_path):
    reference = pd.DataFrame(rng.random((900, 3)), columns=["x", "y", "w"])
    monitor = sparker.Monitor(reference, reference_weights="w", alarm=0.1, seed=np.int64(3))
    batch = pd.DataFrame(rng.random((40, 2)), columns=["y", "x"])
    monitor.test(batch)
    loaded = sparker.Monitor.load(monitor.save(tmp_path / "monitor.npz"))
    expected, actual = monitor.test(batch), loaded.test(batch)
    assert (actual.p_value, actual.threshold) == (expected.p_value, expected.threshold)
    assert loaded.batches == 2
    with pytest.raises(sparker.InputError, match="already exists"):
        monitor.save(tmp_path / "monitor.npz")
    (tmp_path / "cut.npz").write_bytes((tmp_path / "monitor.npz").read_bytes()[:500])
    with pytest.raises(sparker.InputError, match=r"cut\.npz"):
        sparker.Monitor.load(tmp_path / "cut.npz")


def test_monitor_invalid_batch_raises_and_is_not_counted(rng):
    monitor = sparker.Monitor(rng.normal(size=(300, 2)))
    for batch, message in ((np.ones((9, 3)), "3 columns"), (np.full((9, 2), np.nan), "missing")):
        with pytest.raises(sparker.InputError, match=message):
            monitor.test(batch)
    assert monitor.batches == 0


@pytest.mark.parametrize("other_count", [0, 3])
@pytest.mark.parametrize("changed_count", [12, 200])
def test_monitor_nearly_constant_column_is_tested(rng, other_count, changed_count):
    reference, batch = (np.c_[rng.normal(size=n), np.full(n, 7.5)] for n in (3000, 200))
    reference[rng.choice(3000, other_count), 1] = rng.normal(7.5, 0.1, other_count)
    batch[rng.choice(200, changed_count, replace=False), 1] = rng.normal(50, 7, changed_count)
    assert sparker.Monitor(reference, toys=99).test(batch).p_value <= 0.01


def test_monitor_repeated_integer_value_is_detected(rng):
    reference, batch = np.split(rng.integers(0, 1000, (5500, 2)), [5000])
    batch[rng.choice(500, 12, replace=False), 0] = 477
    assert sparker.Monitor(reference, toys=99).test(batch).p_value <= 0.01


def test_monitor_batch_within_the_reference_is_no_alarm(rng):
    history = rng.normal(size=(2000, 16))
    check = sparker.Monitor(history, toys=99).test(history[-400:])
    assert check.p_value > 0.05 and "400 rows are in both" in check.notes[0]


@pytest.mark.parametrize(
    ("column", "value"), [("colour", "green"), ("colour", None), ("x", np.nan)], ids=str
)
def test_monitor_value_that_the_holdout_lacks_is_detected_from_the_cache(
    rng, monkeypatch, column, value
):
    table = pd.DataFrame({"x": rng.integers(9, size=1100) / 2, "y": rng.normal(size=1100)})
    table["colour"] = rng.choice(["red", "blue"], 1100)
    table.loc[[1003, 1020, 1041, 1067, 1088], column] = value
    monkeypatch.delattr("sparker.inference.engine.Engine.test_hypotheses")
    check = sparker.Monitor(table[:1000], toys=199).test(table[1000:])
    assert check.p_value <= 0.01
    assert ("green" if value == "green" else "missing") in str(check.result).splitlines()[2]


@pytest.mark.parametrize("usual_values", [[np.nan], [np.nan, 1.0]], ids=str)
def test_monitor_numbers_in_an_empty_or_constant_column_are_detected(rng, usual_values):
    table = pd.DataFrame({"x": rng.normal(size=660), "y": rng.choice(usual_values, 660)})
    table.loc[600::10, "y"] = rng.normal(size=6)
    assert sparker.Monitor(table[:600], toys=199).test(table[600:]).p_value <= 0.01


def test_monitor_periodic_column_is_wrapped_also_after_load(rng, tmp_path):
    reference, batch = (pd.DataFrame({"phi": rng.uniform(0, 360, count)}) for count in (600, 60))
    monitor = sparker.Monitor(reference, periodic_columns={"phi": 360}, toys=99)
    loaded = sparker.Monitor.load(monitor.save(tmp_path / "monitor.npz"))
    assert loaded.test(batch - 360).p_value == monitor.test(batch).p_value > 0.05
