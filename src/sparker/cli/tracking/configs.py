"""The key `logger`: one logger's config, or several by name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sparker.cli.config import CSV_LOGGER_TARGET

UNNAMED_KEYS = ("output", "overwrite", "logger", "embedding.cache", "datasets", "hydra")
"""The overrides that a run's name omits."""
MAX_NAME_LENGTH = 128


def list_logger_configs(node: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return each logger's config, by the dotted key under which it stands."""
    if not node:
        return {}
    if "_target_" in node or not all(isinstance(child, Mapping) for child in node.values()):
        return {"logger": node}
    return {f"logger.{name}": child for name, child in node.items()}


def expand_logger_list(argument: str) -> list[str]:
    """Rewrite a list of loggers, which Hydra would merge into one node.

    >>> expand_logger_list("logger=[csv,wandb]")
    ['logger=none', '+logger@logger.csv=csv', '+logger@logger.wandb=wandb']
    """
    key, _, value = argument.partition("=")
    names = [name.strip() for name in value[1:-1].split(",")]
    is_list = value.startswith("[") and value.endswith("]")
    if (
        key != "logger"
        or not is_list
        or not all(name.replace("-", "_").isidentifier() for name in names)
    ):
        return [argument]
    return ["logger=none", *(f"+logger@logger.{name}={name}" for name in dict.fromkeys(names))]


def format_run_name(overrides: list[str]) -> str:
    """Name a run by its overrides.

    >>> format_run_name(["model.kernels=2", "output=out", "+logger@logger.csv=csv", "seed=1"])
    'model.kernels=2 seed=1'
    """
    named = [
        override for override in overrides if not override.lstrip("+~").startswith(UNNAMED_KEYS)
    ]
    return " ".join(named)[-MAX_NAME_LENGTH:] or "sparker"


def fill_logger_configs(
    node: Mapping[str, Any] | None,
    directory: Path,
    shared_directory: Path,
    run_name: str,
    sweep_name: str | None,
) -> dict[str, dict[str, Any]]:
    """Set the keys that a config has as null. MLflow's store is in `shared_directory`."""
    root = shared_directory.absolute()
    defaults = {
        "save_dir": str(directory),
        "name": run_name,
        "run_name": run_name,
        "group": sweep_name,
        "tags": {"sweep": sweep_name} if sweep_name else {},
        "tracking_uri": f"sqlite:///{root / 'mlflow' / 'mlflow.db'}",
    }
    filled = {}
    for key, config in list_logger_configs(node).items():
        filled[key] = {
            name: defaults.get(name) if value is None else value for name, value in config.items()
        }
        if "tracking_uri" in config and config["tracking_uri"] is None:
            filled[key].setdefault("artifact_location", (root / "mlflow" / "artifacts").as_uri())
    return filled


def drop_csv_loggers(node: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return the other loggers by name. A sweep's table is a CSV file in any case."""
    return {
        key.rpartition(".")[2]: config
        for key, config in list_logger_configs(node).items()
        if config.get("_target_") != CSV_LOGGER_TARGET
    }
