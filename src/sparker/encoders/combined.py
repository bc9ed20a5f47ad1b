"""Several encoders of the same items, which give one view or more each."""

import yaml
from torch import nn

from sparker.core.errors import InputError
from sparker.data.items import Modality
from sparker.encoders.base import Encoder, Layers, wrap_module
from sparker.encoders.cache_keys import serialize_config


class Combined(Encoder):
    """Holds the encoders by name. Each is run, and cached, as it would be on its own.

    Args:
        layers: Replaces the `layers` of every member.
        members: The encoders, or a user's modules.
    """

    def __init__(self, layers: Layers = None, **members: nn.Module) -> None:
        super().__init__()
        for name, member in members.items():
            if not isinstance(member, nn.Module) or isinstance(member, Combined):
                raise InputError(
                    f"encoder.{name} must be a single encoder. To change a setting of one, name "
                    f"it, as in encoder.{next(iter(members))}.layers=[3,-1]."
                )
        self.members = {name: wrap_module(member) for name, member in members.items()}
        self.submodules = nn.ModuleList(self.members.values())
        self.modalities = tuple(  # type: ignore[misc]
            modality
            for modality in Modality
            if all(modality in member.modalities for member in self.members.values())
        )
        if not self.modalities:
            raise InputError(
                f"The encoders {', '.join(members)} do not take the same kind of data. "
                "List encoders of images only, or of text only."
            )
        if layers is not None:
            for member in self.members.values():
                member.selected_layers = layers

    @property
    def display_name(self) -> str:
        return " + ".join(member.display_name for member in self.members.values())

    def load_model(self, modality: Modality) -> None:
        for member in self.members.values():
            member.load_model(modality)


def list_members(encoder: Encoder, encoder_config: str) -> list[tuple[str, Encoder, str]]:
    """Return the name, the encoder and the serialised config of each member.

    A single encoder is its own member, and has an empty name.
    """
    if not isinstance(encoder, Combined):
        return [("", encoder, encoder_config)]
    configs = yaml.safe_load(encoder_config) or {}
    return [
        (name, member, serialize_config(configs.get(name, {})))
        for name, member in encoder.members.items()
    ]
