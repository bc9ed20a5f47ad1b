"""The user's own images and text: directories, text files and Python collections."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from sparker.core.errors import InputError, format_names
from sparker.data.io.collections import CollectionReader, normalise_text
from sparker.data.io.directories import IMAGE_EXTENSIONS, is_image, list_visible_files
from sparker.data.io.files import read_text, resolve_existing_path
from sparker.data.io.images import ImageFiles
from sparker.data.io.readers import find_reader
from sparker.data.items import InMemoryReader, Item, ItemDataset, ItemReader, ItemsModule, Modality
from sparker.data.metadata import SampleMetadata
from sparker.data.sample_pair import MIN_ROWS
from sparker.data.tabular.table import check_size


class UserItems(ItemsModule):
    """All items of two samples, each in a form that `open_items` accepts."""

    def __init__(
        self, reference: Any, inspected: Any, kind: Modality, metadata: SampleMetadata
    ) -> None:
        super().__init__()
        self.inputs = {"reference": reference, "inspected": inspected}
        self.kind = kind
        self.metadata = metadata

    def setup(self, stage: str) -> None:
        self.notes = []
        self.reference, self.inspected = (
            open_items(data, role, self.kind, self.notes) for role, data in self.inputs.items()
        )
        if all(isinstance(data, str | os.PathLike) for data in self.inputs.values()):
            _validate_not_nested([Path(data).expanduser() for data in self.inputs.values()])
        for items in (self.reference, self.inspected):
            self._validate_count(items)

    def draw_items(self, seed: int) -> tuple[ItemDataset, ItemDataset]:
        return self.reference, self.inspected

    def _validate_count(self, items: ItemDataset) -> None:
        if len(items) < MIN_ROWS:
            image_hint = f"The image extensions are {', '.join(IMAGE_EXTENSIONS)}."
            hint = image_hint if self.kind == Modality.IMAGES else "Add more lines."
            raise InputError(
                f"{items.name} has {len(items)} {self.kind}, and a test needs at least "
                f"{MIN_ROWS}. {hint}"
            )


def open_items(data: Any, source: str, modality: Modality, notes: list[str]) -> ItemDataset:
    """Open a directory of images, a text file or a collection. Appends to `notes`."""
    reader: ItemReader
    if isinstance(data, str | os.PathLike):
        source = os.fspath(data)
        path = resolve_existing_path(source)
        reader = _open_images(path, notes) if modality == Modality.IMAGES else _read_lines(path)
    else:
        reader = CollectionReader(data, source, modality)
    check_size(source, len(reader), 1)
    return ItemDataset(source, [(reader, np.arange(len(reader)))])


def _open_images(directory: Path, notes: list[str]) -> ItemReader:
    if not directory.is_dir():
        raise InputError(
            f"{directory} is a file, and the encoder takes directories of images. "
            "Give two directories, or choose another encoder."
        )
    files = list_visible_files(directory)
    if skipped_names := [Path(file).name for file in files if not is_image(file)]:
        notes.append(
            f"Skipped files in {directory} that are not images: {format_names(skipped_names, 3)}."
        )
    return ImageFiles([file for file in files if is_image(file)])


def _validate_not_nested(paths: list[Path]) -> None:
    outer, inner = sorted(path.resolve() for path in paths)
    if outer in inner.parents:
        raise InputError(
            f"{inner} is a subdirectory of {outer}, so its images would be in both samples. "
            "Move it elsewhere."
        )


def is_text_file(path: Path) -> bool:
    """Return whether the extension is ``.txt``, possibly followed by that of a compression."""
    return ".txt" in map(str.lower, path.suffixes[-2:])


def _read_lines(path: Path) -> ItemReader:
    if path.is_dir() or (find_reader(path) and not is_text_file(path)):
        raise InputError(
            f"{path} is a directory or a table, and the encoder takes lines of text. "
            "Give a .txt file with one item on each line, or choose another encoder."
        )
    lines = [line.strip() for line in read_text(path, str(path)).split("\n")]
    items = [
        Item(normalise_text(line), {"file": str(path), "line": line_number, "text": line})
        for line_number, line in enumerate(lines, start=1)
        if line
    ]
    return InMemoryReader(items)
