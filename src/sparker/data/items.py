"""Items, which an encoder maps to rows: images, lines of text, jets and windows of strain."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import IterableDataset

from sparker.core.errors import InputError
from sparker.data.metadata import SampleMetadata
from sparker.data.module import SamplesModule
from sparker.data.sample_pair import SamplePair

ITEM_BATCH_SIZE = 64


class Modality(StrEnum):
    """The type of an item's content. The values appear in messages."""

    IMAGES = "images"
    """The bytes of an image file, uint8 (height, width, 3), or a tuple of views as items."""
    TEXT = "lines of text"
    JETS = "jets"
    """float32 (particles, features)."""
    STRAIN = "windows of strain"
    """float32 (detectors, time)."""
    ROWS = "rows of numbers"


class PixelRange(NamedTuple):
    """The pixel values that map to black and to white in 8 bits."""

    low: float
    high: float


class Item(NamedTuple):
    """One input of an encoder."""

    content: bytes | str | np.ndarray | tuple[Any, ...]
    identity: dict[str, Any]
    """The columns that identify the item in scores.csv, such as its file and line."""
    pixel_range: PixelRange | None = None
    """Applies to an image with more than 8 bits per channel. None is the full 16-bit range."""

    @property
    def views(self) -> "tuple[Item, ...]":
        """The views of a multi-view item, or else the item itself."""
        return self.content if isinstance(self.content, tuple) else (self,)

    @property
    def contents(self) -> list[Any]:
        """The content of each view."""
        return [view.content for view in self.views]

    @property
    def name(self) -> str:
        """The item's file and its line or entry, for messages."""
        file_name = str(self.identity.get("file", "input"))
        keys = [key for key in ("line", "entry") if key in self.identity]
        return ", ".join([file_name, *(f"{key} {self.identity[key]}" for key in keys)])


class ItemReader:
    """An indexed collection of items that reads only the requested ones."""

    def __len__(self) -> int:
        raise NotImplementedError

    def read_items(self, indices: np.ndarray) -> Iterator[Item]:
        """Yield the items at `indices`, which must be ascending."""
        raise NotImplementedError


class InMemoryReader(ItemReader):
    """Reads from a sequence of items."""

    def __init__(self, items: Sequence[Item]) -> None:
        self.items = items

    def __len__(self) -> int:
        return len(self.items)

    def read_items(self, indices: np.ndarray) -> Iterator[Item]:
        return (self.items[index] for index in indices)


class SubsetReader(ItemReader):
    """Restricts `reader` to `indices`, which must be ascending."""

    def __init__(self, reader: ItemReader, indices: np.ndarray) -> None:
        self.reader = reader
        self.indices = indices

    def __len__(self) -> int:
        return len(self.indices)

    def read_items(self, indices: np.ndarray) -> Iterator[Item]:
        return self.reader.read_items(self.indices[indices])


class ChainedReader(ItemReader):
    """The concatenation of several readers."""

    def __init__(self, readers: Sequence[ItemReader]) -> None:
        self.readers = readers
        self.offsets = np.cumsum([0, *map(len, readers)])

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def read_items(self, indices: np.ndarray) -> Iterator[Item]:
        chunks = np.split(indices, np.searchsorted(indices, self.offsets[1:-1]))
        for reader, offset, chunk in zip(self.readers, self.offsets, chunks, strict=False):
            if len(chunk):
                yield from reader.read_items(chunk - offset)


@dataclass(frozen=True)
class ItemDataset(IterableDataset):
    """One sample of items. Iteration follows `selections`, not `row_order`."""

    name: str
    selections: Sequence[tuple[ItemReader, np.ndarray]]
    """Each reader, and the ascending indices of the items that are taken from it."""
    row_order: np.ndarray | None = None
    """For each row of the result, its item's position in the iteration. None is the identity."""
    truth_columns: dict[str, np.ndarray] = field(default_factory=dict)
    """Ground truth that the test does not see, in the order of iteration."""

    def list_locations(self) -> list[tuple[ItemReader, int]]:
        """Return the reader and the index of each item, in the order of iteration."""
        return [
            (reader, index) for reader, indices in self.selections for index in indices.tolist()
        ]

    def read_item(self, row_index: int) -> Item:
        """Read the item of one row of the result."""
        position = row_index if self.row_order is None else int(self.row_order[row_index])
        reader, index = self.list_locations()[position]
        return next(reader.read_items(np.array([index])))

    def __len__(self) -> int:
        return sum(len(indices) for _, indices in self.selections)

    def __iter__(self) -> Iterator[Item]:
        return itertools.chain.from_iterable(
            reader.read_items(indices) for reader, indices in self.selections
        )


class ItemsModule(SamplesModule):
    """A datamodule of items. `sparker.encoders.embedded` wraps it to provide rows."""

    requires_encoder = True
    kind: Modality
    is_random_draw = False
    """Whether the items are assigned to the two samples at random."""
    metadata = SampleMetadata()
    """Weights and groups. A column name refers to a key of `Item.identity`."""

    def __init__(self) -> None:
        super().__init__()
        self.notes: list[str] = []

    def samples(self, seed: int) -> SamplePair:
        raise InputError(f"{type(self).__name__} provides {self.kind}, which need an encoder.")

    def draw_items(self, seed: int) -> tuple[ItemDataset, ItemDataset]:
        """Return the reference and the inspected items for `seed`."""
        raise NotImplementedError

    def draw_items_with_signal(
        self, seed: int, signal_count: int
    ) -> tuple[ItemDataset, ItemDataset]:
        """Return the reference items, and inspected items of which `signal_count` are signal."""
        raise NotImplementedError

    def get_training_classes(self) -> dict[str, ItemReader]:
        """Return held-out items by class, without the signal's class, to train an encoder."""
        return {}
