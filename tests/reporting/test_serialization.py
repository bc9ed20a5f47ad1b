import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import sparker
from sparker.reporting import serialization


@pytest.fixture
def small_result(cluster_result):
    """A copy of `cluster_result` that saves quickly, because its figures are empty."""
    result = sparker.Result.from_record(cluster_result)
    vars(result)["figures"] = dict.fromkeys(["statistic", "scores"], Figure(figsize=(1, 1)))
    return result


@pytest.mark.parametrize(
    ("model", "column_count"),
    [
        ("default", 1),
        ("default", 40),
        ({"name": "paper", "steps": 20}, 1),
        ({"name": "paper", "steps": 20}, 40),
        ("ecod", 3),
    ],
    ids=str,
)
def test_save_after_load_writes_identical_files(rng, tmp_path, model, column_count):
    reference, inspected = (
        pd.DataFrame(rng.normal(size=(row_count, column_count))).add_prefix("x")
        for row_count in (200, 60)
    )
    inspected = inspected.assign(name=[f"é{index}" for index in range(60)], mass=rng.random(60))
    result = sparker.detect(
        reference, inspected, columns=list(reference), toys=np.int64(19), model=model
    )
    loaded = sparker.load(result.save(tmp_path / "first"))
    np.testing.assert_allclose(loaded.score(inspected), result.scores, rtol=1e-12)
    loaded.save(tmp_path / "second")
    for name in (serialization.METADATA, serialization.SCORES, serialization.REPORT):
        assert (tmp_path / "second" / name).read_bytes() == (tmp_path / "first" / name).read_bytes()


def test_save_existing_file_requires_overwrite(small_result, tmp_path):
    result = small_result
    for name in ("scores.csv", "page.html"):
        (tmp_path / name).write_text("original")
    with pytest.raises(sparker.InputError, match=r"scores\.csv already exists"):
        result.save(tmp_path)
    with pytest.raises(sparker.InputError, match="overwrite"):
        result.report(tmp_path / "page.html")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["original", "original"]
    result.save(tmp_path, overwrite=True)
    assert sparker.load(tmp_path).p_value == result.p_value


def test_report_identical_content_needs_no_overwrite(small_result, tmp_path):
    report_path = small_result.save(tmp_path) / "report.html"
    inode = report_path.stat().st_ino
    assert small_result.report(report_path).stat().st_ino == inode


def test_save_failure_keeps_previous_result(small_result, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    small_result.save(tmp_path)
    original_files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(serialization, "write_json", raise_disk_full)
    with pytest.raises(sparker.InputError, match="No space left"):
        small_result.save(tmp_path, overwrite=True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == original_files


def test_load_empty_directory_raises(tmp_path):
    with pytest.raises(sparker.InputError, match=r"no result\.json"):
        sparker.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("arrays.npz", "PK", "damaged"),
        ("result.json", json.dumps({"format_version": 1}), "damaged"),
        ("result.json", json.dumps({"format_version": 99}), "format_version 99.*Upgrade"),
    ],
)
def test_load_unreadable_file_raises(small_result, tmp_path, name, content, message):
    (small_result.save(tmp_path) / name).write_text(content)
    with pytest.raises(sparker.InputError, match=message):
        sparker.load(tmp_path)
