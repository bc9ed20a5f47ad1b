"""One class of jets among the known ones, from JetClass (Qu, Li and Qian, arXiv:2202.03772)."""

import itertools
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot

from sparker.core.config import validate_choice, validate_integer, validate_positive
from sparker.data.applications.base import Application, split_for_training
from sparker.data.io.directories import list_visible_files
from sparker.data.io.files import convert_read_errors
from sparker.data.items import ChainedReader, Item, ItemReader, Modality, SubsetReader

QCD_CLASS = "ZJetsToNuNu"
KNOWN_CLASSES = (QCD_CLASS, "WToQQ", "ZToQQ", "TTBar", "TTBarLep")
HIGGS_CLASSES = ("HToBB", "HToCC", "HToGG", "HToWW4Q", "HToWW2Q1L")
KINEMATIC_BRANCHES = ("px", "py", "energy", "deta", "dphi")
TRACK_BRANCHES = ("d0val", "d0err", "dzval", "dzerr", "charge")
TYPE_BRANCHES = ("isChargedHadron", "isNeutralHadron", "isPhoton", "isElectron", "isMuon")
PARTICLE_BRANCHES = KINEMATIC_BRANCHES + TRACK_BRANCHES + TYPE_BRANCHES
"""The per-particle branches, without their prefix ``part_``."""
MAX_PARTICLE_COUNT = 128
ENTRIES_PER_READ = 5000
UPROOT_ERRORS = (uproot.KeyInFileError, uproot.deserialization.DeserializationError)


def compute_particle_features(particles: dict[str, np.ndarray], jet_pt: np.ndarray) -> np.ndarray:
    """Return each particle's fraction of `jet_pt`, its Δη and Δφ, and 14 features of order 1."""
    pt = np.hypot(particles["px"], particles["py"]).clip(min=1e-3)
    pt_fraction = pt / jet_pt
    delta_r = np.hypot(particles["deta"], particles["dphi"])

    def compute_impact_significance(axis: str) -> np.ndarray:
        uncertainty = particles[f"{axis}err"].clip(min=1e-4)  # neutral particles have 0 ± 0
        return np.arcsinh(np.abs(particles[f"{axis}val"]) / uncertainty) / 2

    columns = [
        pt_fraction,
        particles["deta"],
        particles["dphi"],
        4 * delta_r,
        np.log(delta_r + 1e-2) + 2,
        np.log(pt_fraction) / 2 + 2.5,
        np.log(pt) / 2 - 1,
        np.log(particles["energy"].clip(min=1e-3)) / 2 - 1,
        np.log(jet_pt / 600) * 4,
        compute_impact_significance("d0"),
        compute_impact_significance("dz"),
        particles["charge"],
        *(particles[name] for name in TYPE_BRANCHES),
    ]
    return np.stack(columns, axis=1).astype(np.float32)


class JetFileReader(ItemReader):
    """Reads jets from one ROOT file in chunks. It never reads generator-level truth."""

    def __init__(self, path: Path, label: str) -> None:
        self.path = path
        self.label = label
        with self._open_tree() as tree:
            self.entry_count = tree.num_entries

    def __len__(self) -> int:
        return self.entry_count

    def read_items(self, indices: np.ndarray) -> Iterator[Item]:
        branches = ["jet_pt", "jet_sdmass", *(f"part_{name}" for name in PARTICLE_BRANCHES)]
        chunks = itertools.groupby(indices.tolist(), lambda index: index // ENTRIES_PER_READ)
        with self._open_tree() as tree:
            for _, chunk in chunks:
                entries = np.array(list(chunk))
                span = {"entry_start": entries[0], "entry_stop": entries[-1] + 1}
                jets = ak.Array({name: tree[name].array(**span) for name in branches})
                yield from self._build_items(jets[entries - entries[0]], entries)

    @contextmanager
    def _open_tree(self) -> Iterator[Any]:
        with (
            convert_read_errors(str(self.path), *UPROOT_ERRORS),
            self.path.open("rb") as stream,
            uproot.open(stream) as file,
        ):
            yield file["tree"]

    def _build_items(self, jets: Any, entries: np.ndarray) -> Iterator[Item]:
        particle_counts = ak.num(jets["part_px"]).to_numpy()
        particles = {
            name: ak.flatten(jets[f"part_{name}"]).to_numpy() for name in PARTICLE_BRANCHES
        }
        jet_pt = np.repeat(jets["jet_pt"].to_numpy(), particle_counts)
        all_features = compute_particle_features(particles, jet_pt)
        features_by_jet = np.split(all_features, particle_counts.cumsum()[:-1])
        masses = jets["jet_sdmass"].to_numpy()
        for features, entry, mass in zip(features_by_jet, entries, masses, strict=True):
            identity = {"file": str(self.path), "entry": entry, "label": self.label, "mass": mass}
            yield Item(features[:MAX_PARTICLE_COUNT], identity)


class Jets(Application):
    """`anomaly` is a class of JetClass. The background and the training set have no Higgs jets.

    Args:
        files: The maximum number of files per class.
        training: The fraction of each known class that trains the encoder and is never tested.
        qcd_ratio: The number of tested QCD jets for each tested jet of another known class.
    """

    kind = Modality.JETS

    def __init__(self, files: int, training: float, qcd_ratio: float = 8, **settings: Any) -> None:
        super().__init__(**settings)
        self.files = files
        self.training = training
        self.qcd_ratio = qcd_ratio

    def populations(self) -> tuple[ItemReader, ItemReader]:
        validate_choice("data.anomaly", self.anomaly, HIGGS_CLASSES + KNOWN_CLASSES[1:])
        validate_integer("data.files", self.files, 1)
        validate_positive("data.training", self.training, below=1)
        validate_positive("data.qcd_ratio", self.qcd_ratio)
        readers = self._open_classes()
        signal = readers.pop(self.anomaly)
        self.training_classes: dict[str, ItemReader] = {}
        test_classes = {}
        for name, reader in readers.items():
            training_indices, test_indices = split_for_training(reader, self.training)
            self.training_classes[name] = SubsetReader(reader, training_indices)
            test_classes[name] = SubsetReader(reader, test_indices)
        return self._combine_classes(test_classes), signal

    def get_training_classes(self) -> dict[str, ItemReader]:
        return self.training_classes

    def _open_classes(self) -> dict[str, ItemReader]:
        """Return a reader for the signal's class and for each known class that has files."""
        files = list_visible_files(self.root) if self.root.is_dir() else []
        paths = sorted(Path(file) for file in files if file.endswith(".root"))
        readers: dict[str, ItemReader] = {}
        for name in (*KNOWN_CLASSES, self.anomaly):
            class_paths = [path for path in paths if path.stem.rpartition("_")[0] == name]
            if class_paths:
                file_readers = [JetFileReader(path, name) for path in class_paths[: self.files]]
                readers[name] = ChainedReader(file_readers)
            elif name in (QCD_CLASS, self.anomaly):
                raise self.create_missing_data_error(
                    f"{name}_*.root",
                    "Download JetClass_Pythia_val_5M.tar from https://zenodo.org/records/6619768 "
                    "and unpack it there",
                )
        return readers

    def _combine_classes(self, classes: dict[str, SubsetReader]) -> ItemReader:
        """Truncate the classes to the proportions of `qcd_ratio`, whatever the files' sizes."""
        weights = {name: self.qcd_ratio if name == QCD_CLASS else 1 for name in classes}
        scale = min(len(subset) / weights[name] for name, subset in classes.items())
        truncated_subsets = [
            SubsetReader(subset.reader, subset.indices[: math.ceil(scale * weights[name])])
            for name, subset in classes.items()
        ]
        return ChainedReader(truncated_subsets)
