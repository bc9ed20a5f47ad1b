"""The exception for invalid input, and helpers that format its message."""


class InputError(ValueError):
    """The data or a setting is invalid. The message names the input and how to correct it."""


def format_names(names: list[str], max_count: int = 8) -> str:
    """Quote the first `max_count` names and count the remaining ones.

    >>> format_names(["a", "b", "c"], max_count=2)
    "'a', 'b' and 1 more"
    """
    quoted = ", ".join(repr(name[:60]) for name in names[:max_count])
    return quoted if len(names) <= max_count else f"{quoted} and {len(names) - max_count} more"


def summarise_error(error: BaseException) -> str:
    """Return the truncated first line of the error's message, or its type name if that is empty."""
    first_line = str(error).strip().partition("\n")[0]
    return first_line[:200].rstrip(".:") or type(error).__name__
