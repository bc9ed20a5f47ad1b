"""The structured config of the command, and its registration with Hydra."""

from dataclasses import dataclass, field, fields
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import MISSING, DictConfig, OmegaConf

from sparker.core.config import EmbeddingSettings, Settings, StatisticConfig
from sparker.core.config.tasks import TASKS, TableSettings, Task
from sparker.models.registry import get_config_classes

IDENTITY_TARGET = "sparker.encoders.base.Identity"
FILES_TARGET = "sparker.data.module.Files"
CSV_LOGGER_TARGET = "pytorch_lightning.loggers.CSVLogger"
EXAMPLE_TARGET = "sparker.data.synthetic.Example"


@dataclass
class CommandConfig(Settings):
    """The settings of a test, plus the command's input, output and task."""

    model: StatisticConfig = MISSING
    reference: Any = None  # a file, a directory, a glob pattern or a list of files
    inspected: Any = None
    pool: str | None = None
    signal: str | None = None  # signal examples for task=sensitivity and task=limit
    signal_weights: str | None = None
    signal_groups: str | None = None
    signal_variations: Any = None
    columns: Any = None
    exclude_columns: Any = None  # a list or one string, as are the next two
    categorical_columns: Any = None
    missing_values: Any = None
    query: str | None = None  # a selection of rows, such as "pt > 20"
    periodic_columns: Any = None  # such as {phi: 6.283185}
    condition_on: Any = None  # columns whose distribution may differ
    reference_weights: str | None = None  # a column name, or a file with one column
    inspected_weights: str | None = None
    reference_groups: str | None = None
    inspected_groups: str | None = None
    variations: Any = None  # such as {scale: [up.csv, down.csv]}
    output: str = "outputs/${now:%Y-%m-%d_%H-%M-%S_%f}"
    overwrite: bool = False
    fail_on_discovery: bool = False  # exit with 3 if p <= 0.01, and with 4 if undecided
    datasets: str = "data"  # the directory with one subdirectory per data set
    plugins: Any = None  # modules that call register_statistic: a list or one name
    data: Any = MISSING
    encoder: Any = MISSING
    embedding: EmbeddingSettings = field(default_factory=EmbeddingSettings)
    logger: Any = None  # one logger, or several by name
    callbacks: dict[str, Any] = field(default_factory=dict)  # by name, each with a _target_
    task: Task = field(default_factory=Task)
    table: TableSettings = field(default_factory=TableSettings)


def register_schemas() -> None:
    """Add the command's dataclass, the registered statistics and the tasks to Hydra's store."""
    store = ConfigStore.instance()
    store.store("command", CommandConfig)
    for name, config_class in get_config_classes().items():
        store.store(name, config_class, group="model")
    for task_class in TASKS:
        store.store(task_class.name, task_class, group="task")


def build_settings(config: DictConfig) -> Settings:
    """Validate the config, and return the part that the Python API shares."""
    command = OmegaConf.to_object(config)
    return Settings(**{entry.name: getattr(command, entry.name) for entry in fields(Settings)})


def is_example_run(config: DictConfig) -> bool:
    """Return whether the built-in example runs: data=files is selected, and no file is named."""
    if config.data.get("_target_") != FILES_TARGET:
        return False
    path_keys = ("data.reference", "data.inspected", "signal")
    return all(OmegaConf.select(config, key) is None for key in path_keys)
