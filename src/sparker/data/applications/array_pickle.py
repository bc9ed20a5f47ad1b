"""Read pickles of integer arrays, such as CIFAR-10's batches, without running their code."""

import pickle
from typing import IO, Any, ClassVar

import numpy as np


class _NumpyStub:
    """Replaces an ndarray or a dtype during unpickling, and only records its arguments."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _RestrictedUnpickler(pickle.Unpickler):
    """Builds built-in values and `_NumpyStub` objects, and rejects every other global."""

    allowed_globals: ClassVar = {
        ("numpy.core.multiarray", "_reconstruct"): _NumpyStub,
        ("numpy._core.multiarray", "_reconstruct"): _NumpyStub,
        ("numpy", "ndarray"): _NumpyStub,
        ("numpy", "dtype"): _NumpyStub,
        ("_codecs", "encode"): lambda text, _: text.encode("latin-1"),
    }

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self.allowed_globals:
            raise pickle.UnpicklingError(f"it refers to the disallowed global {module}.{name}")
        return self.allowed_globals[module, name]


def read_integer_arrays(file: IO[bytes], *keys: bytes) -> list[np.ndarray]:
    """Return the arrays at `keys` of a pickled dictionary."""
    content = _RestrictedUnpickler(file, encoding="bytes").load()
    return [_build_integer_array(content[key]) for key in keys]


def _build_integer_array(value: Any) -> np.ndarray:
    """Build the array from its recorded state, so that NumPy never unpickles an object array."""
    if not isinstance(value, _NumpyStub):
        return np.asarray(value)
    _, shape, dtype_stub, is_fortran_order, buffer = value.state
    dtype = np.dtype(dtype_stub.arguments[0]).newbyteorder(dtype_stub.state[1])
    if dtype.kind not in "iu":
        raise pickle.UnpicklingError(f"it contains an array of dtype {dtype}")
    return np.frombuffer(buffer, dtype).reshape(shape, order="F" if is_fortran_order else "C")
