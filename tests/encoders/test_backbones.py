"""Compare each backbone with a direct call of its library, and load checkpoints."""

import socket

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file, save_file

from sparker import InputError
from sparker.core.config import EmbeddingSettings
from sparker.data.items import Item, Modality
from sparker.encoders import downloads
from sparker.encoders.downloads import load_or_download
from sparker.encoders.embedder import Embedder
from sparker.encoders.huggingface import ImageModel, TextModel
from sparker.encoders.vision import OpenClip, TorchVision
from sparker.encoders.weights import load_weights

RESNET_REPOSITORY = "timm/resnet18.a1_in1k"


@pytest.fixture
def pixels(rng):
    return rng.integers(256, size=(50, 70, 3), dtype=np.uint8)


@pytest.fixture
def disable_network(monkeypatch):
    def patch_sockets():
        for name in ("connect", "send", "sendall"):
            monkeypatch.setattr(socket.socket, name, lambda *_: pytest.fail("network access"))

    return patch_sockets


@pytest.fixture
def embed(tmp_path):
    def embed_contents(encoder, *contents):
        encoder.load_model(Modality.TEXT if isinstance(contents[0], str) else Modality.IMAGES)
        settings = EmbeddingSettings(str(tmp_path), "32")
        embedder = Embedder(encoder, "", settings, torch.device("cpu"))
        items = [Item(content, {}) for content in contents]
        return np.stack([embedding for _, embedding in embedder(items, len(items))])

    return embed_contents


@pytest.fixture
def resnet_weights_path():
    return load_or_download(hf_hub_download, RESNET_REPOSITORY, "model.safetensors")


@torch.no_grad()
def test_torchvision_downloaded_timm_weights_match_reference_offline(
    embed, pixels, resnet_weights_path, disable_network
):
    from torchvision.models import ResNet18_Weights, resnet18

    model = resnet18().eval()
    model.load_state_dict(load_file(resnet_weights_path))
    classifier, model.fc = model.fc, torch.nn.Identity()
    preset = ResNet18_Weights.DEFAULT
    transform = preset.transforms(resize_size=235, interpolation=Image.Resampling.BICUBIC)
    expected = model(transform(Image.fromarray(pixels))[None])

    load_or_download(hf_hub_download, RESNET_REPOSITORY, "config.json")
    disable_network()
    encoder = TorchVision("resnet18", RESNET_REPOSITORY)
    actual = embed(encoder, pixels)
    np.testing.assert_allclose(actual, expected, atol=1e-3)
    assert classifier(expected).softmax(1).max() < 0.5
    assert encoder.predict_class_names(actual) == [""]
    typical_embedding = 10 * classifier.weight[[30]].detach().numpy()
    assert encoder.predict_class_names(typical_embedding) == ["bullfrog"]


def test_torchvision_weights_of_other_architecture_raises_input_error():
    with pytest.raises(InputError, match="does not match the encoder"):
        TorchVision("resnet34", RESNET_REPOSITORY).load_model(Modality.IMAGES)


@torch.no_grad()
def test_torchvision_checkpoint_with_custom_head_uses_default_preset(embed, pixels, tmp_path):
    from torchvision.models import ShuffleNet_V2_X0_5_Weights, shufflenet_v2_x0_5

    model = shufflenet_v2_x0_5(num_classes=3).eval()
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    model.fc = torch.nn.Identity()
    transform = ShuffleNet_V2_X0_5_Weights.DEFAULT.transforms()
    expected = model(transform(Image.fromarray(pixels))[None])
    encoder = TorchVision("shufflenet_v2_x0_5", tmp_path / "weights.pt")
    actual = embed(encoder, pixels)
    np.testing.assert_allclose(actual, expected, atol=1e-5 * float(expected.max()))
    assert encoder.predict_class_names(actual) == []


@torch.no_grad()
def test_open_clip_local_weights_match_library(embed, pixels, tmp_path):
    import open_clip

    model, _, transform = open_clip.create_model_and_transforms("ViT-S-32-alt")
    torch.save(model.state_dict(), tmp_path / "clip.pt")
    expected = model.eval().encode_image(transform(Image.fromarray(pixels))[None])
    actual = embed(OpenClip("ViT-S-32-alt", str(tmp_path / "clip.pt")), pixels)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@torch.no_grad()
def test_image_model_local_directory_matches_library_and_rejects_missing_weights(
    embed, pixels, tmp_path
):
    import transformers

    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.ViTModel(transformers.ViTConfig(**sizes), add_pooling_layer=False).eval()
    processor = transformers.ViTImageProcessor()
    directory = str(tmp_path / "vit")
    model.save_pretrained(directory)
    processor.save_pretrained(directory)
    inputs = processor(Image.fromarray(pixels), return_tensors="pt")
    expected = model(**inputs).last_hidden_state[:, 0]
    np.testing.assert_allclose(embed(ImageModel(directory, "first"), pixels), expected, atol=1e-4)
    with pytest.raises(InputError, match="does not take lines of text"):
        embed(TextModel(directory, "mean"), "a line")
    transformers.ViTConfig(**sizes | {"num_hidden_layers": 2}).save_pretrained(directory)
    with pytest.raises(InputError, match="has no weights for"):
        embed(ImageModel(directory, "first"), pixels)


def test_text_model_padded_line_matches_unpadded_offline(embed, disable_network):
    encoder = TextModel("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", "mean")
    encoder.load_model(Modality.TEXT)
    disable_network()
    short_line, long_line = "una selva oscura", "molto lungo " * 600
    padded = embed(encoder, short_line, long_line)[0]
    unpadded = encoder(encoder.collate_items([short_line]))[0]
    np.testing.assert_allclose(padded, unpadded, atol=1e-4)
    assert encoder.collate_items([long_line])["input_ids"].shape == (1, 128)


@pytest.mark.parametrize("name", ["a.pt", "old.pt", "a.safetensors"])
def test_load_weights_truncated_checkpoint_names_file(tmp_path, name):
    module, path = torch.nn.Linear(2, 2), tmp_path / name
    if name.endswith(".pt"):
        torch.save(module.state_dict(), path, _use_new_zipfile_serialization=name == "a.pt")
    else:
        save_file(module.state_dict(), path)
    content = path.read_bytes()
    for size in range(0, len(content) - 1, 9):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=f"{name} cannot be read"):
            load_weights(module, path)


def test_load_weights_lightning_checkpoint_strips_prefix(tmp_path):
    source, target = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    state_dict = {f"encoder.{key}": value for key, value in source.state_dict().items()}
    state_dict["head.bias"] = torch.ones(1)
    torch.save({"state_dict": state_dict, "epoch": 3}, tmp_path / "a.ckpt")
    load_weights(target, tmp_path / "a.ckpt")
    assert torch.equal(target.weight, source.weight)


def test_load_weights_pickled_module_is_rejected(tmp_path):
    torch.save(torch.nn.Linear(2, 2), tmp_path / "module.pt")
    with pytest.raises(InputError, match=r"module\.pt cannot be read"):
        load_weights(torch.nn.Linear(2, 2), tmp_path / "module.pt")


def test_download_timeout_of_decades_is_limited(monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    with downloads.convert_download_errors("model"):
        assert constants.HF_HUB_ETAG_TIMEOUT == downloads.MAX_TIMEOUT_SECONDS
