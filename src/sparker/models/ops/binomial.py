"""Likelihood ratios for the number of inspected rows in a region."""

import math
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from sparker.calibration.pooling import LabelDistribution
from sparker.models.ops.e_values import FeatureMoments, compute_linear_e_value

TARGET_LOG_RATIO = 5.0
"""The tested alternative is the one whose expected log-likelihood ratio has this value."""
MAX_LOG_ODDS = 4.5
"""The largest tested shift θ of the log-odds that a row is inspected."""
DEFICIT_PENALTY = 2.0
"""The log prior odds of an excess against a deficit."""


def apply_exp_(values: Tensor) -> Tensor:
    """Exponentiate non-positive `values` in place, clamped to avoid denormal numbers."""
    return values.mul_(math.log2(math.e)).clamp_(min=-80).exp2_()


def log_sum_exp(values: Tensor, axis: int) -> Tensor:
    """Return `torch.logsumexp` along `axis`, faster, by overwriting `values`."""
    maximum = values.amax(axis, keepdim=True)
    return apply_exp_(values.sub_(maximum)).sum(axis).log_() + maximum.squeeze(axis)


def combine_independent_ratios(terms: Tensor, axis: int) -> Tensor:
    """Convert log(prior odds · ratio) of independent signals to log(Π(1 + odds · ratio) - 1)."""
    log_product = softplus(terms.double().clamp(min=-60)).sum(axis)
    return (log_product + (-(-log_product).expm1()).log()).to(terms.dtype)


def compute_binomial_log_ratio(inspected_count: Tensor, row_count: Tensor, rate: float) -> Tensor:
    """Return the maximum log-likelihood ratio against Binomial(row_count, rate).

    The sign is positive for an excess of inspected rows and negative for a deficit.
    """
    inspected = inspected_count.clamp(min=1e-9)
    reference = (row_count - inspected_count).clamp(min=1e-9)
    total = inspected + reference
    inspected_term = inspected * (inspected / (total * rate)).log()
    reference_term = reference * (reference / (total * (1 - rate))).log()
    return (inspected_term + reference_term).copysign(inspected - total * rate)


@lru_cache(maxsize=8)
def _build_alternative_grid(
    rate: float, sign: int, device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """Return a grid of θ, the per-row log-normaliser, and the per-row expected log-ratio."""
    max_exponent = math.log10(MAX_LOG_ODDS)
    theta = sign * torch.logspace(-4, max_exponent, 2048, dtype=torch.float64, device=device)
    cumulant = (rate * theta.expm1()).log1p()
    divergence = theta * rate * (theta - cumulant).exp() - cumulant
    return theta, cumulant - rate * theta, divergence


def select_alternative(row_count: Tensor, rate: float, sign: int) -> tuple[Tensor, Tensor]:
    """Return θ and c such that θ · (observed - expected) - c is a log-likelihood ratio.

    The alternative adds θ, of the given `sign`, to the log-odds that a row is inspected. |θ| is
    chosen so that `row_count` rows give `TARGET_LOG_RATIO` on average. The ratio is linear in the
    count, so a toy needs no logarithm. Its exponential has mean 1 under the null hypothesis, so
    ratios at different locations and widths can be averaged without rescaling.
    """
    theta, log_normaliser, divergence = _build_alternative_grid(rate, sign, row_count.device)
    index = torch.searchsorted(divergence, TARGET_LOG_RATIO / row_count.double())
    index.clamp_(max=len(divergence) - 1)
    dtype = row_count.dtype
    return theta.take(index).to(dtype), row_count * log_normaliser.take(index).to(dtype)


class TiltedLikelihood:
    """The log-likelihood ratios of kernels k, given Σ k and Σ k² over all `row_count` rows.

    The values of k lie between 0 and `max_value`. A smaller one gives a larger e-value.
    """

    def __init__(
        self,
        kernel_sums: Tensor,
        squared_kernel_sums: Tensor,
        row_count: int,
        label_distribution: LabelDistribution,
        max_value: float = math.inf,
    ) -> None:
        self._moments = FeatureMoments(kernel_sums, squared_kernel_sums, (0, max_value), row_count)
        self._label_distribution, self._log_prior = (
            label_distribution,
            torch.zeros_like(kernel_sums),
        )
        # Σ k · label is approximately `count_unit` times a binomial count of `effective_count`.
        self.count_unit = squared_kernel_sums / kernel_sums
        self.effective_count = kernel_sums / self.count_unit
        free_count = self.effective_count
        if label_distribution.has_fixed_total:  # the finite population correction
            free_count = free_count * (1 - free_count / row_count).clamp(min=1e-6)
        rate = label_distribution.rate
        excess_theta, excess_normaliser = select_alternative(free_count, rate, 1)
        deficit_theta, deficit_normaliser = select_alternative(free_count, rate, -1)
        self._excess_slope = (excess_theta / self.count_unit)[..., None]
        self._deficit_slope = (deficit_theta / self.count_unit)[..., None]
        self._excess_offset = -excess_normaliser[..., None]
        self._deficit_offset = -(deficit_normaliser + DEFICIT_PENALTY)[..., None]

    def add_log_prior(self, log_prior: Tensor) -> None:
        """Add each kernel's `log_prior` to all log-ratios that are computed afterwards."""
        self._log_prior += log_prior
        self._excess_offset += log_prior[..., None]
        self._deficit_offset += log_prior[..., None]

    def compute_log_ratios(self, residuals: Tensor, index: Any, deficits: bool = True) -> Tensor:
        """Return the log-ratios of the kernels at `index`, for `residuals` with toys last.

        A residual is Σ k · (label - rate). With `deficits`, the result is the larger of the
        log-ratios of an excess and of a deficit.
        """
        excess = (residuals * self._excess_slope[index]).add_(self._excess_offset[index])
        if not deficits:
            return excess
        deficit = (residuals * self._deficit_slope[index]).add_(self._deficit_offset[index])
        return torch.maximum(excess, deficit, out=excess)

    def compute_log_e_value(self, residuals: Tensor) -> Tensor:
        """Return the log of an e-value over all kernels, for the `residuals` of one sample."""
        slopes = torch.stack([self._excess_slope, self._deficit_slope])[..., 0]
        log_priors = torch.stack([self._log_prior, self._log_prior - DEFICIT_PENALTY])
        return compute_linear_e_value(
            residuals, slopes, log_priors, self._moments, self._label_distribution
        )
