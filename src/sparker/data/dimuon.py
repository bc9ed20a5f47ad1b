"""The 5D di-muon benchmark of D'Agnolo, Grosso, Pierini, Wulzer and Zanetti (arXiv:1912.12155)."""

from pathlib import Path
from typing import Any, ClassVar

import h5py
import numpy as np

from sparker.core.errors import InputError
from sparker.core.progress import track_progress
from sparker.data.benchmark import Benchmark
from sparker.data.io.readers import read_table
from sparker.data.tabular.schema import find_column

DIRECTORY_NAMES = {
    "background": "DiLepton_SM",
    "zprime200": "DiLepton_Zprime200",
    "zprime300": "DiLepton_Zprime300",
    "zprime600": "DiLepton_Zprime600",
    "eft": "DiLepton_EFT06",
}
"""The directory of each physics process under ``data.root``."""
EVENT_COUNT_LIMIT = 5_000_000
"""The remaining files of a process are skipped once this many events have passed the cuts."""
MIN_MASS_GEV = 60
MIN_PT_GEV = 20
MAX_ABS_ETA = 2.4


class Dimuon(Benchmark):
    """Simulated muon pairs. The invariant mass `mll` is not tested, so it can verify a finding."""

    features = ("pt1", "pt2", "eta1", "eta2", "delta_phi")
    hidden = ("mll",)
    shares: ClassVar = {
        "zprime200": 7.5e-3,
        "zprime300": 3.75e-3,
        "zprime600": 1.25e-3,
        "eft": 2.65e-3,
    }
    distortions = ("eft",)

    def __init__(self, root: str, **settings: Any) -> None:
        super().__init__(**settings)
        self.root = Path(str(root)).expanduser()

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.anomaly == "eft" and self.signal:
            raise InputError(
                f"data.signal={self.signal} cannot be used with data.anomaly=eft, whose events "
                "do not separate signal from background. Drop data.signal."
            )
        processes = ["background", self.anomaly] if self.expected_signal_count else ["background"]
        self.events_by_process = {process: self._read_events(process) for process in processes}

    def draw_background(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self._draw_events("background", rng, size)

    def draw_signal(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self._draw_events(self.anomaly, rng, size)

    def get_signal_range(self) -> tuple[float, int]:
        initial_count, max_count = super().get_signal_range()
        max_count = min(max_count, len(self.events_by_process.get(self.anomaly, ())))
        if self.anomaly == "eft":
            return max_count, max_count
        return initial_count, max_count

    def inject(
        self, rng: np.random.Generator, background_rows: np.ndarray, signal_count: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        if signal_count is not None or self.anomaly != "eft":
            return super().inject(rng, background_rows, signal_count)
        row_count = len(background_rows) + rng.poisson(self.expected_signal_count)
        return self.draw_signal(rng, row_count), np.ones(row_count, dtype=bool)

    def _draw_events(self, process: str, rng: np.random.Generator, size: int) -> np.ndarray:
        events = self.events_by_process[process]
        if size > len(events):
            raise InputError(
                f"{self.root / DIRECTORY_NAMES[process]} has {len(events):,} events after the "
                f"cuts, and {size:,} are needed. Add files, or lower data.reference, "
                "data.background or data.signal."
            )
        return events[rng.choice(len(events), size, replace=False)]

    def _read_events(self, process: str) -> np.ndarray:
        """Read the files in the process's directory, or else one merged file of the same name."""
        name = DIRECTORY_NAMES[process]
        directory = self.root / name
        paths = sorted(directory.glob("[!.]*.h5")) or list(self.root.glob(f"{name}.h5"))
        if not paths:
            raise InputError(
                f"{directory} contains no .h5 files. Download {name} from "
                "https://zenodo.org/records/4442665, unpack it, and set data.root to its parent."
            )
        column_names = self.features + self.hidden
        chunks = [np.empty((0, len(column_names)), np.float32)]
        for path in track_progress(paths, len(paths), name):
            if sum(map(len, chunks)) < EVENT_COUNT_LIMIT and not _is_empty_hdf5(path):
                table = read_table(str(path))
                column_indices = [find_column(table, column) for column in column_names]
                chunks.append(_apply_cuts(table.read_matrix(column_indices)))
        return np.concatenate(chunks)


def _apply_cuts(events: np.ndarray) -> np.ndarray:
    passes_pt = (events[:, :2] >= MIN_PT_GEV).all(1)
    passes_eta = (abs(events[:, 2:4]) < MAX_ABS_ETA).all(1)
    passes_mass = events[:, 5] >= MIN_MASS_GEV
    return events[passes_pt & passes_eta & passes_mass]


def _is_empty_hdf5(path: Path) -> bool:
    """Return whether the file has no datasets, like some of the published ones."""
    try:
        with h5py.File(path, "r") as file:
            return not len(file)
    except OSError:  # read_table reports it
        return False
