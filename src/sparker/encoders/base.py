"""The encoder interface, the identity encoder, and the adapter for a user's module."""

from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torch.utils.data import default_collate

from sparker.core.errors import InputError, summarise_error
from sparker.data.io.decoding import decode_image
from sparker.data.items import Item, Modality
from sparker.data.tabular.table import MAX_COLUMNS

CUSTOM_IMAGE_SIZE = (224, 224)

Layers = int | Sequence[int] | None
"""The value of `encoder.layers`: see `sparker.encoders.layers`."""


class Encoder(nn.Module):
    """Maps items to embeddings. The constructor only stores its arguments; `load_model` loads.

    An encoder is never fitted on the tested samples, and each embedding depends only on its item.
    """

    modalities: ClassVar[Collection[Modality]]
    libraries: ClassVar[tuple[str, ...]] = ()
    """The distributions whose version can change the embeddings."""
    supports_bfloat16: ClassVar[bool] = False
    """Whether bfloat16 is known not to change the outcome of a test."""
    batch_size = 16
    serialized_settings = ""
    """What determines the embeddings besides the weights, config and code, for the cache key."""
    selected_layers: Layers = None
    """The layers whose outputs are tested, each as one view. None is the usual output alone."""
    weights_digest: bytes | None = None
    """The result of `hash_weights`, if the weights are known not to change."""

    @property
    def display_name(self) -> str:
        """The encoder's name in results and messages."""
        return type(self).__name__

    def load_model(self, modality: Modality) -> None:
        """Load the weights and the preprocessing for items of `modality`."""
        self.modality = modality

    def get_network(self) -> nn.Module | None:
        """Return the loaded network in which `layers` are counted, or None if there is none."""
        return None

    def prepare_item(self, item: Item) -> Any:
        """Decode and preprocess one item. This runs in worker threads, concurrently."""
        return item.content

    def collate_items(self, prepared_items: list[Any]) -> Any:
        """Combine the outputs of `prepare_item` into the input of `forward`."""
        return torch.from_numpy(np.stack(prepared_items))

    def predict_class_names(self, embeddings: np.ndarray) -> list[str]:
        """Return a class name for each embedding ("" if uncertain), or [] without a classifier."""
        return []


class Identity(Encoder):
    """Flattens numeric items: rows of a table, strain, or the pixels of small images."""

    modalities = (Modality.ROWS, Modality.STRAIN, Modality.IMAGES)
    batch_size = 1024
    item_shape: tuple[int, ...] | None = None

    def prepare_item(self, item: Item) -> np.ndarray:
        is_image = self.modality == Modality.IMAGES
        values = np.asarray(decode_image(item) if is_image else item.content)
        self.item_shape = self.item_shape or values.shape
        if values.size > MAX_COLUMNS or values.shape != self.item_shape:
            raise InputError(
                f"{item.name} has shape {values.shape}, and without an encoder all images need "
                f"the same shape, of at most {MAX_COLUMNS:,} values. Add encoder=clip."
            )
        return values

    def forward(self, batch: Tensor) -> Tensor:
        return batch.flatten(1)


class CustomEncoder(Encoder):
    """Adapts a user's `torch.nn.Module`.

    The module receives a list of strings, or a float32 tensor: rows, strain, zero-padded jets, or
    RGB images in [0, 1], cropped to 224 x 224. If it has a method ``preprocess``, that receives
    each item (a PIL image, a string or an array), and the module receives a batch of the results.
    If it sets ``takes_text = True``, the user's files are read as lines of text.
    """

    modalities = tuple(Modality)
    batch_size = 64

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module
        if getattr(module, "takes_text", False):
            self.modalities = (Modality.TEXT,)  # type: ignore[misc]

    @property
    def display_name(self) -> str:
        return type(self.module).__name__

    def prepare_item(self, item: Item) -> Any:
        content = decode_image(item) if self.modality == Modality.IMAGES else item.content
        if preprocess := getattr(self.module, "preprocess", None):
            return preprocess(content)
        if isinstance(content, Image.Image):
            pixels_HWC = np.asarray(ImageOps.fit(content, CUSTOM_IMAGE_SIZE), np.float32)
            return torch.from_numpy(pixels_HWC.transpose(2, 0, 1) / 255)
        if isinstance(content, str):
            return content
        return torch.from_numpy(np.array(content, np.float32))

    def collate_items(self, prepared_items: list[Any]) -> Any:
        if self.modality == Modality.JETS and isinstance(prepared_items[0], Tensor):
            return nn.utils.rnn.pad_sequence(prepared_items, batch_first=True)
        return default_collate(prepared_items)

    def forward(self, batch: Any) -> Tensor:
        try:
            output = self.module(batch)
        except (RuntimeError, TypeError, ValueError, AttributeError) as error:
            raise InputError(
                f"The encoder {self.display_name} failed on these {self.modality} "
                f"({summarise_error(error)}). Give it a method preprocess, or choose another."
            ) from error
        if not isinstance(output, Tensor):
            raise InputError(
                f"The encoder {self.display_name} must return a tensor, "
                f"got a {type(output).__name__}."
            )
        return output


def wrap_module(module: Any) -> Encoder:
    """Return an encoder unchanged, and adapt any other module."""
    if not isinstance(module, nn.Module):
        raise InputError(f"The encoder must be a torch.nn.Module, got a {type(module).__name__}.")
    return module if isinstance(module, Encoder) else CustomEncoder(module)
