"""Hybrid Heliconius butterflies among pure subspecies."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sparker.core.config import validate_choice
from sparker.core.errors import InputError
from sparker.data.applications.base import Application
from sparker.data.io.directories import list_visible_files
from sparker.data.io.images import ImageFiles
from sparker.data.io.readers import read_table
from sparker.data.items import Item, ItemDataset, ItemReader, Modality
from sparker.data.metadata import SampleMetadata
from sparker.data.tabular.schema import find_column

DEFAULT_TABLE_NAMES = (
    "labels.csv",
    "butterfly_anomaly_train.csv",
    "hdr_challenge/butterfly_anomaly_train.csv",
)
IS_HYBRID_BY_STATUS = {"hybrid": True, "1": True, "non-hybrid": False, "0": False}
DEFAULT_MUSEUM_ANOMALY = "phyllis"
"""The museum's table has several hybrid labels; the challenge's training table has only one."""
DOWNLOAD_INSTRUCTION = (
    "Take butterfly_anomaly_train.csv from https://github.com/Imageomics/HDR-anomaly-challenge, "
    "put it there, and fetch its photographs into images/ with cautious-robot"
)


@dataclass
class Specimen:
    """One butterfly, and the file name of its photograph for each view."""

    identifier: str
    label: str
    is_hybrid: bool
    file_names_by_view: dict[str, str] = field(default_factory=dict)


class SpecimenReader(ItemReader):
    """Reads all views of a specimen as one item, because they are not independent."""

    def __init__(self, specimens: list[Specimen], paths_by_name: dict[str, str]) -> None:
        self.specimens = specimens
        self.paths_by_name = paths_by_name

    def __len__(self) -> int:
        return len(self.specimens)

    def read_items(self, indices: np.ndarray) -> Iterator[Item]:
        for index in indices:
            specimen = self.specimens[index]
            file_names = [name for _, name in sorted(specimen.file_names_by_view.items())]
            paths = [self.paths_by_name[name] for name in file_names]
            views = ImageFiles(paths).read_items(np.arange(len(paths)))
            identity = {"file": paths[0], "specimen": specimen.identifier, "label": specimen.label}
            yield Item(tuple(views), identity)


class PhotographReader(ItemReader):
    """Reads each view of each specimen as a separate item."""

    def __init__(self, specimen_reader: SpecimenReader) -> None:
        self.specimen_reader = specimen_reader
        view_counts = [len(specimen.file_names_by_view) for specimen in specimen_reader.specimens]
        self.offsets = np.cumsum([0, *view_counts])

    def __len__(self) -> int:
        return int(self.offsets[-1])

    def find_photograph_indices(self, specimen_indices: np.ndarray) -> np.ndarray:
        """Return the indices of all photographs of the specimens."""
        spans = (range(self.offsets[index], self.offsets[index + 1]) for index in specimen_indices)
        return np.array([index for span in spans for index in span], int)

    def read_items(self, indices: np.ndarray) -> Iterator[Item]:
        specimen_indices = np.searchsorted(self.offsets, indices, side="right") - 1
        view_indices = indices - self.offsets[specimen_indices]
        specimens = self.specimen_reader.read_items(specimen_indices)
        for specimen, view_index in zip(specimens, view_indices, strict=True):
            view = specimen.views[view_index]
            yield Item(view.content, specimen.identity | {"file": view.identity["file"]})


class Butterflies(Application):
    """`anomaly` is the label of one type of hybrid, or ``hybrid`` for all types.

    Args:
        table: The label table under `root`: the museum's, or one of the HDR challenge.
        images: The directory of the photographs under `root`, searched recursively.
        views: ``together`` stacks a specimen's views in one item. ``apart`` makes each view an
            item, and each specimen a group.
    """

    kind = Modality.IMAGES

    def __init__(
        self, table: str | None, images: str, views: str = "together", **settings: Any
    ) -> None:
        super().__init__(**settings)
        self.table = table
        self.images = images
        self.views = views

    def setup(self, stage: str) -> None:
        validate_choice("data.views", self.views, ("together", "apart"))
        super().setup(stage)
        if self.views == "apart":
            self.metadata = SampleMetadata(reference_groups="specimen", inspected_groups="specimen")
            readers: tuple[Any, ...] = self.background_items, self.signal_items
            self.photograph_readers = {reader: PhotographReader(reader) for reader in readers}

    def draw_items_with_signal(
        self, seed: int, signal_count: int
    ) -> tuple[ItemDataset, ItemDataset]:
        reference, inspected = super().draw_items_with_signal(seed, signal_count)
        if self.views == "together":
            return reference, inspected
        selections = self._select_photographs(inspected)
        photograph_counts = [len(indices) for _, indices in selections]
        is_signal = np.repeat(np.array([0, 1], np.int8), photograph_counts)
        return (
            ItemDataset(reference.name, self._select_photographs(reference)),
            ItemDataset(inspected.name, selections, truth_columns={"signal": is_signal}),
        )

    def populations(self) -> tuple[ItemReader, ItemReader]:
        table_path = self._find_table()
        image_directory = self.find_directory(self.images)
        if image_directory is None:
            raise self.create_missing_data_error(f"directory {self.images}", DOWNLOAD_INSTRUCTION)
        paths_by_name = {Path(path).name: path for path in list_visible_files(image_directory)}
        specimens = _read_specimens(table_path)
        names = [name for specimen in specimens for name in specimen.file_names_by_view.values()]
        if missing_names := [name for name in names if name not in paths_by_name]:
            raise self.create_missing_data_error(
                f"{self.images}/{missing_names[0]}, one of {len(missing_names):,} missing "
                "photographs",
                f"Fetch them with cautious-robot -i {table_path} -o {image_directory}",
            )
        background = [specimen for specimen in specimens if not specimen.is_hybrid]
        signal = self._select_signal([specimen for specimen in specimens if specimen.is_hybrid])
        return SpecimenReader(background, paths_by_name), SpecimenReader(signal, paths_by_name)

    def _find_table(self) -> Path:
        names = (self.table,) if self.table else DEFAULT_TABLE_NAMES
        for name in names:
            if (self.root / name).is_file():
                return self.root / name
        raise self.create_missing_data_error(names[0], DOWNLOAD_INSTRUCTION)

    def _select_signal(self, hybrids: list[Specimen]) -> list[Specimen]:
        """Resolve the default of `anomaly`, and return the hybrids that it selects."""
        labels = sorted({specimen.label for specimen in hybrids})
        if not self.anomaly:
            self.anomaly = DEFAULT_MUSEUM_ANOMALY if DEFAULT_MUSEUM_ANOMALY in labels else "hybrid"
        validate_choice("data.anomaly", self.anomaly, dict.fromkeys(["hybrid", *labels]))
        return [specimen for specimen in hybrids if self.anomaly in ("hybrid", specimen.label)]

    def _select_photographs(self, specimens: ItemDataset) -> list[tuple[ItemReader, np.ndarray]]:
        selections: list[tuple[ItemReader, np.ndarray]] = []
        for specimen_reader, specimen_indices in specimens.selections:
            reader = self.photograph_readers[specimen_reader]
            selections.append((reader, reader.find_photograph_indices(specimen_indices)))
        return selections


def _read_specimens(path: Path) -> list[Specimen]:
    table = read_table(str(path))
    id_column = "specimen_id" if "specimen_id" in table.names else "CAMID"
    optional_columns = {"view", "in_reduced", "subspecies", "subspecies_ref"} & set(table.names)
    names = [id_column, "filename", "hybrid_stat", *optional_columns]
    columns = [table.read_verbatim(find_column(table, name)) for name in names]
    specimens: dict[str, Specimen] = {}
    for row_index, values in enumerate(zip(*columns, strict=True)):
        row = {name: str(value).strip() for name, value in zip(names, values, strict=True)}
        status = row["hybrid_stat"].lower().removesuffix(".0")
        if not status:
            continue
        if status not in IS_HYBRID_BY_STATUS:
            location = table.format_location(row_index, find_column(table, "hybrid_stat"))
            raise InputError(
                f"{location}: the status must be empty or one of "
                f"{', '.join(IS_HYBRID_BY_STATUS)}, got {status!r}."
            )
        is_hybrid = IS_HYBRID_BY_STATUS[status]
        # The museum's reduced set contains the specimens that its authors are sure are pure.
        if not is_hybrid and row.get("in_reduced") == "0":
            continue
        label = row.get("subspecies_ref") or row.get("subspecies") or status
        label = " x ".join(sorted(label.split(" x ")))  # a cross occurs in both orders
        identifier = row[id_column]
        specimen = specimens.setdefault(identifier, Specimen(identifier, label, is_hybrid))
        specimen.file_names_by_view.setdefault(row.get("view", ""), row["filename"])
    return list(specimens.values())
