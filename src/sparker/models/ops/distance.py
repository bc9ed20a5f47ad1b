"""Squared distances and Gaussian kernels."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from sparker.models.ops.matmul import INT8_MAX, compute_product

MAX_LOW_DIMENSION = 4
"""Up to this dimension, coordinate differences are as fast as a matrix product."""
MIN_LOG2_KERNEL = -40.0
"""Products of smaller kernel values would give denormal numbers, which are slow."""


def compute_squared_distances(left: Tensor, right: Tensor) -> Tensor:
    """Return |left_i - right_j|² for all pairs of rows.

    Up to `MAX_LOW_DIMENSION` columns it sums coordinate differences, which is accurate for close
    points far from the origin and accepts batch dimensions.
    """
    if left.shape[-1] <= MAX_LOW_DIMENSION:
        columns = right.mT.contiguous().unsqueeze(-2).unbind(-3)
        squared = (left[..., :1] - columns[0]).square_()
        for axis in range(1, left.shape[-1]):
            difference = left[..., axis, None] - columns[axis]
            squared.addcmul_(difference, difference)
        return squared
    squared = compute_product(-2 * left, right.T)
    squared.add_(torch.linalg.vector_norm(right, dim=1).square_())
    return squared.add_(left.square().sum(1, keepdim=True)).clamp_(min=0)


def evaluate_gaussian(
    squared_distances: Tensor, width: Tensor | float, out: Tensor | None = None
) -> Tensor:
    """Return exp(-d² / 2σ²), and 1 where d² is negative."""
    exponent = torch.mul(squared_distances, -0.5 * math.log2(math.e) / width**2, out=out)
    return exponent.clamp_(MIN_LOG2_KERNEL, 0).exp2_()


def evaluate_quantized_gaussian(
    squared_distances: Tensor, width: Tensor | float, out: Tensor | None = None
) -> Tensor:
    """Return the Gaussian kernel, scaled and rounded to integers from 0 to `INT8_MAX`."""
    return evaluate_gaussian(squared_distances, width, out).mul_(INT8_MAX).round_()


def compute_row_moments_(kernels_FN: Tensor) -> Tensor:
    """Return Σ k and Σ k² over unweighted rows, shape (2, F). Overwrites `kernels_FN`."""
    return torch.stack([kernels_FN.sum(1), kernels_FN.square_().sum(1)])


def solve_widths(
    squared_distances: Tensor, measure: Callable[[Tensor], Tensor], targets: Tensor
) -> Tensor:
    """Return the widths σ at which `measure` of the kernel matrix equals each of `targets`.

    `measure` must increase with σ. It is evaluated on a decreasing grid of log σ that all targets
    share, and interpolated. A target that no width reaches, as with tied rows, gives the width at
    which kernels stop overlapping.
    """
    max_width = 4 * float(squared_distances.max().sqrt())
    if not max_width:
        return torch.ones_like(targets)
    min_positive = torch.nn.functional.threshold(squared_distances, 0, torch.inf).min()
    min_log_width = math.log(max(float(min_positive.sqrt()) / 4, 1e-12))

    buffer, log_targets = torch.empty_like(squared_distances), np.log(targets.tolist())

    def measure_width(log_width: float) -> float:
        return float(measure(evaluate_gaussian(squared_distances, math.exp(log_width), buffer)))

    log_widths = [math.log(max_width)]
    values = [measure_width(log_widths[0])]
    while math.log(values[-1]) > log_targets.min() and log_widths[-1] > min_log_width:
        log_widths.append(log_widths[-1] - (0.3 if values[-1] < 0.95 else 0.6))
        values.append(min(values[-1], measure_width(log_widths[-1])))
    return targets.new_tensor(np.exp(np.interp(-log_targets, -np.log(values), log_widths)))
