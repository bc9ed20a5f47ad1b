"""The config of each built-in `model=`: the two SparKer statistics and the baselines."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar

from sparker.core.config.checks import validate_choice, validate_integer, validate_positive
from sparker.core.config.losses import validate_loss
from sparker.core.errors import InputError


@dataclass
class StatisticConfig:
    """The settings of one statistic. `name` is the value of `model=` that selects it."""

    name: str
    has_row_scores: ClassVar[bool] = False
    """Whether the statistic's `fit_scorer` returns a scorer."""


@dataclass
class BaselineConfig(StatisticConfig):
    """The settings of a built-in baseline, which are all positive numbers."""

    def __post_init__(self) -> None:
        for entry in fields(self)[1:]:
            if entry.type is int:
                validate_integer(f"model.{entry.name}", getattr(self, entry.name), 1, 10_000)
            else:
                validate_positive(f"model.{entry.name}", getattr(self, entry.name))


@dataclass
class MixtureConfig(StatisticConfig):
    """The default. Its fields set the ensemble that scores the rows, and do not change p."""

    has_row_scores: ClassVar[bool] = True
    name: str = "default"
    kernels: int = 5
    loss: Any = "np"  # np, bce, mse, or a config with _target_
    softmax: bool = True
    steps: int = 12
    learning_rate: float = 0.3  # in standard errors of an amplitude
    l2: float = 0.05
    clip: float = 8.0

    def __post_init__(self) -> None:
        validate_integer("model.kernels", self.kernels, 1, 1000)
        validate_loss(self.loss)
        validate_choice("model.softmax", self.softmax, (True, False))
        validate_integer("model.steps", self.steps, 1)
        validate_positive("model.learning_rate", self.learning_rate)
        validate_positive("model.l2", self.l2, zero=True)
        validate_positive("model.clip", self.clip)


@dataclass
class AnnealingConfig(MixtureConfig):
    """The paper's annealing: kernels start at random rows, and move while their width decreases."""

    name: str = "paper"
    steps: int = 1000
    learning_rate: float = 0.03
    l2: float = 0.1
    clip: float = 100.0
    width_start: float | None = None  # in standard deviations; None derives it from the rows
    width_end: float | None = None
    records: int = 5  # the number of widths at which the statistic is recorded
    cells: bool = False  # quantize the rows to a grid, in up to four columns
    init: str = "random"  # or scan: start at each toy's best kernels of the default's scan

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_integer("model.records", self.records, 1, 1000)
        validate_choice("model.cells", self.cells, (True, False))
        validate_choice("model.init", self.init, ("random", "scan"))
        if self.init == "scan" and self.cells:
            raise InputError("model.cells has no effect with model.init=scan. Drop model.cells=.")
        for name in ("width_start", "width_end"):
            if getattr(self, name) is not None:
                validate_positive(f"model.{name}", getattr(self, name))


@dataclass
class EnergyConfig(BaselineConfig):
    """The energy distance (Székely and Rizzo 2004)."""

    name: str = "energy"


@dataclass
class MmdConfig(BaselineConfig):
    """MMD over Gaussian and Laplace kernels of many bandwidths (Schrab et al. 2023)."""

    name: str = "mmd"
    bandwidths: int = 10


@dataclass
class NystromConfig(BaselineConfig):
    """MMD in the span of a few kernels (Chatalic et al. 2025)."""

    name: str = "nystrom"
    centres: int = 200


@dataclass
class NplmConfig(BaselineConfig):
    """Kernel NPLM (Letizia et al. 2022), over several widths and penalties."""

    name: str = "nplm"
    centres: int = 400
    steps: int = 8


@dataclass
class ClassifierConfig(BaselineConfig):
    """The classifier two-sample test (Lopez-Paz and Oquab 2017)."""

    name: str = "classifier"
    hidden: int = 20
    steps: int = 96
    learning_rate: float = 0.1


@dataclass
class BoostedTreesConfig(BaselineConfig):
    """A cross-validated classifier test on scikit-learn's histogram gradient boosting."""

    name: str = "boosted_trees"
    trees: int = 15
    leaves: int = 8
    min_leaf_rows: int = 3
    learning_rate: float = 0.1
    folds: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_integer("model.leaves", self.leaves, 2)
        validate_integer("model.folds", self.folds, 2)


@dataclass
class PerColumnConfig(BaselineConfig):
    """A Kolmogorov-Smirnov or chi-square test of each column."""

    name: str = "per_column"


@dataclass
class KnnTestConfig(BaselineConfig):
    """The fraction of neighbours from the same sample (Schilling 1986), at equal sample sizes."""

    name: str = "knn_test"
    neighbours: int = 16


@dataclass
class KnnDistanceConfig(BaselineConfig):
    """The distance from inspected rows to their reference neighbours."""

    has_row_scores: ClassVar[bool] = True
    name: str = "knn_distance"
    neighbours: int = 16


@dataclass
class SomErrorConfig(BaselineConfig):
    """The distance from inspected rows to self-organising maps of the reference."""

    has_row_scores: ClassVar[bool] = True
    name: str = "som_error"
    prototypes: int = 200


@dataclass
class SomCountsConfig(BaselineConfig):
    """The row counts of each sample in the cells of self-organising maps."""

    name: str = "som_counts"
    prototypes: int = 200


@dataclass
class EcodConfig(BaselineConfig):
    """Each column's tail probability (Li et al. 2022)."""

    has_row_scores: ClassVar[bool] = True
    name: str = "ecod"


@dataclass
class IsolationForestConfig(BaselineConfig):
    """Isolation Forest (Liu, Ting and Zhou 2008)."""

    has_row_scores: ClassVar[bool] = True
    name: str = "isolation_forest"
    trees: int = 100
