import gzip
import json

import awkward
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
import uproot
from safetensors.torch import save_file

from sparker import InputError
from sparker.data.gate import admit
from sparker.data.io.readers import read_table
from sparker.data.metadata import SampleMetadata


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def write_tree(path, frame):
    with uproot.recreate(path) as file:
        file.mktree("run/events", dict(frame.dtypes)).extend(frame.to_dict("series"))


def write_rntuple(path, frame):
    with uproot.recreate(path) as file:
        file.mkrntuple("events", {name: frame[name].to_numpy() for name in frame})


def convert_to_tensors(frame):
    return {name: torch.tensor(frame[name].to_numpy()) for name in frame}


def write_xls(path, frame):
    import xlwt

    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("events")
    for row_index, row in enumerate([list(frame), *frame.to_numpy().tolist()]):
        for column_index, value in enumerate(row):
            sheet.write(row_index, column_index, value)
    workbook.save(path)


def write_json_lines(path, frame):
    path.write_text("\n".join(map(json.dumps, frame.to_dict("records"))))


WRITERS = {
    **{
        f"a.csv.{extension}": lambda path, frame: frame.to_csv(path)
        for extension in ("gz", "bz2", "xz", "zip")
    },
    "a.csv.zst": lambda path, frame: path.write_bytes(
        pa.compress(frame.to_csv().encode(), "zstd", asbytes=True)
    ),
    "a.xlsx": lambda path, frame: frame.to_excel(path, startrow=2, startcol=2, index=False),
    "a.xls": write_xls,
    "a.ods": lambda path, frame: frame.to_excel(path, index=False, engine="odf"),
    "a.jsonl": write_json_lines,
    "a.feather": lambda path, frame: frame.to_feather(path),
    "tree.root": write_tree,
    "rntuple.root": write_rntuple,
    "a.safetensors": lambda path, frame: save_file(convert_to_tensors(frame), path),
    "matrix.pt": lambda path, frame: torch.save(torch.tensor(frame.to_numpy()), path),
    "columns.pt": lambda path, frame: torch.save(convert_to_tensors(frame), path),
    "a.csv": lambda path, frame: frame.to_csv(path),
    "a.txt": lambda path, frame: np.savetxt(path, frame),
    "a.parquet": lambda path, frame: frame.to_parquet(path),
    "a.npy": lambda path, frame: np.save(path, frame.to_numpy().astype(">f8")),
    "records.npy": lambda path, frame: np.save(path, frame.to_records(index=False)),
    "matrix.npz": lambda path, frame: np.savez_compressed(path, frame.to_numpy()),
    "columns.npz": lambda path, frame: np.savez(path, **frame),
    "matrix.h5": lambda path, frame: write_hdf5(path, **{"run/events": frame.to_numpy()}),
    "columns.hdf5": lambda path, frame: write_hdf5(path, **frame),
}


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.normal(size=(30, 3)).round(14), columns=["pt", "eta", "phi"])


@pytest.mark.parametrize("name", WRITERS)
def test_admit_every_format_yields_equal_rows(tmp_path, frame, name):
    WRITERS[name](tmp_path / name, frame)
    np.testing.assert_array_equal(admit(frame, tmp_path / name).inspected, frame)


@pytest.mark.parametrize(
    "name", [name for name in WRITERS if name not in ("a.csv", "a.txt", "a.jsonl")]
)
def test_read_table_truncated_file_raises_error_with_name(tmp_path, frame, name):
    path = tmp_path / name
    WRITERS[name](path, frame)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // (20 if "root" in name else 2)])
    with pytest.raises(InputError, match=f"{name} cannot be read"):
        read_table(str(path))


@pytest.mark.parametrize(("name", "write"), [("a.npz", np.savez), ("a.h5", write_hdf5)])
def test_read_table_key_selects_one_array(tmp_path, frame, name, write):
    write(tmp_path / name, x=frame.to_numpy(), y=np.arange(30))
    with pytest.raises(InputError, match=f"Name one, as in .*{name}:x"):
        read_table(f"{tmp_path / name}")
    with pytest.raises(InputError, match="Choose one of 'x', 'y'"):
        read_table(f"{tmp_path / name}:z")
    np.testing.assert_array_equal(read_table(f"{tmp_path / name}:x").read_matrix([0, 1, 2]), frame)


def test_admit_unordered_and_unnamed_columns_raise_input_error(tmp_path, frame):
    write_hdf5(tmp_path / "a.h5", **frame)
    with pytest.raises(InputError, match="no order"):
        admit(frame.to_numpy(), tmp_path / "a.h5")


@pytest.mark.parametrize(("name", "write"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_read_table_pickled_array_is_not_loaded(tmp_path, name, write):
    write(tmp_path / name, np.array([{"a": 1}] * 9))
    with pytest.raises(InputError, match="never loaded"):
        read_table(str(tmp_path / name))


def test_read_table_oversized_dataset_raises_before_loading(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (10**10, 100), "f4", chunks=(10, 100))
    with pytest.raises(InputError, match=r"10,000,000,000 rows.*limit"):
        read_table(str(tmp_path / "a.h5"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", None, "does not exist"),
        ("a.csv", "", "no rows"),
        ("a.csv", "x,y\n", "no rows"),
        ("a.csv", "\n\n", "no rows"),
        ("a.docx", "x", "unsupported extension"),
    ],
)
def test_admit_file_without_table_raises_error_with_name(tmp_path, frame, name, content, message):
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        admit(frame, tmp_path / name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_read_table_text_encodings_give_equal_cells(tmp_path, encoding):
    (tmp_path / "a.csv").write_bytes("größe,city\r\n1,Orléans\r\n2,5 €\r\n".encode(encoding))
    table = read_table(str(tmp_path / "a.csv"))
    assert table.names == ["größe", "city"]
    assert table.read_verbatim(1).tolist() == ["Orléans", "5 €"]


def test_read_table_compressed_text_over_limit_raises_input_error(tmp_path, monkeypatch):
    monkeypatch.setattr("sparker.data.io.files.MAX_TEXT_BYTES", 1000)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"1\n" * 1000))
    with pytest.raises(InputError, match=r"a\.csv\.gz has at least 2,000 bytes"):
        read_table(str(tmp_path / "a.csv.gz"))


def test_read_table_workbook_needs_sheet_name_and_reports_its_row_numbers(tmp_path, frame):
    path = tmp_path / "a.xlsx"
    invalid = frame.astype(object)
    invalid.loc[4, "eta"] = "broken"
    with pd.ExcelWriter(path) as writer:
        frame.to_excel(writer, sheet_name="May", index=False)
        invalid.to_excel(writer, sheet_name="June 2", startrow=3, index=False)
    with pytest.raises(InputError, match=r"several sheets: 'May', 'June 2'.*a\.xlsx:May"):
        admit(frame, path)
    assert admit(frame, f"{path}:May").inspected.shape == frame.shape
    with pytest.raises(InputError, match=r"line 9 .*'broken' is text"):
        admit(frame, f"{path}:June 2")


def test_admit_root_tree_with_jagged_branch_tests_the_named_columns(tmp_path, frame):
    jets = awkward.Array([[1.0] * (index % 3) for index in range(len(frame))])
    with uproot.recreate(tmp_path / "a.root") as file:
        tree = file.mktree("events", {"pt": "float64", "jets": "var * float64"})
        tree.extend({"pt": frame.pt.to_numpy(), "jets": jets})
    path = f"{tmp_path / 'a.root'}:events"
    np.testing.assert_array_equal(admit(frame, path, ["pt"]).inspected[:, 0], frame.pt)
    with pytest.raises(InputError, match="'jets' holds several values"):
        admit(path, path)


def test_read_table_torch_file_with_object_is_not_unpickled(tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "a.pt")
    with pytest.raises(InputError, match="never loaded"):
        read_table(str(tmp_path / "a.pt"))


def test_admit_column_of_lists_is_tested_and_selected_as_a_vector(tmp_path, frame, rng):
    path = tmp_path / "a.parquet"
    pd.DataFrame({"x": rng.normal(size=30), "v": frame.to_numpy().tolist()}).to_parquet(path)
    assert admit(path, path).schema.names == ["x", "v[0]", "v[1]", "v[2]"]
    np.testing.assert_array_equal(admit(path, path, ["v"]).inspected, frame)
    metadata = SampleMetadata(exclude_columns="v")
    assert admit(path, path, None, metadata).schema.names == ["x"]


def test_read_table_json_lines_accepts_missing_values_and_names_invalid_line(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_text('{"x": 1.5}\n\n{"x": NaN}\n{"x": "n/a"}\n{"y": 2}\n')
    np.testing.assert_array_equal(read_table(str(path)).read_numbers(0), [1.5, *[np.nan] * 3])
    path.write_text('{"x": 1.5}\n\n{"x": 2,}\n')
    with pytest.raises(InputError, match=r"a\.jsonl, line 3"):
        read_table(str(path))
