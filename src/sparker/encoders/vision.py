"""Image backbones of torchvision, timm and open_clip."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from scipy.special import softmax
from torch import Tensor, nn

from sparker.data.io.decoding import decode_image
from sparker.data.io.files import convert_read_errors
from sparker.data.items import Item, Modality
from sparker.encoders.base import Encoder, Layers
from sparker.encoders.downloads import convert_download_errors, load_offline_first, load_or_download
from sparker.encoders.weights import load_weights

MIN_CLASS_PROBABILITY = 0.5


class Preprocessing(NamedTuple):
    """A backbone's resize and crop of a PIL image, and its normalisation of pixels in [0, 1]."""

    resize: Callable[[Any], Any]
    mean: Sequence[float] | Tensor
    std: Sequence[float] | Tensor

    @classmethod
    def from_transform(cls, transform: Any) -> "Preprocessing":
        """Split a `Compose` whose last two steps are tensor conversion and `Normalize`."""
        from torchvision.transforms import Compose

        *image_steps, _, normalize = transform.transforms
        return cls(Compose(image_steps), normalize.mean, normalize.std)

    @classmethod
    def from_timm_model(cls, model: nn.Module) -> "Preprocessing":
        """Return the preprocessing that a timm model's weights were evaluated with."""
        from timm.data import create_transform, resolve_model_data_config

        return cls.from_transform(create_transform(**resolve_model_data_config(model)))


class ImageEncoder(Encoder):
    """Resizes each image in a worker thread, and normalises each batch on the device."""

    modalities = (Modality.IMAGES,)
    supports_bfloat16 = True
    mean: Tensor
    std: Tensor

    def set_backbone(self, backbone: nn.Module, preprocessing: Preprocessing) -> None:
        """Store the network and its preprocessing."""
        self.backbone = backbone
        self.resize = preprocessing.resize
        self.serialized_settings = " ".join(str(preprocessing.resize).split())
        self.register_buffer("mean", 255 * torch.as_tensor(preprocessing.mean)[:, None, None])
        self.register_buffer("std", 255 * torch.as_tensor(preprocessing.std)[:, None, None])

    def get_network(self) -> nn.Module:
        return self.backbone

    def prepare_item(self, item: Item) -> np.ndarray:
        return np.asarray(self.resize(decode_image(item)))

    def forward(self, pixels_BHWC: Tensor) -> Tensor:
        pixels_BCHW = pixels_BHWC.permute(0, 3, 1, 2).float()
        return self.backbone(pixels_BCHW.sub_(self.mean).div_(self.std))


class TorchVision(ImageEncoder):
    """An ImageNet classifier without its last linear layer.

    Args:
        architecture: A name in ``torchvision.models``.
        weights: torchvision's name for them, such as ``DEFAULT``; a timm repository on the
            Hugging Face Hub, or a directory with its config.json and model.safetensors; or a
            checkpoint file, which gets the preprocessing of ``DEFAULT``.
        layers: The stages or blocks to test, from 1.
    """

    libraries = ("torchvision", "timm")

    def __init__(self, architecture: str, weights: str, layers: Layers = None) -> None:
        super().__init__()
        self.selected_layers = layers
        self.architecture = architecture
        self.weights = str(weights)
        self._classifier: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def display_name(self) -> str:
        return f"{self.architecture} ({self.weights})"

    def load_model(self, modality: Modality) -> None:
        from torchvision import models

        local_path = Path(self.weights).expanduser()
        with convert_download_errors(f"{self.architecture} ({self.weights})"):
            presets = models.get_model_weights(self.architecture)
            self._class_names = presets["DEFAULT"].meta["categories"]
            if self.weights in presets.__members__:
                backbone = models.get_model(self.architecture, weights=self.weights)
                preprocessing = _convert_preset(presets[self.weights].transforms())
                self._store_classifier(backbone.state_dict(), _find_head(backbone))
                _remove_head(backbone)
            elif local_path.is_file():
                backbone = models.get_model(self.architecture)
                preprocessing = _convert_preset(presets["DEFAULT"].transforms())
                _load_headless_weights(backbone, local_path)
            else:
                backbone, preprocessing = self._load_timm_model()
        self.set_backbone(backbone.to(memory_format=torch.channels_last), preprocessing)

    def predict_class_names(self, embeddings: np.ndarray) -> list[str]:
        """Return the ImageNet class of each embedding, or "" if its probability is low."""
        if self._classifier is None:
            return []
        weight, bias = self._classifier
        probabilities = softmax(embeddings @ weight.T + bias, axis=1)
        return [
            self._class_names[row.argmax()] if row.max() >= MIN_CLASS_PROBABILITY else ""
            for row in probabilities
        ]

    def _load_timm_model(self) -> tuple[Any, Preprocessing]:
        # With pretrained=True, timm would query the Hub on every run.
        config = json.loads(self._resolve_file("config.json").read_text())
        weights_path = self._resolve_file("model.safetensors")

        import timm

        backbone = timm.create_model(self.architecture, pretrained_cfg=config["pretrained_cfg"])
        if "in1k" in self.weights:
            with convert_read_errors(str(weights_path), SafetensorError):
                self._store_classifier(load_file(weights_path), _find_head(backbone))
        _load_headless_weights(backbone, weights_path)
        return backbone, Preprocessing.from_timm_model(backbone)

    def _resolve_file(self, file_name: str) -> Path:
        """Return the local path of a file of the timm repository, after a download if needed."""
        from huggingface_hub import hf_hub_download

        directory = Path(self.weights).expanduser()
        if directory.is_dir():
            return directory / file_name
        return Path(load_or_download(hf_hub_download, self.weights, file_name))

    def _store_classifier(self, state_dict: Mapping[str, Tensor], head_name: str | None) -> None:
        """Keep the head's parameters for `predict_class_names`, if it has ImageNet's classes."""
        weight, bias = state_dict.get(f"{head_name}.weight"), state_dict.get(f"{head_name}.bias")
        if weight is not None and bias is not None and len(bias) == len(self._class_names):
            self._classifier = weight.numpy(), bias.numpy()


def _convert_preset(preset: Any) -> Preprocessing:
    """Return the steps of a torchvision `ImageClassification` preset."""
    from torchvision.transforms import CenterCrop, Compose, Resize

    steps = [Resize(preset.resize_size, preset.interpolation), CenterCrop(preset.crop_size)]
    return Preprocessing(Compose(steps), preset.mean, preset.std)


def _find_head(backbone: nn.Module) -> str | None:
    """Return the name of the last linear layer, or None if there is none."""
    names = [name for name, layer in backbone.named_modules() if isinstance(layer, nn.Linear)]
    return names[-1] if names else None


def _remove_head(backbone: nn.Module) -> str | None:
    """Replace the last linear layer by the identity, and return its name."""
    if head_name := _find_head(backbone):
        backbone.set_submodule(head_name, nn.Identity())
    return head_name


def _load_headless_weights(backbone: nn.Module, path: Path) -> None:
    """Remove the head and load all other weights, so the file's head may have any shape."""
    head_name = _remove_head(backbone)
    load_weights(backbone, path, ignored_prefixes=(f"{head_name}.",) if head_name else ())


class Timm(ImageEncoder):
    """A pretrained model of timm, without its classifier.

    Args:
        name: timm's name, such as ``convnext_tiny.fb_in22k``, a repository on the Hugging Face
            Hub, or a directory with a config.json and weights.
        layers: The stages or blocks to test, from 1.
    """

    libraries = ("torchvision", "timm")

    def __init__(self, name: str, layers: Layers = None) -> None:
        super().__init__()
        self.name, self.selected_layers = str(name), layers

    @property
    def display_name(self) -> str:
        return self.name

    def load_model(self, modality: Modality) -> None:
        import timm

        source = self.name
        if (directory := Path(source).expanduser()).is_dir():
            source = f"local-dir:{directory}"
        elif "/" in source and ":" not in source:
            source = f"hf-hub:{source}"
        with convert_download_errors(self.name):
            backbone = load_offline_first(timm.create_model, source, pretrained=True, num_classes=0)
        self.set_backbone(backbone, Preprocessing.from_timm_model(backbone))


class OpenClip(ImageEncoder):
    """The image tower of a CLIP model. `architecture` and `weights` are open_clip's names."""

    libraries = ("torchvision", "open_clip_torch", "timm")

    def __init__(
        self, architecture: str, weights: str | None = None, layers: Layers = None
    ) -> None:
        super().__init__()
        self.selected_layers = layers
        self.architecture = architecture
        self.weights = weights

    @property
    def display_name(self) -> str:
        return f"{self.architecture} ({self.weights})" if self.weights else self.architecture

    def load_model(self, modality: Modality) -> None:
        import open_clip

        with convert_download_errors(self.architecture):
            model, transform = load_offline_first(
                open_clip.create_model_from_pretrained, self.architecture, self.weights
            )
        self.set_backbone(model.visual, Preprocessing.from_transform(transform))
        self.serialized_settings = str(model.visual.preprocess_cfg)
