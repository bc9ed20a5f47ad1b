"""Readers of files that hold named arrays or tensors."""

import math
import pickle
from collections.abc import Mapping
from typing import Any

import numpy as np

from sparker.core.errors import InputError, format_names
from sparker.core.memory_limits import check_memory
from sparker.data.io.adapters import wrap_in_memory_table
from sparker.data.io.files import convert_read_errors
from sparker.data.io.table_file import TableFile
from sparker.data.tabular.table import MAX_VALUES, Table, check_size

MAX_UNCOMPRESSED_BYTES = 8 * MAX_VALUES


def read_npy(file: TableFile) -> Table:
    """Memory-map one array."""
    return wrap_in_memory_table(np.lib.format.open_memmap(file.path, mode="r"), file.source)


def read_npz(file: TableFile) -> Table:
    """Read the arrays of a NumPy archive."""
    with (
        file.path.open("rb") as stream,
        np.lib.npyio.NpzFile(stream, allow_pickle=False) as archive,
    ):
        names = _select_array_names(archive.files, file.key, file.source)
        assert archive.zip is not None
        member_sizes = {
            member.filename.removesuffix(".npy"): member.file_size
            for member in archive.zip.filelist
        }
        byte_count = sum(member_sizes[name] for name in names)
        description = f"{file.source} has {byte_count:,} bytes when uncompressed"
        if byte_count > MAX_UNCOMPRESSED_BYTES:
            raise InputError(
                f"{description}, and the limit is {MAX_UNCOMPRESSED_BYTES:,}. "
                "Test a random subsample."
            )
        check_memory(description, byte_count)
        return _combine_arrays({name: np.asarray(archive[name]) for name in names}, file.source)


def read_hdf5(file: TableFile) -> Table:
    """Read the datasets of an HDF5 file."""
    import h5py

    with h5py.File(file.path, "r") as root:
        nodes: dict[str, Any] = {}
        root.visititems(lambda name, node: nodes.update({name: node}))
        if any("pandas_type" in node.attrs for node in nodes.values()):
            raise InputError(
                f"{file.source} is in the HDF5 format of pandas, which may hold pickles. "
                "Save the data frame with to_parquet or to_csv."
            )
        dataset_names = [name for name, node in nodes.items() if isinstance(node, h5py.Dataset)]
        names = _select_array_names(dataset_names, file.key, file.source)
        table = _combine_arrays({name: nodes[name] for name in names}, file.source)
        # HDF5 lists datasets alphabetically, not in the order in which they were written.
        table.has_column_order = len(names) == 1 or not table.has_names
        return table


def read_safetensors(file: TableFile) -> Table:
    """Read the tensors of a safetensors file."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    with convert_read_errors(file.source, SafetensorError):
        tensors = load_file(file.path)
    names = _select_array_names(sorted(tensors), file.key, file.source)
    table = _combine_arrays({name: tensors[name] for name in names}, file.source)
    table.has_column_order = len(names) == 1 or not table.has_names
    return table


def read_torch(file: TableFile) -> Table:
    """Read a tensor, or a dictionary of tensors, that `torch.save` wrote."""
    import torch

    try:
        with convert_read_errors(file.source, RuntimeError, KeyError, IndexError):
            content = torch.load(file.path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{file.source} does not hold plain tensors, and other pickled objects are never "
            "loaded because they can run code. Save a tensor with torch.save."
        ) from None
    if not isinstance(content, Mapping):
        content = {"tensor": content}
    entries = {str(name): value for name, value in content.items()}
    names = _select_array_names(list(entries), file.key, file.source)
    if other_names := [name for name in names if not isinstance(entries[name], torch.Tensor)]:
        raise InputError(
            f"{file.source}: {other_names[0]!r} is a {type(entries[other_names[0]]).__name__}, not "
            "a tensor. Save only tensors, or name one, as in file.pt:key"
        )
    return _combine_arrays({name: entries[name] for name in names}, file.source)


def _select_array_names(names: list[str], key: str | None, source: str) -> list[str]:
    """Return the name of the array `key`, or the names of the arrays in the group `key`."""
    if not names:
        raise InputError(f"{source} holds no arrays, so it has no rows. Export it again.")
    prefix = f"{key.strip('/')}/" if key else ""
    selected_names = [name for name in names if f"{name}/".startswith(prefix)]
    if not selected_names:
        raise InputError(
            f"{source} names no array in the file. Choose one of {format_names(names)}."
        )
    return selected_names


def _combine_arrays(arrays: Mapping[str, Any], source: str) -> Table:
    """Build a table from one array, or from equally long vectors of one group as its columns."""
    first_name = next(iter(arrays))
    shapes = {tuple(array.shape or ()) for array in arrays.values()}
    shape = max(shapes)
    groups = {name.rpartition("/")[0] for name in arrays}
    if len(arrays) > 1 and (len(shapes) > 1 or len(shape) != 1 or len(groups) > 1):
        raise InputError(
            f"{source} holds arrays that are not the columns of one table: "
            f"{format_names(list(arrays))}. Name one, as in {source}:{first_name}"
        )
    check_size(source, shape[0] if shape else 1, len(arrays) * math.prod(shape[1:]))
    # Indexing with () loads an HDF5 dataset into memory.
    if len(arrays) == 1:
        return wrap_in_memory_table(arrays[first_name][()], source)
    columns = {name.rpartition("/")[2]: array[()] for name, array in arrays.items()}
    return wrap_in_memory_table(columns, source)
