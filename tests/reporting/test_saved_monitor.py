"""The files in tests/saved were written by earlier releases, and must never change."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparker
from sparker.reporting.saved_monitor import MONITOR_FORMAT_VERSION, migrate_monitor

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"


def read_monitor_metadata(version):
    with np.load(SAVED_DIRECTORY / f"monitor_{version}.npz") as arrays:
        return json.loads(arrays["monitor"].item())


@pytest.mark.parametrize(
    ("version", "fixed_columns", "levels", "row_dependence"),
    [
        (1, ["x", "y"], [], "auto"),
        (2, [], [[2, ["blue", "red"]]], "auto"),
        (3, ["colour"], [[2, ["blue", "red"]]], "none"),
    ],
)
def test_migrate_monitor_every_format_gets_the_current_keys(
    version, fixed_columns, levels, row_dependence
):
    current = read_monitor_metadata(MONITOR_FORMAT_VERSION)
    migrated = migrate_monitor(read_monitor_metadata(version))
    assert set(migrated) == set(current)
    assert set(migrated["layout"]) == set(current["layout"])
    assert set(migrated["settings"]) == set(current["settings"])
    assert (migrated["fixed_columns"], migrated["levels"]) == (fixed_columns, levels)
    assert migrated["settings"]["row_dependence"] == row_dependence
    assert (migrated["settings"]["memory"], migrated["memory"]) == (0, [])


@pytest.mark.parametrize("version", range(1, MONITOR_FORMAT_VERSION + 1))
def test_monitor_load_every_format_opens(version):
    monitor = sparker.Monitor.load(SAVED_DIRECTORY / f"monitor_{version}.npz")
    assert (monitor.batches, monitor.alarm, monitor.schema.names[:2]) == (1, 0.05, ["x", "y"])
    batch = pd.DataFrame(monitor.reference[:40, :2] + 3, columns=["x", "y"])
    check = monitor.test(batch.assign(colour="red", user=-1 - np.arange(40)))
    assert check.alarm
    colours = ["colour=blue", "colour=red"]
    assert check.columns[2:] == {1: [], 2: ["y missing", *colours]}.get(version, colours)


def test_monitor_load_format_4_restores_memory_and_groups(rng):
    monitor = sparker.Monitor.load(SAVED_DIRECTORY / "monitor_4.npz")
    batch = pd.DataFrame(rng.normal(size=(20, 2)), columns=["x", "y"])
    (window,) = monitor.test(batch.assign(colour=["red", "blue"] * 10, user=range(-20, 0))).windows
    assert (window.batch_indices, window.n_inspected, window.settings["grouped"]) == (
        (0, 1),
        40,
        True,
    )
