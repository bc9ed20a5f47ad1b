"""Quadrature nodes, cells and shared batches leave the annealed statistic unchanged."""

import numpy as np
import pytest

from sparker.calibration.pooling import PooledSample, sample_labels
from sparker.core.config import AnnealingConfig, Settings, TrainerSettings
from sparker.inference.engine import Engine
from sparker.models.ops.quantization import VectorQuantization


@pytest.mark.parametrize("column_count", [1, 2])
def test_compute_values_on_quadrature_nodes_equals_that_on_rows(rng, column_count):
    reference, inspected = np.split(rng.exponential(size=(22_000, column_count)), [20_000])
    pool = PooledSample.from_samples(reference, inspected, None, 0)
    # Quadrature needs kernels that are wide relative to the rows' range.
    model = AnnealingConfig(steps=40, width_start=2.0, width_end=0.7)
    settings = Settings(model=model, trainer=TrainerSettings(precision=64))
    statistic = Engine(settings).build_statistic(pool, 0)
    labels = sample_labels(pool, rng, 4)
    assert len(statistic.cells.counts_C) < len(pool.rows) / 2
    on_nodes = statistic.compute_values(labels)
    statistic.cells = VectorQuantization.from_distinct_points(statistic.points)
    np.testing.assert_allclose(on_nodes, statistic.compute_values(labels), atol=1e-4)


def test_evaluate_pools_on_cells_approximates_the_exact_values(rng):
    draws = (rng.exponential(size=(3300 + size, 1)) for size in range(8))
    pools = [PooledSample.from_samples(rows[:3000], rows[3000:], 300, 0) for rows in draws]

    def evaluate_separately(engine):
        values = []
        for pool in pools:
            statistic = engine.build_statistic(pool, 0)
            values.append(statistic.compute_values(pool.labels[:, None]))
        return np.vstack(values)

    exact = evaluate_separately(Engine(Settings(model=AnnealingConfig(steps=60, cells=False))))
    engine = Engine(Settings(model=AnnealingConfig(steps=60, cells=True)))
    on_cells = evaluate_separately(engine)
    batched = list(engine.evaluate_pools((pool, 0) for pool in pools))
    np.testing.assert_allclose(batched, on_cells, atol=0.02)
    assert (np.median(abs(on_cells - exact), axis=0) < 0.1 * exact.std(0)).all()
