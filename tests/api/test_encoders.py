import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import sparker
from sparker import InputError


@pytest.fixture(autouse=True)
def _isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")


@pytest.fixture
def paths(tmp_path, write_images):
    """The paths of 60 reference images, and of 28 inspected ones of which the last 8 are red."""
    reference = [tmp_path / "ok" / f"{index:02}.png" for index in range(60)]
    inspected = [tmp_path / "today" / f"{index:02}.png" for index in range(28)]
    write_images(reference + inspected[:20])
    write_images(inspected[20:], brightness=np.array([190, 0, 0]))
    return reference, inspected


@pytest.fixture
def module():
    torch.manual_seed(0)
    return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 4), nn.Dropout())


def stack_tensors(paths):
    return torch.tensor(np.stack([Image.open(path) for path in paths])).permute(0, 3, 1, 2)


def build_dataset(paths):
    return TensorDataset(stack_tensors(paths) / 255, torch.zeros(len(paths)))


IMAGE_INPUTS = {
    "directory": lambda paths: paths[0].parent,
    "strings": lambda paths: pd.Series(map(str, paths), index=range(5, 5 + len(paths))),
    "PIL": lambda paths: [Image.open(path) for path in paths],
    "records": lambda paths: [{"label": 0, "image": Image.open(path)} for path in paths],
    "array": lambda paths: np.stack([Image.open(path) for path in paths]),
    "tensor": stack_tensors,
    "dataset": build_dataset,
    "loader": lambda paths: DataLoader(build_dataset(paths), batch_size=5),
}


@pytest.mark.parametrize("name", IMAGE_INPUTS)
def test_embed_every_form_of_images_gives_equal_rows(paths, name):
    expected = stack_tensors(paths[1]).permute(0, 2, 3, 1).flatten(1)
    actual = sparker.embed(IMAGE_INPUTS[name](paths[1]), encoder="identity")
    np.testing.assert_array_equal(actual, expected)


def test_detect_preset_equals_command_and_loaded_results_score_images(run_cli, tmp_path, paths):
    run_cli("reference=ok", "inspected=today", "encoder=resnet18", "toys=99", "output=out")
    result = sparker.detect(*paths, encoder="resnet18", toys=99)
    assert result.sources["encoder"] == "resnet18 (timm/resnet18.a1_in1k)"
    assert sorted(np.argsort(-result.scores)[:8]) == list(range(20, 28))
    for loaded in map(sparker.load, (tmp_path / "out", result.save(tmp_path / "saved"))):
        assert loaded.p_value == result.p_value
        np.testing.assert_allclose(loaded.score(paths[1]), result.scores, atol=1e-3)


def test_detect_module_is_unchanged_and_scores_items_or_embeddings(tmp_path, paths, module):
    result = sparker.detect(*paths, encoder=module, toys=99)
    assert result.p_value <= 0.01
    assert module.training
    assert module[2].weight.requires_grad
    np.testing.assert_allclose(result.score(paths[1][0].parent), result.scores, atol=1e-4)

    loaded = sparker.load(result.save(tmp_path / "saved"))
    embeddings = sparker.embed(paths[1], encoder=module)
    np.testing.assert_allclose(loaded.score(embeddings), result.scores, atol=1e-4)
    with pytest.raises(InputError, match="not saved"):
        loaded.score(paths[1])


def test_score_does_not_build_a_class_that_a_saved_result_names(tmp_path, paths, module):
    path = sparker.detect(*paths, encoder=module, toys=9).save(tmp_path / "saved") / "result.json"
    metadata = json.loads(path.read_text())
    metadata["settings"]["encoder"] = {"_target_": "os.mkdir", "path": str(tmp_path / "created")}
    path.write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="not saved"):
        sparker.load(path.parent).score(paths[1])
    assert not (tmp_path / "created").exists()


def test_high_depth_images_keep_the_pixel_range_of_the_test(rng, module):
    def draw_images(count, low):
        return [
            Image.fromarray(rng.integers(low, low + 200, (8, 8), np.uint16)) for _ in range(count)
        ]

    inspected = draw_images(15, 1000) + draw_images(8, 1100)
    result = sparker.detect(draw_images(50, 1000), inspected, encoder=module, toys=19)
    np.testing.assert_allclose(result.score(inspected[-3:]), result.scores[-3:], atol=1e-4)
    with pytest.raises(InputError, match="same pixel_range"):
        sparker.embed(inspected, encoder=module)
    limits = result.settings["items"]["pixel_range"]
    embeddings = sparker.embed(inspected, encoder=module, pixel_range=limits)
    np.testing.assert_allclose(result.score(embeddings), result.scores, atol=1e-4)


def test_monitor_with_module_needs_it_again_after_load(tmp_path, paths, module):
    monitor = sparker.Monitor(paths[0], encoder=module, toys=99)
    path = monitor.save(tmp_path / "monitor.npz")
    check = sparker.Monitor.load(path, encoder=module).test(paths[1])
    assert check.p_value == monitor.test(paths[1]).p_value <= 0.01
    assert check.untested_columns["file"][3] == str(paths[1][3])
    with pytest.raises(InputError, match="not saved"):
        sparker.Monitor.load(path)
    nn.init.zeros_(module[2].bias)
    with pytest.raises(InputError, match="other weights"):
        sparker.Monitor.load(path, encoder=module)


def test_sentences_are_tested_scored_and_monitored(tmp_path, rng):
    def draw_lines(prefix, count):
        return [f"{prefix} {number}" for number in rng.permutation(5000)[:count]]

    reference = draw_lines("parcel delivered to door", 80)
    inspected = draw_lines("the disk is on fire in rack", 8) + draw_lines(
        "parcel delivered to door", 30
    )
    with pytest.raises(InputError, match="need an encoder"):
        sparker.detect(reference, inspected)
    result = sparker.detect(reference, DataLoader(inspected, 7), encoder="minilm", toys=99)
    assert sorted(np.argsort(-result.scores)[:8]) == list(range(8))
    np.testing.assert_allclose(result.score(pd.Series(inspected)), result.scores, atol=1e-3)
    path = sparker.Monitor(reference, encoder="minilm", toys=99).save(tmp_path / "monitor.npz")
    assert sparker.Monitor.load(path).test(inspected).p_value <= 0.01


@pytest.mark.parametrize(
    ("items", "encoder", "message"),
    [
        (["a"], "clipp", "encoder"),
        (["a"], [], "or a list"),
        (["a"], ["clip", "minilm"], "same kind of data"),
        (["a"], ["clip", "clip"], "clip twice"),
        (["a"], {"preset": "clip", "depth": 2}, "no setting 'depth'"),
        (torch.full((2, 3, 8, 8), -1.0), "identity", "entry 0 has float32 pixels"),
        ([Image.new("RGB", (4, 4)), None], "identity", "entry 1 is None"),
        (np.ones((9, 2)), "identity", "images or text"),
    ],
)
def test_embed_invalid_input_raises_input_error(items, encoder, message):
    with pytest.raises(InputError, match=message):
        sparker.embed(items, encoder=encoder)
