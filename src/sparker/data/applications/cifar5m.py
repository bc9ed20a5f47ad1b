"""Real CIFAR-10 images among generated ones, or one class among the other real classes."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparker.core.config import validate_choice
from sparker.core.errors import InputError
from sparker.data.applications.array_pickle import read_integer_arrays
from sparker.data.applications.base import Application
from sparker.data.io.arrays import ArrayFile
from sparker.data.io.files import convert_read_errors
from sparker.data.io.images import ZippedImages
from sparker.data.items import ChainedReader, Item, ItemReader, Modality, SubsetReader

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
IMAGE_SHAPE = (32, 32, 3)


class ImageArrayReader(ItemReader):
    """Reads labelled images from an array of shape `shape`, through `read_rows`."""

    def __init__(
        self,
        path: Path,
        read_rows: Callable[[np.ndarray], Any],
        shape: tuple[int, ...],
        class_indices: np.ndarray,
    ) -> None:
        class_indices = np.ravel(class_indices)
        has_valid_labels = np.isin(class_indices, range(len(CLASSES))).all()
        if shape != (len(class_indices), *IMAGE_SHAPE) or not has_valid_labels:
            raise InputError(f"{path} does not contain labelled 32 x 32 images. Download it again.")
        self.path = path
        self.read_rows = read_rows
        self.labels = np.array(CLASSES, dtype=object)[class_indices.astype(int)]

    def __len__(self) -> int:
        return len(self.labels)

    def read_items(self, indices: np.ndarray) -> Iterator[Item]:
        for index, pixels in zip(indices.tolist(), self.read_rows(indices), strict=True):
            identity = {"file": str(self.path), "entry": index, "label": self.labels[index]}
            yield Item(pixels, identity)


def _read_cifar10_batch(path: Path) -> ImageArrayReader:
    # A corrupt pickle can raise any exception.
    with convert_read_errors(str(path), Exception), path.open("rb") as file:
        values, class_indices = read_integer_arrays(file, b"data", b"labels")
        pixels_NCHW = np.asarray(values, np.uint8).reshape(-1, 3, 32, 32)
        pixels_NHWC = pixels_NCHW.transpose(0, 2, 3, 1)
        return ImageArrayReader(path, pixels_NHWC.__getitem__, pixels_NHWC.shape, class_indices)


def _open_cifar5m_part(path: Path) -> ImageArrayReader:
    pixels = ArrayFile(path, "X")
    if pixels.dtype != np.uint8:
        raise InputError(f"{path} has {pixels.dtype} pixels, not uint8. Download it again.")
    return ImageArrayReader(path, pixels.read_rows, pixels.shape, ArrayFile(path, "Y").read_all())


class _ReaderSet(NamedTuple):
    """The readers of all files in one storage format."""

    generated: list[Any]
    real: list[Any]

    def count_images(self) -> int:
        return sum(map(len, self.generated + self.real))


class Cifar5m(Application):
    """The signal is real images: of the class `anomaly`, or of ``all`` classes.

    Args:
        among: The background: ``generated`` images of all classes, or ``real`` images of the
            other classes.
    """

    kind = Modality.IMAGES

    def __init__(self, among: str, **settings: Any) -> None:
        super().__init__(**settings)
        self.among = among

    def populations(self) -> tuple[ItemReader, ItemReader]:
        validate_choice("data.among", self.among, ["generated", "real"])
        anomalies = CLASSES if self.among == "real" else (*CLASSES, "all")
        validate_choice("data.anomaly", self.anomaly, anomalies)
        # The formats are never mixed: next to lossless pixels, JPEG artefacts would be a signal.
        generated, real = max(self._open_arrays(), self._open_zips(), key=_ReaderSet.count_images)
        if not real:
            raise self.create_missing_data_error(
                "directory cifar-10-batches-py",
                "Download https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz "
                "and unpack it there",
            )
        labels = np.concatenate([reader.labels for reader in real])
        is_signal = (labels == self.anomaly) | (self.anomaly == "all")
        signal = SubsetReader(ChainedReader(real), np.flatnonzero(is_signal))
        if self.among == "real":
            return SubsetReader(ChainedReader(real), np.flatnonzero(~is_signal)), signal
        if not generated:
            raise self.create_missing_data_error(
                "cifar5m/part0.npz", "Download gs://gresearch/cifar5m/part0.npz and put it there"
            )
        if isinstance(generated[0], ZippedImages):
            self.notes.append(f"{generated[0].path.name} is a substitute for CIFAR-5m.")
        return ChainedReader(generated), signal

    def _open_arrays(self) -> _ReaderSet:
        part_paths = sorted([*self.root.glob("cifar5m/*part*.npz"), *self.root.glob("*part*.npz")])
        batch_paths = sorted(self.root.glob("cifar-10-batches-py/[dt]*_batch*"))
        return _ReaderSet(
            [_open_cifar5m_part(path) for path in part_paths if not path.name.startswith(".")],
            [_read_cifar10_batch(path) for path in batch_paths],
        )

    def _open_zips(self) -> _ReaderSet:
        return _ReaderSet(
            [ZippedImages(path) for path in sorted(self.root.glob("[!.]*generated*.zip"))],
            [ZippedImages(path) for path in sorted(self.root.glob("[!.]*real*.zip"))],
        )
