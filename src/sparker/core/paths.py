"""The location of the packaged config files."""

from pathlib import Path

CONFIG_DIRECTORY = Path(__file__).parents[1] / "conf"
if not CONFIG_DIRECTORY.is_dir():  # a checkout has conf and experiments at its root
    CONFIG_DIRECTORY = Path(__file__).parents[3] / "conf"
