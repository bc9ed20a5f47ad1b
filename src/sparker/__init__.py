"""A two-sample anomaly test: a calibrated p-value, a score for each row, and localisation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparker.api.detection import detect, embed, load
from sparker.api.monitor import Check, Monitor
from sparker.api.result import Result
from sparker.core.config import StatisticConfig
from sparker.core.errors import InputError
from sparker.models.components import Component
from sparker.models.registry import register_statistic
from sparker.models.statistic import Statistic

if TYPE_CHECKING:
    from sparker.api.signal_studies import estimate_sensitivity, estimate_upper_limit
    from sparker.cli.composition import build_datamodule
    from sparker.data.module import ArrayDataModule
    from sparker.models.baselines.base import BaselineStatistic
    from sparker.models.ensemble.module import KernelEnsembleModule

_LAZY_MODULES = {
    "ArrayDataModule": "sparker.data.module",
    "BaselineStatistic": "sparker.models.baselines.base",
    "KernelEnsembleModule": "sparker.models.ensemble.module",
    "build_datamodule": "sparker.cli.composition",
    "estimate_sensitivity": "sparker.api.signal_studies",
    "estimate_upper_limit": "sparker.api.signal_studies",
}
__all__ = [
    "ArrayDataModule",
    "BaselineStatistic",
    "Check",
    "Component",
    "InputError",
    "KernelEnsembleModule",
    "Monitor",
    "Result",
    "Statistic",
    "StatisticConfig",
    "build_datamodule",
    "detect",
    "embed",
    "estimate_sensitivity",
    "estimate_upper_limit",
    "load",
    "register_statistic",
]


def __getattr__(name: str) -> Any:
    """Import a name that needs SciPy, torch, Lightning or Hydra on first use."""
    if name in _LAZY_MODULES:
        return getattr(import_module(_LAZY_MODULES[name]), name)
    raise AttributeError(f"module 'sparker' has no attribute {name!r}")
