"""``encoder=[clip,dinov2]``: Hydra would merge the options of such a list into one node."""

import re

from hydra.core.config_store import ConfigStore

COMBINED_TARGET = "sparker.encoders.combined.Combined"
LIST_PATTERN = re.compile(r"\[\s*[\w-]+\s*(,\s*[\w-]+\s*)*\]")
JOINED_PATTERN = re.compile(r"[\w-]+(\+[\w-]+)+")


def register_encoder_lists(argument: str) -> str:
    """Replace each list of encoders by one option of the group `encoder`, and register that.

    >>> register_encoder_lists("encoder=[clip, dinov2],[clip],mbert")
    'encoder=clip+dinov2,clip,mbert'
    """
    key, _, value = argument.partition("=")
    if key != "encoder":
        return argument
    value = LIST_PATTERN.sub(_join_names, value)
    for match in JOINED_PATTERN.finditer(value):  # also as a user copies it from a sweep's table
        names = match[0].split("+")
        node = {
            "defaults": [*(f"{name}@{name}" for name in names), "_self_"],
            "_target_": COMBINED_TARGET,
            "layers": None,
        }
        ConfigStore.instance().store(match[0], node, group="encoder")
    return f"encoder={value}"


def _join_names(match: re.Match[str]) -> str:
    return "+".join(dict.fromkeys(name.strip() for name in match[0][1:-1].split(",")))
