import numpy as np
import pandas as pd
import pytest

import sparker

OPTIONS = {"alarm": 0.1, "horizon": 2, "toys": 19}


def run_stream(reference, batches, **options):
    monitor = sparker.Monitor(reference, **OPTIONS | options)
    return [monitor.test(batch) for batch in batches]


def draw_groups(rng, start, stop, shift=0.0):
    centres = rng.normal(shift, 1, stop - start).repeat(4)
    return pd.DataFrame({"x": rng.normal(centres, 0.01), "user": np.arange(start, stop).repeat(4)})


def test_monitor_small_lasting_shift_alarms_only_with_memory(rng):
    reference, batches = rng.normal(size=2000), rng.normal(0.3, 1, (32, 8))
    assert not any(check.alarm for check in run_stream(reference, batches, memory=0))
    check = next(check for check in run_stream(reference, batches) if check.alarm)
    window = check.most_significant
    assert check.p_value > check.threshold and window.p_value <= window.threshold
    assert window.batch_indices[-1] == check.batch_indices[0]
    assert len(window.scores) == window.n_inspected == 8 * len(window.batch_indices)
    assert set(window.untested_columns["batch"]) == set(window.batch_indices)
    assert len(check.scores) == 8 and "batches together" in check.notes[-1]


def test_monitor_batches_after_an_alarm_do_not_repeat_it(rng):
    batches = rng.normal(size=(8, 40))
    batches[2] += 3
    checks = run_stream(rng.normal(size=600), batches)
    assert [check.alarm for check in checks] == [index == 2 for index in range(8)]
    assert checks[3].windows[0].batch_indices == (0, 1, 3)


def test_monitor_memory_survives_save_and_load_and_is_bounded(rng, tmp_path):
    def draw_table(row_count):
        colours = rng.choice(["red", "blue", None], row_count)
        return pd.DataFrame({"x": rng.normal(size=row_count), "colour": colours})

    monitor = sparker.Monitor(draw_table(200), **OPTIONS)
    for _ in range(7):
        monitor.test(draw_table(190))
    path = monitor.save(tmp_path / "monitor.npz")
    batch = draw_table(30)
    expected, actual = (
        [(window.batch_indices, window.p_value, window.threshold) for window in check.windows]
        for check in (monitor.test(batch), sparker.Monitor.load(path).test(batch))
    )
    assert actual == expected
    assert [window[0] for window in actual] == [(4, 5, 6, 7), (3, 4, 5, 6, 7)]


@pytest.mark.parametrize("case", ["repeated", "sliding", "mixed precision", "discrete"])
def test_monitor_windows_of_signal_free_batches_do_not_alarm(rng, case):
    reference, rows = np.split(rng.normal(size=(1400, 2)), [1000])
    batches = {
        "repeated": [rows[:100]] * 4,
        "sliding": [rows[start : start + 200] for start in range(0, 80, 20)],
        "mixed precision": [rows[:100].round(1), rows[100:200].round(1), *np.split(rows[200:], 2)],
        "discrete": np.split(rows.round(), 4),
    }[case]
    (window,) = run_stream(reference.round() if case == "discrete" else reference, batches)[
        3
    ].windows
    assert window.p_value > 0.05
    assert window.n_inspected == {"repeated": 100, "sliding": 260}.get(case, 400)


def test_monitor_groups_are_permuted_and_saved(rng, tmp_path):
    monitor = sparker.Monitor(draw_groups(rng, 0, 200), reference_groups="user", **OPTIONS)
    checks = [monitor.test(draw_groups(rng, start, start + 20)) for start in (200, 220, 230)]
    monitor = sparker.Monitor.load(monitor.save(tmp_path / "monitor.npz"))
    batch = draw_groups(rng, 250, 270)
    checks.append(monitor.test(batch[["x"]], inspected_groups=batch["user"]))
    assert not any(check.alarm for check in checks)
    (window,) = checks[-1].windows
    assert window.n_inspected == 4 * 70  # the groups 230 to 239 are in two batches
    assert window.settings["grouped"] and window.columns == ["x"]
    assert monitor.test(draw_groups(rng, 300, 320, shift=3)).alarm
    with pytest.raises(sparker.InputError, match="is in both"):
        monitor.test(draw_groups(rng, 199, 220))
    assert monitor.batches == 5


def test_monitor_group_values_in_the_constructor_raise(rng):
    with pytest.raises(sparker.InputError, match=r"monitor\.test\(batch, inspected_groups"):
        sparker.Monitor(rng.normal(size=50), inspected_groups=np.arange(50))
