"""The argument of every reader of a table."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sparker.core.errors import InputError, format_names


class TableFile(NamedTuple):
    """A file and the options for reading it."""

    path: Path
    source: str
    """The name as the user wrote it, for messages."""
    key: str | None
    """The array, group, tree or sheet to read, from ``file:key``."""
    missing_values: Sequence[str]
    """Additional markers of a missing value, which the header detection for text needs."""

    def select_name(self, names: list[str], kind: str) -> str:
        """Return `key` or, without one, the only name. `kind` describes the names in messages."""
        if not names:
            raise InputError(f"{self.source} holds no {kind}, so it has no rows. Export it again.")
        if self.key in names:
            return self.key
        if self.key:
            raise InputError(
                f"{self.source} names no {kind} in the file. Choose one of {format_names(names)}."
            )
        if len(names) > 1:
            raise InputError(
                f"{self.source} holds several {kind}s: {format_names(names)}. "
                f"Name one, as in {self.source}:{names[0]}"
            )
        return names[0]
