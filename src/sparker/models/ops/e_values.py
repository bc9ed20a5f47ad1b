"""E-values of sums over the inspected rows: non-negative, with a null mean of at most 1.

For a label-free feature f and its residual r = Σ f · (label - π), exp(θ r - c) is an e-value if c
is at least log E exp(θ r). With independent labels that is Σ ψ(θ f), where

    ψ(y) = log(1 - π + π e^y) - π y

ψ(y) / y² has a single maximum, at y = 2 log((1 - π) / π) (Schlemm, arXiv:1405.4496), so
Σ f² and the range of f bound the sum. With a fixed total, two arguments apply:

- The labels are negatively associated, so the same c holds for a feature of one sign.
- They are independent labels conditioned on their total, which has the probability b. So c - log b
  holds for any feature, and f may be centred, because that leaves r unchanged.

Array shapes in names: F features, A alternatives.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from sparker.calibration.pooling import LabelDistribution

SLOPE_FACTORS = (0.5, 1.0, 2.0)
"""Each feature is tested at these multiples of its θ, with equal weights."""
ROUNDING_MARGIN = 1e-4
"""This share of Σ f² is added to it, which covers the rounding errors of float32 sums."""
MIN_EXPONENT = 1e-4  # ψ(y) / y² is evaluated no closer to 0


class FeatureMoments(NamedTuple):
    """Σ f and Σ f² over all `row_count` rows, of features with values in `value_range`."""

    totals_F: Tensor
    squares_F: Tensor
    value_range: tuple[float, float]
    row_count: int


def _compute_curvature(exponents: Tensor, rate: float) -> Tensor:
    """Return ψ(y) / y²."""
    exponents = exponents.abs().clamp(min=MIN_EXPONENT).copysign(exponents)
    return ((rate * exponents.expm1()).log1p() - rate * exponents) / exponents.square()


def _bound_curvature(first_ends: Tensor, second_ends: Tensor, rate: float) -> Tensor:
    """Return the maximum of ψ(y) / y² between two values of y."""
    peaks = torch.full_like(first_ends, 2 * math.log((1 - rate) / rate))
    interval = torch.minimum(first_ends, second_ends), torch.maximum(first_ends, second_ends)
    return _compute_curvature(peaks.clamp(*interval), rate)


def _compute_conditioning_penalty(row_count: int, distribution: LabelDistribution) -> float:
    """Return -log b, or 0 without a fixed total."""
    if not distribution.has_fixed_total:
        return 0.0
    rate, inspected_count = distribution.rate, round(row_count * distribution.rate)
    reference_count = row_count - inspected_count
    log_subset_count = (
        math.lgamma(row_count + 1)
        - math.lgamma(inspected_count + 1)
        - math.lgamma(reference_count + 1)
    )
    return (
        -log_subset_count - inspected_count * math.log(rate) - reference_count * math.log1p(-rate)
    )


def bound_log_normaliser(
    slopes_AF: Tensor, moments: FeatureMoments, distribution: LabelDistribution
) -> Tensor:
    """Return an upper bound on log E exp(θ r) for each θ in the float64 `slopes_AF`."""
    totals_F, squares_F = moments.totals_F.double(), moments.squares_F.double()
    squares_F, (lowest, highest) = squares_F * (1 + ROUNDING_MARGIN), moments.value_range

    def bound_independent(centres_F: Tensor | float, squared_deviations_F: Tensor) -> Tensor:
        ends = slopes_AF * (lowest - centres_F), slopes_AF * (highest - centres_F)
        curvatures_AF = _bound_curvature(*ends, distribution.rate)
        return curvatures_AF * slopes_AF.square() * squared_deviations_F

    uncentred_AF = bound_independent(0.0, squares_F)
    if not distribution.has_fixed_total:
        return uncentred_AF
    means_F = totals_F / moments.row_count
    centred_AF = bound_independent(means_F, squares_F - totals_F * means_F)
    centred_AF += _compute_conditioning_penalty(moments.row_count, distribution)
    return torch.minimum(uncentred_AF, centred_AF) if lowest >= 0 else centred_AF


def compute_linear_e_value(
    residuals_F: Tensor,
    slopes_AF: Tensor,
    log_prior_AF: Tensor,
    moments: FeatureMoments,
    distribution: LabelDistribution,
) -> Tensor:
    """Return the log of the average of exp(θ r - c). A prior that exceeds 1 is scaled down."""
    scaled_slopes = torch.stack([factor * slopes_AF.double() for factor in SLOPE_FACTORS])
    terms = scaled_slopes * residuals_F - bound_log_normaliser(scaled_slopes, moments, distribution)
    log_total = log_prior_AF.flatten().logsumexp(0).clamp(min=0) + math.log(len(SLOPE_FACTORS))
    return (terms + log_prior_AF).flatten().logsumexp(0) - log_total


def compute_quadratic_e_values(
    residuals_PF: Tensor,
    gram_PFF: Tensor,
    prior_variance: float,
    row_count: int,
    distribution: LabelDistribution,
) -> Tensor:
    """Return the log of the average of exp(θ·r - c) over normal vectors θ, for P sets of features.

    `gram_PFF` is G = Σ f fᵀ over the rows. With K = 2 max ψ(y) / y², c = K θᵀGθ / 2 - log b, and
    the average has a closed form. The components of θ have the variance `prior_variance`.
    """
    rate = distribution.rate
    peak = torch.tensor(2 * math.log((1 - rate) / rate), dtype=torch.float64)
    variance_factor = 2 * float(_compute_curvature(peak, rate)) * (1 + ROUNDING_MARGIN)
    matrix_PFF = gram_PFF.double() * (variance_factor * prior_variance)
    matrix_PFF.diagonal(dim1=1, dim2=2).add_(1)
    cholesky_PFF = torch.linalg.cholesky(matrix_PFF)
    whitened_PF1 = torch.linalg.solve_triangular(
        cholesky_PFF, residuals_PF.double()[..., None], upper=False
    )
    penalties_P = cholesky_PFF.diagonal(dim1=1, dim2=2).log().sum(1)
    penalties_P += _compute_conditioning_penalty(row_count, distribution)
    return prior_variance / 2 * whitened_PF1.square().sum((1, 2)) - penalties_P
