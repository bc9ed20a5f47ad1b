"""Readers of the image files in a directory or a zip archive."""

import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from sparker.data.io.directories import is_hidden, is_image, list_visible_files
from sparker.data.io.files import convert_read_errors
from sparker.data.items import Item, ItemReader


class ImageFiles(ItemReader):
    """Image files, each labelled with the name of its parent directory."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths

    @classmethod
    def from_directory(cls, directory: Path) -> "ImageFiles":
        """Return a reader of all images under `directory`, searched recursively."""
        return cls(list(filter(is_image, list_visible_files(directory))))

    def __len__(self) -> int:
        return len(self.paths)

    def read_items(self, indices: np.ndarray) -> Iterator[Item]:
        for index in indices:
            path = Path(self.paths[index])
            with convert_read_errors(str(path)):
                content = path.read_bytes()
            yield Item(content, {"file": str(path), "label": path.parent.name})


class ZippedImages(ItemReader):
    """The images in a zip archive, labelled like `ImageFiles`. Nothing is extracted to disk."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with convert_read_errors(str(path)), zipfile.ZipFile(path) as archive:
            names = map(PurePosixPath, sorted(filter(is_image, archive.namelist())))
            self.names = [name for name in names if not any(map(is_hidden, name.parts))]
        self.labels = np.array([name.parent.name for name in self.names])

    def __len__(self) -> int:
        return len(self.names)

    def read_items(self, indices: np.ndarray) -> Iterator[Item]:
        with convert_read_errors(str(self.path)), zipfile.ZipFile(self.path) as archive:
            for name in (self.names[index] for index in indices):
                identity = {"file": f"{self.path}/{name}", "label": name.parent.name}
                yield Item(archive.read(str(name)), identity)
