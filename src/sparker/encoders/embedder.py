"""Run a frozen encoder over a stream of items, through the cache."""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import chain, islice

import numpy as np
import torch
from lightning_fabric.utilities import move_data_to_device
from torch import Tensor

from sparker.core import distributed
from sparker.core.config import EmbeddingSettings
from sparker.core.digest import compute_digest
from sparker.core.errors import InputError
from sparker.core.progress import create_progress_bar, iterate_slices
from sparker.core.torch_state import use_default_torch_state
from sparker.data.items import Item
from sparker.encoders.base import Encoder
from sparker.encoders.cache import EmbeddingCache
from sparker.encoders.cache_keys import hash_code, hash_item, hash_weights
from sparker.encoders.layers import LayerReader

BATCHES_PER_CHUNK = 16
"""Items are read, looked up and stored in chunks. An interruption loses at most one chunk."""
MAX_CHUNK_BYTES = 2**27
MAX_PREPROCESSING_THREADS = 16
EMBEDDING_DTYPE = "<f4"
FLOAT32_TOLERANCE = 1e-3
BFLOAT16_TOLERANCE = 0.1
"""The maximum relative distance between two embeddings of the same item."""


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether torch uses native bfloat16 instructions on the device."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    features: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    has_instructions = bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    # ONEDNN_MAX_CPU_ISA can disable instructions that the CPU's flags report.
    return has_instructions and torch.ops.mkldnn._is_mkldnn_bf16_supported()


class Embedder:
    """Embeds items. Equal contents get identical embeddings, in any sample and any batch.

    Args:
        encoder: An encoder whose weights are loaded.
        encoder_config: Its serialised config, which is part of the cache key.
        settings: The cache directory, the precision and the batch size.
        device: The device to run the encoder on.
    """

    @use_default_torch_state()
    def __init__(
        self,
        encoder: Encoder,
        encoder_config: str,
        settings: EmbeddingSettings,
        device: torch.device,
    ) -> None:
        self.device = device
        self.batch_size = settings.batch_size or encoder.batch_size
        if settings.precision == "auto":
            self.halved = encoder.supports_bfloat16 and has_fast_bfloat16(device)
        else:
            self.halved = settings.precision == "bf16"
        encoder.eval().requires_grad_(False)
        self.layer_reader = LayerReader(encoder)
        self.view_widths: dict[str, int] = {}
        """The width of each layer's part of an embedding, by name. The first batch sets it."""
        fingerprint = compute_digest(
            encoder_config,
            str(self.layer_reader.layers),
            encoder.serialized_settings,
            f"{device.type} {self.halved}",
            hash_code(encoder),
            encoder.weights_digest or hash_weights(encoder),
        )
        self.cache = EmbeddingCache(settings.cache_directory / "embeddings", fingerprint)
        self.encoder = encoder.to(device)
        self._validated_origins: set[str] = set()

    def __call__(self, items: Iterable[Item], item_count: int) -> Iterator[tuple[Item, np.ndarray]]:
        """Yield each item with its embedding, in input order."""
        with create_progress_bar(item_count, "embedding") as progress_bar:
            for chunk in self._iterate_chunks(items):
                keys = [hash_item(item) for item in chunk]
                entries = self._read_or_compute_entries(dict(zip(keys, chunk, strict=True)))
                for key, item in zip(keys, chunk, strict=True):
                    yield item, np.frombuffer(entries[key], EMBEDDING_DTYPE)
                progress_bar.update(len(chunk))

    def _iterate_chunks(self, items: Iterable[Item]) -> Iterator[list[Item]]:
        chunk, byte_count = [], 0
        for item in items:
            chunk.append(item)
            byte_count += sum(getattr(content, "nbytes", len(content)) for content in item.contents)
            if len(chunk) == BATCHES_PER_CHUNK * self.batch_size or byte_count > MAX_CHUNK_BYTES:
                yield chunk
                chunk, byte_count = [], 0
        if chunk:
            yield chunk

    def _read_or_compute_entries(self, items: dict[bytes, Item]) -> dict[bytes, bytes]:
        """Return the serialised embedding for each key of `items`."""
        cached_entries, new_entries = self._read_entries(items), {}
        if len(cached_entries) < len(items):
            with self.cache.lock_entries() if distributed.is_rank_zero() else nullcontext():
                cached_entries = self._read_entries(items)  # another job may have added some
                new_entries = self._compute_entries(items, items.keys() - cached_entries.keys())
                self._validate_reproducible("new", items, new_entries)
                if distributed.is_rank_zero():
                    self.cache.write_entries(new_entries)
        self._validate_reproducible("cached", items, cached_entries)
        return cached_entries | new_entries

    def _read_entries(self, items: dict[bytes, Item]) -> dict[bytes, bytes]:
        return distributed.broadcast_from_rank_zero(lambda: self.cache.read_entries(items))

    def _compute_entries(self, items: dict[bytes, Item], keys: set[bytes]) -> dict[bytes, bytes]:
        # Batches of items of similar length need less padding.
        sorted_keys = sorted(keys, key=lambda key: (len(items[key].content), key))
        batches = [
            [items[key] for key in sorted_keys[batch_slice]]
            for batch_slice in iterate_slices(len(sorted_keys), self.batch_size)
        ]
        outputs = distributed.map_over_processes(self._embed_batches, batches)
        values = (embedding.tobytes() for embedding in chain.from_iterable(outputs))
        return dict(zip(sorted_keys, values, strict=True))

    def _validate_reproducible(
        self, origin: str, items: dict[bytes, Item], entries: dict[bytes, bytes]
    ) -> None:
        """Recompute one entry of each `origin` in a batch of its own, and compare the two."""
        if origin in self._validated_origins or not entries:
            return
        key = next(iter(entries))
        expected = np.frombuffer(entries[key], EMBEDDING_DTYPE)
        actual = self._embed_batches([[items[key]]])[0][0]
        relative_tolerance = BFLOAT16_TOLERANCE if self.halved else FLOAT32_TOLERANCE
        tolerance = relative_tolerance * np.linalg.norm(expected)
        if expected.shape != actual.shape or np.linalg.norm(expected - actual) > tolerance:
            raise InputError(
                f"The encoder returned two different embeddings for {items[key].name}. An "
                "embedding must depend only on its item. If the encoder has changed, delete "
                f"{self.cache.path}."
            )
        self._validated_origins.add(origin)

    @use_default_torch_state()
    def _embed_batches(self, batches: Iterable[list[Item]]) -> list[np.ndarray]:
        """Return a matrix of embeddings for each batch."""
        batches = list(batches)
        thread_count = min(torch.get_num_threads(), os.cpu_count() or 1, MAX_PREPROCESSING_THREADS)
        embeddings = []
        # Under no_grad, unlike inference_mode, autocast converts each weight only once.
        with (
            ThreadPoolExecutor(thread_count) as executor,
            torch.no_grad(),
            torch.autocast(self.device.type, torch.bfloat16, self.halved),
        ):
            prepared_items = executor.map(self.encoder.prepare_item, chain.from_iterable(batches))
            for items in batches:
                batch = self.encoder.collate_items(list(islice(prepared_items, len(items))))
                outputs = self.layer_reader.embed_batch(move_data_to_device(batch, self.device))
                matrices = {
                    name: _convert_output(output, items) for name, output in outputs.items()
                }
                self.view_widths = {name: matrix.shape[1] for name, matrix in matrices.items()}
                embeddings.append(np.hstack(list(matrices.values())))
        return embeddings


def _convert_output(output: Tensor, items: list[Item]) -> np.ndarray:
    """Flatten the encoder's output to one finite float32 row per item."""
    if output.shape[:1] != (len(items),):
        raise InputError(
            f"The encoder returned shape {tuple(output.shape)} for {len(items)} items. "
            "It must return one row per item."
        )
    embeddings = output.reshape(len(items), -1).float().numpy(force=True).astype(EMBEDDING_DTYPE)
    is_finite = np.isfinite(embeddings).all(1)
    if not is_finite.all():
        raise InputError(
            f"{items[is_finite.argmin()].name} has an embedding that is not finite. "
            "Check or remove it."
        )
    return embeddings
