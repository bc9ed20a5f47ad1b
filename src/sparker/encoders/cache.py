"""An on-disk key-value store for embeddings and trained weights."""

import sqlite3
import sys
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from sparker.core.errors import summarise_error

SQLITE_TIMEOUT_SECONDS = 600
MAX_FALLBACK_BYTES = 2**29
"""The capacity of the in-memory fallback for entries that cannot be written to disk."""
CORRUPTION_ERROR_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
CREATE_STATEMENT = (
    "CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB, checksum INTEGER)"
)
SELECT_STATEMENT = "SELECT CAST(value AS BLOB), checksum FROM entries WHERE key = ?"
INSERT_STATEMENT = "INSERT OR REPLACE INTO entries VALUES (?, ?, ?)"


class EmbeddingCache:
    """One SQLite file per `fingerprint`, with atomic writes.

    A storage error never stops a run: a corrupt entry is a cache miss, and entries that cannot be
    written are kept in memory.
    """

    def __init__(self, directory: Path, fingerprint: bytes) -> None:
        self.path = directory / f"{fingerprint.hex()[:32]}.sqlite"
        self._fallback_entries: dict[bytes, bytes] = {}
        self._fallback_bytes = 0
        self._has_warned = False

    def read_entries(self, keys: Collection[bytes]) -> dict[bytes, bytes]:
        """Return the entries of `keys` that exist and have a valid checksum."""
        fallback = self._fallback_entries
        entries = {key: fallback[key] for key in keys if key in fallback}
        with self._handle_storage_errors(), self._open_transaction() as database:
            for key in keys:
                for value, checksum in database.execute(SELECT_STATEMENT, (key,)):
                    if value is not None and _compute_checksum(key, value) == checksum:
                        entries[key] = value
                    else:
                        self._warn_once("has corrupt entries, which are recomputed")
        return entries

    def write_entries(self, entries: Mapping[bytes, bytes]) -> None:
        """Insert or replace `entries` in one transaction."""
        records = ((key, value, _compute_checksum(key, value)) for key, value in entries.items())
        with self._handle_storage_errors():
            with self._open_transaction() as database:
                database.executemany(INSERT_STATEMENT, records)
            return
        if self._fallback_bytes < MAX_FALLBACK_BYTES:
            self._fallback_entries |= entries
            self._fallback_bytes += sum(map(sys.getsizeof, (*entries, *entries.values())))

    @contextmanager
    def lock_entries(self) -> Iterator[None]:
        """Exclude other jobs, which may be computing the same entries.

        The operating system releases the lock if the process is killed.
        """
        with ExitStack() as stack:
            with suppress(OSError, NotImplementedError):  # without a lock, jobs may repeat work
                self._create_directory()
                stack.enter_context(FileLock(self.path.with_suffix(".lock")))
            yield

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        self._create_directory()
        with closing(sqlite3.connect(self.path, SQLITE_TIMEOUT_SECONDS)) as database, database:
            database.execute(CREATE_STATEMENT)
            yield database

    def _create_directory(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)

    @contextmanager
    def _handle_storage_errors(self) -> Iterator[None]:
        """Suppress a storage error with a warning, and delete the file if it is corrupt."""
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            primary_error_code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if primary_error_code in CORRUPTION_ERROR_CODES:
                with suppress(OSError):
                    self.path.unlink(missing_ok=True)
                    self._warn_once("was corrupt, and is rebuilt")
            self._warn_once(
                f"is not writable ({summarise_error(error)}), so new entries last for this run "
                "only. To keep them, set embedding.cache to another directory"
            )

    def _warn_once(self, problem: str) -> None:
        if not self._has_warned:
            print(f"sparker: The cache {self.path} {problem}.", file=sys.stderr)
        self._has_warned = True


def _compute_checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))
