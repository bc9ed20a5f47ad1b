"""The statistics that `model=` can select. A built-in one is imported on first use."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, NamedTuple, TypeVar

from sparker.core.config import MixtureConfig, StatisticConfig, validate_choice
from sparker.core.config import models as configs
from sparker.core.errors import InputError, format_names
from sparker.models.statistic import Statistic

StatisticClass = TypeVar("StatisticClass", bound=type[Statistic])


class RegistryEntry(NamedTuple):
    """A statistic's config class, and its class or, if it is built in, its import path."""

    config_class: type[StatisticConfig]
    statistic_class: type[Statistic] | str


REGISTRY: dict[str, RegistryEntry] = {
    config_class.name: RegistryEntry(config_class, f"sparker.models.{path}")
    for config_class, path in (
        (configs.MixtureConfig, "scan.statistic:MixtureStatistic"),
        (configs.AnnealingConfig, "ensemble.annealing:AnnealedStatistic"),
        (configs.EnergyConfig, "baselines.kernels:Energy"),
        (configs.MmdConfig, "baselines.kernels:Mmd"),
        (configs.NystromConfig, "baselines.kernels:Nystrom"),
        (configs.NplmConfig, "baselines.nplm:Nplm"),
        (configs.ClassifierConfig, "baselines.classifier:Classifier"),
        (configs.BoostedTreesConfig, "baselines.tables:BoostedTrees"),
        (configs.PerColumnConfig, "baselines.tables:PerColumn"),
        (configs.KnnTestConfig, "baselines.neighbours:KnnTest"),
        (configs.KnnDistanceConfig, "baselines.neighbours:KnnDistance"),
        (configs.SomErrorConfig, "baselines.som:SomError"),
        (configs.SomCountsConfig, "baselines.som:SomCounts"),
        (configs.EcodConfig, "baselines.outliers:Ecod"),
        (configs.IsolationForestConfig, "baselines.outliers:IsolationForest"),
    )
}


def register_statistic(
    config_class: type[StatisticConfig],
) -> Callable[[StatisticClass], StatisticClass]:
    """Return a class decorator that makes a `Statistic` available as `model=<config name>`.

    Registering a name again replaces the earlier class, unless that is built in.
    """
    name = getattr(config_class, "name", None)
    if not isinstance(name, str) or "__dataclass_fields__" not in vars(config_class):
        raise InputError(
            "register_statistic needs a @dataclass subclass of StatisticConfig whose field "
            f"name has a default, got {config_class!r}."
        )
    if name in REGISTRY and isinstance(REGISTRY[name].statistic_class, str):
        raise InputError(f"model={name} is built in. Give {config_class.__name__} another name.")

    def register_class(statistic_class: StatisticClass) -> StatisticClass:
        REGISTRY[name] = RegistryEntry(config_class, statistic_class)
        return statistic_class

    return register_class


def get_config_classes() -> dict[str, type[StatisticConfig]]:
    """Return the config class of each registered name."""
    return {name: entry.config_class for name, entry in REGISTRY.items()}


def load_statistic_class(name: str) -> type[Statistic]:
    """Return the class that is registered under `name`."""
    validate_choice("model", name, REGISTRY)
    entry = REGISTRY[name].statistic_class
    return pkgutil.resolve_name(entry) if isinstance(entry, str) else entry


def parse_statistic_config(model: str | Mapping[str, Any] | StatisticConfig) -> StatisticConfig:
    """Return the config for a registered name, or for a mapping of `name` and other fields."""
    if isinstance(model, StatisticConfig):
        return model
    values = dict(model) if isinstance(model, Mapping) else {"name": model}
    validate_choice("model", values.setdefault("name", MixtureConfig.name), REGISTRY)
    config_class = REGISTRY[values["name"]].config_class
    field_names = [field.name for field in fields(config_class)]
    if unknown_names := [str(key) for key in values if key not in field_names]:
        raise InputError(
            f"model={values['name']} has no setting {format_names(unknown_names)}: "
            f"use {', '.join(field_names)}."
        )
    return config_class(**values)
