from typing import NamedTuple

import numpy as np
import pytest
from sklearn.kernel_approximation import Nystroem

import sparker
from sparker.calibration.pooling import PooledSample
from sparker.core.config import TrainerSettings
from sparker.core.runtime import Runtime
from sparker.models.registry import load_statistic_class, parse_statistic_config


class BaselineCase(NamedTuple):
    """A statistic, the standardised points of each sample, and the observed values."""

    statistic: sparker.Statistic
    pool: PooledSample
    reference: np.ndarray
    inspected: np.ndarray
    values: np.ndarray

    @property
    def size_factor(self):
        """nm / (n + m)."""
        return len(self.reference) * len(self.inspected) / len(self.pool.rows)

    def compute_nystroem_features(self, points, width):
        """Return scikit-learn's features of `points`, on the statistic's kernel centres."""
        centres = self.statistic.points[: self.statistic.config.centres].numpy()
        feature_map = Nystroem(gamma=0.5 / width**2, n_components=len(centres), random_state=0)
        return feature_map.fit(centres).transform(points)


@pytest.fixture
def build_case(rng):
    """Return a function that evaluates a baseline in float64 on two different Gaussians."""

    def build_baseline_case(model, column_count=3, reference_count=150, inspected_count=60):
        reference = rng.normal(size=(reference_count, column_count))
        inspected = rng.normal(0.3, 1.2, (inspected_count, column_count))
        pool = PooledSample.from_samples(reference, inspected, None, 0)
        config = parse_statistic_config(model)
        runtime = Runtime.from_settings(TrainerSettings(precision=64))
        statistic_class = load_statistic_class(config.name)
        statistic = statistic_class(pool.rows, pool.label_distribution, 0, config, runtime)
        points = np.asarray(getattr(statistic, "points", pool.rows))
        values = statistic.compute_values(pool.labels[:, None])[0]
        return BaselineCase(statistic, pool, points[~pool.labels], points[pool.labels], values)

    return build_baseline_case
