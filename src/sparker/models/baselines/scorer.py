"""An outlier detector's scores, as a function of rows in the input's units."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from sparker.calibration.pooling import LabelDistribution
from sparker.core.config import StatisticConfig, TrainerSettings
from sparker.core.runtime import Runtime
from sparker.core.torch_state import use_default_torch_state
from sparker.models.components import RowScores
from sparker.models.registry import load_statistic_class


@dataclass(frozen=True)
class OutlierScorer:
    """Stores the shuffled reference and fits on first use, so that saving needs no pickle."""

    reference: np.ndarray
    config: StatisticConfig
    seed: int

    log_ratios = losses = torch.empty(0, device="cpu")

    @cached_property
    def _score_function(self) -> Callable[[np.ndarray], torch.Tensor]:
        runtime = Runtime.from_settings(TrainerSettings(precision=64))
        detector_class: Any = load_statistic_class(self.config.name)
        distribution = LabelDistribution(1, has_fixed_total=True)  # outlier scores do not use it
        detector = detector_class(self.reference, distribution, self.seed, self.config, runtime)
        score_points = detector.fit_outlier_score()
        return lambda rows: score_points(detector.transform(rows, runtime.dtype))

    @use_default_torch_state()
    def __call__(self, rows: np.ndarray) -> RowScores:
        """Return each row's score. An outlier detector has no components."""
        scores = self._score_function(rows).numpy()
        return RowScores(scores, np.full(len(rows), -1), np.zeros(len(rows)))

    def add_value_limits(self, reference: np.ndarray, inspected: np.ndarray) -> Self:
        """Return this scorer: outlier scores already grow with the distance."""
        return self
