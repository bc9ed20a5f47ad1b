"""Encoders for the Python API: embed two samples, or new items as an earlier test did."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from sparker.calibration.pooling import RowSampler
from sparker.core.config import EmbeddingSettings, TrainerSettings
from sparker.core.errors import InputError
from sparker.core.runtime import Runtime
from sparker.data.io.pixel_range import select_pixel_range
from sparker.data.io.readers import is_image_directory
from sparker.data.items import ItemDataset, Modality, PixelRange
from sparker.data.metadata import SampleMetadata
from sparker.data.module import Files
from sparker.data.sample_pair import SamplePair
from sparker.data.tabular.table import Table
from sparker.data.user_items import is_text_file, open_items
from sparker.encoders.cache_keys import serialize_config
from sparker.encoders.embedded import (
    build_encoded_datamodule,
    infer_modality,
    reject_table_options,
    validate_modality,
)
from sparker.encoders.item_embedder import ItemEmbedder
from sparker.encoders.presets import (
    ConfiguredEncoder,
    build_encoder,
    restore_encoder,
)

__all__ = ["ItemEncoder", "encode_sample_pair", "is_item_input", "reject_table_options"]

ITEM_MODALITIES = (Modality.IMAGES, Modality.TEXT)


class EncodedSamples(NamedTuple):
    """Two embedded samples, their source of fresh toys, and the encoder with its weights."""

    samples: SamplePair
    row_sampler: RowSampler | None
    configured: ConfiguredEncoder


def encode_sample_pair(
    data: tuple[Any, Any],
    columns: Any,
    pool: Any,
    metadata: SampleMetadata,
    specification: Any,
    trainer: TrainerSettings,
) -> EncodedSamples:
    """Embed the reference and the inspected sample through the datamodule that the command uses."""
    configured = build_encoder(specification)
    module = build_encoded_datamodule(
        Files(*data, columns, pool, **vars(metadata)),
        configured.encoder,
        serialize_config(configured.config),
        EmbeddingSettings(),
        Runtime.from_settings(trainer),
    )
    module.setup("predict")
    return EncodedSamples(module.samples(0), module.get_row_sampler(), configured)


def is_item_input(data: Any, modality: str) -> bool:
    """Return whether `data` holds images or text, rather than a table of their embeddings."""
    if isinstance(data, str | os.PathLike):
        return is_text_file(Path(data)) if modality == Modality.TEXT else is_image_directory(data)
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        return False
    if isinstance(data, list | tuple):
        return bool(data) and not _is_numeric(data[0], 1)
    return not _is_numeric(data, 2)


def _is_numeric(values: Any, max_dimensions: int) -> bool:
    if isinstance(values, list | tuple):
        return all(isinstance(value, int | float | np.number) for value in values)
    is_text = getattr(getattr(values, "dtype", None), "kind", "f") in "OUST"
    return getattr(values, "ndim", np.inf) <= max_dimensions and not is_text


class ItemEncoder(ItemEmbedder):
    """Embeds images or text with fixed weights, a fixed precision and a fixed pixel range."""

    def __init__(
        self, configured: ConfiguredEncoder, settings: Mapping[str, Any], device: str
    ) -> None:
        """`settings` has the keys of `SamplePair.item_settings`. The weights must be loaded."""
        self.config, precision = configured.config, settings["precision"]
        is_shared = isinstance(precision, str)
        super().__init__(
            configured.encoder,
            serialize_config(self.config),
            Modality(settings["modality"]),
            EmbeddingSettings(precision=precision) if is_shared else EmbeddingSettings(),
            Runtime.from_settings(TrainerSettings(device)).device,
            None if is_shared else precision,
        )
        self.pixel_range = settings["pixel_range"] and PixelRange(*settings["pixel_range"])

    @classmethod
    def from_specification(cls, specification: Any, data: Any, device: str) -> Self:
        """Build from the argument `encoder`, for items of the modality of `data`."""
        configured = build_encoder(specification)
        modality = infer_modality(data, configured.encoder)
        if modality not in ITEM_MODALITIES:
            raise InputError(
                f"Here an encoder takes images or text, not {modality}. "
                "Apply the module to the rows yourself, and drop encoder=."
            )
        validate_modality(configured.encoder, modality)
        configured.encoder.load_model(modality)
        settings = {"modality": modality, "pixel_range": None, "precision": "auto"}
        return cls(configured, settings, device)

    @classmethod
    def from_saved(
        cls, config: Mapping[str, Any], settings: Mapping[str, Any], device: str, module: Any = None
    ) -> Self:
        """Build from the values that a result or a monitor has saved, or from the user's module."""
        configured = restore_encoder(config) if module is None else build_encoder(module)
        if configured.config != config:
            raise InputError(
                f"The saved {config['module']} had other weights. Pass the same module."
            )
        configured.encoder.load_model(Modality(settings["modality"]))
        return cls(configured, settings, device)

    def open_items(self, data: Any, source: str) -> ItemDataset:
        """Open a path or a collection. `source` names a collection in messages."""
        return open_items(data, source, self.modality, [])

    def measure_pixel_range(self, items: ItemDataset) -> PixelRange | None:
        """Return the range of the images that have more than 8 bits, or None if there is none."""
        extremes = self.measure_pixel_extremes(items)
        return select_pixel_range([entry for entries in extremes for entry in entries])

    def set_pixel_range(self, items: ItemDataset, limits: tuple[float, float] | None) -> None:
        """Set a range that the user gave. One from `items` would differ between two samples."""
        measured = self.measure_pixel_range(items)
        if measured and not limits:
            raise InputError(
                f"{items.name} has images of more than 8 bits. Pass the same pixel_range for "
                f"every sample, such as pixel_range=({measured.low:g}, {measured.high:g})."
            )
        if limits and (self.modality != Modality.IMAGES or not limits[0] < limits[1]):
            raise InputError(
                f"pixel_range={limits} needs images, and a first value below the second."
            )
        self.pixel_range = PixelRange(*map(float, limits)) if limits else None

    def embed_items(self, items: ItemDataset) -> Table:
        """Return a table of one embedding per item, with the items' identities."""
        if not len(items):
            raise InputError(f"{items.name} has no {self.modality}. Add at least one.")
        return self.build_table(items.name, self.compute_embeddings(items, items.name, len(items)))
