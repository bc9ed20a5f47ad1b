"""The dataclasses that define every default, for both the Python API and the command."""

from sparker.core.config.checks import validate_choice, validate_integer, validate_positive
from sparker.core.config.models import AnnealingConfig, MixtureConfig, StatisticConfig
from sparker.core.config.settings import EmbeddingSettings, Settings, TrainerSettings

__all__ = [
    "AnnealingConfig",
    "EmbeddingSettings",
    "MixtureConfig",
    "Settings",
    "StatisticConfig",
    "TrainerSettings",
    "validate_choice",
    "validate_integer",
    "validate_positive",
]
