"""Whitened windows from raw strain, as the Gravitational Wave Open Science Center publishes it."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from scipy import fft, signal

from sparker.core.errors import InputError
from sparker.data.io.files import convert_read_errors
from sparker.data.items import Item, ItemReader

SAMPLE_RATE_HZ = 4096
PASSBAND_HZ = (30, 1500)
WINDOW_LENGTH = 200
SEGMENT_LENGTH = 32 * SAMPLE_RATE_HZ
"""Each segment is whitened by its own power spectral density."""
MARGIN_LENGTH = 2 * SAMPLE_RATE_HZ
"""The number of samples that whitening removes from each end of a segment."""
SEGMENT_STRIDE = SEGMENT_LENGTH - 2 * MARGIN_LENGTH
WINDOWS_PER_SEGMENT = SEGMENT_STRIDE // WINDOW_LENGTH
MASK_PATHS = (
    ("quality/simple/DQmask", "quality/simple/DQShortnames"),
    ("quality/injections/Injmask", "quality/injections/InjShortnames"),
)
"""The HDF5 paths of each bit mask, which has one value per second, and of its bits' names."""
REQUIRED_FLAGS = re.compile(r"DATA|(CBC|BURST)\w*_CAT[123]|NO_(CBC|BURST|DETCHAR)_HW_INJ")
FORBIDDEN_FLAGS = re.compile(r"HW_(CBC|BURST)")
"""Early releases, such as S5, set a bit during an injection; later ones clear a NO_ bit.
Continuous-wave and stochastic injections are accepted: they are not transients, and the former
run throughout an observation."""


def read_valid_seconds(file: h5py.File, second_count: int) -> np.ndarray:
    """Return, for each second, whether it passes the quality flags and has no injection."""
    is_valid = np.ones(second_count, bool)
    for mask_path, names_path in MASK_PATHS:
        if mask_path not in file:
            continue
        mask = file[mask_path][:second_count]
        for bit, name in enumerate(file[names_path].asstr()):
            is_set = ((mask >> bit) & 1).astype(bool)
            if REQUIRED_FLAGS.fullmatch(name):
                is_valid &= is_set
            elif FORBIDDEN_FLAGS.fullmatch(name):
                is_valid &= ~is_set
    return is_valid


def whiten_strain(strain: np.ndarray) -> np.ndarray:
    """Flatten the spectrum within the passband with a zero-phase filter, to unit variance."""
    strain = strain.astype(np.float64)  # the spectrum of raw strain underflows float32
    strain -= strain.mean()
    filter_length = 2 * MARGIN_LENGTH
    frequencies, density = signal.welch(strain, SAMPLE_RATE_HZ, nperseg=filter_length)
    bandpass = signal.butter(8, PASSBAND_HZ, "bandpass", fs=SAMPLE_RATE_HZ, output="sos")
    _, response = signal.sosfreqz(bandpass, frequencies, fs=SAMPLE_RATE_HZ)
    gain = np.abs(response) ** 2 / np.sqrt(density)
    # A tapered filter of this length confines edge effects to the margins.
    taps = np.roll(fft.irfft(gain), MARGIN_LENGTH) * signal.get_window("hann", filter_length)
    whitened = signal.fftconvolve(strain, taps, "valid")[1:]
    return whitened / whitened.std()


class RawStrainReader(ItemReader):
    """Reads non-overlapping windows from the Hanford and Livingston files of one time span.

    A segment is excluded if either detector has a gap, a failed quality flag or an injection.
    """

    def __init__(self, hanford_path: Path, livingston_path: Path) -> None:
        self.paths = hanford_path, livingston_path
        time_spans, valid_seconds = set(), []
        for path in self.paths:
            with convert_read_errors(str(path), KeyError), h5py.File(path, "r") as file:
                strain = file["strain/Strain"]
                time_spans.add((float(strain.attrs["Xstart"]), len(strain)))
                if round(1 / strain.attrs["Xspacing"]) != SAMPLE_RATE_HZ:
                    raise InputError(
                        f"{path} is not sampled at {SAMPLE_RATE_HZ} Hz. Download the 4 kHz file."
                    )
                valid_seconds.append(read_valid_seconds(file, len(strain) // SAMPLE_RATE_HZ))
        if len(time_spans) > 1:
            raise InputError(
                f"{hanford_path} and {livingston_path} cover different time spans. "
                "Give a matching pair."
            )
        self.gps_start, sample_count = time_spans.pop()
        is_valid_second = np.all(valid_seconds, axis=0)
        offsets = range(0, sample_count - SEGMENT_LENGTH + 1, SEGMENT_STRIDE)
        self.segment_offsets = [
            offset for offset in offsets if self._is_valid_segment(offset, is_valid_second)
        ]
        self.excluded_count = len(offsets) - len(self.segment_offsets)

    def __len__(self) -> int:
        return len(self.segment_offsets) * WINDOWS_PER_SEGMENT

    def read_items(self, indices: np.ndarray) -> Iterator[Item]:
        groups = itertools.groupby(indices.tolist(), lambda index: index // WINDOWS_PER_SEGMENT)
        for segment_index, window_indices in groups:
            offset = self.segment_offsets[segment_index]
            whitened_DT = np.stack([whiten_strain(strain) for strain in self._read_segment(offset)])
            for index in window_indices:
                start = index % WINDOWS_PER_SEGMENT * WINDOW_LENGTH
                identity = {
                    "file": str(self.paths[0]),
                    "entry": index,
                    "label": "noise",
                    "gps": self.gps_start + (offset + MARGIN_LENGTH + start) / SAMPLE_RATE_HZ,
                }
                yield Item(whitened_DT[:, start : start + WINDOW_LENGTH], identity)

    def _is_valid_segment(self, offset: int, is_valid_second: np.ndarray) -> bool:
        seconds = slice(offset // SAMPLE_RATE_HZ, (offset + SEGMENT_LENGTH) // SAMPLE_RATE_HZ)
        if not is_valid_second[seconds].all():
            return False
        strains = self._read_segment(offset)
        return all(np.isfinite(strain).all() and strain.any() for strain in strains)

    def _read_segment(self, offset: int) -> Iterator[np.ndarray]:
        """Yield the raw strain of each detector."""
        for path in self.paths:
            with convert_read_errors(str(path)), h5py.File(path, "r") as file:
                yield file["strain/Strain"][offset : offset + SEGMENT_LENGTH]
