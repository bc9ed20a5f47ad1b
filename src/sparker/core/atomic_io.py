"""Atomic writes of a set of files.

New files are written to a staging directory and then renamed into the output directory. The files
that they replace are moved to the staging directory first. Until the last rename, the write can be
rolled back: immediately after an exception, or by the next run after a kill.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sparker.core.errors import InputError, summarise_error

Writers = Mapping[str, Callable[[Path], object]]
"""Maps each file name to a function that writes the file's content to a given path."""
STAGING_DIRECTORY = ".sparker-writing"
_JOURNAL_FILE = "moving"
"""Lists the file names of a write. It exists in the staging directory only during the renames."""


def validate_output_paths(directory: Path, names: Iterable[str], overwrite: bool) -> None:
    """Raise InputError unless the files `names` can be written to `directory`."""
    with convert_write_errors(directory):
        candidates = (directory, *directory.absolute().parents)
        existing = next(path for path in candidates if path.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise InputError(f"{existing} is not a writable directory. Choose another output.")
        restore_interrupted_write(directory)
        _validate_no_conflicts(directory, names, overwrite)


def write_files_atomically(directory: Path, writers: Writers, overwrite: bool) -> None:
    """Write all files or none. The presence of the last file marks the set as complete."""
    validate_output_paths(directory, writers, overwrite)
    staging = directory / STAGING_DIRECTORY
    with convert_write_errors(directory), lock_path(staging):
        _restore_previous_files(directory)
        # A concurrent run may have written the files before this one acquired the lock.
        _validate_no_conflicts(directory, writers, overwrite)
        try:
            for subdirectory in ("new", "old"):
                (staging / subdirectory).mkdir(parents=True)
            for name, writer in writers.items():
                _write_and_sync(staging / "new" / name, writer)
            _move_staged_files(directory, list(writers))
        finally:
            _restore_previous_files(directory)


def restore_interrupted_write(directory: Path) -> None:
    """Roll back a write to `directory` whose process was killed, if there is one."""
    with convert_write_errors(directory):
        if (directory / STAGING_DIRECTORY).is_dir():
            with lock_path(directory / STAGING_DIRECTORY):
                _restore_previous_files(directory)


def _move_staged_files(directory: Path, names: list[str]) -> None:
    """Rename the staged files into `directory`. A single rename is atomic and needs no journal."""
    staging = directory / STAGING_DIRECTORY
    if len(names) > 1:
        temporary_journal = staging / "plan"
        _write_and_sync(temporary_journal, lambda path: path.write_text(json.dumps(names)))
        temporary_journal.replace(staging / _JOURNAL_FILE)
        for name in reversed(names):
            if os.path.lexists(directory / name):
                (directory / name).replace(staging / "old" / name)
    for name in names:
        (staging / "new" / name).replace(directory / name)


def _restore_previous_files(directory: Path) -> None:
    """Roll back incomplete renames and delete the staging directory. Safe to interrupt."""
    staging = directory / STAGING_DIRECTORY
    journal = staging / _JOURNAL_FILE
    if journal.is_file():
        names = [Path(name).name for name in json.loads(journal.read_text())]
        is_incomplete = (staging / "new" / names[-1]).exists()
        if is_incomplete:
            for name in names:
                if not (staging / "new" / name).exists() and (directory / name).exists():
                    (directory / name).replace(staging / "new" / name)
                if os.path.lexists(staging / "old" / name):
                    (staging / "old" / name).replace(directory / name)
        journal.unlink()
    if staging.is_dir():
        shutil.rmtree(staging)


def _write_and_sync(path: Path, writer: Callable[[Path], object]) -> None:
    """Write one file and call fsync, before which some file systems do not report a full disk."""
    writer(path)
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _validate_no_conflicts(directory: Path, names: Iterable[str], overwrite: bool) -> None:
    for name in names:
        path = directory / name
        if path.is_dir() or (os.path.lexists(path) and not overwrite):
            raise InputError(
                f"{path} already exists. Choose another output, or replace it with overwrite=True."
            )


@contextmanager
def lock_path(path: Path, wait: bool = True) -> Iterator[None]:
    """Hold an inter-process lock on `path`. The system releases it if the process is killed.

    Raises:
        InputError: `wait` is false and another process holds the lock.
    """
    from filelock import FileLock, Timeout

    lock_file = path.with_name(f"{path.name}.lock")
    with ExitStack() as stack:
        # filelock raises NotImplementedError on a file system without locks.
        with convert_write_errors(path.parent), suppress(NotImplementedError):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(lock_file).acquire(blocking=wait))
            except Timeout:
                raise InputError(
                    f"Another run is writing {path}. Wait for it, or choose another output."
                ) from None
        try:
            yield
        finally:
            with suppress(OSError):
                lock_file.unlink()


@contextmanager
def convert_write_errors(directory: Path) -> Iterator[None]:
    """Convert an OSError to an InputError that names `directory`."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"{directory} cannot be written to ({error.strerror or summarise_error(error)}). "
            "Free disk space, or choose another output."
        ) from None
