"""Mergers or sine-Gaussians in the noise of two detectors, as in the NSF HDR challenge."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sparker.core.config import validate_choice, validate_positive
from sparker.core.errors import InputError
from sparker.data.applications.base import MAX_TRAINING_ITEM_COUNT, Application, split_for_training
from sparker.data.applications.gwosc import WINDOW_LENGTH, RawStrainReader
from sparker.data.io.arrays import ArrayFile
from sparker.data.items import ChainedReader, Item, ItemReader, Modality, SubsetReader

SIGNAL_FILE_NAMES = {"bbh": "bbh_for_challenge.npy", "sglf": "sglf_for_challenge.npy"}
DOWNLOAD_INSTRUCTION = (
    "Download it from https://www.codabench.org/competitions/2626 and put it there"
)


class WindowArrayReader(ItemReader):
    """Reads windows from an array of shape (windows, 2, 200)."""

    def __init__(self, array: ArrayFile, label: str) -> None:
        if array.shape[1:] != (2, WINDOW_LENGTH):
            raise InputError(
                f"{array.path} has shape {array.shape}, not (windows, 2, {WINDOW_LENGTH}). "
                "If the time axis precedes the detector axis, transpose them; do not reshape."
            )
        self.array = array
        self.label = label

    def __len__(self) -> int:
        return len(self.array)

    def read_items(self, indices: np.ndarray) -> Iterator[Item]:
        for index, window in zip(indices.tolist(), self.array.read_rows(indices), strict=True):
            yield Item(window, {"file": str(self.array.path), "entry": index, "label": self.label})


class NormalisedWindowReader(SubsetReader):
    """Scales each detector's window to unit standard deviation, so amplitude is not a signal."""

    def read_items(self, indices: np.ndarray) -> Iterator[Item]:
        for item in super().read_items(indices):
            window_DT = np.asarray(item.content, np.float64)
            std_D1 = window_DT.std(axis=1, keepdims=True)
            if not (std_D1 > 0).all():
                raise InputError(f"{item.name} is constant or not finite. Remove that window.")
            yield item._replace(content=(window_DT / std_D1).astype(np.float32))


class GravitationalWaves(Application):
    """`anomaly` is ``bbh`` or ``sglf``. The other class trains the encoder.

    Args:
        noise: ``windows`` for background.npz, or ``raw`` for pairs of GWOSC files.
        training: The fraction of the noise that trains the encoder and is never tested.
    """

    kind = Modality.STRAIN

    def __init__(self, noise: str, training: float, **settings: Any) -> None:
        super().__init__(**settings)
        self.noise = noise
        self.training = training

    def populations(self) -> tuple[ItemReader, ItemReader]:
        validate_choice("data.anomaly", self.anomaly, SIGNAL_FILE_NAMES)
        validate_choice("data.noise", self.noise, ["windows", "raw"])
        validate_positive("data.training", self.training, below=1)
        if self.noise == "raw":
            noise = self._open_raw_strain()
        else:
            noise = self._open_windows("background.npz", "noise", array_key="data")
        training_indices, test_indices = split_for_training(noise, self.training)
        readers: dict[str, ItemReader] = {"noise": NormalisedWindowReader(noise, training_indices)}
        for label, file_name in SIGNAL_FILE_NAMES.items():
            windows = self._open_windows(file_name, label)
            window_count = len(windows)
            if label != self.anomaly:
                window_count = min(window_count, MAX_TRAINING_ITEM_COUNT)
            readers[label] = NormalisedWindowReader(windows, np.arange(window_count))
        signal = readers.pop(self.anomaly)
        self.training_classes = readers
        return NormalisedWindowReader(noise, test_indices), signal

    def get_training_classes(self) -> dict[str, ItemReader]:
        return self.training_classes

    def _open_windows(self, file_name: str, label: str, array_key: str | None = None) -> ItemReader:
        path = self.root / file_name
        if not path.is_file():
            raise self.create_missing_data_error(file_name, DOWNLOAD_INSTRUCTION)
        return WindowArrayReader(ArrayFile(path, array_key), label)

    def _open_raw_strain(self) -> ItemReader:
        hanford_paths = sorted(self.root.glob("H-H1_*.hdf5"))
        livingston_paths = [
            path.with_name(path.name.replace("H-H1", "L-L1", 1)) for path in hanford_paths
        ]
        missing_names = [path.name for path in livingston_paths if not path.is_file()]
        if missing_names or not hanford_paths:
            raise self.create_missing_data_error(
                missing_names[0] if missing_names else "H-H1_*.hdf5",
                "Download 4 kHz strain of both detectors from https://gwosc.org and put it there",
            )
        readers = list(map(RawStrainReader, hanford_paths, livingston_paths))
        if excluded_count := sum(reader.excluded_count for reader in readers):
            self.notes.append(
                f"Excluded {excluded_count:,} segment(s) of strain with a gap, a failed "
                "data-quality flag or a hardware injection."
            )
        return ChainedReader(readers)
