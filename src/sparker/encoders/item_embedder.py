"""Embed items with every member of an encoder, and build a table of the embeddings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from sparker.core.config import EmbeddingSettings
from sparker.core.progress import track_progress
from sparker.core.table_layout import format_view_columns
from sparker.data.io.pixel_range import PixelExtremes, measure_pixel_extremes
from sparker.data.items import ItemDataset, Modality, PixelRange
from sparker.data.tabular.table import Table, check_size
from sparker.encoders.base import Encoder
from sparker.encoders.combined import list_members
from sparker.encoders.embedder import Embedder


class EmbeddedItem(NamedTuple):
    """An item's identity, and the concatenated embeddings of all views."""

    identity: dict[str, Any]
    embedding: np.ndarray


class ItemEmbedder:
    """Embeds items of one modality. The weights of `encoder` must be loaded.

    `precisions` replaces `settings.precision` for the members that it names.
    """

    def __init__(
        self,
        encoder: Encoder,
        encoder_config: str,
        modality: Modality,
        settings: EmbeddingSettings,
        device: torch.device,
        precisions: Mapping[str, str] | None = None,
    ) -> None:
        self.modality = modality
        self.pixel_range: PixelRange | None = None
        self.embedders: dict[str, Embedder] = {}
        for name, member, config in list_members(encoder, encoder_config):
            precision = (precisions or {}).get(name, settings.precision)
            member_settings = replace(settings, precision=precision)
            self.embedders[name] = Embedder(member, config, member_settings, device)

    @property
    def settings(self) -> dict[str, Any]:
        """What embedding further items needs beside the encoder's config, as JSON."""
        precisions = {
            name: "bf16" if embedder.halved else "32" for name, embedder in self.embedders.items()
        }
        return {
            "modality": str(self.modality),
            "pixel_range": self.pixel_range and list(self.pixel_range),
            "precision": precisions.get("", precisions),
        }

    def measure_pixel_extremes(self, items: ItemDataset) -> list[list[PixelExtremes | None]]:
        """Return the extremes of each item's images. Other items have none."""
        if self.modality != Modality.IMAGES:
            return [[]] * len(items)
        return list(map(measure_pixel_extremes, track_progress(items, len(items), "pixel range")))

    def compute_embeddings(
        self, items: ItemDataset, source: str, row_count: int
    ) -> list[EmbeddedItem]:
        """Embed the items, which are for a table `source` of `row_count` rows."""
        embedded = [EmbeddedItem({}, np.empty(0, np.float32))] * len(items)
        for embedder in self.embedders.values():
            scaled_items = (item._replace(pixel_range=self.pixel_range) for item in items)
            for index, (item, embedding) in enumerate(embedder(scaled_items, len(items))):
                joined = np.concatenate([embedded[index].embedding, embedding])
                if index == 0:
                    check_size(f"The embedding of {source}", row_count, len(joined))
                embedded[index] = EmbeddedItem(item.identity, joined)
        return embedded

    def build_table(self, source: str, items: Sequence[EmbeddedItem]) -> Table:
        """Return one row per item. With several views, each column's name holds its view."""
        widths = {
            ".".join(filter(None, (member_name, layer_name))): width
            for member_name, embedder in self.embedders.items()
            for layer_name, width in embedder.view_widths.items()
        }
        names = format_view_columns(widths) if len(widths) > 1 else None
        table = Table(source, np.stack([item.embedding for item in items]).T, names)
        table.row_identifiers = convert_identities([item.identity for item in items])
        return table

    def predict_class_names(self, embeddings: np.ndarray) -> list[str]:
        """Return the class names from the first member that has a classifier, or []."""
        stop = 0
        for embedder in self.embedders.values():
            widths = list(embedder.view_widths.values())
            stop += sum(widths)
            outputs = embeddings[:, stop - widths[-1] : stop]
            if embedder.layer_reader.has_usual_output and (
                class_names := embedder.encoder.predict_class_names(outputs)
            ):
                return class_names
        return []


def convert_identities(identities: Sequence[Mapping[str, Any]]) -> dict[str, np.ndarray]:
    """Return one column per key. A key that some identities lack becomes a column of strings."""
    columns = {}
    for key in dict.fromkeys(key for identity in identities for key in identity):
        values = [identity.get(key, "") for identity in identities]
        if any(isinstance(value, str) for value in values):
            columns[key] = np.array([str(value) for value in values], object)
        else:
            columns[key] = np.array(values)
    return columns
