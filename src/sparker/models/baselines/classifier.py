"""The classifier two-sample test: train on half of the rows, and compare logits on the rest."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from sparker.core.progress import iterate_slices
from sparker.core.seeds import draw_seed
from sparker.models.baselines.base import BaselineStatistic
from sparker.models.ensemble.losses import LOSSES
from sparker.models.ops.chunking import BLOCK_ENTRIES, CACHE_ENTRIES

BATCH_SIZE_LIMITS, BATCHES_PER_EPOCH = (128, 768), 12
EVALUATION_COUNT = 3
"""The statistic is evaluated after `steps`, `steps` / 4, `steps` / 16, ... optimiser steps."""


class ReluLayers(nn.Module):
    """One network with a single hidden layer per toy, all with the same initial weights."""

    def __init__(self, points_ND: Tensor, hidden_size: int, toy_count: int, seed: int) -> None:
        super().__init__()
        rng = np.random.default_rng(seed)

        def sample_parameter(*shape: int) -> nn.Parameter:
            values = points_ND.new_tensor(rng.normal(size=shape))
            return nn.Parameter(values.expand(toy_count, *shape).contiguous())

        self.hidden_weight = sample_parameter(hidden_size, points_ND.shape[1])
        self.hidden_bias = sample_parameter(hidden_size, 1)
        self.output_weight = nn.Parameter(points_ND.new_zeros(toy_count, 1, hidden_size))
        self.output_bias = nn.Parameter(points_ND.new_zeros(toy_count, 1))

    def forward(self, points_ND: Tensor) -> Tensor:
        """Return the logits, shape (T, N)."""
        _, hidden_size, dimension = self.hidden_weight.shape
        inputs = points_ND.T / math.sqrt(dimension)  # one learning rate then suits any dimension
        weight, bias = self.hidden_weight.flatten(0, 1), self.hidden_bias.flatten(0, 1)
        activations = torch.addmm(bias, weight, inputs).relu_().unflatten(0, (-1, hidden_size))
        return (self.output_weight @ activations)[:, 0] + self.output_bias


class Classifier(BaselineStatistic):
    """The difference between the mean logits of the samples, in standard errors.

        t = Σ_i y_i (f_i - mean f) / √(Var(y) · Σ_i (f_i - mean f)²)

    The sums are over the held-out rows, with logits f and labels y. There is one column for each
    of `EVALUATION_COUNT` training lengths.
    """

    @cached_property
    def weight_seed(self) -> int:
        """The seed of the initial weights."""
        return draw_seed(self.rng)

    def compute_columns(self, labels_NT: Tensor) -> Tensor:
        row_count, dimension = self.points.shape
        batch_size = int(np.clip(row_count // 2 // BATCHES_PER_EPOCH, *BATCH_SIZE_LIMITS))
        toys_per_chunk = 2 * CACHE_ENTRIES // (self.config.hidden * max(batch_size, dimension))
        chunks = iterate_slices(labels_NT.shape[1], toys_per_chunk, "fit")
        return torch.cat(
            [self._train_networks(labels_NT[:, toys].T, batch_size) for toys in chunks]
        )

    def _train_networks(self, labels_TN: Tensor, max_batch_size: int) -> Tensor:
        """Train one network per toy, and return t, shape (T, evaluations)."""
        config, train_count = self.config, len(self.points) // 2
        labels = labels_TN.to(self.points.dtype).contiguous()
        network = ReluLayers(self.points, config.hidden, len(labels), self.weight_seed)
        optimizer = torch.optim.Adam(network.parameters(), lr=config.learning_rate, fused=True)
        batch_count = math.ceil(train_count / max_batch_size)
        batches = list(iterate_slices(train_count, math.ceil(train_count / batch_count)))
        evaluation_steps = [max(1, config.steps // 4**index) for index in range(EVALUATION_COUNT)]
        held_out = self.points[train_count:], labels[:, train_count:]

        statistics = []
        for step in range(config.steps):
            rows = batches[step % len(batches)]
            inspected = labels[:, rows]
            reference = (1 - inspected) * self.label_distribution.reference_weight
            optimizer.zero_grad()
            with torch.enable_grad():
                logits = network(self.points[rows])
                logits.backward(LOSSES["bce"].gradient(logits.detach(), reference, inspected))
            optimizer.step()
            if step + 1 in evaluation_steps:
                statistics.append(_compute_logit_difference(network, *held_out))
        return torch.stack(statistics, dim=1)


@torch.no_grad()
def _compute_logit_difference(network: ReluLayers, points_ND: Tensor, labels_TN: Tensor) -> Tensor:
    chunks = points_ND.split(max(1, BLOCK_ENTRIES // 4 // network.hidden_bias.numel()))
    logits = torch.cat([network(points) for points in chunks], dim=1)
    logits -= logits.mean(1, keepdim=True)
    standard_error = (logits.square().sum(1) * labels_TN.var(1)).sqrt()
    return (logits * labels_TN).sum(1) / (standard_error + 1e-6)
