"""The batched ensemble with analytic gradients, against the autograd reference."""

import numpy as np
import pytest
import torch

from sparker.calibration.pooling import PooledSample, sample_labels
from sparker.core.config import AnnealingConfig, TrainerSettings
from sparker.core.runtime import Runtime
from sparker.models.ensemble import autograd_reference
from sparker.models.ensemble.annealing import AnnealedStatistic
from sparker.models.ensemble.ensemble import Batch, Ensemble
from sparker.models.ensemble.losses import LOSSES

pytestmark = [
    pytest.mark.parametrize("loss", list(LOSSES)),
    pytest.mark.parametrize("softmax", [True, False]),
    pytest.mark.parametrize("dimension", [1, 9]),
]


def test_ensemble_loss_and_gradients_match_autograd(rng, loss, softmax, dimension):
    toy_count, kernel_count, width, reference_weight = 3, 4, 1.7, 0.4
    points = torch.tensor(rng.normal(size=(80, dimension)))
    labels = torch.tensor(rng.random((80, toy_count)) < 0.3)
    centres = torch.tensor(rng.normal(size=(toy_count, kernel_count, dimension)))
    amplitudes = torch.tensor(rng.normal(size=(toy_count, kernel_count)))
    ensemble = Ensemble(centres, torch.full_like(amplitudes, width), None, softmax)
    ensemble.amplitudes.copy_(amplitudes)
    counts = torch.ones_like(points[:, 0])
    batch = Batch.from_counts(points, counts, labels.double(), reference_weight)
    losses = ensemble.compute_loss(batch, LOSSES[loss])
    gradients = ensemble.compute_gradients(batch, LOSSES[loss])

    for toy in range(toy_count):
        parameters = [values[toy].clone().requires_grad_() for values in (centres, amplitudes)]
        log_ratio = autograd_reference.compute_log_ratio(points, *parameters, width, softmax)
        expected = autograd_reference.compute_loss(
            loss, log_ratio, labels[:, toy], reference_weight
        )
        torch.testing.assert_close(losses[toy], expected)
        torch.testing.assert_close(
            [gradient[toy] for gradient in gradients], torch.autograd.grad(expected, parameters)
        )


@pytest.mark.parametrize(("precision", "tolerance"), [(64, 1e-5), (32, 2e-2)])
def test_annealed_statistic_values_match_autograd(
    rng, loss, softmax, dimension, precision, tolerance
):
    rows = rng.normal(size=(300, dimension)).round(2)  # duplicate rows share a cell
    pool = PooledSample.from_samples(rows[:220], rows[220:] + 0.5, None, 0)
    config = AnnealingConfig(
        loss=loss, softmax=softmax, steps=40, learning_rate=0.03, l2=0.1, clip=0.6
    )
    runtime = Runtime.from_settings(TrainerSettings(precision=precision))
    statistic = AnnealedStatistic(pool.rows, pool.label_distribution, 0, config, runtime)
    labels_NT = np.c_[pool.labels, sample_labels(pool, rng, 2)]
    weight = pool.label_distribution.reference_weight
    expected = [
        autograd_reference.train_ensemble(
            statistic.points, labels, weight, config, statistic.schedule
        )
        for labels in torch.tensor(labels_NT.T)
    ]
    assert torch.stack(expected).abs().max() > 1
    actual = statistic.compute_values(labels_NT)
    np.testing.assert_allclose(actual, torch.stack(expected), atol=tolerance)
