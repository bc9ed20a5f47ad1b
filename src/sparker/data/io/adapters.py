"""Wrap in-memory data as a table: arrays, tensors, data frames and mappings of columns."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from sparker.core.errors import InputError
from sparker.data.tabular.table import MAX_COLUMNS, NUMERIC_KINDS, Table, check_size

BATCH_ENTRIES, MIN_BATCH_ROWS = 2**16, 256
"""Arrow's columns are transposed in batches that fit the processor's cache."""


def wrap_in_memory_table(data: Any, source: str) -> Table:
    """Return `data` as a table, without a copy where possible."""
    if _is_arrow_float_matrix(data):
        return _wrap_arrow_float_matrix(data, source)
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):  # a lazy frame of Polars
        data = data.collect()
    if hasattr(data, "to_pandas"):  # Arrow, Polars and Hugging Face
        data = data.to_pandas()
    pandas = sys.modules.get("pandas")  # if it is not imported, `data` is not one of its types
    if pandas and isinstance(data, pandas.DataFrame | pandas.Series):
        return _wrap_data_frame(pandas.DataFrame(data), source)
    if isinstance(data, Mapping):
        return _wrap_columns(data, source)
    array = _convert_to_array(data, source)
    if array.dtype.names:
        return _wrap_columns({name: array[name] for name in array.dtype.names}, source)
    if array.ndim not in (1, 2):
        raise InputError(
            f"{source} has shape {array.shape}, not (rows, columns). Provide one row per "
            "event, for example with x.reshape(len(x), -1)."
        )
    return Table(source, array[None] if array.ndim == 1 else array.T)


def _is_arrow_float_matrix(data: Any) -> bool:
    """Return whether `data` is an Arrow table of one float type, without a saved index."""
    pyarrow = sys.modules.get("pyarrow")
    if not pyarrow or not isinstance(data, pyarrow.Table) or not data.num_rows:
        return False
    indices = (data.schema.pandas_metadata or {}).get("index_columns", [])
    has_default_index = all(
        isinstance(index, dict) and (index["start"], index["step"]) == (0, 1) for index in indices
    )
    return has_default_index and set(data.schema.types) in (
        {pyarrow.float32()},
        {pyarrow.float64()},
    )


def _wrap_arrow_float_matrix(data: Any, source: str) -> Table:
    """Copy the values once, in row-major order. A data frame would be a second copy."""
    matrix = np.empty(data.shape, data.schema.types[0].to_pandas_dtype())
    start = 0
    for batch in data.to_batches(max(MIN_BATCH_ROWS, BATCH_ENTRIES // data.num_columns)):
        matrix[start : start + len(batch)] = batch.to_tensor(null_to_nan=True).to_numpy()
        start += len(batch)
    table = Table(source, matrix.T, data.column_names)
    table.allows_missing = True
    return table


def _convert_to_array(data: Any, source: str) -> np.ndarray:
    torch = sys.modules.get("torch")
    if torch and isinstance(data, torch.Tensor):
        tensor = data.float() if data.dtype == torch.bfloat16 else data
        return tensor.numpy(force=True)
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        return np.ma.filled(data.astype(np.float64), np.nan)
    if hasattr(data, "toarray"):  # sparse matrices
        check_size(source, data.shape[0], data.shape[-1])
        return data.toarray()
    try:
        return np.asarray(data)
    except ValueError:
        raise InputError(
            f"{source} has rows of unequal length. Provide every column in every row."
        ) from None


def _wrap_columns(columns: Mapping[Any, Any], source: str) -> Table:
    if splits := [name for name, values in columns.items() if hasattr(values, "features")]:
        raise InputError(
            f"{source} holds the splits of a dataset. Pass one, as in {source}[{splits[0]!r}]."
        )
    arrays = {name: _convert_to_array(values, source) for name, values in columns.items()}
    first_name = next(iter(arrays), None)
    for name, array in arrays.items():
        if array.ndim != 1 or array.shape != arrays[first_name].shape:
            raise InputError(
                f"{source}, column {name!r} has shape {array.shape}. "
                "Every column must be a vector with one value per row."
            )
    return Table(source, list(arrays.values()), list(arrays))


def _wrap_data_frame(frame: Any, source: str) -> Table:
    frame = _expand_vector_columns(frame)
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and _is_native_dtype(*dtypes):
        columns = frame.to_numpy().T
    else:
        columns = [_convert_series(series) for _, series in frame.items()]
    table = Table(source, columns, list(frame.columns))
    table.allows_missing = True
    table.categorical_by_dtype = {
        column for column, dtype in enumerate(frame.dtypes) if dtype.name == "category"
    }
    if not np.array_equal(frame.index, np.arange(len(frame))):
        index_table = Table(source, [frame.index.to_numpy()])
        table.row_identifiers[str(frame.index.name or "index")] = index_table.read_verbatim(0)
    return table


def _expand_vector_columns(frame: Any) -> Any:
    """Replace each column of equally long numeric lists by the columns name[0], name[1], ..."""
    import pandas as pd

    matrices = [_stack_vectors(series) for _, series in frame.items()]
    if all(matrix is None for matrix in matrices):
        return frame
    parts = [
        series
        if matrix is None
        else pd.DataFrame(
            matrix,
            frame.index,
            [f"{name}[{index}]" for index in range(matrix.shape[1])],
            copy=False,
        )
        for (name, series), matrix in zip(frame.items(), matrices, strict=True)
    ]
    return pd.concat(parts, axis=1)


def _stack_vectors(series: Any) -> np.ndarray | None:
    """Return the cells as the rows of a matrix, or None if they are not vectors of one length."""
    if series.dtype.kind != "O" or series.empty:
        return None
    first_cell = series.iloc[0]
    if (
        not isinstance(first_cell, list | tuple | np.ndarray)
        or np.asarray(first_cell, object).ndim != 1
    ):
        return None
    try:
        matrix = np.array(series.tolist())
    except ValueError:  # the lengths differ
        return None
    is_numeric = matrix.dtype.kind in NUMERIC_KINDS
    return matrix if is_numeric and 0 < matrix.shape[1] <= MAX_COLUMNS else None


def _is_native_dtype(dtype: Any) -> bool:
    """Return whether `dtype` is a NumPy dtype other than object, so needs no conversion."""
    return isinstance(dtype, np.dtype) and dtype.kind != "O"


def _convert_series(series: Any) -> np.ndarray:
    if _is_native_dtype(series.dtype):
        return series.to_numpy()
    if series.dtype.kind == "f" and hasattr(series.dtype, "numpy_dtype"):
        # A nullable float keeps its width, which determines the precision of the comparison.
        return series.to_numpy(series.dtype.numpy_dtype, na_value=np.nan)
    return series.astype(object).to_numpy(na_value=None)
