import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import sparker
from sparker import InputError
from sparker.data.gate import admit
from sparker.data.injection import SignalInjection
from sparker.data.metadata import SampleMetadata
from sparker.data.module import Files
from sparker.data.tabular.encoding import MAX_LEVELS

SMALL_FRAME = pd.DataFrame(
    {
        "x": [1.0, None, 3.0, 4.0, 9.0, 2.0],
        "colour": ["red", "red", None, "blue", "blue", "blue"],
        "ok": [True, False, True, True, None, True],
    }
)
LEVELS = [first + second for first in "abcdefghijklm" for second in "opqrstuvwxyz"]


def draw_table(rng, row_count, colour_rates=(0.5, 0.3, 0.2, 0), missing_rate=0.05, true_rate=0.8):
    x = np.where(rng.random(row_count) < missing_rate, np.nan, rng.normal(size=row_count))
    colour = rng.choice(["red", "green", "blue", "<b>pink"], row_count, p=colour_rates)
    return pd.DataFrame({"x": x, "colour": colour, "ok": rng.random(row_count) < true_rate})


def draw_long_tailed_table(rng, row_count):
    """Draw a table whose colours have Zipf frequencies and exceed MAX_LEVELS."""
    frequencies = 1 / np.arange(1, len(LEVELS) + 1)
    frame = draw_table(rng, row_count)
    return frame.assign(colour=rng.choice(LEVELS, row_count, p=frequencies / frequencies.sum()))


INPUT_BUILDERS = {
    "frame": lambda path: SMALL_FRAME,
    "mapping": lambda path: SMALL_FRAME.to_dict("list"),
    "categorical": lambda path: SMALL_FRAME.astype({"colour": "category"}),
    "nullable": lambda path: SMALL_FRAME.convert_dtypes(),
    "a.csv": lambda path: SMALL_FRAME.to_csv(path) or path,
    "b.csv": lambda path: SMALL_FRAME.to_csv(path, sep=";", decimal=",", na_rep="NA") or path,
    "a.parquet": lambda path: SMALL_FRAME.astype({"colour": "category"}).to_parquet(path) or path,
}


@pytest.mark.parametrize("input_format", INPUT_BUILDERS)
def test_admit_every_input_format_yields_equal_encoding(tmp_path, input_format):
    samples = admit(SMALL_FRAME, INPUT_BUILDERS[input_format](tmp_path / input_format))
    assert samples.schema.feature_names == [
        "x",
        "x missing",
        "colour=blue",
        "colour=red",
        "colour missing",
        "ok",
        "ok missing",
    ]
    assert samples.inspected[1:5].tolist() == [
        [3, 1, 0, 1, 0, 0, 0],
        [3, 0, 0, 0, 1, 1, 0],
        [4, 0, 1, 0, 0, 1, 0],
        [9, 0, 1, 0, 0, 1, 1],
    ]
    np.testing.assert_array_equal(samples.reference, samples.inspected)


def test_admit_case_and_unicode_variants_are_one_category():
    spellings = ["dark  blue", "café"] * 3, ["Dark Blue ", "CAFE\u0301"] * 3
    samples = admit(*(SMALL_FRAME.assign(colour=cells) for cells in spellings))
    np.testing.assert_array_equal(samples.reference, samples.inspected)
    assert samples.schema.encodings[1].levels == ["CAFE\u0301", "Dark Blue"]


def test_admit_permuted_rows_yield_equal_encoding(rng):
    rows = draw_long_tailed_table(rng, 900)
    original = admit(rows[:800], rows[800:])
    assert (
        original.schema.encodings[1].has_other
        and len(original.schema.encodings[1].levels) <= MAX_LEVELS
    )
    for split_index in (100, 450, 800):
        order = rng.permutation(900)
        permuted = admit(rows.iloc[order[:split_index]], rows.iloc[order[split_index:]])
        assert permuted.schema == original.schema
        pooled = [np.vstack([pair.reference, pair.inspected]) for pair in (original, permuted)]
        np.testing.assert_array_equal(pooled[0][order], pooled[1])


@pytest.mark.parametrize(
    ("cells", "invalid_cell"),
    [
        (["1.5", "2", "oops", "4", "5", "6"], "oops"),
        (["-", "-", "-", "-", "5", "6"], "-"),
        (["1.5 kg", "2.5 kg", "3.5 kg", "4.5 kg", "5.5 kg", "6.5 kg"], "1.5 kg"),
        (["$1,200.50", "$3", "$4", "$5", "$6", "$7"], r"\$1,200.50"),
    ],
)
def test_admit_text_in_numeric_column_raises_input_error(tmp_path, cells, invalid_cell):
    frame = SMALL_FRAME.assign(x=cells)
    frame.to_csv(tmp_path / "a.csv", index=False)
    for sample in (frame, tmp_path / "a.csv"):
        with pytest.raises(InputError, match=f"row \\d.*column 'x': '{invalid_cell}' is text"):
            admit(sample, sample)


@pytest.mark.parametrize(
    ("change", "expected_summary"),
    [
        ({"colour_rates": (0.47, 0.28, 0.2, 0.05)}, "colour = '<b>pink': "),
        ({"colour_rates": (0.25, 0.55, 0.2, 0)}, "colour = '(green|red)': "),
        ({"missing_rate": 0.25}, "x is missing: "),
        ({"true_rate": 0.5}, "ok = [01]: "),
    ],
    ids=str,
)
def test_detect_changed_rate_is_detected_and_described(rng, change, expected_summary):
    inspected = draw_table(rng, 250, **change)
    result = sparker.detect(draw_table(rng, 1000), inspected, toys=99)
    assert result.p_value <= 0.01
    assert re.match(expected_summary, str(result).splitlines()[2])
    assert len(result.columns) == len(result.components[0].centre)
    np.testing.assert_allclose(result.score(inspected[::-1])[::-1], result.scores)


def test_detect_new_category_is_first_component_also_after_loading(rng, tmp_path):
    inspected = draw_table(rng, 400, (0.48, 0.29, 0.2, 0.03))
    result = sparker.detect(draw_table(rng, 2000), inspected, toys=99)
    assert (result.membership == 0).tolist() == (inspected["colour"] == "<b>pink").tolist()
    assert result.scores[result.membership == 0].min() > result.scores[result.membership != 0].max()
    loaded = sparker.load(result.save(tmp_path))
    assert (loaded.schema, str(loaded)) == (result.schema, str(result))
    np.testing.assert_allclose(loaded.score(inspected), result.scores)
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "colour=&lt;b&gt;pink</td><td>100.0% of rows</td><td>0.0% of rows" in report


def test_detect_constant_or_empty_column_has_no_effect(rng):
    frames = [pd.DataFrame(rng.normal(size=(size, 2)), columns=["a", "b"]) for size in (200, 50)]
    unpadded = sparker.detect(*frames, toys=39)
    padded = sparker.detect(*(frame.assign(c="same", d=np.nan, e=7) for frame in frames), toys=39)
    np.testing.assert_array_equal(padded.statistics, unpadded.statistics)
    np.testing.assert_allclose(padded.scores, unpadded.scores)


def test_monitor_categorical_batches_match_detect_and_are_calibrated(rng, tmp_path):
    reference = draw_long_tailed_table(rng, 400)
    monitor = sparker.Monitor.load(sparker.Monitor(reference, toys=19).save(tmp_path / "a.npz"))
    batches = [draw_long_tailed_table(rng, 60) for _ in range(12)]
    p_values = np.array([monitor.test(batch).p_value for batch in batches])
    assert p_values[0] == sparker.detect(reference, batches[0], toys=19).p_value
    assert (p_values <= 0.1).sum() <= binom.isf(1e-3, 12, 0.1)


@pytest.mark.parametrize(("usual", "unseen"), [(False, True), ("ok", "failed"), (0.5, np.nan)])
def test_monitor_value_absent_from_reference_is_detected(rng, usual, unseen):
    reference = pd.DataFrame({"x": rng.normal(size=600), "state": usual})
    batch = pd.DataFrame({"x": rng.normal(size=60), "state": [unseen] * 10 + [usual] * 50})
    assert sparker.Monitor(reference, toys=99).test(batch).p_value <= 0.01


def test_admit_category_only_in_variation_is_encoded(rng):
    up, down = draw_table(rng, 50, (0.4, 0.2, 0.2, 0.2)), draw_table(rng, 50)
    samples = admit(
        draw_table(rng, 50),
        draw_table(rng, 50),
        metadata=SampleMetadata(variations={"a": (up, down)}),
    )
    pink_index = samples.schema.feature_names.index("colour=<b>pink")
    is_pink = samples.variations["a"][0].reference[:, pink_index]
    np.testing.assert_array_equal(is_pink, up["colour"] == "<b>pink")


def test_signal_injection_category_only_in_signal_is_encoded(rng):
    reference, signal = draw_table(rng, 200), draw_table(rng, 20, (0, 0, 0, 1))
    datamodule = SignalInjection(
        Files(reference, signal), Files(reference, draw_table(rng, 50)), None
    )
    datamodule.setup("test")
    samples = datamodule.draw_with_signal(0, 7)
    is_pink = samples.inspected[:, samples.schema.feature_names.index("colour=<b>pink")]
    assert is_pink.tolist() == samples.untested_columns["signal"].tolist() == [0] * 50 + [1] * 7


@pytest.mark.parametrize(("level_count", "is_reloaded"), [(100, True), (1000, False)])
def test_detect_new_category_among_many_is_detected_and_named(
    rng, tmp_path, level_count, is_reloaded
):
    levels = [f"town {index}x" for index in range(level_count)]
    reference = pd.DataFrame({"town": rng.choice(levels, 20 * level_count)})
    inspected = pd.DataFrame({"town": [*rng.choice(levels, level_count), *["newtown"] * 12]})
    result = sparker.detect(reference, inspected, toys=99)
    if is_reloaded:
        result = sparker.load(result.save(tmp_path))
    assert result.p_value <= 0.01
    assert "town = 'newtown': 12 rows" in str(result)
    assert set(np.argsort(-result.score(inspected))[:12]) == set(level_count + np.arange(12))


def test_admit_none_is_a_category_in_text_and_missing_in_numbers(tmp_path):
    frame = SMALL_FRAME.assign(
        colour=["none", "red", "", "None", "red", "?"], x=["None", 1, "?", 2, 3, 4]
    )
    frame.to_csv(tmp_path / "a.csv", index=False)
    samples = admit(frame, tmp_path / "a.csv", ["x", "colour"])
    assert samples.schema.feature_names[1:] == [
        "x missing",
        "colour=None",
        "colour=red",
        "colour missing",
    ]
    assert samples.inspected.sum(0)[1:].tolist() == [2, 2, 2, 2]
    np.testing.assert_array_equal(samples.reference, samples.inspected)


@pytest.mark.parametrize("has_header", [True, False])
def test_detect_missing_values_adds_markers(rng, tmp_path, has_header):
    clean = draw_table(rng, 200, missing_rate=0.2)[["x", "colour"]].assign(
        n=rng.poisson(3, 200) / 2
    )
    clean.loc[:9, ["x", "colour", "n"]] = None
    marked = clean.astype({"x": object}).fillna({"x": "--", "colour": "Unknown", "n": -999})
    results = []
    for frame, markers in ((clean, None), (marked, ["--", "unknown", -999])):
        for name, rows in (("a.csv", frame[5:150]), ("b.csv", pd.concat([frame[150:], frame[:5]]))):
            rows.to_csv(tmp_path / name, index=False, header=has_header, na_rep="NA")
        paths = tmp_path / "a.csv", tmp_path / "b.csv"
        results.append(sparker.detect(*paths, toys=19, missing_values=markers))
        np.testing.assert_allclose(results[-1].score(paths[1]), results[0].scores)
    np.testing.assert_array_equal(results[0].statistics, results[1].statistics)


@pytest.mark.parametrize(("ticket_count", "is_tested"), [(20, True), (10**6, False)])
def test_admit_column_of_integers_and_codes_is_text(rng, ticket_count, is_tested):
    def draw_frame(code_period):
        numbers = 1000 + rng.integers(ticket_count, size=200)
        tickets = [f"{number}" if number % code_period else f"A/5 {number}" for number in numbers]
        return pd.DataFrame({"x": rng.normal(size=200), "ticket": tickets})

    samples = admit(draw_frame(4), draw_frame(4))
    assert ("ticket=A/5 1004" in samples.schema.feature_names) == is_tested
    assert ("ticket" in samples.untested_columns) != is_tested
