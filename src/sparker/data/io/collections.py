"""Read images and text from Python collections: lists, datasets and data loaders."""

import io
import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.utils.data import DataLoader, Dataset, IterableDataset

from sparker.core.errors import InputError, format_names
from sparker.data.io.directories import is_image
from sparker.data.io.images import ImageFiles
from sparker.data.items import Item, ItemReader, Modality

CONTENT_KEYS = {
    Modality.IMAGES: ("image", "img", "pixel_values"),
    Modality.TEXT: ("text", "sentence"),
}
"""The keys under which a dataset's record may hold its content."""
CHANNEL_COUNTS = (1, 3, 4)


class CollectionReader(ItemReader):
    """Converts the elements of a collection to items on demand. `source` names it in messages."""

    def __init__(self, collection: Any, source: str, modality: Modality) -> None:
        self.source, self.modality = source, modality
        if isinstance(collection, DataLoader) and collection.batch_sampler is not None:
            collection = [
                element
                for batch in collection
                for element in self._select_content(batch, is_batch=True)
            ]
        elif not _has_random_access(collection):
            if (
                not isinstance(collection, Iterable)
                or isinstance(collection, Mapping | set)
                or hasattr(collection, "columns")
            ):
                raise InputError(
                    f"{source} is a {type(collection).__name__}, and the encoder takes {modality}. "
                    "Pass a path, a list, one column of a table, a dataset or a data loader."
                )
            collection = list(collection)
        self.elements = collection

    def __len__(self) -> int:
        return len(self.elements)

    def read_items(self, indices: np.ndarray) -> Iterator[Item]:
        for index in indices.tolist():
            content = self._select_content(self.elements[index], is_batch=False)
            identity = {"file": self.source, "entry": index}
            if self.modality == Modality.TEXT:
                yield _convert_text(content, identity)
            else:
                yield _convert_image(content, identity)

    def _select_content(self, record: Any, is_batch: bool) -> Any:
        """Drop the labels of a record, which may be a mapping or a tuple (content, label)."""
        if isinstance(record, Mapping):
            keys = [key for key in CONTENT_KEYS[self.modality] if key in record]
            if not keys:
                raise InputError(
                    f"{self.source} has the columns {format_names(list(map(str, record)))}, but "
                    f"no {CONTENT_KEYS[self.modality][0]!r}. Pass one column, as in data['name']."
                )
            return record[keys[0]]
        if not isinstance(record, list | tuple) or not record:
            return record
        is_batch_of_items = is_batch and not isinstance(record[0], torch.Tensor | list | tuple)
        return record if is_batch_of_items else record[0]


def _has_random_access(collection: Any) -> bool:
    is_dataset = isinstance(collection, Dataset) or hasattr(collection, "features")
    is_indexed = is_dataset and not isinstance(collection, IterableDataset)
    return is_indexed and hasattr(collection, "__len__")


def is_image_value(value: Any) -> bool:
    """Return whether a value is an image, its pixels or its path, or a record with an image."""
    if isinstance(value, Mapping):
        return any(key in value for key in CONTENT_KEYS[Modality.IMAGES])
    if isinstance(value, str | os.PathLike):
        return is_image(os.fspath(value))
    return isinstance(value, Image.Image) or getattr(value, "ndim", 0) == 3


def normalise_text(text: str) -> str:
    """Normalise whitespace and Unicode composition, which depend on the editor."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _convert_text(content: Any, identity: dict[str, Any]) -> Item:
    if not isinstance(content, str) or not content.strip():
        raise InputError(
            f"{Item('', identity).name} is {content!r:.40}, and the encoder takes lines of text. "
            "Remove empty entries, or choose another encoder."
        )
    return Item(normalise_text(content), identity | {"text": str(content)})


def _convert_image(content: Any, identity: dict[str, Any]) -> Item:
    name = Item("", identity).name
    if isinstance(content, str | os.PathLike) and is_image_value(content):
        return next(ImageFiles([str(Path(content).expanduser())]).read_items(np.zeros(1, int)))
    if isinstance(content, np.ndarray | torch.Tensor):
        content = _convert_pixels(content, name)
    if not isinstance(content, Image.Image):
        raise InputError(
            f"{name} is {content!r:.40}, and the encoder takes images. "
            "Pass paths of images, PIL images or arrays of pixels, or choose another encoder."
        )
    image = ImageOps.exif_transpose(content)
    # TIFF stores every mode losslessly, so the image is then decoded exactly like a file.
    buffer = io.BytesIO()
    (image.convert("RGBA") if image.has_transparency_data else image).save(
        buffer, "TIFF", compression="raw"
    )
    return Item(buffer.getvalue(), identity)


def _convert_pixels(values: np.ndarray | torch.Tensor, name: str) -> Image.Image:
    """Convert an array of bytes, or of floats in [0, 1], with the channels first or last."""
    pixels = values.numpy(force=True) if isinstance(values, torch.Tensor) else values
    if pixels.ndim == 3 and pixels.shape[2] not in CHANNEL_COUNTS:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.ndim not in (2, 3) or pixels.shape[2:] not in ((), (3,), (4,)) or not pixels.size:
        raise InputError(
            f"{name} has shape {tuple(values.shape)}, not an image's. Pass one image per entry."
        )
    if pixels.dtype.kind == "f" and 0 <= pixels.min() <= pixels.max() <= 1:
        pixels = np.rint(255 * pixels).astype(np.uint8)
    if pixels.dtype != np.uint8:
        raise InputError(
            f"{name} has {pixels.dtype} pixels from {pixels.min():g} to {pixels.max():g}. Pass "
            "uint8, or floats from 0 to 1 without normalisation, which the encoder applies itself."
        )
    return Image.fromarray(pixels)
