"""Readers of files that hold named, typed columns."""

from pathlib import Path
from typing import Any

from sparker.data.io.adapters import wrap_in_memory_table
from sparker.data.io.files import convert_read_errors
from sparker.data.io.table_file import TableFile
from sparker.data.tabular.table import Table, check_size

ROOT_TABLE_CLASSES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")


def read_parquet(file: TableFile) -> Table:
    """Read a Parquet file."""
    from pyarrow.parquet import ParquetFile

    with ParquetFile(file.path) as parquet:
        check_size(file.source, parquet.metadata.num_rows, parquet.metadata.num_columns)
        return wrap_in_memory_table(parquet.read(), file.source)


def read_partitioned_parquet(directory: Path, paths: list[str], source: str) -> Table:
    """Read Parquet files in subdirectories such as ``year=2024``, which hold a column's value."""
    import pyarrow.dataset

    with convert_read_errors(source):
        dataset = pyarrow.dataset.dataset(
            paths, partitioning="hive", partition_base_dir=str(directory)
        )
        return _read_dataset(dataset, source)


def read_feather(file: TableFile) -> Table:
    """Read a Feather file, which is Arrow's IPC format."""
    import pyarrow.dataset

    return _read_dataset(pyarrow.dataset.dataset(file.path, format="feather"), file.source)


def _read_dataset(dataset: Any, source: str) -> Table:
    check_size(source, dataset.count_rows(), len(dataset.schema))
    return wrap_in_memory_table(dataset.to_table(), source)


def read_root(file: TableFile) -> Table:
    """Read the branches of a TTree, or the fields of an RNTuple."""
    import awkward
    import uproot

    # uproot reports a corrupt file with exceptions of many types, including AssertionError.
    with (
        convert_read_errors(file.source, Exception),
        file.path.open("rb") as stream,
        uproot.open(stream) as root,
    ):
        classes = root.classnames(cycle=False)
        names = [name for name, class_name in classes.items() if class_name in ROOT_TABLE_CLASSES]
        tree = root[file.select_name(names, "tree")]
        check_size(file.source, tree.num_entries, len(tree.keys()))
        columns = awkward.to_arrow_table(tree.arrays(), extensionarray=False)
    return wrap_in_memory_table(columns, file.source)
