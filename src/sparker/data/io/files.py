"""File access that reports failures as InputError."""

import bz2
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

from sparker.core.errors import InputError, summarise_error
from sparker.core.memory_limits import check_memory
from sparker.data.io.directories import is_hidden

MAX_TEXT_BYTES = 2**32
DECOMPRESSION_BLOCK_BYTES = 2**24
READ_ERRORS = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError)
"""The exceptions that libraries raise for a truncated file, or one in an unexpected format."""


@contextmanager
def convert_read_errors(source: str, *extra_error_types: type[Exception]) -> Iterator[None]:
    """Convert READ_ERRORS and `extra_error_types` to an InputError that names `source`."""
    error_types: tuple[type[Exception], ...] = (*READ_ERRORS, *extra_error_types)
    try:
        yield
    except InputError:
        raise
    except error_types as error:
        if "allow_pickle" in str(error) or "Python objects" in str(error):
            raise InputError(
                f"{source} does not hold plain arrays, and pickled objects are never loaded "
                "because they can run code. Save a numeric array with numpy.save."
            ) from None
        raise InputError(
            f"{source} cannot be read ({summarise_error(error)}). "
            "Check that it is complete and that its format matches its extension."
        ) from None


def resolve_existing_path(name: str) -> Path:
    """Expand ``~`` in the path of a file or directory. Raise InputError if it does not exist."""
    path = Path(name).expanduser()
    with convert_read_errors(name):
        if not path.exists():
            raise InputError(f"{name} does not exist. Check the path, which is {path.absolute()}.")
    return path


def read_text(path: Path, source: str) -> str:
    """Read text, which may be compressed, and normalise the line endings.

    A byte-order mark determines the encoding. Without one it is UTF-8 or, if invalid, cp1252.
    """
    from bs4.dammit import UnicodeDammit

    with convert_read_errors(source):
        content = _read_bytes(path, source)
    text = UnicodeDammit(content, user_encodings=["utf-8", "cp1252"]).unicode_markup or ""
    if "\0" in text:
        line_number = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{source}, line {line_number} has a NUL character, so it is not text. "
            "Check the file's extension, or save it as UTF-8."
        )
    # The search for one character is many times faster than that for two.
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _read_bytes(path: Path, source: str) -> bytes:
    """Read a file, and stop decompressing as soon as it exceeds a limit."""
    open_compressed = DECOMPRESSORS.get(path.suffix.lower())
    if open_compressed is None:
        _check_text_size(source, path.stat().st_size)
        return path.read_bytes()
    blocks: list[bytes] = []
    with open_compressed(path) as stream:
        while block := stream.read(DECOMPRESSION_BLOCK_BYTES):
            _check_text_size(source, len(blocks) * DECOMPRESSION_BLOCK_BYTES + len(block))
            blocks.append(block)
    return b"".join(blocks)


def _check_text_size(source: str, byte_count: int) -> None:
    description = f"{source} has at least {byte_count:,} bytes of text"
    if byte_count > MAX_TEXT_BYTES:
        raise InputError(
            f"{description}, and the limit is {MAX_TEXT_BYTES:,}. "
            "Test a random subsample; a table can also be saved as Parquet."
        )
    check_memory(description, byte_count)


def _open_arrow_stream(compression: str, path: Path) -> Any:
    import pyarrow

    return pyarrow.input_stream(path, compression=compression)


@contextmanager
def _open_zip_member(path: Path) -> Iterator[IO[bytes]]:
    with zipfile.ZipFile(path) as archive:
        names = [
            member.filename
            for member in archive.infolist()
            if not member.is_dir() and not any(map(is_hidden, Path(member.filename).parts))
        ]
        if len(names) != 1:
            raise InputError(f"{path} holds {len(names)} files, not one. Extract the archive.")
        with convert_read_errors(str(path), RuntimeError), archive.open(names[0]) as stream:
            yield stream


DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": partial(_open_arrow_stream, "gzip"),
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": partial(_open_arrow_stream, "zstd"),
    ".zip": _open_zip_member,
}
