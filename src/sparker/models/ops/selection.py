"""Sorting, and selection of the extreme values of a large matrix without a full sort."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, pad

GROUPS_PER_VALUE = 5
VECTOR_WIDTH = 32
"""The group count is a multiple of this, so that the reduction vectorises."""
MAX_FULL_SORT_LENGTH = 256


def sort_ascending(values: Tensor) -> Tensor:
    """Sort the last axis. On a CPU this uses NumPy, which is twenty times as fast as torch."""
    if not values.is_cpu:
        return values.sort().values
    return torch.from_numpy(np.sort(values.contiguous().numpy()))


def compute_ranks(values_PN: Tensor) -> Tensor:
    """Return each value's rank within its row, from 0 for the smallest."""
    values = values_PN.contiguous()
    order = torch.from_numpy(values.numpy().argsort()) if values.is_cpu else values.argsort()
    ranks = torch.arange(order.shape[1], device=order.device).expand_as(order)
    return torch.empty_like(order).scatter_(1, order, ranks)


def find_smallest(values_PN: Tensor) -> Tensor:
    """Return `argmin` of each row. On a CPU this uses NumPy, which is several times as fast."""
    if not values_PN.is_cpu:
        return values_PN.argmin(1)
    return torch.from_numpy(values_PN.numpy().argmin(1))


def split_at_median(values_PN: Tensor) -> Tensor:
    """Return each row's column indices, with those of the smaller half of its values first."""
    if not values_PN.is_cpu:
        return values_PN.argsort(stable=True)
    return torch.from_numpy(values_PN.numpy().argpartition(values_PN.shape[1] // 2))


def _compute_group_minima(values_PN: Tensor, group_count: int) -> Tensor:
    """Return the minimum of each group of columns. Column n is in group n mod `group_count`."""
    divisible_length = values_PN.shape[1] // group_count * group_count
    minima = values_PN[:, :divisible_length].unflatten(1, (-1, group_count)).amin(1)
    remainder = values_PN[:, divisible_length:]
    minima[:, : remainder.shape[1]].clamp_(max=remainder)
    return minima


def select_smallest(values_PN: Tensor, count: int) -> Tensor:
    """Return the `count` smallest values of each row, in ascending order."""
    if values_PN.shape[1] > MAX_FULL_SORT_LENGTH > count:
        if not values_PN.is_cpu:
            return values_PN.topk(count, largest=False).values
        values_PN = torch.from_numpy(np.partition(values_PN.numpy(), count)[:, :count])
    return sort_ascending(values_PN)[:, :count]


def select_approximate_smallest(values_PN: Tensor, count: int) -> Tensor:
    """Approximate `select_smallest`, for columns in random order.

    Only the minimum of each group of columns is a candidate. The smallest value is therefore
    exact, and about one in ten of the others is missed.
    """
    group_count = VECTOR_WIDTH * math.ceil(GROUPS_PER_VALUE * count / VECTOR_WIDTH)
    if values_PN.shape[1] >= 2 * group_count:
        values_PN = _compute_group_minima(values_PN, group_count)
    return select_smallest(values_PN, count)


def compute_run_maxima(values_FT: Tensor, run_length: int) -> tuple[Tensor, Tensor]:
    """Return each column's maximum in each run of consecutive rows, and its row: (T, runs)."""
    if not values_FT.is_cpu:
        padded = pad(values_FT, (0, 0, 0, -len(values_FT) % run_length), value=-torch.inf)
        maxima, rows = padded.unflatten(0, (-1, run_length)).max(1)
        return maxima.T, rows.T + torch.arange(0, len(padded), run_length, device=rows.device)
    # With the columns as channels, this is max_pool2d's fast channels-last layout.
    image = values_FT[None, None].permute(0, 3, 1, 2)
    maxima, rows = max_pool2d(image, (1, run_length), ceil_mode=True, return_indices=True)
    return maxima[0, :, 0].contiguous(), rows[0, :, 0].contiguous()
