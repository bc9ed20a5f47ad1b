"""A model of one sample's weights: a scale that depends on the location, times a random factor.

The *scale* of weights is Σ w² / Σ w: the variance of their sum, per unit of its mean. A region of
large weights often holds none of their rows by chance, so its own rows cannot give its scale.

Array shapes in names: N rows, D dimensions, I indicators, L landmarks, K neighbours, B bins,
G grid points.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparker.calibration.weights import compute_scale, has_equal_weights
from sparker.models.ops.neighbours import NeighbourIndex
from sparker.models.scan.features import RowGeometry

MAX_LANDMARK_COUNT, NEIGHBOUR_COUNT = 4096, 8
MIN_MODELLED_ROW_COUNT = 4 * NEIGHBOUR_COUNT
RIDGE_PER_DIMENSION = 0.1
NEGLIGIBLE_WEIGHT = 0.05  # of the overall scale; smaller weights are modelled as this
MIN_SCALE = 0.5  # of the overall scale; rare large weights may occur anywhere
MAX_SCALE = 10.0  # times the largest weight
MAX_LOG_EXTRAPOLATION = 30.0
FACTOR_BIN_COUNT, RATIO_STEP_COUNT = 128, 256
TILT_GRID = np.geomspace(1e-3, 30, 256)


class WeightModel(NamedTuple):
    """The weights of one sample among the pooled rows."""

    weights_N: np.ndarray
    """0 for the rows of the other sample."""
    scales_N: np.ndarray
    """The predicted scale at every pooled row."""
    lower_tail_G: np.ndarray
    """The output of `compute_lower_tail` for the random factors."""


def fit_weight_model(
    weights_N: np.ndarray, geometry: RowGeometry, indicators_NI: np.ndarray
) -> WeightModel:
    """Fit weights that are positive for the rows of one sample, and 0 for the other rows."""
    members = np.flatnonzero(weights_N)
    weights, overall_scale = weights_N[members], compute_scale(weights_N)
    if len(members) < MIN_MODELLED_ROW_COUNT or has_equal_weights(weights):
        poisson_tail_G = compute_lower_tail(np.ones(1), np.ones(1))
        return WeightModel(weights_N, np.full(len(weights_N), overall_scale), poisson_tail_G)
    shapes_N = _predict_relative_weights(weights_N, members, geometry, indicators_NI)
    scales_N = shapes_N * (weights @ weights) / (weights @ shapes_N[members])
    lower_tail_G = compute_lower_tail(weights / scales_N[members], weights)
    scales_N = scales_N.clip(MIN_SCALE * overall_scale, MAX_SCALE * weights.max())
    return WeightModel(weights_N, scales_N, lower_tail_G)


def compute_lower_tail(factors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the rate function of a compound Poisson sum, from 0 to its mean in equal steps.

    A sum with the effective count n falls that low with a probability of about exp(-n · rate).
    Unequal `factors` give a lighter tail than a Poisson count of the same variance has, because a
    deep deficit must lack the many small weights too.

    >>> compute_lower_tail(np.ones(1), np.ones(1))[[0, 128, 256]].round(3).tolist()
    [1.0, 0.153, 0.0]
    """
    shares_B, edges_B = np.histogram(np.log(factors), FACTOR_BIN_COUNT, weights=weights)
    shares_B /= shares_B.sum()
    factors_B = np.minimum(np.exp(edges_B[1:]), factors.max())
    factors_B /= shares_B @ factors_B
    cumulants = -np.expm1(-TILT_GRID[:, None] * factors_B) @ (shares_B / factors_B)
    ratios_G = np.linspace(0, 1, RATIO_STEP_COUNT + 1)
    return (cumulants - ratios_G[:, None] * TILT_GRID).max(1).clip(min=0)


def _predict_relative_weights(
    weights_N: np.ndarray, members: np.ndarray, geometry: RowGeometry, indicators_NI: np.ndarray
) -> np.ndarray:
    """Regress the log-weights on the rows: linearly, and then by nearest neighbours."""
    weights = weights_N[members]
    # The rows are in random order. Those with large weights are the most informative landmarks.
    priorities = (weights + weights.mean()) / np.arange(1, 1 + len(members))
    landmarks = np.sort(members[np.argsort(-priorities)[:MAX_LANDMARK_COUNT]])
    min_weight = min(NEGLIGIBLE_WEIGHT * compute_scale(weights), weights.mean())
    logs_N = np.log(np.maximum(weights_N, min_weight))

    inputs = [geometry.points_ND, geometry.points_ND.new_tensor(indicators_NI)]
    linear_N = _predict_linearly(inputs, logs_N, landmarks)
    local_N = _average_neighbours(geometry.neighbour_index, logs_N - linear_N, landmarks)
    # Both predictions leave out the row itself, so this fit shrinks those that are only noise.
    predictors_N3 = np.column_stack([np.ones_like(linear_N), linear_N, local_N])
    coefficients = np.linalg.lstsq(predictors_N3[members], logs_N[members])[0]
    predicted_N = predictors_N3[:, 1:] @ coefficients[1:].clip(min=0)
    predicted_N -= predicted_N[members].max()
    return np.exp(predicted_N.clip(-MAX_LOG_EXTRAPOLATION, MAX_LOG_EXTRAPOLATION))


def _predict_linearly(
    inputs: list[Tensor], targets_N: np.ndarray, landmarks: np.ndarray
) -> np.ndarray:
    """Fit a ridge regression on the landmarks. Each of them gets its leave-one-out prediction."""
    design_LD = torch.cat([block[landmarks] for block in inputs], 1).double().numpy(force=True)
    means_D, mean_target = design_LD.mean(0), targets_N[landmarks].mean()
    design_LD -= means_D
    targets_L = targets_N[landmarks] - mean_target
    gram_DD = design_LD.T @ design_LD
    ridge = RIDGE_PER_DIMENSION * np.trace(gram_DD) / len(landmarks) + 1e-9
    projection_DL = np.linalg.solve(gram_DD + ridge * np.eye(len(means_D)), design_LD.T)
    slopes_D = projection_DL @ targets_L

    block_slopes = inputs[0].new_tensor(slopes_D).split([block.shape[1] for block in inputs])
    products_N = torch.stack(list(map(torch.mv, inputs, block_slopes))).sum(0)
    predicted_N = products_N.double().numpy(force=True) - means_D @ slopes_D
    leverages_L = np.minimum(0.99, np.einsum("ld,dl->l", design_LD, projection_DL))
    predicted_N[landmarks] = (predicted_N[landmarks] - leverages_L * targets_L) / (1 - leverages_L)
    return predicted_N + mean_target


def _average_neighbours(
    index: NeighbourIndex, values_N: np.ndarray, landmarks: np.ndarray
) -> np.ndarray:
    """Return the mean value of each row's nearest landmarks, other than the row itself."""
    nearest = index.find_nearest(index[landmarks], 1 + NEIGHBOUR_COUNT)[1]
    neighbours_NK = landmarks[nearest.numpy(force=True)]
    is_other_NK = neighbours_NK != np.arange(len(values_N))[:, None]
    return (values_N[neighbours_NK] * is_other_NK).sum(1) / is_other_NK.sum(1)
