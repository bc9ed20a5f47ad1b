import os

import numpy as np
import pandas as pd
import pytest

from sparker.core.errors import InputError
from sparker.data.io.readers import load_table
from sparker.data.monitoring.sources import iterate_file_batches, iterate_period_batches


def split_times(times, period, receipts=()):
    table = load_table(pd.DataFrame({"time": times, "row": range(len(times))}), "stream")
    return list(iterate_period_batches(table, "time", period, receipts))


def list_rows(batches):
    return {batch.name: batch.get_data().read_numbers(1).tolist() for batch in batches}


def test_file_batches_only_new_content_is_pending(tmp_path):
    for name in ("day10.csv", "day2.csv", "day3/part.csv", "notes.md", "_tmp/x.csv", ".x.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    receipts = [batch.receipt for batch in iterate_file_batches(tmp_path, [])]
    assert [receipt["name"] for receipt in receipts] == ["day2.csv", "day3", "day10.csv"]
    os.utime(tmp_path / "day2.csv", (0, 0))
    (tmp_path / "day10.csv").write_text("other rows")
    for source in (tmp_path, tmp_path / "day*.csv"):
        pending = iterate_file_batches(source, receipts)
        assert [batch.receipt["name"] for batch in pending] == ["day10.csv"]


@pytest.mark.parametrize("seed", range(5))
def test_period_batches_growing_table_yields_each_row_once(seed):
    rng = np.random.default_rng(seed)
    times = np.append(np.arange(200) + rng.normal(0, 15, 200), [999] * 5)  # some rows are late
    batches = []
    for row_count in (*np.sort(rng.integers(1, 200, 4)), len(times)):
        batches += split_times(times[:row_count], "10", [batch.receipt for batch in batches])
    rows = [batch.get_data().read_numbers(1) for batch in batches]
    assert sorted(np.concatenate(rows)) == list(range(len(times)))
    assert min(map(len, rows)) >= 5


def test_period_batches_timestamps_split_by_day_except_the_unfinished_one():
    days = ["2024-03-02T23:59:59", "2024-03-01T00:00:00", "2100-01-01T00:00:00"]
    assert list_rows(split_times(np.repeat(days, 5), "1D")) == {
        "2024-03-01": [5, 6, 7, 8, 9],
        "2024-03-02": [0, 1, 2, 3, 4],
    }


def test_period_batches_without_period_split_by_value():
    assert list(list_rows(split_times(np.repeat([8, 7], 5), None))) == ["7", "8"]


@pytest.mark.parametrize(
    ("time", "period", "message"),
    [
        (1.0, "1D", "holds numbers"),
        (1.0, "0", "a number > 0"),
        ("2024-03-01", "7", "a duration"),
        ("2024-03-01", "monthly", "a duration"),
        (np.nan, "1", "row 0 .* missing"),
    ],
)
def test_period_batches_invalid_input_raises(time, period, message):
    with pytest.raises(InputError, match=message):
        split_times([time] * 5, period)
