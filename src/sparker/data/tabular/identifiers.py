"""Classify columns as measurements, identifiers, or ambiguous.

Identifiers and timestamps differ between any two samples, so they are excluded. Only a property
that no measurement has excludes a column. A column that merely could be an identifier is ambiguous:
it is tested, and the engine raises an error if the significance depends on it.
"""

import re
from collections.abc import Sequence
from enum import Enum
from functools import lru_cache

import numpy as np

from sparker.core.errors import InputError
from sparker.data.tabular.categorical import CategoricalColumn, find_level_indices
from sparker.data.tabular.encoding import MAX_LEVELS
from sparker.data.tabular.rows import is_categorical
from sparker.data.tabular.table import MAX_COLUMNS, ColumnType, Table


class ColumnRole(Enum):
    """The role of a column. Each value is the phrase that describes it in messages."""

    MEASUREMENT = "a measurement"
    IDENTIFIER = "an identifier or a timestamp"
    AMBIGUOUS = "a run number, a counter or a timestamp"
    AMBIGUOUS_WEIGHT = "an event weight"


NAME_PATTERNS = {
    "key": r"(.* )?(id|uid|uuid|guid)|(event|evt|entry)( ?(number|num|no|nr|nb))?",
    "timestamp": r"(.* )?(time ?stamp|date ?time|unix ?time|gps ?time|utc)( .*)?"
    r"|(.* )?(date|\w+ed at)|time|ts|epoch",
    "metadata": r"(.* )?(run|lumi|batch|lot|fill|session|file|shift|step|frame|index|idx|mjd"
    r"|date|time|clock|elapsed|day|week|month|year)\w{0,7}( .*)?|(.* )?(number|num|no|nr|nb)|t",
    "weight": r"(.* )?(weights?|wgt)( .*)?",
}
"""Patterns of lowercase names whose words are separated by spaces."""
HASH_PATTERN = re.compile(r"(?i)(?=.*\d)[\da-f-]{16,}")
DIGIT_PATTERN = re.compile(r".*\d.*")
UNIX_TIME_RANGE, UNIX_TIME_UNITS = (1.1e9, 2.2e9), (1, 1e3, 1e6, 1e9)
"""The years 2005 to 2040, in seconds to nanoseconds."""
MIN_UNIQUE_FRACTION = 0.8
"""A text column is an identifier if more than this fraction of its rows are unique."""
MIN_EXPECTED_COLLISIONS = 8
"""Independent draws have no collision with probability exp(-8) if this many are expected."""
DISJOINT_FRACTION, HINTED_DISJOINT_FRACTION = 0.5, 0.1
"""The fraction of a sample outside the other's values that makes a column ambiguous. The lower
one applies if the name or the row order also suggests an identifier."""


def classify_columns(tables: Sequence[Table], pairs: Sequence[tuple[int, int]]) -> list[ColumnRole]:
    """Return the role of each pair of column indices, one of each table."""
    roles = [ColumnRole.MEASUREMENT] * len(pairs)
    numeric_hints = {}
    for index, pair in enumerate(pairs):
        table_columns = list(zip(tables, pair, strict=True))
        if any(column in table.declared_categorical for table, column in table_columns):
            continue
        names = (table.names[column] for table, column in table_columns if table.has_names)
        hints = frozenset().union(*map(_match_name, names))
        column_types = {table.infer_type(column) for table, column in table_columns}
        if ColumnType.TIMES in column_types:
            roles[index] = ColumnRole.IDENTIFIER
        elif ColumnType.TEXT not in column_types:
            numeric_hints[index] = hints
        elif is_categorical(tables, pair):
            categories = [table.read_categories(column) for table, column in table_columns]
            roles[index] = _classify_text(categories, hints)
    if not numeric_hints:
        return roles
    subsamples = [
        table.sample_rows([pairs[index][side] for index in numeric_hints])
        for side, table in enumerate(tables)
    ]
    with np.errstate(invalid="ignore", over="ignore"):
        is_candidate = _find_candidate_columns(*subsamples)
        for position, (index, hints) in enumerate(numeric_hints.items()):
            if hints or is_candidate[position]:
                columns = list(map(_read_finite_values, tables, pairs[index]))
                roles[index] = _classify_numbers(columns, hints)
    return roles


@lru_cache(MAX_COLUMNS)
def _match_name(name: str) -> frozenset[str]:
    """Return the keys of NAME_PATTERNS that match a column name.

    >>> sorted(_match_name("RunNb")), sorted(_match_name("genWeight")), sorted(_match_name("humid"))
    (['metadata'], ['weight'], [])
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[(\[].*", " ", name[:100])
    words = " ".join(re.findall(r"[^\W_]+", spaced)).lower()
    return frozenset(key for key, pattern in NAME_PATTERNS.items() if re.fullmatch(pattern, words))


def _classify_text(columns: list[CategoricalColumn], hints: frozenset[str]) -> ColumnRole:
    counts = [
        np.bincount(column.level_indices + 1, minlength=len(column.levels) + 1)[1:]
        for column in columns
    ]
    pooled_counts = np.concatenate(counts)
    is_unique = (pooled_counts == 1).sum() > MIN_UNIQUE_FRACTION * pooled_counts.sum()
    if is_unique or any(column.has_majority_match(HASH_PATTERN) for column in columns):
        return ColumnRole.IDENTIFIER
    reference, inspected = columns
    is_new = find_level_indices(inspected.levels, reference.levels)[:-1] < 0
    new_fraction = counts[1][is_new].sum() / len(inspected.level_indices)
    if hints and new_fraction > HINTED_DISJOINT_FRACTION:
        return ColumnRole.AMBIGUOUS
    is_enumerated = len(pooled_counts) > MAX_LEVELS or all(
        column.has_majority_match(DIGIT_PATTERN) for column in columns
    )
    if is_enumerated and is_new.sum() > is_new.size / 2 and new_fraction > DISJOINT_FRACTION:
        return ColumnRole.AMBIGUOUS
    return ColumnRole.MEASUREMENT


def _read_finite_values(table: Table, column: int) -> np.ndarray:
    """Return a column's finite numbers. A parse error is deferred until the column is read."""
    try:
        values = table.read_numbers(column)
    except InputError:
        return np.empty(0)
    return values[np.isfinite(values)]


def _find_candidate_columns(reference: np.ndarray, inspected: np.ndarray) -> np.ndarray:
    """Flag the columns that need a full check, from a few rows of each sample."""
    pooled = np.concatenate([reference, inspected])
    is_integer = ~(pooled % 1 > 0).any(0)
    is_flag = is_integer & ~(np.abs(pooled) > 1).any(0)
    is_sorted = _is_monotonic(reference) & _is_monotonic(inspected)
    is_unit_weight = (inspected == 1).all(0)
    is_time = _is_unix_time(np.fmax.reduce(reference))
    return (is_integer | is_sorted | is_unit_weight | is_time) & ~is_flag


def _classify_numbers(columns: list[np.ndarray], hints: frozenset[str]) -> ColumnRole:
    if not all(map(len, columns)):
        return ColumnRole.MEASUREMENT
    is_integer = not any(values.dtype.kind == "f" and (values % 1).any() for values in columns)
    if is_integer and _is_counter(columns, hints):
        return ColumnRole.IDENTIFIER
    columns = [values.astype(np.float64) for values in columns]
    reference, inspected = columns
    is_sorted = all(np.ptp(values) and _is_monotonic(values) for values in columns)
    is_time = all(_is_unix_time(np.array([values.min(), values.max()])).all() for values in columns)
    disjoint_fraction = max(_compute_outside_fraction(*pair) for pair in (columns, columns[::-1]))
    if is_time and "timestamp" in hints:
        return ColumnRole.IDENTIFIER
    if is_sorted and all(map(_is_evenly_spaced, columns)):
        return ColumnRole.IDENTIFIER
    if (is_sorted or is_time) and _is_steady_sequence(reference, inspected):
        return ColumnRole.IDENTIFIER

    has_unit_weights = not is_integer and (inspected == 1).all()
    if has_unit_weights or ("weight" in hints and _has_different_distribution(*columns)):
        return ColumnRole.AMBIGUOUS_WEIGHT
    if hints or is_time:
        threshold = HINTED_DISJOINT_FRACTION
    elif all(map(_has_thin_upper_tail, columns)) or not np.median(reference):
        return ColumnRole.MEASUREMENT
    elif is_sorted or is_integer:
        threshold = HINTED_DISJOINT_FRACTION if is_sorted else DISJOINT_FRACTION
    else:
        return ColumnRole.MEASUREMENT
    is_ambiguous = disjoint_fraction > threshold and _has_different_distribution(*columns)
    return ColumnRole.AMBIGUOUS if is_ambiguous else ColumnRole.MEASUREMENT


def _is_counter(columns: list[np.ndarray], hints: frozenset[str]) -> bool:
    """Return whether no integer repeats within a sample, although independent draws would."""
    if any(_has_duplicates(values[:256]) for values in columns):  # avoids sorting all rows
        return False
    if any(map(_has_duplicates, columns)):
        return False
    expected_collisions = sum(
        len(values) * (len(values) - 1) / 2 / (float(values.max()) - float(values.min()) + 1)
        for values in columns
    )
    return "key" in hints or expected_collisions >= MIN_EXPECTED_COLLISIONS


def _has_duplicates(values: np.ndarray) -> bool:
    return len(np.unique(values)) < len(values)


def _is_monotonic(values: np.ndarray) -> np.ndarray | np.bool:
    return ~((values[1:] < values[:-1]).any(0) & (values[1:] > values[:-1]).any(0))


def _is_unix_time(values: np.ndarray) -> np.ndarray:
    low, high = UNIX_TIME_RANGE
    return np.any([(values > low * unit) & (values < high * unit) for unit in UNIX_TIME_UNITS], 0)


def _is_evenly_spaced(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool(np.ptp(steps) <= 0.1 * abs(steps.mean()))


def _is_steady_sequence(reference: np.ndarray, inspected: np.ndarray) -> bool:
    """Return whether the samples are disjoint intervals of one process with a constant rate."""
    if max(reference.min(), inspected.min()) < min(reference.max(), inspected.max()):
        return False
    spacings = []
    for values in (reference, inspected):
        if not (span := np.ptp(values)):
            return False
        positions = (np.sort(values) - values.min()) / span
        distance = np.abs(positions - np.linspace(0, 1, len(values))).max()
        if distance > max(0.1, 1.7 / np.sqrt(len(values))):  # Kolmogorov-Smirnov, to uniform
            return False
        spacings.append(span / len(values))
    return len(reference) + len(inspected) >= 100 and max(spacings) < 2 * min(spacings)


def _has_thin_upper_tail(values: np.ndarray) -> bool:
    """Return whether the density falls toward the maximum. That of a counter does not."""
    return bool((values >= values.max() - 0.1 * np.ptp(values)).mean() < 0.02)


def _compute_outside_fraction(values: np.ndarray, other: np.ndarray) -> float:
    return float(((values < other.min()) | (values > other.max())).mean())


def _has_different_distribution(reference: np.ndarray, inspected: np.ndarray) -> bool:
    from scipy.stats import ks_2samp

    return bool(ks_2samp(reference, inspected, method="asymp").pvalue < 1e-3)
