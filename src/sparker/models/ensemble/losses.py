"""Pointwise losses of the log-density ratio f, given the counts w·R (reference) and D (inspected).

NP   w R (e^f - 1)      - D f
BCE  -w R log(1 - s(f)) - D log s(f)         s = sigmoid
MSE  w R s(f)²          + D (1 - s(f))²
"""

import inspect
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus

from sparker.core.config.losses import describe_loss
from sparker.core.errors import InputError, summarise_error

MAX_EXPONENT = 30.0
"""Limits e^f. Where R = 0, f is unbounded, and 0 · ∞ would be NaN."""

PointwiseFunction = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes f, w·R and D."""


class Loss(NamedTuple):
    """A loss and its derivative with respect to f."""

    value: PointwiseFunction
    gradient: PointwiseFunction


def _compute_np_loss(log_ratio: Tensor, reference: Tensor, inspected: Tensor) -> Tensor:
    return reference * (log_ratio.clamp(max=MAX_EXPONENT).exp() - 1) - inspected * log_ratio


def _compute_np_gradient(log_ratio: Tensor, reference: Tensor, inspected: Tensor) -> Tensor:
    return log_ratio.clamp(max=MAX_EXPONENT).exp_().mul_(reference).sub_(inspected)


def _compute_bce_loss(log_ratio: Tensor, reference: Tensor, inspected: Tensor) -> Tensor:
    return reference * softplus(log_ratio) + inspected * softplus(-log_ratio)


def _compute_bce_gradient(log_ratio: Tensor, reference: Tensor, inspected: Tensor) -> Tensor:
    return log_ratio.sigmoid().mul_(reference + inspected).sub_(inspected)


def _compute_mse_loss(log_ratio: Tensor, reference: Tensor, inspected: Tensor) -> Tensor:
    probability = log_ratio.sigmoid()
    return reference * probability.square() + inspected * (1 - probability).square()


def _compute_mse_gradient(log_ratio: Tensor, reference: Tensor, inspected: Tensor) -> Tensor:
    probability = log_ratio.sigmoid()
    return 2 * probability * (1 - probability) * ((reference + inspected) * probability - inspected)


LOSSES = {
    "np": Loss(_compute_np_loss, _compute_np_gradient),
    "bce": Loss(_compute_bce_loss, _compute_bce_gradient),
    "mse": Loss(_compute_mse_loss, _compute_mse_gradient),
}


def build_loss(setting: Any) -> Loss:
    """Return the loss for a value of `model.loss`.

    A custom loss maps f and a label, 1 for an inspected row, to the loss of each row. It is summed
    like the built-in ones, as w R · loss(f, 0) + D · loss(f, 1), and autograd gives its gradient.
    """
    if isinstance(setting, str):
        return LOSSES[setting]
    row_loss = _instantiate_loss(setting) if isinstance(setting, Mapping) else setting
    _validate_elementwise(row_loss, describe_loss(setting))

    def compute_value(log_ratio: Tensor, reference: Tensor, inspected: Tensor) -> Tensor:
        bounded, zeros = log_ratio.clamp(max=MAX_EXPONENT), torch.zeros_like(log_ratio)
        return reference * row_loss(bounded, zeros) + inspected * row_loss(bounded, zeros + 1)

    def compute_gradient(log_ratio: Tensor, reference: Tensor, inspected: Tensor) -> Tensor:
        with torch.enable_grad():
            leaf = log_ratio.detach().clamp(max=MAX_EXPONENT).requires_grad_()
            return torch.autograd.grad(compute_value(leaf, reference, inspected).sum(), leaf)[0]

    return Loss(compute_value, compute_gradient)


def _instantiate_loss(config: Mapping[str, Any]) -> Callable[[Tensor, Tensor], Tensor]:
    """A class is instantiated with the other keys, and a function receives them as keywords."""
    arguments = {key: value for key, value in config.items() if key != "_target_"}
    try:
        target: Any = pkgutil.resolve_name(config["_target_"])
        is_class = inspect.isclass(target)
        return target(**arguments) if is_class else partial(target, **arguments)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise InputError(
            f"model.loss._target_={config['_target_']} cannot be loaded "
            f"({summarise_error(error)}). Name an importable function or class."
        ) from None


def _validate_elementwise(row_loss: Callable[[Tensor, Tensor], Tensor], name: str) -> None:
    """A loss that couples its elements would couple the toys of a batch, and invalidate p."""
    log_ratio = torch.linspace(-1, 2, 6, device="cpu").view(2, 3).requires_grad_()
    labels = log_ratio.new_tensor([[0, 1, 0], [1, 1, 0]])
    try:
        with torch.enable_grad():
            values, first = row_loss(log_ratio, labels), row_loss(log_ratio[:1, :1], labels[:1, :1])
        is_valid = values.shape == log_ratio.shape and values.requires_grad
    except (TypeError, AttributeError) as error:
        raise InputError(
            f"model.loss={name} must take two tensors, log_ratio and label, and return one "
            f"({summarise_error(error)})."
        ) from None
    if not (is_valid and torch.allclose(values[:1, :1], first)):
        raise InputError(
            f"model.loss={name} must return one differentiable loss for each element, which "
            "depends on that element alone. For a torch loss, set reduction=none."
        )


def compute_bounded_gain(
    log_ratio: Tensor, counts: Tensor, inspected: Tensor, rate: float
) -> Tensor:
    """Return D f - (R + D) log(1 - π + π e^f), the negative NP loss for a finite reference.

    `counts` is R + D, and `rate` is π.
    """
    log_ratio = log_ratio.clamp(max=MAX_EXPONENT)
    normaliser = log_ratio.exp().mul_(rate).add_(1 - rate)
    return inspected * log_ratio - counts * normaliser.log_()
