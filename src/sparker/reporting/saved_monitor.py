"""The file of a saved monitor, and its migration from older formats.

======  ==========================================================================================
format  added
======  ==========================================================================================
2       categorical columns; notes
3       `row_dependence`, the query and the encoder; `fixed_columns` replaced the flag `chosen`
4       the memory; groups; periods; `condition_on`
======  ==========================================================================================
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sparker.calibration.alarm_schedule import AlarmSchedule
from sparker.core.atomic_io import write_files_atomically
from sparker.core.config import Settings, TrainerSettings
from sparker.core.errors import InputError
from sparker.data.io.files import convert_read_errors
from sparker.data.monitoring.memory import BatchMemory
from sparker.data.monitoring.reference import Batch, MonitoredReference
from sparker.data.tabular.rows import RawRows
from sparker.reporting.migrations import Arrays, JsonObject, migrate_schema
from sparker.reporting.saved_keys import deserialize_schema, serialize_schema

MONITOR_FORMAT_VERSION = 4
METADATA_KEY, REFERENCE_KEY = "monitor", "reference"
BATCH_KEY, GROUPS_KEY = "batch.{index}", "{rows_key}.groups"


@dataclass(frozen=True)
class MonitorState:
    """Everything that determines a monitor's next test."""

    reference: MonitoredReference
    settings: Settings
    schedule: AlarmSchedule
    group_column: str | int | None
    """The name of the batches' column of groups."""
    encoder: JsonObject | None
    """The encoder's `config`, and the settings of its `items`."""
    batch_count: int = 0
    memory: BatchMemory = field(default_factory=BatchMemory)


def write_monitor(state: MonitorState, path: Path, overwrite: bool) -> Path:
    """Write one .npz file atomically, and return its path."""
    arrays: dict[str, Any] = _serialize_arrays(
        REFERENCE_KEY, state.reference.rows, state.reference.groups
    )
    for index, batch in state.memory.batches.items():
        arrays |= _serialize_arrays(BATCH_KEY.format(index=index), batch.rows, batch.groups)
    text = json.dumps(_serialize_metadata(state), default=lambda value: value.item())
    arrays[METADATA_KEY] = np.array(text)

    def write_archive(staged_path: Path) -> None:
        with staged_path.open("wb") as file:
            np.savez(file, **arrays)

    write_files_atomically(path.parent, {path.name: write_archive}, overwrite)
    return path


def read_monitor(path: Path, trainer: TrainerSettings) -> MonitorState:
    """Read a monitor in the current format or an older one."""
    with convert_read_errors(str(path), KeyError, TypeError), path.open("rb") as file:
        arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
        metadata = json.loads(arrays[METADATA_KEY].item())
        if metadata["format_version"] > MONITOR_FORMAT_VERSION:
            raise InputError(f"{path} is from a later release. Upgrade sparker.")
        return _deserialize_state(migrate_monitor(metadata), arrays, trainer)


def migrate_monitor(metadata: JsonObject) -> JsonObject:
    """Return a monitor's metadata in the current format. Its arrays need no change."""
    if metadata["format_version"] < 3:
        defaults: JsonObject = {"levels": [], "coarse": [], "notes": [], "encoder": None}
        metadata = defaults | metadata
        has_explicit_columns = metadata.pop("chosen", True)
        metadata["settings"] = metadata["settings"] | {"row_dependence": "auto"}
        metadata["fixed_columns"] = metadata["layout"]["names"] if has_explicit_columns else []
    if metadata["format_version"] < 4:
        # Its earlier batches have used the part of the alarm that windows would need.
        settings = metadata["settings"] | {
            "memory": 0,
            "inspected_groups": None,
            "condition_on": [],
        }
        layout: JsonObject = migrate_schema(metadata["layout"])
        metadata = metadata | {"settings": settings, "layout": layout, "memory": []}
    return metadata | {"format_version": MONITOR_FORMAT_VERSION}


def _serialize_arrays(key: str, rows: RawRows, groups: np.ndarray | None) -> Arrays:
    return {key: rows.values} | (
        {} if groups is None else {GROUPS_KEY.format(rows_key=key): groups}
    )


def _serialize_column_types(rows: RawRows) -> JsonObject:
    return {"levels": list(rows.levels.items()), "coarse": rows.float32_columns}


def _serialize_metadata(state: MonitorState) -> JsonObject:
    reference, settings, schedule = state.reference, state.settings, state.schedule
    return {
        "format_version": MONITOR_FORMAT_VERSION,
        "layout": serialize_schema(reference.schema),
        "settings": {
            "source": reference.rows.source,
            "seed": settings.seed,
            "toys": settings.toys,
            "alarm": schedule.alarm,
            "horizon": schedule.horizon,
            "memory": schedule.memory,
            "row_dependence": settings.row_dependence,
            "inspected_groups": state.group_column,
            "condition_on": reference.covariate_names,
        },
        "batches": state.batch_count,
        **_serialize_column_types(reference.rows),
        "fixed_columns": reference.fixed_columns,
        "notes": reference.notes,
        "encoder": state.encoder,
        "memory": [
            {"index": index, "columns": batch.columns, "other_precision": batch.has_other_precision}
            | _serialize_column_types(batch.rows)
            for index, batch in state.memory.batches.items()
        ],
    }


def _deserialize_rows(
    source: str, saved: JsonObject, arrays: Mapping[str, np.ndarray], key: str
) -> tuple[RawRows, np.ndarray | None]:
    rows = RawRows(source, arrays[key], dict(saved["levels"]), saved["coarse"])
    return rows, arrays.get(GROUPS_KEY.format(rows_key=key))


def _deserialize_state(
    metadata: JsonObject, arrays: Mapping[str, np.ndarray], trainer: TrainerSettings
) -> MonitorState:
    saved, batches = metadata["settings"], {}
    for entry in metadata["memory"]:
        key = BATCH_KEY.format(index=entry["index"])
        rows, groups = _deserialize_rows(f"batch {entry['index']}", entry, arrays, key)
        batches[entry["index"]] = Batch(rows, entry["columns"], groups, entry["other_precision"])
    rows, groups = _deserialize_rows(saved["source"], metadata, arrays, REFERENCE_KEY)
    schema = deserialize_schema(metadata["layout"])
    return MonitorState(
        MonitoredReference(
            rows,
            schema,
            metadata["fixed_columns"],
            metadata["notes"],
            groups,
            saved["condition_on"],
        ),
        Settings(
            saved["seed"], saved["toys"], trainer=trainer, row_dependence=saved["row_dependence"]
        ),
        AlarmSchedule(saved["alarm"], saved["horizon"], saved["memory"]),
        saved["inspected_groups"],
        metadata["encoder"],
        metadata["batches"],
        BatchMemory(batches),
    )
