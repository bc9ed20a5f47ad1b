"""Selection of the GPU optimisations whose start-up cost is amortised within one anneal."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sparker.core.config import AnnealingConfig

MIN_GRAPH_STEPS = 100
"""Estimated step count above which the saved launch overhead exceeds the cost of a capture."""
MIN_COMPILE_KERNEL_VALUES = 4 * 10**11
"""Estimated product of steps, toys, kernels and points above which compilation saves time."""
MIN_TF32_COLUMNS = 32
"""With fewer columns, matrix products take a small fraction of the step time."""
TF32_EPSILON, MAX_EXPONENT_ERROR = 2**-10, 0.1


@dataclass(frozen=True)
class Acceleration:
    """How the optimiser steps run. The default is eager execution in the tensors' precision."""

    use_cuda_graph: bool = False
    use_tf32: bool = False
    use_compiler: bool = False


def select_acceleration(
    points_CD: Tensor, min_width: float, config: AnnealingConfig, toy_count: int
) -> Acceleration:
    """Select the optimisations without reading labels. Only `use_compiler` uses `toy_count`."""
    if not points_CD.is_cuda:
        return Acceleration()
    is_float32 = points_CD.dtype == torch.float32
    is_builtin = isinstance(config.loss, str)  # a custom loss may synchronise with the host
    kernel_value_count = config.steps * toy_count * config.kernels * len(points_CD)
    return Acceleration(
        use_cuda_graph=config.steps >= MIN_GRAPH_STEPS and is_builtin,
        use_tf32=is_float32 and is_tf32_suitable(points_CD, min_width),
        use_compiler=is_float32 and is_builtin and kernel_value_count >= MIN_COMPILE_KERNEL_VALUES,
    )


def is_tf32_suitable(points_CD: Tensor, min_width: float) -> bool:
    """Return whether TensorFloat-32 products are both faster and accurate enough.

    Rounding μ and x changes the exponent μ·x / σ² by at most ε |μ| |x| / σ². A kernel is
    non-negligible only for μ near x, so the largest |x|² approximates |μ| |x|.
    """
    if points_CD.shape[1] < MIN_TF32_COLUMNS:
        return False
    max_norm = float(torch.linalg.vector_norm(points_CD, dim=1).max())
    return TF32_EPSILON * (max_norm / min_width) ** 2 <= MAX_EXPONENT_ERROR
