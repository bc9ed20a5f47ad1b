"""A direct implementation of the paper's equations: one toy at a time, with autograd.

It is deliberately unoptimised, as the oracle of the tests and the baseline of the benchmarks.
"""

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from sparker.core.config import AnnealingConfig
from sparker.models.ensemble.schedule import WidthSchedule


def compute_log_ratio(
    points: Tensor, centres: Tensor, amplitudes: Tensor, width: float, softmax: bool
) -> Tensor:
    """Return f(x) = Σ_i a_i p_i(x) k_i(x) at each point."""
    log_kernels = -((points[:, None, :] - centres) ** 2).sum(dim=2) / (2 * width**2)
    competition = log_kernels.softmax(dim=1) if softmax else 1
    return (amplitudes * competition * log_kernels.exp()).sum(dim=1)


def compute_loss(name: str, log_ratio: Tensor, labels: Tensor, reference_weight: float) -> Tensor:
    """Return the loss `name` of f. `labels` is true for the inspected rows."""
    reference, inspected = log_ratio[~labels], log_ratio[labels]
    if name == "np":
        return reference_weight * (reference.exp() - 1).sum() - inspected.sum()
    if name == "bce":
        return -reference_weight * logsigmoid(-reference).sum() - logsigmoid(inspected).sum()
    reference_errors, inspected_errors = reference.sigmoid(), 1 - inspected.sigmoid()
    return reference_weight * (reference_errors**2).sum() + (inspected_errors**2).sum()


def train_ensemble(
    points: Tensor,
    labels: Tensor,
    reference_weight: float,
    config: AnnealingConfig,
    schedule: WidthSchedule,
) -> Tensor:
    """Train with the first points as initial centres, and return t at each recorded width."""
    centres = points[: config.kernels].clone().requires_grad_()
    amplitudes = points.new_zeros(len(centres), requires_grad=True)
    optimizer = torch.optim.Adam([centres, amplitudes], lr=config.learning_rate)
    statistic_by_step = {}
    for step in range(schedule.steps):
        width = schedule.get_width(step)
        log_ratio = compute_log_ratio(points, centres, amplitudes, width, config.softmax)
        loss = compute_loss(config.loss, log_ratio, labels, reference_weight)
        optimizer.zero_grad()
        (loss + config.l2 * (amplitudes**2).sum()).backward()
        optimizer.step()
        with torch.no_grad():
            amplitudes.clamp_(-config.clip, config.clip)
            if step in schedule.recorded_steps:
                log_ratio = compute_log_ratio(points, centres, amplitudes, width, config.softmax)
                loss = compute_loss("np", log_ratio, labels, reference_weight)
                statistic_by_step[step] = -2 * loss
    return torch.stack([statistic_by_step[step] for step in schedule.recorded_steps])
