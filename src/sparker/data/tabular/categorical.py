"""Text cells: recognition of missing values, numbers and times, and normalisation of categories."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

MISSING_MARKERS = ("", "na", "n/a", "#n/a", "nan", "nat", "<na>", "null", "?")
NUMERIC_MISSING_MARKERS = ("none",)
"""Also missing in a numeric column. In a text column, these are categories."""
BOOLEAN_VALUES = {"false": 0.0, "true": 1.0}
CODE_PATTERN = re.compile(r"[A-Za-z].*\d")
MIN_CODE_COUNT, MIN_CODE_SHARE = 3, 0.05
SUBSAMPLE_SIZE = 64
"""The minimum number of values from which a column's type or role is inferred."""

_MONTH = (
    r"(jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|ember|ober)?"
)
TIME_PATTERN = re.compile(
    r"(?i)(\w{3,9},? )?("
    r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d{2,4}|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    rf"|\d{{8}}[T_ ]\d{{4,6}}|\d\d?:\d\d|\d\d?[-. ]*{_MONTH}|{_MONTH}[-. ]+\d+"
    r")([T\s,:._+Z-].*)?|\d{4}-?(W\d\d|Q\d)|(19|20)\d\d[-/](0\d|1[012])"
)
"""A date, a time of day, or a week, quarter or month of a year."""
QUANTITY_PATTERN = re.compile(
    r"[-+−]?[$€£]? ?(\d+([,.' ]\d{3})*[.,]\d+([eE][-+]?\d+)? ?[^\d\s]{0,4}"
    r"|\d+( ?[%$€£]| [^\d\s]{1,3}|([,.' ]\d{3})+))|[-+−]?[$€£] ?\d+"
)
"""A number with a unit, a currency symbol or thousands separators."""


def is_number(value: Any) -> bool:
    """Return whether `float` accepts the value."""
    try:
        float(value)
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def is_number_text(cell: str) -> bool:
    """Return whether a cell is a number, possibly with a decimal comma, or a boolean."""
    return is_number(cell.replace(",", ".").replace("−", "-")) or cell.lower() in BOOLEAN_VALUES


def to_text(value: Any) -> str:
    """Convert a cell to a string. Bytes are decoded, and None becomes the empty string."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value)


def normalise_value(value: Any) -> str:
    """Convert a cell to a string that is independent of the type it was stored in.

    >>> normalise_value(7.0), normalise_value(" 7"), normalise_value(True), normalise_value(b"a")
    ('7', '7', 'true', 'a')
    """
    text = to_text(value).strip()
    if text.endswith(".0") and is_number(text):
        return text[:-2]
    return text.lower() if text.lower() in BOOLEAN_VALUES else text


def select_evenly(values: Any) -> Any:
    """Return a strided subsample of at least SUBSAMPLE_SIZE values, or all if there are fewer."""
    return values[:: max(1, len(values) // SUBSAMPLE_SIZE)]


class CategoricalColumn(NamedTuple):
    """A dictionary-encoded column."""

    levels: list[str]
    """The distinct categories, sorted so that they are independent of the row order."""
    level_indices: np.ndarray
    """Each row's index in `levels`, or -1 for a missing value."""

    @classmethod
    def from_values(
        cls, values: np.ndarray, missing_markers: Collection[str]
    ) -> "CategoricalColumn":
        """Encode the values. Those that match one of `missing_markers` are missing."""
        import pandas as pd

        value_indices, distinct_values = pd.factorize(values.astype(object, copy=False))
        texts = list(map(normalise_value, distinct_values))
        missing_keys = set(map(_compute_level_key, missing_markers))
        levels = [
            level
            for level in list_distinct_levels(texts)
            if _compute_level_key(level) not in missing_keys
        ]
        return cls(levels, find_level_indices(texts, levels)[value_indices])

    def has_majority_match(self, pattern: re.Pattern[str]) -> bool:
        """Return whether most of a subsample of the levels match `pattern`."""
        levels = select_evenly(self.levels)
        return 2 * sum(bool(pattern.fullmatch(level)) for level in levels) > len(levels)

    def has_integers_and_codes(self) -> bool:
        """Return whether the levels are like ticket numbers: 17599, 113803 and "PC 17601".

        A few text cells among numbers are more likely errors, so they do not count as codes.
        """
        levels = select_evenly(self.levels)
        code_count = sum(bool(CODE_PATTERN.fullmatch(level)) for level in levels)
        has_only_integers = all(level.isdigit() for level in levels if is_number_text(level))
        return has_only_integers and code_count >= max(MIN_CODE_COUNT, MIN_CODE_SHARE * len(levels))

    def is_mostly_numeric(self) -> bool:
        """Return whether most of a subsample of the rows, or of the levels, are numbers."""
        present_indices = self.level_indices[self.level_indices >= 0]
        cells = [self.levels[index] for index in select_evenly(present_indices)]
        return _has_numeric_majority(cells) or _has_numeric_majority(select_evenly(self.levels))


def list_distinct_levels(texts: Iterable[str]) -> list[str]:
    """Return one spelling of each category, independently of the order of `texts`.

    >>> list_distinct_levels(["red", "blue", "Red"])
    ['blue', 'Red']
    """
    levels_by_key = {_compute_level_key(text): text for text in sorted(texts, reverse=True)}
    return [levels_by_key[key] for key in sorted(levels_by_key)]


def find_level_indices(texts: list[str], levels: list[str]) -> np.ndarray:
    """Return a lookup table of each text's index in `levels`, or -1 if it is absent.

    A final entry of -1 is appended, so that the index -1 of a missing value maps to -1.

    >>> find_level_indices(["Red", "green"], ["blue", "red"]).tolist()
    [1, -1, -1]
    """
    indices_by_key = {_compute_level_key(level): index for index, level in enumerate(levels)}
    return np.array([*(indices_by_key.get(_compute_level_key(text), -1) for text in texts), -1])


def _has_numeric_majority(cells: list[str]) -> bool:
    numeric_count = sum(
        is_number_text(cell) or bool(QUANTITY_PATTERN.fullmatch(cell)) for cell in cells
    )
    return 2 * numeric_count > len(cells)


def _compute_level_key(text: str) -> str:
    """Return one key for spellings that differ in case, spacing, Unicode form or leading zeros.

    >>> [_compute_level_key(text) for text in ("Dark  Blue", "020", "3.10")]
    ['dark blue', '20', '3.10']
    """
    if text.isdigit():
        return text.lstrip("0") or "0"
    if text.isascii():
        return " ".join(text.lower().split())
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
