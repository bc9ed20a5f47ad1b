"""The defaults and the limits of a monitor's `alarm`, `horizon` and `memory`."""

from sparker.core.config.checks import validate_integer, validate_positive
from sparker.core.errors import InputError

DEFAULT_HORIZON, DEFAULT_MEMORY = 100, 64
MAX_HORIZON, MAX_MEMORY, MIN_WINDOW_LENGTH = 10**6, 4096, 2


def validate_schedule(alarm: float | None, horizon: int, memory: int, prefix: str = "") -> None:
    """Raise InputError for an invalid setting of a monitor. `prefix` precedes their names."""
    validate_integer(f"{prefix}horizon", horizon, 1, MAX_HORIZON)
    validate_integer(f"{prefix}memory", memory, 0, MAX_MEMORY)
    if alarm is not None:
        validate_positive(f"{prefix}alarm", alarm, below=1)
    if 0 < memory < MIN_WINDOW_LENGTH:
        raise InputError(f"{prefix}memory={memory} is invalid: it must be 0, or 2 or more batches.")
    if memory and alarm is None:
        raise InputError(f"{prefix}memory={memory} has no effect without alarm. Add alarm=0.05.")
