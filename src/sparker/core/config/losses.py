"""The values of `model.loss`: a built-in name, a config with `_target_`, or a callable."""

from collections.abc import Mapping
from typing import Any

from sparker.core.errors import InputError

LOSS_NAMES = ("np", "bce", "mse")
CUSTOM_PREFIX = "custom:"


def validate_loss(loss: Any) -> None:
    """Raise InputError unless `loss` has one of the three forms. Nothing is imported."""
    has_target = isinstance(loss, Mapping) and isinstance(loss.get("_target_"), str)
    if not (has_target or callable(loss) or loss in LOSS_NAMES):
        raise InputError(
            f"model.loss must be one of {', '.join(LOSS_NAMES)}, or a config with _target_, "
            f"got {loss!r}."
        )


def describe_loss(loss: Any) -> str:
    """Return a built-in name, or the marked name of a custom loss, which is never imported."""
    if isinstance(loss, str):
        return loss
    if isinstance(loss, Mapping):
        return f"{CUSTOM_PREFIX}{loss.get('_target_')}"
    return CUSTOM_PREFIX + getattr(loss, "__qualname__", type(loss).__qualname__)


def is_custom_loss_name(loss: Any) -> bool:
    """Return whether `loss` is the output of `describe_loss` for a custom loss."""
    return isinstance(loss, str) and loss.startswith(CUSTOM_PREFIX)
