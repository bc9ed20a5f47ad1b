"""Check the command line before Hydra composes it, since composition discards what it replaces."""

from collections.abc import Iterator
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Glob, Override, QuotedString, Sweep

from sparker.core.errors import InputError

GROUPS = ("data", "encoder", "model", "task", "trainer", "logger", "experiment", "case", "table")


def validate_overrides(arguments: list[str]) -> None:
    """Raise InputError for a deletion, a group without exactly one option, or a repeated key."""
    assignments: dict[str, tuple[Any, str | None]] = {}
    for override in OverridesParser.create().parse_overrides(arguments):
        _validate_deletion(override)
        _validate_group_option(override)
        for key, value in iterate_assignments(override):
            first_value, first_argument = assignments.setdefault(key, (value, override.input_line))
            if first_value != value:
                raise InputError(
                    f"{key} is given twice: {first_argument} and {override.input_line}. "
                    f"Keep one, or sweep over both with -m {key}=A,B."
                )


def iterate_assignments(override: Override) -> Iterator[tuple[str, Any]]:
    """Yield each dotted key that the override sets, with its value.

    >>> override = OverridesParser.create().parse_override("++model={kernels: 2, loss: bce}")
    >>> list(iterate_assignments(override))
    [('model.kernels', 2), ('model.loss', 'bce')]
    """
    yield from _flatten_value(override.get_key_element().lstrip("+~"), override.value())


def _flatten_value(key: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for name, child in value.items():
            yield from _flatten_value(f"{key}.{name}", child)
    else:
        yield key, value


def _validate_deletion(override: Override) -> None:
    """A deleted key falls back to a default in the code. Only ~logger disables anything."""
    key = override.key_or_group
    if override.is_delete() and key != "logger":
        raise InputError(
            f"{override.input_line} is not supported: {key} cannot be deleted. "
            f"Drop it, or set {key} to a value (null disables an optional key)."
        )


def _validate_group_option(override: Override) -> None:
    group = override.key_or_group
    if override.is_delete() or not (group in GROUPS or group.startswith("hydra/")):
        return
    value = override.value()
    options = value.list if isinstance(value, ChoiceSweep) else [value]
    if not all(isinstance(option, str | QuotedString | dict | Glob | Sweep) for option in options):
        raise InputError(
            f"{override.input_line} is not supported: {group} takes the name of one option. "
            f"Give one from sparker --help, or sweep over several with -m {group}=A,B."
        )
