import numpy as np
import pandas as pd
import pytest

import sparker
from sparker import InputError
from sparker.data.gate import admit
from sparker.data.metadata import SampleMetadata


@pytest.fixture
def frame(rng):
    colours = rng.choice(["red", "blue"], 120)
    return pd.DataFrame({"x": rng.normal(size=120), "colour": colours})


def write_shards(directory, frame, extension="csv"):
    """Write 12 shards, of which every second has its columns reversed."""
    directory.mkdir()
    paths = [directory / f"part{index}.{extension}" for index in range(12)]
    for index, path in enumerate(paths):
        shard = frame.iloc[10 * index : 10 * index + 10, :: (-1) ** index]
        getattr(shard, f"to_{extension}")(path, index=False)
    (directory / "_SUCCESS").touch()
    return paths


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_admit_directory_glob_and_list_equal_one_table(tmp_path, frame, extension):
    paths = write_shards(tmp_path / "a", frame, extension)
    expected = admit(frame, frame).inspected
    for shards in (tmp_path / "a", f"{tmp_path}/a/part*", paths, list(map(str, paths))):
        samples = admit(frame, shards)
        np.testing.assert_array_equal(samples.inspected, expected)
        assert samples.untested_columns["file"][25] == str(paths[2])


@pytest.mark.parametrize("query", [None, "colour != 'green'", "colour == 'last'"])
@pytest.mark.parametrize("value", ["broken", np.inf])
def test_admit_invalid_cell_names_its_shard_and_line(tmp_path, frame, value, query):
    frame.loc[100:, "colour"] = "last"
    invalid = frame.astype(object)
    invalid.loc[113, "x"] = value
    write_shards(tmp_path / "a", invalid)
    with pytest.raises(InputError, match=r"part11\.csv, line 5 \(row 3\), column 'x'"):
        admit(frame, tmp_path / "a", None, SampleMetadata(query=query))


def test_admit_shard_with_other_columns_or_format_raises_input_error(tmp_path, frame):
    paths = write_shards(tmp_path / "a", frame)
    frame[["x"]].to_csv(paths[3], index=False)
    with pytest.raises(InputError, match=r"part3\.csv has the columns 'x', but"):
        admit(frame, tmp_path / "a")
    frame.to_parquet(tmp_path / "a" / "all.parquet")
    with pytest.raises(InputError, match="several formats"):
        admit(frame, tmp_path / "a")


def test_admit_partitioned_parquet_keeps_the_partition_column(tmp_path, frame):
    frame.to_parquet(tmp_path / "a", partition_cols=["colour"])
    actual, expected = admit(frame, tmp_path / "a").inspected, admit(frame, frame).inspected
    assert sorted(actual.tolist()) == sorted(expected.tolist())


@pytest.mark.parametrize("inspected", ["a", "a/*.csv", "[a/part0.csv,a/part1.csv]"])
def test_command_reads_shards(run_cli, tmp_path, frame, inspected):
    write_shards(tmp_path / "a", frame)
    frame.assign(x=frame.x + 1).to_csv(tmp_path / "b.csv", index=False)
    run_cli("reference=b.csv", f"inspected={inspected}", "columns=[x]", "toys=9", "output=out")
    assert sparker.load(tmp_path / "out").n_inspected == (20 if "[" in inspected else 120)
