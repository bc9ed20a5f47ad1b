import numpy as np
import pandas as pd
import pytest

from sparker import InputError
from sparker.data.gate import admit
from sparker.data.new_rows import prepare_scored_rows


def test_prepare_scored_rows_columns_selected_by_index_are_found(rng):
    matrix = rng.normal(size=(10, 2))
    schema = admit(matrix, matrix, [1]).schema
    for rows in (matrix, matrix[:, 1], pd.DataFrame(matrix, columns=["a", "b"])):
        np.testing.assert_array_equal(prepare_scored_rows(rows, schema, "rows"), matrix[:, 1:])


def test_prepare_scored_rows_applies_the_stored_encoding():
    frame = pd.DataFrame(
        {
            "x": [1.0, None, 3.0, 4.0, 9.0, 2.0],
            "colour": ["red", "red", None, "blue", "blue", "blue"],
            "y": 1,
        }
    )
    schema = admit(frame, frame).schema
    rows = pd.DataFrame({"colour": ["new", "red"], "x": [None, 7], "y": 1})
    assert prepare_scored_rows(rows, schema, "rows").tolist() == [
        [3, 1, 0, 0, 0, 1],
        [7, 0, 0, 1, 0, 1],
    ]
    assert prepare_scored_rows(rows[:0], schema, "rows").shape == (0, 6)
    with pytest.raises(InputError, match=r"row 0.*column 'y'.*missing"):
        prepare_scored_rows(rows.assign(y=np.nan), schema, "rows")
