import numpy as np
import pytest
from scipy.signal import lfilter

import sparker
from sparker.calibration.autocorrelation import estimate_dependence
from sparker.calibration.serial import SerialPlanner


def simulate_series(rng, row_count, coefficient=0.9):
    noise = rng.normal(size=(row_count + 300, 2)) * np.sqrt(1 - coefficient**2)
    return lfilter([1], [1, -coefficient], noise, axis=0)[300:]


def draw_with_cluster(rng):
    inspected = rng.normal(size=(400, 2))
    inspected[200:240] = rng.normal(1, 0.05, (40, 2))
    return rng.normal(size=(1500, 2)), inspected


def get_verdict(result):
    return str(result).splitlines()[0]


def test_planner_independent_rows_rarely_trigger():
    distributions = (
        lambda rng, shape: rng.normal(size=shape),
        lambda rng, shape: rng.standard_cauchy(shape),
        lambda rng, shape: rng.poisson(0.02, shape).astype(float),
    )
    trigger_count = 0
    for seed in range(300):
        rng = np.random.default_rng(seed)
        rows = distributions[seed % 3](rng, (rng.integers(100, 3000), rng.integers(1, 40)))
        reference, inspected = np.split(rows, [len(rows) * 3 // 4])
        trigger_count += SerialPlanner(reference).build_plan(inspected, "auto") is not None
    assert trigger_count <= 5


@pytest.mark.parametrize("coefficient", [0.5, 0.9, 0.98])
@pytest.mark.parametrize("row_count", [20_000, 700_000])
def test_estimate_dependence_length_follows_the_decay(rng, coefficient, row_count):
    length = estimate_dependence(simulate_series(rng, row_count, coefficient)).length
    assert 1.5 < length * (1 - coefficient) < 9


def test_detect_series_permutes_blocks_and_finds_a_shift(rng):
    series = simulate_series(rng, 4000)
    result = sparker.detect(series[:3000], series[3000:], toys=99)
    assert result.p_value > 0.05 and "permute blocks" in str(result)
    assert len(result.scores) == 1000
    assert sparker.detect(series[:3000], series[3000:] + 1.5, toys=99).p_value <= 0.01
    row_result = sparker.detect(series[:3000], series[3000:], toys=99, row_dependence="none")
    assert row_result.p_value <= 0.01


def test_detect_signal_in_consecutive_rows_keeps_single_rows(rng):
    samples = draw_with_cluster(rng)
    result = sparker.detect(*samples, toys=99)
    row_result = sparker.detect(*samples, toys=99, row_dependence="none")
    np.testing.assert_array_equal(result.statistics, row_result.statistics)
    assert get_verdict(result).startswith("Found:")


@pytest.mark.parametrize("sorted_sides", [(0,), (1,), (0, 1)], ids=str)
def test_detect_rows_sorted_by_a_column_keep_their_power(rng, sorted_sides):
    samples = [rows @ [[1, 0.9], [0, 0.4]] for rows in draw_with_cluster(rng)]
    for side in sorted_sides:
        samples[side] = samples[side][samples[side][:, 0].argsort()]
    result = sparker.detect(*samples, toys=99)
    assert result.p_value <= 0.01 and get_verdict(result).startswith("Found:")


def test_detect_rows_grouped_by_class_mention_row_dependence(rng):
    samples = draw_with_cluster(rng)
    for rows in samples:
        rows += (np.arange(len(rows)) * 4 // len(rows))[:, None] * [3, 0]
    result = sparker.detect(*samples, toys=99)
    assert result.p_value <= 0.01 and "row_dependence" in get_verdict(result)
    row_result = sparker.detect(*samples, toys=99, row_dependence="none")
    assert get_verdict(row_result).startswith("Found:")


def test_detect_trend_is_undecided_also_after_loading(rng, tmp_path):
    random_walk = rng.normal(size=(2000, 2)).cumsum(0)
    result = sparker.load(
        sparker.detect(random_walk[:1600], random_walk[1600:], toys=99).save(tmp_path)
    )
    assert result.p_value > 0.05
    assert get_verdict(result).startswith("Undecided")
    assert "row_dependence" in get_verdict(result)


def test_detect_declared_dependence_always_permutes_blocks(rng):
    reference, inspected = np.split(rng.normal(size=1500), [1000])
    result = sparker.detect(reference, inspected, toys=19, row_dependence="serial")
    assert result.settings["block_length"] > 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"row_dependence": "blocks"}, "auto, none, serial"),
        ({"row_dependence": "serial", "inspected_groups": np.arange(900)}, "groups"),
        ({"pool": lambda rng, size: rng.normal(size=(size, 2))}, "Remove pool"),
    ],
)
def test_detect_conflicting_options_raise(rng, options, message):
    with pytest.raises(sparker.InputError, match=message):
        sparker.detect(*np.split(simulate_series(rng, 3900), [3000]), toys=9, **options)


def test_monitor_series_does_not_alarm_until_it_shifts(rng, tmp_path):
    series = simulate_series(rng, 7200)
    monitor = sparker.Monitor(series[:4000], alarm=0.05, horizon=10, toys=99)
    batches = np.split(series[4000:], 8)
    assert not any(monitor.test(batch).alarm for batch in batches[:-1])
    loaded = sparker.Monitor.load(monitor.save(tmp_path / "monitor.npz"))
    check = loaded.test(batches[-1] + 3)
    assert check.alarm and "permute blocks" in check.notes[-1]
