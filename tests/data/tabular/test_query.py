import numpy as np
import pandas as pd
import pytest

import sparker
from sparker import InputError
from sparker.data.gate import admit
from sparker.data.io.readers import load_table
from sparker.data.metadata import SampleMetadata
from sparker.data.tabular.query import apply_query


def draw_frame(rng, row_count):
    return pd.DataFrame(
        {
            "pt": rng.exponential(30, row_count),
            "jet eta": np.where(rng.random(row_count) < 0.1, np.nan, rng.normal(size=row_count)),
            "colour": rng.choice(["red", "blue", "a & b"], row_count),
            "is_good": rng.random(row_count) < 0.7,
        }
    )


@pytest.mark.parametrize("as_csv", [False, True])
@pytest.mark.parametrize(
    "query",
    [
        "pt > 20",
        "10 < pt <= 40 and not is_good",
        "pt > 20 & abs(`jet eta`) < 1 | colour == 'a & b'",
        "~(`jet eta` >= -0.5)",
        "colour != 'green' and 'red' != colour",
        "colour in ['red', 'green'] or colour not in ('red', 'blue')",
        "sqrt(pt) * 2 - 1 > -`jet eta` ** 2 / 3 + pt % 7",
        "day >= '2024-02-01'",
    ],
)
def test_apply_query_selects_the_rows_that_pandas_selects(tmp_path, rng, query, as_csv):
    frame = draw_frame(rng, 200).assign(day=pd.date_range("2024-01-01", periods=200))
    frame.to_csv(tmp_path / "a.csv", index=False)
    table = apply_query(load_table(tmp_path / "a.csv" if as_csv else frame, "a"), query)
    expected = frame.query(query)
    assert 0 < len(expected) < len(frame)
    np.testing.assert_array_equal(table.row_identifiers["input_row"], expected.index)
    np.testing.assert_array_equal(table.read_numbers(0), expected.pt)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("", "not a valid expression"),
        ("jet eta > 1", "backticks"),
        ("colour == red", "with a quoted value"),
        ("mass > 1", "query names 'mass'"),
        ("colour > 'blue'", "has no order"),
        ("pt > 1e9", "selects no rows of reference"),
        ("1 < 2", "not supported"),
        ("pt + 1", "not supported"),
        ("pt.mean() > 1", "not supported"),
        ("open('created', 'w')", "not supported"),
        (3, "must be a string"),
    ],
)
def test_admit_invalid_query_raises_input_error(rng, query, message):
    with pytest.raises(InputError, match=message):
        admit(draw_frame(rng, 50), draw_frame(rng, 50), None, SampleMetadata(query=query))


def test_admit_query_applies_to_weights_groups_and_variations(rng):
    reference, inspected = draw_frame(rng, 300), draw_frame(rng, 100)
    weights, groups = rng.uniform(1, 2, 300), np.arange(100) // 2
    shifted = [reference.assign(pt=reference.pt * scale) for scale in (1.2, 0.8)]
    variations = {"scale": shifted, "rate": (weights**2, weights**0.5)}
    metadata = SampleMetadata(weights, None, groups, variations, query="pt > 20")
    samples = admit(reference, inspected, ["pt"], metadata)

    np.testing.assert_array_equal(samples.weights, weights[reference.pt > 20])
    assert len(set(samples.groups[1])) == len(set(groups[inspected.pt > 20]))
    up = samples.variations["scale"][0]
    np.testing.assert_array_equal(up.reference[:, 0], shifted[0].query("pt > 20").pt)
    np.testing.assert_array_equal(up.weights, weights[shifted[0].pt > 20])
    np.testing.assert_array_equal(samples.variations["rate"][0].weights, samples.weights**2)


def test_admit_invalid_cell_is_an_error_only_in_a_selected_row(rng):
    frame = draw_frame(rng, 50).astype({"pt": object})
    frame.loc[40, ["pt", "is_good"]] = "broken", False
    assert len(admit(frame, frame, ["pt"], SampleMetadata(query="is_good")).inspected) < 50
    with pytest.raises(InputError, match=r"row 40 \(from 0\), column 'pt'"):
        admit(frame, frame, ["pt"], SampleMetadata(query="not is_good"))


def test_command_and_detect_with_query_equal_a_test_of_the_selected_rows(run_cli, tmp_path, rng):
    frames, query = [draw_frame(rng, 400), draw_frame(rng, 200)], "pt > 9 and colour in ['red']"
    for name, frame in zip("ab", frames, strict=True):
        frame.to_csv(tmp_path / f"{name}.csv", index=False)
    run_cli("reference=a.csv", "inspected=b.csv", f"query={query}", "toys=39", "output=out")
    expected = sparker.detect(*(frame.query(query) for frame in frames), toys=39)
    for result in sparker.load(tmp_path / "out"), sparker.detect(*frames, query=query, toys=39):
        np.testing.assert_array_equal(result.statistics, expected.statistics)
        assert f"selects {expected.n_inspected} of the 200 rows" in str(result)


def test_loaded_monitor_applies_query_to_batches(tmp_path, rng):
    sparker.Monitor(draw_frame(rng, 400), query="pt > 20", toys=19).save(tmp_path / "m.npz")
    batch = draw_frame(rng, 100)
    check = sparker.Monitor.load(tmp_path / "m.npz").test(batch)
    assert check.n_inspected == (batch.pt > 20).sum()
