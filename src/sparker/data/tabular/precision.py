"""Round samples that were saved at different precisions to the coarser one.

The precision of a column is inferred from its values. A short value such as 5 or 0.1 may be exact
rather than rounded, so `_is_rounded_version` requires evidence before any value is changed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparker.data.tabular.rows import RawRows

MAX_DIGITS = {4: 6, 8: 15}
"""The decimal digits that survive a round trip through a float of this many bytes."""
BINARY_FORMATS = {"bfloat16": 8, "float16": 11, "float32": 24}
"""Significand bits."""
SCREENED_ROW_COUNT = 16
"""The rows per sample that decide whether a column may have been rounded at all."""
SUBSAMPLE_VALUE_COUNT = 2**14
"""The values per sample from which a precision is measured."""
MIN_GRID_VALUE_COUNT = 8
"""Fewer distinct values are treated as discrete levels, not as a rounded continuous variable."""
UNAMBIGUOUS_DIGITS = 5
"""A non-integer with this many digits is treated as rounded, even in a constant column."""


class DecimalFormat(NamedTuple):
    """At most `decimals` digits after the point, and at most `digits` significant digits."""

    decimals: int
    digits: int | None

    def round_values(self, values: np.ndarray) -> np.ndarray:
        """Round float64 values to this format."""
        if self.digits is None:
            return _round_decimals(values, np.asarray(self.decimals))
        decimals = self.digits - 1 - _compute_exponents(values)
        return _round_decimals(values, np.minimum(decimals, self.decimals))

    def __str__(self) -> str:
        if self.digits is not None:
            return f"{self.digits} significant digits"
        return f"steps of {10.0**-self.decimals:g}"


class BinaryFormat(NamedTuple):
    """A floating-point type of BINARY_FORMATS."""

    name: str

    def round_values(self, values: np.ndarray) -> np.ndarray:
        """Round float64 values to this format."""
        significands, exponents = np.frexp(values)
        bits = BINARY_FORMATS[self.name]
        return np.ldexp(np.round(np.ldexp(significands, bits)), exponents - bits)

    def __str__(self) -> str:
        return self.name


class Float32Text(NamedTuple):
    """float32 values that were written in their shortest decimal form and read as float64."""

    def round_values(self, values: np.ndarray) -> np.ndarray:
        """Round float64 values to float32."""
        return BinaryFormat("float32").round_values(values)

    def __str__(self) -> str:
        return "float32"


NumberFormat = DecimalFormat | BinaryFormat | Float32Text


def match_precision(samples: Sequence[RawRows]) -> tuple[list[RawRows], dict[int, str]]:
    """Round all samples to the coarser precision of the first two.

    Also return the format of each column that was rounded. Unchanged samples are not copied.
    """
    formats = {}
    with np.errstate(all="ignore"):
        for column in _find_candidate_columns(samples[0], samples[1]):
            reference, inspected = (_read_column(rows, column) for rows in samples[:2])
            if inferred := _infer_format(reference, inspected):
                formats[column] = inferred
        if not formats:
            return list(samples), {}
        rounded = [replace(rows, values=rows.values.copy()) for rows in samples]
        for rows in rounded:
            for column, (number_format, grid) in formats.items():
                values = rows.values[:, column].astype(np.float64)
                rounded_values = _round_to_grid(values, number_format, grid)
                rows.values[:, column] = rounded_values.astype(_read_column(rows, column).dtype)
    return rounded, {column: str(number_format) for column, (number_format, _) in formats.items()}


def _read_column(rows: RawRows, column: int) -> np.ndarray:
    """Return a column in the type that it was saved in."""
    values = rows.values[:, column]
    return values.astype(np.float32) if column in rows.float32_columns else values


def _find_candidate_columns(reference: RawRows, inspected: RawRows) -> list[int]:
    """Return the columns whose precision may differ, judged from a few rows of each sample."""
    samples = reference.values, inspected.values
    subsamples = (_select_strided_rows(values, SCREENED_ROW_COUNT) for values in samples)
    is_short = np.any([_has_short_values(subsample).all(0) for subsample in subsamples], 0)
    is_short[list(reference.levels)] = False
    columns = np.flatnonzero(is_short)
    if not len(columns):
        return []
    row_count = max(2 * SCREENED_ROW_COUNT, SUBSAMPLE_VALUE_COUNT // len(columns))
    first, second = (
        _measure_precision(_select_strided_rows(values, row_count).take(columns, axis=1))
        for values in samples
    )
    return columns[~_has_same_precision(first, second)].tolist()


class _Precision(NamedTuple):
    """The largest precision in each column."""

    digits: np.ndarray
    decimals: np.ndarray
    bits: np.ndarray
    is_decimal: np.ndarray


def _has_same_precision(first: _Precision, second: _Precision) -> np.ndarray:
    has_same_digits = (first.digits == second.digits) & (first.digits >= UNAMBIGUOUS_DIGITS)
    # Large integers have no decimals, but may still have lost digits.
    has_same_decimals = (first.decimals == second.decimals) & (
        (first.decimals > 0) | (np.maximum(first.digits, second.digits) < UNAMBIGUOUS_DIGITS)
    )
    return np.where(
        first.is_decimal & second.is_decimal,
        has_same_digits | has_same_decimals,
        (first.bits == second.bits) & ((first.bits < 24) | (first.is_decimal == second.is_decimal)),
    )


def _measure_precision(values: np.ndarray) -> _Precision:
    values = np.nan_to_num(values)
    exact = values.astype(np.float64)
    digits = _count_digits(values.ravel()).reshape(values.shape)
    decimals = (digits - 1 - _compute_exponents(exact)).max(0)
    bits = np.full(values.shape[1], 53)
    for name in reversed(BINARY_FORMATS):
        bits[(BinaryFormat(name).round_values(exact) == exact).all(0)] = BINARY_FORMATS[name]
    return _Precision(digits.max(0), decimals, bits, digits.max(0) <= MAX_DIGITS[values.itemsize])


def _select_strided_rows(values: np.ndarray, row_count: int) -> np.ndarray:
    return values[:: max(1, len(values) // row_count)]


def _has_short_values(values: np.ndarray) -> np.ndarray:
    """Flag the values that do not use the full precision of their type."""
    exact = values.astype(np.float64)
    decimal = _round_decimals(exact, MAX_DIGITS[values.itemsize] - 1 - _compute_exponents(exact))
    binary = BinaryFormat("float16" if values.itemsize == 4 else "float32").round_values(exact)
    return _is_same_value(decimal, values) | (binary == exact) | np.isnan(values)


def _infer_format(first: np.ndarray, second: np.ndarray) -> tuple[NumberFormat, np.ndarray] | None:
    """Return the format to which one column was rounded and the other was not, and its values."""
    columns = [values[np.isfinite(values) & (values != 0)] for values in (first, second)]
    if not all(map(len, columns)):
        return None
    best, best_overlap = None, -1.0
    for coarse, fine in (columns, columns[::-1]):
        distinct = np.unique(coarse)
        for number_format in _list_formats(distinct):
            grid = number_format.round_values(distinct.astype(np.float64))
            rounded = _round_to_grid(fine.astype(np.float64), number_format, grid)
            if not _is_rounded_version(distinct, fine, rounded):
                continue
            if (overlap := np.isin(rounded, grid).mean()) > best_overlap:
                best, best_overlap = (number_format, grid), overlap
    return best


def _list_formats(values: np.ndarray) -> Iterator[NumberFormat]:
    """Yield the coarsest decimal and binary formats that hold all these nonzero values."""
    exact = values.astype(np.float64)
    digit_counts = _count_digits(values)
    digits = int(digit_counts.max())
    if digits <= MAX_DIGITS[values.itemsize]:
        exponents = _compute_exponents(exact)
        decimals = int((digit_counts - 1 - exponents).max())
        limits_digits = digits >= 3 and digits - 1 - exponents.max() < decimals
        yield DecimalFormat(decimals, digits if limits_digits else None)
    for name in BINARY_FORMATS:
        if (BinaryFormat(name).round_values(exact) == exact).all():
            if digits > 3:  # shorter values are exact in any format
                yield BinaryFormat(name)
            return
    if 7 <= digits <= 9:
        subsample = _select_strided_rows(exact, SUBSAMPLE_VALUE_COUNT)
        if (subsample.astype(np.float32).astype(str).astype(np.float64) == subsample).all():
            yield Float32Text()


def _is_rounded_version(coarse: np.ndarray, fine: np.ndarray, rounded: np.ndarray) -> bool:
    """Return whether rounding, not a change in the data, explains the distinct values `coarse`.

    `rounded` holds the values `fine` in the format of `coarse`.
    """
    is_changed = ~_is_same_value(rounded, fine)
    if not is_changed.any():
        return False
    if len(coarse) >= MIN_GRID_VALUE_COUNT and is_changed.mean() > 0.5:
        return True
    if not (coarse % 1).any() and (abs(coarse).max() < 100 or not (fine % 1).any()):
        return False  # a few exact integers
    coarse_digits = _count_digits(_select_strided_rows(coarse, SUBSAMPLE_VALUE_COUNT)).max()
    changed = np.unique(fine[is_changed])
    fine_digits = _count_digits(_select_strided_rows(changed, SUBSAMPLE_VALUE_COUNT)).max()
    is_negligible = (abs(rounded - fine) <= 10.0 ** (1 - UNAMBIGUOUS_DIGITS) * abs(fine)).all()
    if coarse_digits >= UNAMBIGUOUS_DIGITS and is_negligible:
        return True
    is_one_to_one = len(np.unique(rounded)) == len(np.unique(fine))
    return bool(is_one_to_one and fine_digits >= max(coarse_digits + 1, 6))


def _round_to_grid(values: np.ndarray, number_format: NumberFormat, grid: np.ndarray) -> np.ndarray:
    """Round the values. Programs break ties differently, so a tie goes to a value in `grid`."""
    rounded = number_format.round_values(values)
    off_grid_indices = np.flatnonzero(~np.isin(rounded, grid))
    for factor in (1 - 1e-15, 1 + 1e-15):
        alternative = number_format.round_values(values[off_grid_indices] * factor)
        is_on_grid = np.isin(alternative, grid)
        rounded[off_grid_indices[is_on_grid]] = alternative[is_on_grid]
    return np.where(np.isfinite(rounded), rounded, values)


def _count_digits(values: np.ndarray) -> np.ndarray:
    """Return each value's significant digits, or one more than MAX_DIGITS if it has more."""
    exact = values.astype(np.float64)
    exponents, max_digits = _compute_exponents(exact), MAX_DIGITS[values.itemsize]
    counts = np.full(len(values), max_digits + 1)
    pending = np.arange(len(values))
    for digits in range(1, max_digits + 1):
        rounded = _round_decimals(exact[pending], digits - 1 - exponents[pending])
        is_exact = _is_same_value(rounded, values[pending])
        counts[pending[is_exact]] = digits
        pending = pending[~is_exact]
        if not len(pending):
            break
    return counts


def _compute_exponents(values: np.ndarray) -> np.ndarray:
    return np.floor(np.log10(np.abs(values), out=np.zeros_like(values), where=values != 0))


def _round_decimals(values: np.ndarray, decimals: np.ndarray) -> np.ndarray:
    scale = 10.0 ** np.abs(decimals)  # positive powers of ten are exact
    return np.where(
        decimals >= 0, np.round(values * scale) / scale, np.round(values / scale) * scale
    )


def _is_same_value(rounded: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Compare in the type of `values`, allowing for a float64 parser's error in the last bit."""
    return np.abs(rounded.astype(values.dtype) - values) <= 2.3e-16 * np.abs(values)
