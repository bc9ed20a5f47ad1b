import tracemalloc

import numpy as np
import pandas as pd
import pytest

from sparker import InputError
from sparker.core import memory_limits
from sparker.data.gate import admit

ROWS = np.random.default_rng(0).normal(size=(10, 2))
FRAME = pd.DataFrame(ROWS, columns=["a", "b"])
INVALID_CELL_MASK = np.arange(20).reshape(10, 2) == 7


@pytest.mark.parametrize(
    ("inspected", "message"),
    [
        (
            np.where(INVALID_CELL_MASK, np.nan, ROWS),
            r"inspected, row 3 .*column '1'.*NaN.*Remove or fill",
        ),
        (np.where(INVALID_CELL_MASK, np.inf, ROWS), "row 3.*infinite"),
        (np.ma.array(ROWS, mask=INVALID_CELL_MASK), "row 3.*missing"),
        (FRAME.mask(INVALID_CELL_MASK, np.inf), "row 3.*column 'b'.*infinite"),
        (ROWS[:0], "no rows"),
        ([], "no rows"),
        (ROWS[:3], "only 3 rows.*at least 5"),
        (ROWS[:, :1], "2 columns, but inspected has 1"),
        (ROWS[:, :, None], "reshape"),
        (None, "shape"),
        ([[1, 2], [3]], "unequal length"),
        (ROWS * 1j, "not real numbers"),
        (np.zeros((5, 9000)), "limit is 8,192"),
        (FRAME.rename(columns={"b": "c"}), "inspected has no column 'b'"),
        (FRAME.assign(c=1.0), "reference has no column 'c'"),
        (FRAME[["a", "b", "b"]], "2 columns named 'b'"),
        (FRAME.assign(b="red"), r"column 'b': 'red' is text.*exclude_columns"),
        (FRAME.assign(b=[[1, 2], [3]] * 5), "column 'b' holds several values"),
    ],
)
def test_admit_invalid_sample_raises_error_with_location(inspected, message):
    with pytest.raises(InputError, match=message):
        admit(FRAME, inspected)


def test_admit_untested_columns_are_not_validated():
    samples = admit(FRAME, FRAME.assign(b=np.nan, c="red").rename(columns={"a": " A"}), ["a"])
    np.testing.assert_array_equal(samples.inspected, ROWS[:, :1])
    assert list(samples.untested_columns) == ["b", "c"]


@pytest.mark.parametrize("columns", [[], ["a", "a"], ["z"], 2.5])
def test_admit_invalid_columns_option_raises_input_error(columns):
    with pytest.raises(InputError, match="columns="):
        admit(FRAME, FRAME, columns)


def test_admit_untested_column_with_reserved_name_is_renamed():
    samples = admit(FRAME, FRAME.assign(score=1.0, score_input=2.0), ["a", "b"])
    first_values = {name: values[0] for name, values in samples.untested_columns.items()}
    assert first_values == {"score_input": 1.0, "score_input_input": 2.0}


def test_admit_identifiers_and_saved_index_are_excluded_with_note(rng):
    def build_frame(start):
        ids = rng.permutation(10) + start
        return FRAME.assign(event=np.arange(10) + start, user_id=ids, **{"Unnamed: 0": ids})

    samples = admit(build_frame(0), build_frame(100))
    assert samples.schema.names == ["a", "b"]
    assert all(name in samples.notes[0] for name in ("event", "user_id", "Unnamed"))
    assert admit(build_frame(0), build_frame(100), ["event"]).schema.names == ["event"]


def test_admit_different_float_dtypes_are_aligned():
    samples = admit(ROWS.round(1), ROWS.round(1).astype(np.float32))
    np.testing.assert_array_equal(samples.reference, samples.inspected)
    mixed = admit(FRAME.round(1), FRAME.round(1).astype({"a": "Float32"}))
    np.testing.assert_array_equal(mixed.reference, mixed.inspected)
    with pytest.raises(InputError, match="too large for the float32"):
        admit(ROWS * 1e300, ROWS.astype(np.float32))


def test_admit_npy_file_is_memory_mapped(rng, tmp_path):
    rows = rng.random((40_000, 128), np.float32)
    np.save(tmp_path / "a.npy", rows)
    tracemalloc.start()
    samples = admit(tmp_path / "a.npy", rows[:100])
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < rows.nbytes / 10
    np.testing.assert_array_equal(samples.reference, rows)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.csv", "a.parquet"])
def test_admit_sample_exceeding_memory_raises_error_with_size(tmp_path, monkeypatch, name):
    frame = pd.DataFrame(np.ones((5000, 2)), columns=["a", "b"])
    writers = {
        "a.npy": lambda path: np.save(path, frame),
        "a.npz": lambda path: np.savez(path, frame),
        "a.csv": frame.to_csv,
        "a.parquet": frame.to_parquet,
    }
    writers[name](tmp_path / name)
    assert memory_limits.get_memory_limit() > 2**28
    monkeypatch.setattr(memory_limits, "get_memory_limit", lambda: 100_000)
    with pytest.raises(InputError, match=rf"{name} .*\d,\d+ (rows|bytes).*GiB of memory"):
        admit(tmp_path / name, FRAME)
