"""Validation of single settings. Each error names the setting, its value and the valid range."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from sparker.core.errors import InputError

MAX_TOYS = 10_000_000


def validate_integer(name: str, value: Any, minimum: int, maximum: float = math.inf) -> None:
    """Raise InputError unless `value` is an integer in [minimum, maximum]."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not (is_integer and minimum <= int(value) <= maximum):
        bounds = f">= {minimum}" if maximum == math.inf else f"from {minimum} to {maximum:,}"
        raise InputError(f"{name}={value!r} is invalid: it must be an integer {bounds}.")


def validate_positive(name: str, value: Any, below: float = math.inf, zero: bool = False) -> None:
    """Raise InputError unless `value` is a number in (0, below), or in [0, below) with `zero`."""
    number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if not (0 < number < below or (zero and number == 0)):
        bounds = ">= 0" if zero else "> 0"
        if below < math.inf:
            bounds += f" and < {below:g}"
        raise InputError(f"{name}={value!r} is invalid: it must be a finite number {bounds}.")


def validate_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Raise InputError unless `value` is one of `choices`."""
    if value not in list(choices):  # a list accepts an unhashable value
        options = ", ".join(map(str, choices))
        raise InputError(f"{name}={value!r} is invalid: it must be one of {options}.")
