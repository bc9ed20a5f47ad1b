"""Small networks for jets and strain, for which no public weights exist.

The attribute names of their layers are the keys of saved checkpoints, and must not change.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from sparker.core.config import validate_integer, validate_positive
from sparker.data.items import Modality
from sparker.encoders.base import Encoder

PARTICLE_FEATURE_COUNT = 17
TYPICAL_PARTICLE_COUNT = 40
"""It scales the unweighted sum over a jet's particles to order 1."""
SOFT_PT_FRACTION = 0.003
SOFT_DROPOUT_PROBABILITY = 0.1
"""Augmentation drops particles of at most `SOFT_PT_FRACTION` with this probability."""


class Trainable(Encoder):
    """An encoder that `sparker.encoders.pretrain` trains, unless it is given a `checkpoint`.

    Args:
        width: The number of hidden features.
        depth: The number of blocks.
        dimensions: The size of an embedding.
        steps: The number of optimiser steps.
        learning_rate: The initial learning rate.
        checkpoint: The path of trained weights.
    """

    batch_size = 128

    def __init__(
        self,
        width: int,
        depth: int,
        dimensions: int,
        steps: int,
        learning_rate: float,
        checkpoint: str | None = None,
    ) -> None:
        super().__init__()
        self.width = width
        self.depth = depth
        self.dimensions = dimensions
        self.steps = steps
        self.learning_rate = learning_rate
        self.checkpoint = checkpoint

    def load_model(self, modality: Modality) -> None:
        validate_integer("encoder.width", self.width, 4)
        validate_integer("encoder.depth", self.depth, 0)
        validate_integer("encoder.dimensions", self.dimensions, 1)
        validate_integer("encoder.steps", self.steps, 1)
        validate_positive("encoder.learning_rate", self.learning_rate)
        self.build_layers()

    def build_layers(self) -> None:
        """Create the layers, with random weights."""
        raise NotImplementedError

    def apply_augmentation(self, batch: Tensor) -> Tensor:
        """Apply random transformations that preserve each item's class."""
        raise NotImplementedError


def _build_mlp(input_size: int, hidden_size: int, output_size: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(input_size, hidden_size), nn.SiLU(), nn.Linear(hidden_size, output_size)
    )


class ParticleSet(Trainable):
    """Embeds each particle, and pools the jet by a pT-weighted sum and an unweighted sum.

    Args:
        heads: The number of self-attention heads. With 0, each block passes the pooled sums to
            the particles instead (deep sets).
    """

    modalities = (Modality.JETS,)

    def __init__(self, heads: int = 0, **settings: Any) -> None:
        super().__init__(**settings)
        self.heads = heads

    def build_layers(self) -> None:
        width = self.width
        self.first = _build_mlp(PARTICLE_FEATURE_COUNT + 1, width, width)
        self.blocks = nn.ModuleList(self._build_block() for _ in range(self.depth))
        self.last = nn.Sequential(
            nn.BatchNorm1d(2 * width),
            nn.Dropout(0.1),
            _build_mlp(2 * width, 2 * width, self.dimensions),
        )

    def _build_block(self) -> nn.Module:
        width = self.width
        if self.heads:
            return nn.TransformerEncoderLayer(
                width, self.heads, 2 * width, dropout=0, batch_first=True, norm_first=True
            )
        return nn.ModuleList([nn.Linear(2 * width, width), _build_mlp(width, width, width)])

    def collate_items(self, prepared_items: list[Any]) -> Tensor:
        return nn.utils.rnn.pad_sequence(list(map(torch.tensor, prepared_items)), batch_first=True)

    def apply_augmentation(self, batch: Tensor) -> Tensor:
        """Reflect and rotate each jet about its axis, and drop some soft particles."""
        position_BP = torch.view_as_complex(batch[..., 1:3].contiguous())  # Δη + iΔφ
        reflection_draw_B1, rotation_draw_B1 = torch.rand(2, len(batch), 1, device=batch.device)
        position_BP = position_BP.where(reflection_draw_B1 < 0.5, position_BP.conj())
        position_BP = position_BP * (2j * math.pi * rotation_draw_B1).exp()
        pt_fraction_BP1 = batch[..., :1]
        is_hard = pt_fraction_BP1 > SOFT_PT_FRACTION
        is_kept = is_hard | (torch.rand_like(pt_fraction_BP1) > SOFT_DROPOUT_PROBABILITY)
        features = [pt_fraction_BP1 * is_kept, torch.view_as_real(position_BP), batch[..., 3:]]
        return torch.cat(features, dim=2)

    def forward(self, particles_BPF: Tensor) -> Tensor:
        pt_fraction_BP = particles_BPF[..., 0]
        is_present_BP = pt_fraction_BP > 0
        pooling_B2P = torch.stack([pt_fraction_BP, is_present_BP / TYPICAL_PARTICLE_COUNT], dim=1)
        squared_radius_BP1 = particles_BPF[..., 1:3].square().sum(2, keepdim=True)
        inputs = [4 * particles_BPF[..., :3], 16 * squared_radius_BP1, particles_BPF[..., 3:]]
        hidden_BPW = self.first(torch.cat(inputs, dim=2))
        for block in self.blocks:
            if isinstance(block, nn.ModuleList):
                context_layer, mlp = block
                context_BW = context_layer((pooling_B2P @ hidden_BPW).flatten(1))
                hidden_BPW = hidden_BPW + mlp(hidden_BPW + context_BW[:, None])
            else:
                hidden_BPW = block(hidden_BPW, src_key_padding_mask=~is_present_BP)
        return self.last((pooling_B2P @ hidden_BPW).flatten(1))


class _ResidualBlock(nn.Module):
    """Halves the length. `long` is the residual branch, and `short` the shortcut."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.long = nn.Sequential(
            nn.Conv1d(channel_count, channel_count, 5, stride=2, padding=2, bias=False),
            nn.BatchNorm1d(channel_count),
            nn.ReLU(),
            nn.Conv1d(channel_count, channel_count, 5, padding=2, bias=False),
            nn.BatchNorm1d(channel_count),
        )
        self.short = nn.Conv1d(channel_count, channel_count, 1, stride=2)

    def forward(self, hidden_BCT: Tensor) -> Tensor:
        return (self.long(hidden_BCT) + self.short(hidden_BCT)).relu()


class ResNet1d(Trainable):
    """A residual network over the time axis of two detectors."""

    modalities = (Modality.STRAIN,)

    def build_layers(self) -> None:
        self.layers = nn.Sequential(
            nn.Conv1d(2, self.width, 15, stride=2, padding=7, bias=False),
            nn.BatchNorm1d(self.width),
            nn.ReLU(),
            *(_ResidualBlock(self.width) for _ in range(self.depth)),
            nn.AdaptiveAvgPool1d(1),
            nn.Flatten(),
            nn.Linear(self.width, self.dimensions),
        )

    def apply_augmentation(self, batch: Tensor) -> Tensor:
        """Shift each window cyclically in time, flip its sign and swap its detectors."""
        length, device = batch.shape[2], batch.device
        shifts_B11 = torch.randint(length, (len(batch), 1, 1), device=device)
        time_indices_B1T = (torch.arange(length, device=device) + shifts_B11) % length
        batch = batch.gather(2, time_indices_B1T.expand_as(batch))
        keeps_sign, keeps_detector_order = torch.rand(2, len(batch), 1, 1, device=device) < 0.5
        batch = batch.where(keeps_sign, -batch)
        return batch.where(keeps_detector_order, batch.flip(1))

    def forward(self, strain_BDT: Tensor) -> Tensor:
        return self.layers(strain_BDT)
