"""Load an encoder's weights, or train and cache them on first use."""

import io
import json
from pathlib import Path

import numpy as np
import torch

from sparker.core.config import EmbeddingSettings
from sparker.core.digest import compute_digest
from sparker.core.errors import InputError
from sparker.core.runtime import Runtime
from sparker.core.torch_state import use_default_torch_state
from sparker.data.items import Item, ItemsModule
from sparker.encoders import pretrain
from sparker.encoders.base import Encoder
from sparker.encoders.cache import EmbeddingCache
from sparker.encoders.cache_keys import hash_code
from sparker.encoders.networks import Trainable
from sparker.encoders.weights import load_weights

WEIGHTS_KEY = b"weights"
LOSSES_KEY = b"losses"


@use_default_torch_state()
def load_or_train(
    encoder: Encoder,
    encoder_config: str,
    data: ItemsModule,
    settings: EmbeddingSettings,
    runtime: Runtime,
) -> list[float]:
    """Set the encoder's weights. Return the loss at each pretraining step, or [] without one."""
    encoder.load_model(data.kind)
    if not isinstance(encoder, Trainable):
        return []
    if encoder.checkpoint:
        load_weights(encoder, Path(encoder.checkpoint))
        return []
    items_by_class = _read_training_items(data)
    fingerprint = compute_digest(
        encoder_config, runtime.device.type, hash_code(encoder), *map(_hash_items, items_by_class)
    )
    cache = EmbeddingCache(settings.cache_directory / "encoders", fingerprint)
    with cache.lock_entries():
        entries = cache.read_entries([WEIGHTS_KEY, LOSSES_KEY])
        if entries.keys() != {WEIGHTS_KEY, LOSSES_KEY}:
            entries = _train_and_serialize(encoder, items_by_class, runtime.device)
            cache.write_entries(entries)
    encoder.load_state_dict(torch.load(io.BytesIO(entries[WEIGHTS_KEY]), weights_only=True))
    return json.loads(entries[LOSSES_KEY])


def _read_training_items(data: ItemsModule) -> list[list[Item]]:
    readers = [reader for reader in data.get_training_classes().values() if len(reader)]
    if len(readers) < 2:
        raise InputError(
            f"Pretraining needs at least 2 classes besides the signal's, got {len(readers)}. "
            "Add their files, or give encoder.checkpoint=FILE."
        )
    return [list(reader.read_items(np.arange(len(reader)))) for reader in readers]


def _hash_items(items: list[Item]) -> bytes:
    return compute_digest(*(content for item in items for content in item.contents))


def _train_and_serialize(
    encoder: Trainable, items_by_class: list[list[Item]], device: torch.device
) -> dict[bytes, bytes]:
    losses = pretrain.train_encoder(encoder, items_by_class, Runtime(device, torch.float32))
    buffer = io.BytesIO()
    torch.save(encoder.cpu().state_dict(), buffer)
    return {WEIGHTS_KEY: buffer.getvalue(), LOSSES_KEY: json.dumps(losses).encode()}
