"""The settings of each `task=`, and of the table that a sweep is collected into."""

from dataclasses import dataclass, field
from typing import ClassVar

from sparker.core.config.checks import MAX_TOYS, validate_integer, validate_positive
from sparker.core.config.monitor_schedule import DEFAULT_HORIZON, DEFAULT_MEMORY, validate_schedule
from sparker.core.errors import InputError

FILE_KEYS = ("reference", "inspected", "pool", "signal")
WEIGHT_AND_GROUP_KEYS = (
    "reference_weights",
    "inspected_weights",
    "reference_groups",
    "inspected_groups",
)
METADATA_KEYS = (*WEIGHT_AND_GROUP_KEYS, "variations", "condition_on")
SIGNAL_METADATA_KEYS = ("signal_weights", "signal_groups", "signal_variations")
COLUMN_KEYS = (
    "exclude_columns",
    "categorical_columns",
    "missing_values",
    "query",
    "periodic_columns",
)
DEVICE_KEYS = ("trainer.device", "trainer.accelerator")
TRAINER_KEYS = ("callbacks", "trainer.profiler", "trainer.log_every_n_steps")
"""They configure the `Trainer` that fits the observed sample."""
PRESET_GROUPS = ("experiment", "case", "table")
"""The config groups whose files may set any key."""

# Every task accepts embedding.cache and plugins, so that a script can pass them to all commands.
_COMMON_KEYS = ("task", "output", "overwrite", "embedding.cache", "plugins")
_DATA_KEYS = ("experiment", "case", "data", "datasets", "reference", "inspected")
_ENCODER_KEYS = ("encoder", "embedding.precision", "embedding.batch_size")
_FIT_KEYS = (
    *_COMMON_KEYS,
    *_DATA_KEYS,
    *("model", "seed", "expected", "trainer.precision", "trainer.checkpoint_seconds", "logger"),
    *DEVICE_KEYS,
)
_SCORE_KEYS = (
    *_FIT_KEYS,
    *_ENCODER_KEYS,
    *COLUMN_KEYS,
    *("columns", "table.title", "table.across", "table.paper"),
)
_P_VALUE_KEYS = (
    *_SCORE_KEYS,
    *METADATA_KEYS,
    "toys",
    "pool",
    "expected_uncertainty",
    "row_dependence",
)


@dataclass
class Task:
    """Test one pair of samples."""

    name: str = "test"
    target: ClassVar[str] = "sparker.cli.tasks.test.run_task"
    """The import path of the function that runs the task."""
    accepted_keys: ClassVar[tuple[str, ...]] = (
        *_P_VALUE_KEYS,
        *TRAINER_KEYS,
        *("trainer.devices", "trainer.num_nodes", "fail_on_discovery"),
    )
    """The command's keys that the task reads, each with its subkeys. Any other is rejected."""


@dataclass
class PowerTask(Task):
    """Repeat the test on new samples, and measure the rejection rate."""

    name: str = "power"
    trials: int = 100
    alpha: float = 0.05
    confidence: float = 0.95
    target = "sparker.cli.tasks.power.run_task"
    accepted_keys: ClassVar[tuple[str, ...]] = _P_VALUE_KEYS

    def __post_init__(self) -> None:
        validate_integer("task.trials", self.trials, 1, MAX_TOYS)
        validate_positive("task.alpha", self.alpha, below=1)
        validate_positive("task.confidence", self.confidence, below=1)


@dataclass
class SensitivityTask(PowerTask):
    """Estimate the number of signal rows at which the test reaches `power`."""

    name: str = "sensitivity"
    trials: int = 24
    power: float = 0.5
    splits: int | None = None  # tests per trial; None is 24 if they can share toys, and else 3
    target = "sparker.cli.tasks.sensitivity.run_task"
    accepted_keys = (
        *_SCORE_KEYS,
        *WEIGHT_AND_GROUP_KEYS,
        *("variations", "toys", "expected_uncertainty", "table.parts"),
        *("signal", "signal_weights", "signal_groups"),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_integer("task.trials", self.trials, 4, 10_000)
        if self.splits is not None:
            validate_integer("task.splits", self.splits, 1, 1000)
        validate_positive("task.power", self.power, below=1)
        validate_positive("task.alpha", self.alpha, below=self.power)


@dataclass
class LimitTask(Task):
    """Set an upper limit on the number of rows of a given signal."""

    name: str = "limit"
    confidence: float = 0.95
    target = "sparker.cli.tasks.limit.run_task"
    accepted_keys = (
        *_COMMON_KEYS,
        *_DATA_KEYS,
        *_ENCODER_KEYS,
        *DEVICE_KEYS,
        *COLUMN_KEYS,
        *WEIGHT_AND_GROUP_KEYS,
        *SIGNAL_METADATA_KEYS,
        "variations",
        *("signal", "columns", "seed", "expected", "expected_uncertainty", "row_dependence"),
        *("logger", "table.title", "table.across", "table.paper"),
    )

    def __post_init__(self) -> None:
        validate_positive("task.confidence", self.confidence, below=1)
        if self.confidence <= 0.5:
            raise InputError(f"task.confidence={self.confidence!r} is invalid: it must exceed 0.5.")


@dataclass
class RowsTask(PowerTask):
    """Measure the true-positive rate of the row scores at the false-positive rate `alpha`."""

    name: str = "rows"
    trials: int = 10
    folds: int = 5
    target = "sparker.cli.tasks.row_detection.run_task"
    accepted_keys = _SCORE_KEYS

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_integer("task.trials", self.trials, 2, 10_000)
        validate_integer("task.folds", self.folds, 2, 100)


@dataclass
class SurfaceTask(Task):
    """Plot the true 2D log-density ratio, and its fits by kernels and by a ReLU layer."""

    name: str = "surface"
    target = "sparker.cli.tasks.density_ratio.run_task"
    accepted_keys = _FIT_KEYS


@dataclass
class PretrainTask(Task):
    """Train an encoder for jets or strain, and save its weights."""

    name: str = "pretrain"
    target = "sparker.cli.tasks.pretrain.run_task"
    accepted_keys = (*_COMMON_KEYS, *_DATA_KEYS, *DEVICE_KEYS, "encoder", "logger")


@dataclass
class CollectTask(Task):
    """Collect the finished jobs under `output` into a table and a plot."""

    name: str = "collect"
    target = "sparker.cli.sweeps.table.collect_sweep"
    accepted_keys = (*_COMMON_KEYS, "seed")  # a table is the same for every seed


@dataclass
class MonitorTask(Task):
    """Test the batches of `inspected` that earlier runs with the same `output` have not tested."""

    name: str = "monitor"
    alarm: float = 0.05
    horizon: int = DEFAULT_HORIZON
    memory: int = DEFAULT_MEMORY
    time_column: str | None = None  # splits one table into batches; None makes each file a batch
    period: str | None = None  # such as 1D, 6h or 1000; None makes each distinct time a batch
    target = "sparker.cli.tasks.monitor.run_task"
    accepted_keys = (
        *_COMMON_KEYS,
        *("experiment", "data", "reference", "inspected", "columns", "logger"),
        *("seed", "toys", "row_dependence", "fail_on_discovery"),
        *COLUMN_KEYS,
        *("reference_weights", "reference_groups", "inspected_groups", "condition_on"),
        *DEVICE_KEYS,
    )

    def __post_init__(self) -> None:
        validate_schedule(self.alarm, self.horizon, self.memory, "task.")


TASKS = (
    Task,
    PowerTask,
    SensitivityTask,
    LimitTask,
    RowsTask,
    SurfaceTask,
    PretrainTask,
    CollectTask,
    MonitorTask,
)


@dataclass
class TableSettings:
    """The layout of a sweep's table."""

    title: str = ""
    across: str | None = None  # the swept key that labels the columns; None selects the last
    paper: dict[str, dict[str, float]] = field(default_factory=dict)  # by row, then by column
    parts: dict[str, list[str]] = field(default_factory=dict)  # row subsets, ranked separately
