"""Embeddings from several layers of a backbone, in one forward pass.

Array shapes in names: B items, T tokens.
"""

import re
from contextlib import ExitStack
from functools import partial
from typing import Any

from torch import Tensor, nn

from sparker.core.errors import InputError
from sparker.encoders.base import Encoder, Layers

RESNET_STAGE_PATTERN = re.compile(r"layer\d")


def find_blocks(network: nn.Module) -> list[nn.Module]:
    """Return the stages of a ResNet, or else the sequence of modules with the most parameters."""
    children = network.named_children()
    if stages := [child for name, child in children if RESNET_STAGE_PATTERN.fullmatch(name)]:
        return stages
    sequences = [
        module for module in network.modules() if isinstance(module, nn.ModuleList | nn.Sequential)
    ]
    return list(max(sequences, key=_count_parameters, default=nn.ModuleList()))


def _count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def resolve_layers(layers: Layers, block_count: int, encoder_name: str) -> list[int]:
    """Return the distinct layer numbers, from 1 and ascending. Negative ones count from the end.

    >>> resolve_layers([-1, 3, 12], 12, "clip")
    [3, 12]
    """
    if block_count < 2:
        raise InputError(f"The encoder {encoder_name} has no layers to select. Drop layers.")
    numbers: list[Any] = list(layers) if isinstance(layers, list | tuple | range) else [layers]
    if not numbers or not all(type(n) is int and 1 <= abs(n) <= block_count for n in numbers):
        raise InputError(
            f"encoder.layers must be integers from 1 to {block_count}, or from -{block_count} to "
            f"-1, for {encoder_name}, got {layers!r:.60}."
        )
    return sorted({number if number > 0 else block_count + 1 + number for number in numbers})


class LayerReader:
    """Runs an encoder whose weights are loaded, and returns the embedding of each selected layer.

    The last layer stands for the encoder's usual output, with its own pooling and projection. The
    output of any other layer is averaged over its tokens or positions.
    """

    def __init__(self, encoder: Encoder) -> None:
        self.encoder = encoder
        self.layers: list[int] = []
        """The selected layer numbers. Empty if `encoder.layers` is not set."""
        self.inner_blocks: list[nn.Module] = []
        if (layers := encoder.selected_layers) is not None:
            network = encoder.get_network()
            blocks = [] if network is None else find_blocks(network)
            self.layers = resolve_layers(layers, len(blocks), encoder.display_name)
            self.inner_blocks = [blocks[layer - 1] for layer in self.layers if layer < len(blocks)]

    @property
    def has_usual_output(self) -> bool:
        """Whether the last of the embeddings is the encoder's usual output."""
        return not self.layers or len(self.inner_blocks) < len(self.layers)

    def embed_batch(self, batch: Any) -> dict[str, Tensor]:
        """Return each selected layer's output by name. Without a selection, the name is empty."""
        mask_BT = batch.get("attention_mask") if isinstance(batch, dict) else None
        averages: dict[int, Tensor] = {}

        def store_average(index: int, _block: nn.Module, _inputs: Any, output: Any) -> None:
            hidden = output[0] if isinstance(output, tuple) else output
            averages[index] = average_positions(hidden.float(), mask_BT)

        with ExitStack() as hooks:
            for index, block in enumerate(self.inner_blocks):
                hooks.enter_context(block.register_forward_hook(partial(store_average, index)))
            output = self.encoder(batch)
        if len(averages) < len(self.inner_blocks):
            raise InputError(
                f"The encoder {self.encoder.display_name} does not run its layers "
                f"{self.layers} as modules. Drop layers."
            )
        outputs = [averages.get(index, output) for index in range(len(self.layers))]
        names = [f"layer{layer}" for layer in self.layers]
        return dict(zip(names, outputs, strict=True)) or {"": output}


def average_positions(hidden: Tensor, mask_BT: Tensor | None) -> Tensor:
    """Average over the tokens that are not padding, or over the positions of a feature map."""
    if hidden.ndim == 4:
        is_channels_last = hidden.shape[1] == hidden.shape[2] != hidden.shape[3]
        return hidden.mean((1, 2) if is_channels_last else (2, 3))
    if hidden.ndim != 3:
        return hidden
    if mask_BT is None:
        return hidden.mean(1)
    # Some models append their own padding.
    masked = hidden[:, : mask_BT.shape[1]] * mask_BT[..., None]
    return masked.sum(1) / mask_BT.sum(1, keepdim=True).clamp(min=1)
