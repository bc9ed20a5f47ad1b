"""Train an encoder with a supervised contrastive loss (Khosla et al., arXiv:2004.11362)."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from sparker.core.lightning import open_trainer
from sparker.core.runtime import Runtime
from sparker.data.items import Item
from sparker.encoders.networks import Trainable

TEMPERATURE = 0.2
TRAINING_BATCH_SIZE = 128
TRAINING_SEED = 0
"""It is independent of a job's seed, so that all jobs of a sweep share one encoder."""


def compute_contrastive_loss(embeddings_BD: Tensor, labels_B: Tensor) -> Tensor:
    """Return the mean of -log softmax(cosine / τ) over pairs of items of the same class.

    >>> embeddings = torch.tensor([[1.0, 0], [1, 0], [0, 1], [0, 1]])
    >>> loss = compute_contrastive_loss(embeddings, torch.tensor([0, 0, 1, 1]))
    >>> round(float(loss), 4)  # log(1 + 2 exp(-1 / τ))
    0.0134
    """
    unit_BD = nn.functional.normalize(embeddings_BD)
    is_diagonal_BB = torch.eye(len(unit_BD), dtype=torch.bool, device=unit_BD.device)
    logits_BB = (unit_BD @ unit_BD.T / TEMPERATURE).masked_fill(is_diagonal_BB, -torch.inf)
    is_positive_BB = (labels_B[:, None] == labels_B) & ~is_diagonal_BB
    return -logits_BB.log_softmax(1)[is_positive_BB].mean()


class ContrastiveModule(pl.LightningModule):
    """Applies the loss to a temporary projection head, so embeddings encode more than the class."""

    def __init__(self, encoder: Trainable) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = nn.Sequential(nn.Linear(encoder.dimensions, 64), nn.SiLU(), nn.Linear(64, 16))
        self.losses: list[float] = []

    def configure_optimizers(self) -> Any:
        learning_rate = self.encoder.learning_rate
        optimizer = torch.optim.AdamW(self.parameters(), learning_rate, weight_decay=0.05)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.encoder.steps)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        inputs, labels = batch
        embeddings = self.encoder(self.encoder.apply_augmentation(inputs))
        loss = compute_contrastive_loss(self.head(embeddings), labels)
        self.losses.append(loss.item())
        return loss


def train_encoder(
    encoder: Trainable, items_by_class: list[list[Item]], runtime: Runtime
) -> list[float]:
    """Train the encoder from random weights, and return the loss at each step."""
    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(TRAINING_SEED)
        encoder.build_layers()
        module = ContrastiveModule(encoder)
        batches = _iterate_balanced_batches(encoder, items_by_class)
        with open_trainer(runtime, encoder.steps, "pretraining") as trainer:
            trainer.fit(module, batches)
    encoder.to(runtime.device)
    return module.losses


def _iterate_balanced_batches(
    encoder: Trainable, items_by_class: list[list[Item]]
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield inputs and labels for each step, with equally many items of each class."""
    rng = np.random.default_rng(TRAINING_SEED)
    count_per_class = max(2, TRAINING_BATCH_SIZE // len(items_by_class))
    labels = torch.arange(len(items_by_class)).repeat_interleave(count_per_class)
    for _ in range(encoder.steps):
        prepared_items = [
            encoder.prepare_item(items[index])
            for items in items_by_class
            for index in rng.integers(len(items), size=count_per_class)
        ]
        yield encoder.collate_items(prepared_items), labels
