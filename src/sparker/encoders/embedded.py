"""Datamodules that wrap another datamodule, and provide its samples as embeddings."""

import os
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Dataset

from sparker.calibration.pooling import RowSampler
from sparker.core.config import EmbeddingSettings
from sparker.core.config.tasks import COLUMN_KEYS
from sparker.core.errors import InputError
from sparker.core.runtime import Runtime
from sparker.data.gate import admit
from sparker.data.io.collections import is_image_value
from sparker.data.io.pixel_range import PixelExtremes, select_pixel_range
from sparker.data.io.readers import is_image_directory
from sparker.data.items import Item, ItemDataset, ItemReader, ItemsModule, Modality, PixelRange
from sparker.data.metadata import SampleMetadata
from sparker.data.module import Files, SamplesModule
from sparker.data.previews import build_preview
from sparker.data.sample_pair import SamplePair
from sparker.data.tabular.table import Table
from sparker.data.user_items import UserItems
from sparker.encoders.base import Encoder, Identity, wrap_module
from sparker.encoders.combined import Combined, list_members
from sparker.encoders.embedder import Embedder
from sparker.encoders.item_embedder import EmbeddedItem, ItemEmbedder
from sparker.encoders.loading import load_or_train

SUGGESTED_ENCODERS = {
    Modality.IMAGES: "encoder=clip, resnet50 or dinov2",
    Modality.TEXT: "encoder=mbert or minilm",
    Modality.JETS: "encoder=particle_set",
    Modality.STRAIN: "encoder=resnet1d",
    Modality.ROWS: "encoder=identity",
}

Location = tuple[ItemReader, int]
"""A reader, and the index of an item in it."""


def build_encoded_datamodule(
    data: SamplesModule,
    module: Any,
    encoder_config: str,
    settings: EmbeddingSettings,
    runtime: Runtime,
) -> SamplesModule:
    """Return a datamodule that provides the samples of `data`, embedded by `module`.

    `encoder_config` is the serialised config of `module`, which is part of the cache key.
    """
    encoder = wrap_module(module)
    if isinstance(data, Files):
        data = _resolve_user_files(data, encoder)
    if isinstance(data, ItemsModule):
        validate_modality(encoder, data.kind)
        return EmbeddedItems(data, encoder, encoder_config, settings, runtime)
    validate_modality(encoder, Modality.ROWS)
    if isinstance(encoder, Identity):
        return data
    if isinstance(encoder, Combined):
        raise InputError("Several encoders take images or text, not a table. Give one encoder.")
    encoder.load_model(Modality.ROWS)
    return EmbeddedRows(data, Embedder(encoder, encoder_config, settings, runtime.device))


def _resolve_user_files(files: Files, encoder: Encoder) -> SamplesModule:
    """Return `files` if its samples are tables, and otherwise a datamodule of their items."""
    if files.reference is None or files.inspected is None:
        return files
    modality = infer_modality(files.reference, encoder)
    if modality == Modality.ROWS:
        return files
    options = {key: getattr(files.metadata, key) for key in COLUMN_KEYS}
    variations = files.metadata.variations or None
    reject_table_options(columns=files.columns, pool=files.pool, variations=variations, **options)
    return UserItems(files.reference, files.inspected, modality, files.metadata)


def reject_table_options(**options: Any) -> None:
    """Raise InputError for an option that is set, although the samples are images or text."""
    for key, value in options.items():
        if value is not None:
            raise InputError(f"{key} applies to tables only, not to images or text. Drop {key}=.")


def infer_modality(data: Any, encoder: Encoder) -> Modality:
    """The encoder decides if it can, and otherwise the type of `data` or of its first element."""
    if tuple(encoder.modalities) in ((Modality.IMAGES,), (Modality.TEXT,)):
        return next(iter(encoder.modalities))
    if isinstance(data, str | os.PathLike):
        return Modality.IMAGES if is_image_directory(data) else Modality.ROWS
    if isinstance(data, list | tuple) or getattr(data, "ndim", 0) == 1:
        has_images = is_image_value(next(iter(data), None))
    else:
        is_dataset = isinstance(data, Dataset | DataLoader) or hasattr(data, "features")
        has_images = is_dataset or getattr(data, "ndim", 0) == 4
    return Modality.IMAGES if has_images else Modality.ROWS


def validate_modality(encoder: Encoder, modality: Modality) -> None:
    """Reject an encoder of another modality, before any weights are downloaded."""
    if modality not in encoder.modalities:
        raise InputError(
            f"The encoder {encoder.display_name} takes {' or '.join(encoder.modalities)}, but "
            f"the data are {modality}. Use {SUGGESTED_ENCODERS[modality]}."
        )


def _build_sample_pair(reference: Table, inspected: Table, metadata: SampleMetadata) -> SamplePair:
    """Validate two tables of embeddings, and test all of their columns."""
    return admit(reference, inspected, reference.names, metadata)


class EmbeddedItems(SamplesModule):
    """Embeds the items of `data`, each when it is first drawn."""

    def __init__(
        self,
        data: ItemsModule,
        encoder: Encoder,
        encoder_config: str,
        settings: EmbeddingSettings,
        runtime: Runtime,
    ) -> None:
        super().__init__()
        self.data = data
        self.encoder = encoder
        self.encoder_config = encoder_config
        self.settings = settings
        self.runtime = runtime
        self.repeatable = data.repeatable

    def setup(self, stage: str) -> None:
        self.data.setup(stage)
        self.curves = {}
        for name, member, config in list_members(self.encoder, self.encoder_config):
            if losses := load_or_train(member, config, self.data, self.settings, self.runtime):
                self.curves[f"pretrain/{name}/loss" if name else "pretrain/loss"] = losses
        self.item_embedder = ItemEmbedder(
            self.encoder, self.encoder_config, self.data.kind, self.settings, self.runtime.device
        )
        self._embedded_items: dict[Location, EmbeddedItem] = {}
        self._pixel_extremes: dict[Location, list[PixelExtremes | None]] = {}

    def samples(self, seed: int) -> SamplePair:
        return self._embed_samples(*self.data.draw_items(seed))

    def draw_with_signal(self, seed: int, signal_count: int) -> SamplePair:
        return self._embed_samples(*self.data.draw_items_with_signal(seed, signal_count))

    def get_signal_range(self) -> tuple[float, int]:
        return self.data.get_signal_range()

    def _embed_samples(self, reference: ItemDataset, inspected: ItemDataset) -> SamplePair:
        embedder, datasets = self.item_embedder, {"reference": reference, "inspected": inspected}
        pixel_range = self._select_pixel_range([reference, inspected])
        if pixel_range != embedder.pixel_range:
            embedder.pixel_range = pixel_range
            self._embedded_items.clear()
        self._embed_new_items([reference, inspected])
        tables = {role: self._build_table(dataset) for role, dataset in datasets.items()}

        def build_previews(role: str, row_indices: np.ndarray) -> list[dict[str, Any]]:
            items = map(datasets[role].read_item, row_indices.tolist())
            previews = [
                build_preview(item._replace(pixel_range=pixel_range), self.data.kind)
                for item in items
            ]
            class_names = embedder.predict_class_names(
                np.asarray(tables[role].columns).T[row_indices]
            )
            for preview, class_name in zip(previews, class_names, strict=False):
                if class_name:
                    preview["label"] = class_name
            return previews

        row_order = slice(None) if inspected.row_order is None else inspected.row_order
        truth_columns = {
            name: values[row_order] for name, values in inspected.truth_columns.items()
        }
        sources = {role: dataset.name for role, dataset in datasets.items()}
        return replace(
            _build_sample_pair(tables["reference"], tables["inspected"], self.data.metadata),
            untested_columns=tables["inspected"].row_identifiers | truth_columns,
            sources=sources | {"encoder": self.encoder.display_name},
            is_random_draw=self.data.is_random_draw,
            notes=self.data.notes + _describe_pixel_range(pixel_range),
            item_settings=embedder.settings,
            build_previews=build_previews,
            predict_class_names=embedder.predict_class_names,
        )

    def _select_pixel_range(self, datasets: Sequence[ItemDataset]) -> PixelRange | None:
        """Return the one range for the pooled images, or None if no image needs one."""
        new_items = _select_new_items(datasets, self._pixel_extremes)
        extremes = self.item_embedder.measure_pixel_extremes(new_items)
        self._pixel_extremes.update(zip(new_items.list_locations(), extremes, strict=True))
        locations = [location for dataset in datasets for location in dataset.list_locations()]
        return select_pixel_range(
            [extremes for location in locations for extremes in self._pixel_extremes[location]]
        )

    def _embed_new_items(self, datasets: Sequence[ItemDataset]) -> None:
        """Embed the items that were not drawn before, in one pass over each reader."""
        new_items = _select_new_items(datasets, self._embedded_items)
        largest = max(datasets, key=len)
        embedded = self.item_embedder.compute_embeddings(new_items, largest.name, len(largest))
        self._embedded_items.update(zip(new_items.list_locations(), embedded, strict=True))

    def _build_table(self, dataset: ItemDataset) -> Table:
        """Return the dataset's embeddings in `row_order`."""
        items = [self._embedded_items[location] for location in dataset.list_locations()]
        if dataset.row_order is not None:
            items = [items[position] for position in dataset.row_order]
        return self.item_embedder.build_table(dataset.name, items)


def _select_new_items(datasets: Sequence[ItemDataset], known: Container[Location]) -> ItemDataset:
    """Return the items of `datasets` that are not in `known`, as one selection per reader."""
    indices_by_reader: dict[ItemReader, set[int]] = defaultdict(set)
    for dataset in datasets:
        for reader, index in dataset.list_locations():
            if (reader, index) not in known:
                indices_by_reader[reader].add(index)
    selections = [
        (reader, np.array(sorted(indices))) for reader, indices in indices_by_reader.items()
    ]
    return ItemDataset("", selections)


def _describe_pixel_range(pixel_range: PixelRange | None) -> list[str]:
    if pixel_range is None:
        return []
    return [
        f"In images with more than 8 bits per channel, {pixel_range.low:g} is black and "
        f"{pixel_range.high:g} is white, in both samples."
    ]


class EmbeddedRows(SamplesModule):
    """Embeds the rows of `data` with a user's module."""

    def __init__(self, data: SamplesModule, embedder: Embedder) -> None:
        super().__init__()
        self.data = data
        self.embedder = embedder
        self.repeatable = data.repeatable

    def setup(self, stage: str) -> None:
        self.data.setup(stage)

    def samples(self, seed: int) -> SamplePair:
        return self._embed_samples(self.data.samples(seed))

    def draw_with_signal(self, seed: int, signal_count: int) -> SamplePair:
        return self._embed_samples(self.data.draw_with_signal(seed, signal_count))

    def get_signal_range(self) -> tuple[float, int]:
        return self.data.get_signal_range()

    def get_row_sampler(self) -> RowSampler | None:
        sample_rows = self.data.get_row_sampler()
        if sample_rows is None:
            return None
        return lambda rng, size: self._embed_rows(sample_rows(rng, size), "a toy")

    def _embed_samples(self, raw: SamplePair) -> SamplePair:
        reference = self._build_table(raw.reference, raw.sources["reference"])
        inspected = self._build_table(raw.inspected, raw.sources["inspected"])
        variations = {
            name: tuple(map(self._embed_samples, varied_samples))
            for name, varied_samples in raw.variations.items()
        }
        return replace(
            _build_sample_pair(reference, inspected, SampleMetadata()),
            untested_columns=raw.untested_columns,
            sources=raw.sources | {"encoder": self.embedder.encoder.display_name},
            notes=raw.notes,
            weights=raw.weights,
            inspected_weights=raw.inspected_weights,
            covariates=raw.covariates,
            groups=raw.groups,
            variations=variations,
            ambiguous_columns=raw.ambiguous_columns,
            is_random_draw=raw.is_random_draw,
        )

    def _build_table(self, rows: np.ndarray, source: str) -> Table:
        return Table(source, self._embed_rows(rows, source).T)

    def _embed_rows(self, rows: np.ndarray, source: str) -> np.ndarray:
        items = (Item(row, {"file": source, "entry": index}) for index, row in enumerate(rows))
        return np.stack([embedding for _, embedding in self.embedder(items, len(rows))])
