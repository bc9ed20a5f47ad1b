"""Draw the labels of permutation toys on an accelerator."""

import numpy as np
import torch
from torch import Tensor

from sparker.core.seeds import draw_seed


def sample_device_subsets(
    row_count: int, size: int, toy_count: int, rng: np.random.Generator, device: torch.device
) -> Tensor:
    """Return a (row_count, toy_count) mask with `size` uniformly random rows set per column."""
    generator = torch.Generator(device).manual_seed(draw_seed(rng))
    keys_TN = torch.empty(toy_count, row_count, dtype=torch.int64, device=device)
    keys_TN.random_(generator=generator)  # 63 bits, so that no two keys are equal in practice
    thresholds_T1 = keys_TN.kthvalue(size, dim=1, keepdim=True).values
    return (keys_TN <= thresholds_T1).T.contiguous()
