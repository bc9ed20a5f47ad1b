import gc
import os
import random
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import sparker
from sparker.core import progress
from sparker.models.scan.mixture import Mixture


def test_detect_depends_on_seed_and_keeps_global_random_state(cluster_samples, cluster_result):
    def get_global_states():
        _, numpy_keys, numpy_position, *_ = np.random.get_state()  # noqa: NPY002
        numpy_state = numpy_keys.tolist(), numpy_position
        return random.getstate(), numpy_state, torch.get_rng_state().tolist()

    initial_states = get_global_states()
    same_seed_result = sparker.detect(*cluster_samples, toys=199, seed=0)
    other_seed_result = sparker.detect(*cluster_samples, toys=199, seed=1)
    assert get_global_states() == initial_states
    np.testing.assert_array_equal(same_seed_result.statistics, cluster_result.statistics)
    assert not np.array_equal(other_seed_result.statistics, cluster_result.statistics)


@pytest.mark.parametrize(
    "convert", [torch.tensor, pd.DataFrame, np.ndarray.tolist, np.asfortranarray]
)
def test_detect_any_container_gives_identical_scores(cluster_samples, cluster_result, convert):
    result = sparker.detect(*map(convert, cluster_samples), toys=199)
    np.testing.assert_array_equal(result.scores, cluster_result.scores)


def test_detect_data_frame_columns_are_matched_by_name(cluster_samples, cluster_result):
    reference, inspected = (pd.DataFrame(rows, columns=["a", "b", "c"]) for rows in cluster_samples)
    result = sparker.detect(reference, inspected[["c", "a", "b"]], toys=199)
    assert result.columns == ["a", "b", "c"]
    np.testing.assert_array_equal(result.scores, cluster_result.scores)
    reordered = inspected[["b", "c", "a"]].assign(untested="text")
    np.testing.assert_allclose(result.score(reordered), cluster_result.scores)


@pytest.mark.parametrize("column_count", [3, 64])
def test_score_is_independent_of_other_rows(rng, column_count):
    inspected = rng.normal(0.3, size=(100, column_count))
    result = sparker.detect(rng.normal(size=(300, column_count)), inspected, toys=19)
    single_row_scores = [result.score(row[None])[0] for row in inspected]
    np.testing.assert_allclose(single_row_scores, result.scores, atol=1e-9)
    assert result.score(inspected[:0]).shape == (0,)


def test_detect_with_pool_finds_signal(rng):
    def draw_rows(rng, size):
        return rng.normal(size=(size, 2))

    reference, inspected = draw_rows(rng, 300), draw_rows(rng, 100) + 1
    result = sparker.detect(reference, inspected, pool=draw_rows, toys=19)
    assert (result.p_value, result.settings["calibration"]) == (0.05, "fresh")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"toys": 0}, "toys=0"),
        ({"toys": 10**9}, "10,000,000"),
        ({"seed": -1}, "seed=-1"),
        ({"expected": float("nan")}, "expected=nan"),
        ({"model": "best"}, "default, paper"),
        ({"model": {"loss": "hinge"}}, "np, bce, mse"),
        ({"model": {"kernel": 3}}, "no setting 'kernel'"),
        ({"device": "cuda:99"}, "choose from cpu"),
        ({"pool": np.zeros((10, 3))}, "fewer than"),
    ],
    ids=str,
)
def test_detect_invalid_setting_raises(cluster_samples, settings, message):
    with pytest.raises(sparker.InputError, match=message):
        sparker.detect(*cluster_samples, **settings)


def test_detect_without_optional_libraries_writes_no_files_or_logs(tmp_path):
    program = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["hydra", "omegaconf", "wandb", "open_clip", "h5py"]))
        import numpy as np, sparker
        assert "torch" not in sys.modules
        print(sparker.detect(np.arange(50.0), np.arange(20.0) + 100, toys=99).p_value)
        assert "sklearn" not in sys.modules
    """
    package_parent = str(Path(sparker.__file__).parents[1])
    environment = os.environ | {"TQDM_DISABLE": "1", "PYTHONPATH": package_parent}
    command = [sys.executable, "-c", program]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert float(process.stdout) <= 0.01 and not process.stderr
    assert not list(tmp_path.iterdir())


def test_detect_in_thread_or_inference_mode_gives_identical_statistics(
    cluster_samples, cluster_result
):
    with ThreadPoolExecutor() as executor:
        thread_result = executor.submit(sparker.detect, *cluster_samples, toys=199).result()
    with torch.inference_mode():
        inference_result = sparker.detect(*cluster_samples, toys=199)
    np.testing.assert_array_equal(thread_result.statistics, cluster_result.statistics)
    np.testing.assert_array_equal(inference_result.statistics, cluster_result.statistics)


def test_detect_many_toys_shows_progress_bar(cluster_samples, monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    sparker.detect(*cluster_samples, toys=2999)
    assert "toys" in capsys.readouterr().err


def test_detect_frees_toy_tensors_without_garbage_collection(cluster_samples, monkeypatch):
    weak_references, compute_values = [], Mixture.compute_values

    def compute_and_track_values(mixture, labels):
        weak_references.append(weakref.ref(labels.values_NT))
        return compute_values(mixture, labels)

    monkeypatch.setattr(Mixture, "compute_values", compute_and_track_values)
    gc.disable()
    try:
        sparker.detect(*cluster_samples, toys=9)
        assert {reference() is None for reference in weak_references} == {True}
    finally:
        gc.enable()


@pytest.mark.parametrize("column_count", [1, 8, 64])
@pytest.mark.parametrize("value", [1e6, -300])
def test_detect_extreme_value_has_the_highest_score(rng, tmp_path, column_count, value):
    inspected = rng.normal(size=(200, column_count))
    inspected[:30] = rng.normal(0.5, 0.01, (30, column_count))
    inspected[77, 0] = value
    result = sparker.detect(rng.normal(size=(1000, column_count)), inspected, toys=9)
    assert (result.scores >= result.scores[77]).sum() == 1
    if column_count == 8:
        loaded = sparker.load(result.save(tmp_path))
        np.testing.assert_allclose(loaded.score(inspected), result.scores)
