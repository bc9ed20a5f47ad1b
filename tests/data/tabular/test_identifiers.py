import uuid

import numpy as np
import pandas as pd
import pytest

import sparker
from sparker import InputError
from sparker.data.gate import admit
from sparker.data.metadata import SampleMetadata

SIZES = 300, 60
ROW_INDICES = np.arange(sum(SIZES))
ARRIVAL_TIMES = np.random.default_rng(0).exponential(size=len(ROW_INDICES)).cumsum()
TIMES = pd.Timestamp("2024-03-01") + pd.to_timedelta(ARRIVAL_TIMES.round() * 600, "s")
IS_INSPECTED = SIZES[0] <= ROW_INDICES

IDENTIFIERS = {
    "naive": TIMES,
    "zoned": TIMES.tz_localize("UTC").tz_convert("Europe/Rome"),
    "days": TIMES.date,
    "iso": TIMES.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
    "european": TIMES.strftime("%d.%m.%Y %H:%M"),
    "american": TIMES.strftime("%b %d, %Y"),
    "hours": TIMES.strftime("%H:%M:%S"),
    "float seconds": 1.7e9 + ARRIVAL_TIMES,
    "tied seconds": (1.7e9 + ARRIVAL_TIMES / 9).astype(int),
    "millis": (1.7e12 + ARRIVAL_TIMES * 1e3).astype(int),
    "nanos": (1.7e18 + ARRIVAL_TIMES * 1e9).astype(int),
    "created_at": 1.7e9 + ARRIVAL_TIMES**2,
    "event": ROW_INDICES * 1009 % 500_003,
    "counted": ROW_INDICES,
    "restarted": ROW_INDICES % SIZES[0],
    "ticket": 500_000 + 7 * ROW_INDICES + ROW_INDICES % 5,
    "token": [str(uuid.uuid5(uuid.NAMESPACE_DNS, str(row // 5))) for row in ROW_INDICES],
    "tag": [f"evt_{row % SIZES[0]:04}" for row in ROW_INDICES],
    "incomplete": np.where(ROW_INDICES % 7, 1.7e9 + ARRIVAL_TIMES, np.nan),
}
SORTED_IDENTIFIERS = {
    "wall": ARRIVAL_TIMES,
    "ticks": ROW_INDICES % SIZES[0] / 10,
    "t": ARRIVAL_TIMES // 5,
}
AMBIGUOUS = {
    "r": 148_031 + 27 * IS_INSPECTED,
    "run": ROW_INDICES // 50,
    "lumi": ROW_INDICES % SIZES[0] // 10 + 1,
    "block": ROW_INDICES // 30 + 1,
    "Time [s]": ARRIVAL_TIMES**2,
    "source": [f"part{row // 50}.root" for row in ROW_INDICES],
    "day": np.where(IS_INSPECTED, "Tuesday", "Monday"),
    "weight": np.where(IS_INSPECTED, 1, 0.2 + ARRIVAL_TIMES % 1),
    "w": np.where(IS_INSPECTED, 1, 0.2 + ARRIVAL_TIMES % 1),
}


def build_frames(rng, name, values, is_shuffled=False):
    pooled = pd.DataFrame({name: values, "x": rng.normal(size=len(values))})
    frames = [pooled[: SIZES[0]], pooled[SIZES[0] :]]
    return [frame.sample(frac=1, random_state=0) for frame in frames] if is_shuffled else frames


def draw_column(rng, draw_values):
    """Concatenate the values of the reference (side 0) and of the inspected sample (side 1)."""
    return np.concatenate([draw_values(rng, size, side) for side, size in enumerate(SIZES)])


@pytest.mark.parametrize("as_csv", [False, True], ids=["frame", "csv"])
@pytest.mark.parametrize(
    ("name", "is_shuffled"),
    [
        *((name, False) for name in IDENTIFIERS | SORTED_IDENTIFIERS),
        *((name, True) for name in IDENTIFIERS),
    ],
)
def test_admit_identifier_is_excluded_and_named(rng, tmp_path, name, is_shuffled, as_csv):
    frames = build_frames(rng, name, (IDENTIFIERS | SORTED_IDENTIFIERS)[name], is_shuffled)
    paths = tmp_path / "reference.csv", tmp_path / "inspected.csv"
    if as_csv:
        for frame, path in zip(frames, paths, strict=True):
            frame.to_csv(path, index=False)
    samples = admit(*(paths if as_csv else frames))
    assert samples.schema.names == ["x"]
    assert repr(name) in samples.notes[0] and "columns=[" in samples.notes[0]
    assert len(samples.untested_columns[name]) == SIZES[1]


@pytest.mark.parametrize(
    ("name", "draw_values"),
    [
        ("time", lambda rng, size, side: rng.exponential(1 + side, size)),
        ("lifetime", lambda rng, size, side: np.sort(rng.exponential(1 + side, size))),
        ("mass", lambda rng, size, side: np.sort(rng.normal(side, 1, size))),
        ("mass", lambda rng, size, side: rng.normal(100 * side, 1, size)),
        ("mass", lambda rng, size, side: rng.normal(1e9 + 100 * side, 1, size)),
        ("mass", lambda rng, size, side: rng.uniform(1.2, 2, size) * 1e12),
        ("epoch_loss", lambda rng, size, side: rng.normal(9 * side, 1, size)),
        ("price", lambda rng, size, side: rng.integers(10**7, size=size)),
        ("hits_per_event", lambda rng, size, side: rng.poisson(5 + side, size)),
        ("errors", lambda rng, size, side: rng.poisson(50 * side, size)),
        ("refractive_index", lambda rng, size, side: rng.normal(1.5, 0.1, size)),
        ("volts", lambda rng, size, side: np.full(size, 5.1 + side)),
        ("weight", lambda rng, size, side: rng.normal(70, 9, size)),
        ("wait", lambda rng, size, side: pd.to_timedelta(rng.exponential(size=size), "s")),
        ("tightId", lambda rng, size, side: rng.random(size) < 0.9 - 0.5 * side),
        (
            "pdg_id",
            lambda rng, size, side: rng.choice([11, 13], size, p=[0.1 + side / 2, 0.9 - side / 2]),
        ),
        ("event", lambda rng, size, side: rng.choice(["click", "view"], size)),
        ("status", lambda rng, size, side: np.full(size, ["ok", "failed"][side])),
        ("action", lambda rng, size, side: np.full(size, ["user.logout", "user.delete"][side])),
        (
            "store",
            lambda rng, size, side: rng.choice([f"S{index:03}" for index in range(90)], size),
        ),
    ],
)
def test_admit_measurement_is_tested_and_not_ambiguous(rng, name, draw_values):
    values = draw_column(rng, draw_values)
    samples = admit(*build_frames(rng, name, values))
    assert (samples.schema.names, samples.ambiguous_columns) == ([name, "x"], {})


@pytest.mark.parametrize(
    "draw_values",
    [
        lambda rng, size, side: np.sort(rng.normal(90 + 200 * side, 2, size)),
        lambda rng, size, side: np.sort(rng.uniform(50 * side, 50 * side + 10, size)),
        lambda rng, size, side: rng.normal(5e8 + 3e8 * side, 1e7, size).astype(int),
        lambda rng, size, side: rng.normal(1.3e9 + 7e8 * side, 2e7, size),
        lambda rng, size, side: np.sort(rng.normal(1.3e9 + 7e8 * side, 2e7, size)),
        lambda rng, size, side: np.full(size, ["HTTP 200", "HTTP 500"][side]),
    ],
)
@pytest.mark.parametrize("name", ["value", "run", "response_time", "index"])
def test_admit_shifted_measurement_is_never_excluded(rng, name, draw_values):
    values = draw_column(rng, draw_values)
    assert admit(*build_frames(rng, name, values)).schema.names == [name, "x"]


@pytest.mark.parametrize("is_shuffled", [False, True])
@pytest.mark.parametrize("name", AMBIGUOUS)
def test_detect_decisive_ambiguous_column_raises_input_error(rng, name, is_shuffled):
    frames = build_frames(rng, name, AMBIGUOUS[name], is_shuffled)
    with pytest.raises(InputError, match=r"could be.*exclude_columns.*columns") as raised:
        sparker.detect(*frames, toys=99)
    assert repr(name) in str(raised.value)


def test_detect_each_column_option_resolves_ambiguity(rng):
    frames = build_frames(rng, "r", AMBIGUOUS["r"])
    excluded = sparker.detect(*frames, toys=99, exclude_columns="R")
    assert (excluded.columns, excluded.notes) == (["x"], [])
    assert excluded.p_value > 0.05
    assert sparker.detect(*frames, toys=99, columns=["r", "x"]).p_value <= 0.01
    declared = sparker.detect(*frames, toys=99, categorical_columns=["r"])
    assert declared.p_value <= 0.01 and declared.columns[:2] == ["r=148031", "r=148058"]
    np.testing.assert_allclose(declared.score(frames[1]), declared.scores)


def test_detect_ambiguous_column_does_not_hide_another_finding(rng):
    reference, inspected = build_frames(rng, "r", AMBIGUOUS["r"])
    result = sparker.detect(reference, inspected.assign(x=inspected.x + 2), toys=99)
    assert result.p_value <= 0.01 and result.columns == ["x"]
    assert "'r' could be a run number" in str(result)


def test_detect_undeclared_weights_raise_even_if_other_columns_differ(rng):
    reference, inspected = build_frames(rng, "weight", AMBIGUOUS["weight"])
    with pytest.raises(InputError, match="reference_weights"):
        sparker.detect(reference, inspected.assign(x=inspected.x + 2), toys=99)


def test_admit_excluded_column_may_be_in_one_sample_only(rng):
    reference, inspected = build_frames(rng, "truth", rng.random(len(ROW_INDICES)))
    for pair in ((reference, inspected[["x"]]), (reference[["x"]], inspected)):
        assert admit(*pair, metadata=SampleMetadata(exclude_columns=["truth"])).schema.names == [
            "x"
        ]


def test_detect_unnamed_columns_are_excluded_by_index(rng):
    reference, inspected = rng.normal(size=(200, 3)), rng.normal([0, 9, 0], 1, (50, 3))
    result = sparker.detect(reference, inspected, exclude_columns=[1], toys=39)
    assert result.columns == ["0", "2"]
    np.testing.assert_allclose(result.score(inspected), result.scores)


@pytest.mark.parametrize("key", ["exclude_columns", "categorical_columns"])
def test_detect_unknown_column_name_raises_input_error(rng, key):
    with pytest.raises(InputError, match=f"{key} names 'rn'"):
        sparker.detect(*build_frames(rng, "run", ROW_INDICES), **{key: ["rn"]})


@pytest.mark.parametrize("name", ["naive", "zoned", "iso"])
def test_admit_requested_time_is_tested_in_seconds(rng, name):
    samples = admit(*build_frames(rng, name, IDENTIFIERS[name]), [name])
    assert samples.reference[:, 0].tolist() == [time.timestamp() for time in TIMES[: SIZES[0]]]
    assert not samples.notes


def test_admit_ambiguous_date_format_raises_input_error(rng):
    with pytest.raises(InputError, match=r"row 0.*'01\.03\.2024.*Write dates as"):
        admit(*build_frames(rng, "day", IDENTIFIERS["european"]), ["day"])


def test_admit_only_identifiers_raises_input_error(rng):
    with pytest.raises(InputError, match=r"only identifiers.*'row'.*columns="):
        admit(*(frame[["row"]] for frame in build_frames(rng, "row", ROW_INDICES)))


@pytest.mark.parametrize("name", ["iso", "float seconds", "tag", "counted"])
def test_monitor_identifier_is_excluded(rng, tmp_path, name):
    reference, batch = build_frames(rng, name, IDENTIFIERS[name], is_shuffled=True)
    monitor = sparker.Monitor(reference, toys=39)
    check = sparker.Monitor.load(monitor.save(tmp_path / "monitor.npz")).test(batch)
    assert check.p_value > 0.05
    assert check.columns == ["x"] and repr(name) in check.notes[0]


@pytest.mark.parametrize("name", ["r", "source"])
def test_monitor_ambiguous_column_alarms_and_is_named(rng, name):
    reference, batch = build_frames(rng, name, AMBIGUOUS[name], is_shuffled=True)
    check = sparker.Monitor(reference, alarm=0.1, horizon=5).test(batch)
    assert check.alarm
    assert f"{name!r} could be a run number" in check.notes[-1]
    assert sparker.Monitor(reference, exclude_columns=name, toys=39).test(batch).p_value > 0.05


def test_monitor_requested_identifier_is_tested(rng):
    reference, batch = build_frames(rng, "wall", ARRIVAL_TIMES, is_shuffled=True)
    assert sparker.Monitor(reference, columns=["wall"], toys=39).test(batch).p_value <= 1 / 40
