"""Read selected rows of a NumPy file that may be larger than memory."""

import math
import os
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from sparker.core.errors import InputError, format_names
from sparker.data.io.files import convert_read_errors

MAX_CACHE_BYTES = 2**26
ZIP_LOCAL_HEADER = struct.Struct("<26xHH")
"""The fixed part of a zip member's header, which ends with the lengths of two variable fields."""


class ArrayFile:
    """An ``.npy`` file, or one array of an ``.npz`` file, which `numpy.load` would read in full.

    A compressed or Fortran-ordered array has no random access, so rows that were read from it
    are cached, up to `MAX_CACHE_BYTES`.
    """

    def __init__(self, path: Path, key: str | None = None) -> None:
        self.path, self.key = path, key
        with self._open_array() as file:
            if np.lib.format.read_magic(file) == (1, 0):
                header = np.lib.format.read_array_header_1_0(file)
            else:
                header = np.lib.format.read_array_header_2_0(file)
            self.shape, self._is_fortran_order, self.dtype = header
            self._data_offset = file.tell()
            self._is_compressed = isinstance(file, zipfile.ZipExtFile)
        if self.dtype.kind not in "iuf" or not self.shape:
            raise InputError(f"{path} does not hold a numeric array. Download it again.")
        self._cached_rows: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return self.shape[0]

    def read_rows(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the rows at `indices`, which must be in ascending order."""
        index_list = indices.tolist()
        if all(index in self._cached_rows for index in index_list):
            yield from (self._cached_rows[index] for index in index_list)
            return
        rows = (
            self.read_all()[indices]
            if self._is_fortran_order
            else self._read_rows_by_offset(index_list)
        )
        is_sequential = self._is_fortran_order or self._is_compressed
        for index, row in zip(index_list, rows, strict=True):
            if is_sequential and len(self._cached_rows) * row.nbytes < MAX_CACHE_BYTES:
                self._cached_rows[index] = row
            yield row

    def read_all(self) -> np.ndarray:
        """Read the entire array into memory."""
        with self._open_array() as file:
            return np.lib.format.read_array(file, allow_pickle=False)

    def _read_rows_by_offset(self, indices: list[int]) -> Iterator[np.ndarray]:
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        with self._open_array() as file:
            for index in indices:
                file.seek(self._data_offset + index * row_bytes)
                yield np.frombuffer(file.read(row_bytes), self.dtype).reshape(self.shape[1:])

    @contextmanager
    def _open_array(self) -> Iterator[IO[bytes]]:
        """Open a stream that is positioned at the array's NPY header."""
        with convert_read_errors(str(self.path)), self.path.open("rb") as file:
            if self.key is None:
                yield file
                return
            with zipfile.ZipFile(file) as archive:
                member_name = f"{self.key}.npy"
                if member_name not in archive.namelist():
                    raise InputError(
                        f"{self.path} has no array {self.key!r}, only "
                        f"{format_names(archive.namelist())}. Replace the file."
                    )
                info = archive.getinfo(member_name)
                with archive.open(info) as member:  # also validates the member's header
                    is_stored = info.compress_type == zipfile.ZIP_STORED
                    yield _seek_member_data(file, info) if is_stored else member


def _seek_member_data(file: IO[bytes], info: zipfile.ZipInfo) -> IO[bytes]:
    """Position the archive's file at an uncompressed member's data, and return the file.

    On Python 3.11, `ZipExtFile.seek` reads every byte before the target.
    """
    file.seek(info.header_offset)
    name_length, extra_length = ZIP_LOCAL_HEADER.unpack(file.read(ZIP_LOCAL_HEADER.size))
    file.seek(name_length + extra_length, os.SEEK_CUR)
    return file
