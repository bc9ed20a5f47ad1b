"""The normalisers of the e-values are checked against sums over all label vectors."""

import itertools

import numpy as np
import pytest
import torch
from scipy.special import logsumexp

from sparker.calibration.pooling import LabelDistribution
from sparker.models.ops.e_values import (
    FeatureMoments,
    bound_log_normaliser,
    compute_quadratic_e_values,
)

ROW_COUNT = 12
DISTRIBUTIONS = [
    LabelDistribution(inspected_count / (ROW_COUNT - inspected_count), has_fixed_total)
    for inspected_count in (1, 3, 6, 10)
    for has_fixed_total in (True, False)
]


def enumerate_labels(distribution):
    """Return label - rate for all possible labels, (T, N), and the log-probability of each."""
    labels, rate = np.array(list(itertools.product((0, 1), repeat=ROW_COUNT))), distribution.rate
    if distribution.has_fixed_total:
        labels = labels[labels.sum(1) == round(rate * ROW_COUNT)]
    log_weights = np.log(np.where(labels, rate, 1 - rate)).sum(1)
    return labels - rate, log_weights - logsumexp(log_weights)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("lowest", [0, -2])
def test_bound_log_normaliser_any_feature_is_at_least_the_exact_value(rng, distribution, lowest):
    uniforms = rng.random((ROW_COUNT, 30)) ** np.geomspace(0.01, 10, 30)
    features = lowest + (3 - lowest) * np.hstack([uniforms, uniforms > 0.5])
    slopes = np.outer([-1, 1], np.geomspace(1e-3, 5, 9)).reshape(-1, 1).repeat(60, 1)
    sums = (torch.tensor((features**power).sum(0)) for power in (1, 2))
    moments = FeatureMoments(*sums, (lowest, 3), ROW_COUNT)
    bounds = bound_log_normaliser(torch.tensor(slopes), moments, distribution).numpy()
    residuals, log_weights = enumerate_labels(distribution)
    exact = logsumexp(slopes * (residuals @ features)[:, None] + log_weights[:, None, None], 0)
    assert (bounds >= exact - 1e-12).all()


def test_bound_log_normaliser_set_of_independent_rows_is_tight():
    size = torch.tensor([40.0])
    moments, slope = FeatureMoments(size, size, (0, 1), 1000), torch.ones(1, 1, dtype=torch.float64)
    bound = bound_log_normaliser(slope, moments, LabelDistribution(0.25, False))
    assert float(bound) == pytest.approx(40 * (np.log(0.8 + 0.2 * np.e) - 0.2), rel=1e-3)


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
@pytest.mark.parametrize("prior_variance", [0.01, 1, 100])
def test_compute_quadratic_e_values_null_mean_is_at_most_one(rng, distribution, prior_variance):
    features = torch.tensor(rng.standard_t(2, (ROW_COUNT, 3)))
    residuals, log_weights = enumerate_labels(distribution)
    gram = (features.T @ features).expand(len(residuals), 3, 3)
    log_e_values = compute_quadratic_e_values(
        torch.tensor(residuals) @ features, gram, prior_variance, ROW_COUNT, distribution
    )
    assert logsumexp(log_e_values.numpy() + log_weights) <= 0
