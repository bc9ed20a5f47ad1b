"""Tables and datasets of other libraries, and Arrow's fast paths, give the rows of pandas."""

import json

import datasets
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from PIL import Image

import sparker
from sparker.data.gate import admit
from sparker.data.io.readers import load_table, read_table


@pytest.fixture
def frame(rng):
    columns = {
        "x": rng.normal(size=40),
        "count": rng.integers(5, size=40),
        "colour": rng.choice(["red", "blue"], 40),
        "flag": rng.random(40) < 0.5,
        "vector": rng.normal(size=(40, 2)).tolist(),
    }
    return pd.DataFrame(columns).assign(x=lambda table: table.x.where(table.x < 1))


CONVERTERS = {
    "polars": pl.from_pandas,
    "polars categorical": lambda frame: pl.from_pandas(frame).cast({"colour": pl.Categorical}),
    "polars lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "datasets": datasets.Dataset.from_pandas,
    "datasets selection": lambda frame: datasets.Dataset.from_pandas(
        frame[::-1], preserve_index=False
    ).select(range(39, -1, -1)),
    "datasets formatted": lambda frame: datasets.Dataset.from_pandas(frame).with_format("torch"),
}


@pytest.mark.parametrize("name", CONVERTERS)
def test_admit_table_of_another_library_equals_data_frame(frame, name):
    samples = admit(frame, CONVERTERS[name](frame))
    assert "vector[1]" in samples.schema.names
    np.testing.assert_array_equal(samples.inspected, admit(frame, frame).inspected)


def test_admit_dataset_with_splits_names_the_remedy(frame):
    splits = datasets.DatasetDict(train=datasets.Dataset.from_pandas(frame))
    with pytest.raises(sparker.InputError, match=r"splits.*\['train'\]"):
        admit(frame, splits)


def test_embed_hugging_face_images_equal_their_pixels(rng, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    pixels = rng.integers(256, size=(6, 4, 5, 3), dtype=np.uint8)
    images = list(map(Image.fromarray, pixels))
    dataset = datasets.Dataset.from_dict({"label": range(6), "image": images})
    forms = dataset, dataset.with_format("torch"), dataset.to_iterable_dataset(), dataset["image"]
    for items in forms:
        actual = sparker.embed(items, encoder="identity")
        np.testing.assert_array_equal(actual, pixels.reshape(6, -1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_load_table_arrow_floats_keep_values_nulls_and_index(rng, dtype):
    frame = pd.DataFrame(rng.normal(size=(700, 300)).astype(dtype)).add_prefix("x")
    frame = frame.where(frame < 2)
    matrix = load_table(pa.table(frame), "a").read_matrix(list(range(300)), allow_missing=True)
    np.testing.assert_array_equal(matrix, frame.to_numpy(), strict=True)
    assert load_table(pa.table(frame[5:]), "a").row_identifiers["index"][0] == 5


@pytest.mark.parametrize("separator", ["\n", "\n\n"], ids=["Arrow", "Python"])
@pytest.mark.parametrize("identifier", [7, 2**64 - 1])
def test_read_table_json_lines_keep_dates_and_identifiers(tmp_path, separator, identifier):
    records = [{"x": 1.5, "day": "2024-01-31", "id": identifier}, {"day": "2024-02-01", "id": 1}]
    path = tmp_path / "a.jsonl"
    path.write_text(separator.join(map(json.dumps, records)) + "\n\n")
    table = read_table(str(path))
    assert table.names == ["x", "day", "id"]
    np.testing.assert_array_equal(table.read_numbers(0), [1.5, np.nan])
    assert table.read_verbatim(1).tolist() == ["2024-01-31", "2024-02-01"]
    assert table.read_verbatim(2).tolist() == [identifier, 1]
    assert table.row_identifiers["line"].tolist() == [1, 1 + len(separator)]
