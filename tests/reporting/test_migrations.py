"""The files in tests/saved were written by earlier releases, and must never change."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparker
from sparker.reporting.migrations import (
    RESULT_FORMAT_VERSION,
    migrate_result,
)

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
RESULT_DIRECTORIES = sorted(path.parent for path in SAVED_DIRECTORY.rglob("result.json"))
parametrize_results = pytest.mark.parametrize(
    "directory", RESULT_DIRECTORIES, ids=lambda path: f"{path.parent.name}/{path.name}"
)


def read_result_metadata(directory):
    return json.loads((directory / "result.json").read_text())


def test_saved_results_cover_every_format():
    versions = {read_result_metadata(path)["format_version"] for path in RESULT_DIRECTORIES}
    assert versions == set(range(1, RESULT_FORMAT_VERSION + 1))


@parametrize_results
def test_load_every_format_restores_all_fields(directory, tmp_path):
    result, metadata = sparker.load(directory), read_result_metadata(directory)
    rows = pd.read_csv(directory / "rows.csv")
    assert (result.p_value, result.toys) == (metadata["p_value"], 19)
    assert result.z == pytest.approx(metadata["z"], rel=1e-12)
    assert result.components[0].centre.tolist() == metadata["components"][0]["centre"]
    assert result.columns == metadata["columns"]
    assert result.settings.items() >= metadata["settings"].items()
    assert result.untested_columns["name"].tolist() == rows["name"].tolist()
    np.testing.assert_allclose(result.score(rows), result.scores, atol=1e-5)

    assert result.ranked_columns == metadata.get("column_ranking", [])

    reloaded = sparker.load(result.save(tmp_path))
    assert str(reloaded) == str(result)
    assert reloaded.diagnostics == result.diagnostics
    np.testing.assert_array_equal(reloaded.score(rows), result.score(rows))


@parametrize_results
def test_migrate_result_every_format_gets_the_current_keys(directory):
    current = read_result_metadata(RESULT_DIRECTORIES[-1])
    migrated, _ = migrate_result(read_result_metadata(directory), {})
    assert migrated["format_version"] == current["format_version"] == RESULT_FORMAT_VERSION
    assert set(migrated) == set(current)
    assert set(migrated["layout"]) == set(current["layout"])
    assert set(migrated["settings"]) == set(current["settings"])


def test_select_rows_format_4_raises_with_a_remedy():
    with pytest.raises(sparker.InputError, match="Run the test again"):
        sparker.load(SAVED_DIRECTORY / "format_4" / "findings").select_rows()


def test_load_format_5_restores_yields_and_selection():
    result = sparker.load(SAVED_DIRECTORY / "format_5" / "cluster")
    assert result.components[0].signal_yield == pytest.approx(20, abs=3)
    assert result.effect_size.low < result.effect_size.share == pytest.approx(1 / 3, abs=0.05)
    assert set(range(20)) <= set(result.select_rows(fdr=0.2)) != set(range(60))


def test_load_format_1_saved_again_as_format_3_keeps_its_scores(tmp_path):
    directory = SAVED_DIRECTORY / "format_1" / "many_columns"
    shutil.copyfile(directory / "arrays.npz", tmp_path / "arrays.npz")
    metadata = read_result_metadata(directory) | {"format_version": 3}
    (tmp_path / "result.json").write_text(json.dumps(metadata))
    result = sparker.load(tmp_path)
    scores = result.score(pd.read_csv(directory / "rows.csv"))
    np.testing.assert_allclose(scores, result.scores, atol=1e-5)
    assert result.settings["rate"] == 12 / (12 + result.n_reference)
