"""Layers, lists of encoders and timm models, from the weights to a saved result."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import sparker
from sparker import InputError
from sparker.encoders.downloads import load_offline_first
from sparker.encoders.layers import find_blocks
from sparker.encoders.presets import read_presets


@pytest.fixture(autouse=True)
def _isolate_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / ".cache")


@pytest.fixture
def model(tmp_path):
    """A small vision transformer of timm, which is also saved in the directory `vit`."""
    import timm
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    sizes = {"img_size": 16, "patch_size": 8, "embed_dim": 6, "depth": 3, "num_heads": 1}
    overlay = {"input_size": (3, 16, 16)}
    model = timm.create_model("vit_tiny_patch16_224", pretrained_cfg_overlay=overlay, **sizes)
    save_for_hf(model, tmp_path / "vit", model_args=sizes, safe_serialization=True)
    return model.eval()


@pytest.fixture
def settings(tmp_path, model):
    return {"preset": "timm", "name": tmp_path / "vit"}


@pytest.fixture
def directories(tmp_path, write_images):
    """The last 10 of the 30 inspected images are red."""
    write_images([tmp_path / "ok" / f"{index:02}.png" for index in range(60)])
    inspected = [tmp_path / "today" / f"{index:02}.png" for index in range(30)]
    write_images(inspected[:20])
    write_images(inspected[20:], brightness=np.array([190, 0, 0]))
    return tmp_path / "ok", tmp_path / "today"


@torch.no_grad()
def test_embed_timm_layers_equal_the_intermediates_of_the_library(model, settings, rng):
    from timm.data import create_transform, resolve_model_data_config

    image = Image.fromarray(rng.integers(256, size=(20, 30, 3), dtype=np.uint8))
    pixels = create_transform(**resolve_model_data_config(model))(image)[None]
    (tokens,) = model.get_intermediate_layers(pixels, [1], return_prefix_tokens=True)
    output = model.forward_head(model.forward_features(pixels), pre_logits=True)
    expected = torch.cat([torch.cat(tokens, 1).mean(1), output], 1)
    actual = sparker.embed([image], encoder=settings | {"layers": (-1, 2)})
    np.testing.assert_allclose(actual, expected, atol=0.03)  # bfloat16, on some processors
    np.testing.assert_array_equal(sparker.embed([image], encoder=settings), actual[:, 6:])
    for layers in (0, [4], [], "all", [1.5]):
        with pytest.raises(InputError, match="integers from 1 to 3"):
            sparker.embed([image], encoder=settings | {"layers": layers})


@pytest.mark.parametrize(("name", "expected"), [("resnet18", 4), ("convnext_atto", 4)])
def test_find_blocks_convolutional_network_gives_its_stages(name, expected):
    import timm

    with torch.device("meta"):
        assert len(find_blocks(timm.create_model(name))) == expected


def test_detect_list_equals_command_and_loaded_results_score_images(
    run_cli, tmp_path, settings, directories
):
    overrides = "encoder=[identity,timm]", "encoder.timm.name=vit", "encoder.timm.layers=[1,-1]"
    printed = run_cli("reference=ok", "inspected=today", *overrides, "toys=99", "output=out")
    encoders = ["identity", settings | {"layers": [1, -1]}]
    result = sparker.detect(*directories, encoder=encoders, toys=99)
    assert sorted(result.settings["views"]) == ["identity", "timm.layer1", "timm.layer3"]
    assert f"strongest in {next(iter(result.settings['views']))}" in printed
    assert sorted(np.argsort(-result.scores)[:10]) == list(range(20, 30))
    loaded = sparker.load(tmp_path / "out")
    assert loaded.p_value == result.p_value <= 0.01
    assert loaded.settings["views"] == result.settings["views"]
    for rows in (directories[1], sparker.embed(directories[1], encoder=encoders)):
        np.testing.assert_allclose(loaded.score(rows), result.scores, atol=1e-6)

    metadata = json.loads((tmp_path / "out" / "result.json").read_text())
    metadata["settings"]["encoder"]["timm"] = {"_target_": "os.mkdir", "path": "created"}
    (tmp_path / "out" / "result.json").write_text(json.dumps(metadata))
    with pytest.raises(InputError, match="not saved"):
        sparker.load(tmp_path / "out").score(directories[1])


def test_monitor_list_with_a_module_tests_the_views_after_load(
    tmp_path, settings, directories, monkeypatch
):
    monkeypatch.setattr("sparker.inference.cached_null.MIN_REFERENCE_ROWS", 20)
    monkeypatch.setattr("sparker.inference.batch_testing.MAX_BATCH_SHARE", 1)
    encoders = [nn.AdaptiveAvgPool2d(1), settings]
    path = sparker.Monitor(directories[0], encoder=encoders, toys=99).save(tmp_path / "m.npz")
    check = sparker.Monitor.load(path, encoder=encoders).test(directories[1])
    result = sparker.detect(*directories, encoder=encoders, toys=99)
    assert check.p_value == result.p_value <= 0.01
    assert check.statistics[0] == pytest.approx(result.statistics[0])
    assert sorted(check.settings["views"]) == ["AdaptiveAvgPool2d", "timm"]
    with pytest.raises(InputError, match="not saved"):
        sparker.Monitor.load(path)


def test_read_presets_equal_the_configs_that_hydra_composes():
    import hydra
    from omegaconf import OmegaConf

    from sparker.core.paths import CONFIG_DIRECTORY

    with hydra.initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        for name in ("image_views", "text_views"):
            composed = hydra.compose(f"encoder/{name}").encoder
            assert read_presets()[name] == OmegaConf.to_container(composed)


def test_load_offline_first_only_a_missing_file_enables_the_network(monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)

    def load_model(is_cached):
        if constants.is_offline_mode() and not is_cached:
            raise RuntimeError("no weights")
        return constants.is_offline_mode()

    assert load_offline_first(load_model, True) is True
    assert load_offline_first(load_model, False) is False
