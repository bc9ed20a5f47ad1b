"""Converts weighted sums of features to the residuals that equally significant labels would have.

Each row has a signed weight: that of an inspected row, or minus that of a reference row. The *on*
sample holds the positive ones and the *off* sample the negative ones, so a negative input weight
moves its row to the other side. Under the null hypothesis, a feature's two sums have equal means.

The log-likelihood ratio of two sums is the smallest total of their rate functions at any common
mean. The larger sum is a Poisson count in units of its own rows' scale. The smaller sum has the
lower tail of its `WeightModel`, with the scale that is predicted at the rows of the larger sum.
With equal weights this is the binomial ratio, and the conversion changes nothing.

Array shapes in names: N rows, F features, V vectors of row values, G grid points.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sparker.calibration.pooling import PooledSample
from sparker.calibration.weights import compute_scale
from sparker.core.seeds import draw_seed
from sparker.models.ops.binomial import compute_binomial_log_ratio
from sparker.models.scan.statistic import MixtureStatistic
from sparker.models.weighted.scales import (
    RATIO_STEP_COUNT,
    WeightModel,
    fit_weight_model,
)

BISECTION_STEP_COUNT, MEAN_GRID_SIZE = 26, 40
TINY = 1e-30


class RowVectors(NamedTuple):
    """The row values over which every feature is summed, or one kind of their sums."""

    ones: Tensor
    pooled: Tensor
    """Both sides' weights, each weighted by its precision: the best estimate of their mean."""
    on: Tensor
    off: Tensor
    on_squared: Tensor
    off_squared: Tensor
    on_predicted: Tensor
    """The off weights times the predicted scale of the on weights."""
    off_predicted: Tensor


@dataclass(frozen=True)
class OnOffRows:
    """The signed weights of a pool."""

    pool: PooledSample
    on: WeightModel
    off: WeightModel
    device: torch.device

    @classmethod
    def from_pool(cls, pool: PooledSample, statistic: MixtureStatistic) -> Self:
        """Split the weights by sign, and model them in the statistic's feature space."""
        assert pool.weights is not None
        signs_N = np.where(pool.labels, 1, -pool.label_distribution.reference_weight)
        geometry = statistic.fit.geometry
        indicators_NI = pool.rows[:, statistic.layout.indicators_L]
        on, off = (
            fit_weight_model((side * signs_N * pool.weights).clip(min=0), geometry, indicators_NI)
            for side in (1, -1)
        )
        return cls(pool, on, off, statistic.runtime.device)

    @cached_property
    def vectors_NV(self) -> Tensor:
        """The fields of `RowVectors` as columns."""
        on_N, off_N = self.on.weights_N, self.off.weights_N
        predicted = off_N * self.on.scales_N, on_N * self.off.scales_N
        pooled_N = np.add(*predicted) / (self.on.scales_N + self.off.scales_N)
        vectors = np.ones_like(on_N), pooled_N, on_N, off_N, on_N**2, off_N**2, *predicted
        return torch.as_tensor(np.column_stack(vectors), device=self.device)

    def sample_unweighted_pool(self, rng: np.random.Generator) -> PooledSample:
        """Return nearly unweighted samples of both sides, each of about its effective size.

        Where either side has larger weights than elsewhere, both are thinned alike.
        """
        sides = self.off, self.on
        scales = [compute_scale(side.weights_N) for side in sides]
        ratios = [side.scales_N / scale for side, scale in zip(sides, scales, strict=True)]
        variates_N = rng.random(len(self.pool.rows)) * np.maximum(*ratios).clip(min=1)
        masks = [
            (variates_N * scale < side.weights_N) | (side.weights_N == side.weights_N.max())
            for side, scale in zip(sides, scales, strict=True)
        ]
        reference, inspected = (self.pool.rows[mask] for mask in masks)
        expected = None
        if not self.pool.label_distribution.has_fixed_total:
            ratio = self.off.weights_N.sum() / self.on.weights_N.sum()
            expected = len(inspected) * ratio
        return PooledSample.from_samples(
            reference, inspected, expected, draw_seed(rng), layout=self.pool.layout
        )


class OnOffSums:
    """Σ v·k and Σ v·k² of each feature k, for each of the `RowVectors` v."""

    def __init__(self, rows: OnOffRows, sums_2FV: Tensor) -> None:
        self.rows, self.distribution = rows, rows.pool.label_distribution
        first_FV, second_FV = sums_2FV.double()
        totals_V = rows.vectors_NV.sum(0)
        centred_FV = second_FV
        if self.distribution.has_fixed_total:
            means_FV = first_FV / totals_V
            means_FV[:, 2:] = means_FV[:, 1:2]  # all weighted sums are centred on the pooled mean
            centred_FV = second_FV - 2 * means_FV * first_FV + means_FV**2 * totals_V
        self.first = RowVectors(*first_FV.T)
        self.centred = RowVectors(*centred_FV.clamp(min=TINY).T)

    def convert_normal_sums(self) -> Tensor:
        """Return Σ k · (label - π) with the same standard score, for features of either sign."""
        centred, rate = self.centred, self.distribution.rate
        scales_F = torch.maximum(
            centred.on_squared / centred.on + centred.off_squared / centred.off,
            centred.on_predicted / centred.off + centred.off_predicted / centred.on,
        )
        scores_F = (self.first.on - self.first.off) / (scales_F * centred.pooled).sqrt()
        return scores_F * (rate * (1 - rate) * centred.ones).sqrt()

    def convert_counts(self, off_offsets_F: Tensor | float = 0.0) -> Tensor:
        """Return Σ k · (label - π) with the same likelihood ratio, for nonnegative features."""
        first_F, rate = self.first.ones.clamp(min=TINY), self.distribution.rate
        divergences_F = self._compute_log_ratios(off_offsets_F) * self.centred.ones / first_F**2
        return (_solve_shares(divergences_F, rate) - rate) * first_F

    def _compute_log_ratios(self, off_offsets_F: Tensor | float) -> Tensor:
        """Return each feature's log-likelihood ratio, with the sign of on - off."""
        on_F = self.first.on.clamp(min=TINY)
        off_F = (self.first.off + off_offsets_F).clamp(min=TINY)
        is_excess_F = on_F > off_F
        larger_F, smaller_F = torch.maximum(on_F, off_F), torch.minimum(on_F, off_F)
        larger_scales_F, smaller_scales_F = self._compute_scales(is_excess_F)

        steps_G1 = on_F.new_tensor(np.linspace(0.01, 1, MEAN_GRID_SIZE) ** 2)[:, None]
        means_GF = torch.lerp(smaller_F, larger_F, steps_G1)
        upper_GF = larger_F * (larger_F / means_GF).log() - larger_F + means_GF
        lower_GF = means_GF * self._read_lower_tails(smaller_F / means_GF, is_excess_F)
        log_ratios_F = (upper_GF / larger_scales_F + lower_GF / smaller_scales_F).amin(0)
        return log_ratios_F.clamp(min=0).copysign(on_F - off_F)

    def _compute_scales(self, is_excess_F: Tensor) -> tuple[Tensor, Tensor]:
        """Return the variance per unit of the mean, of the larger sum and of the smaller sum."""
        centred = self.centred

        def select_side(excess_F: Tensor, deficit_F: Tensor) -> Tensor:
            return torch.where(is_excess_F, excess_F, deficit_F)

        larger_F = select_side(centred.on, centred.off)
        observed_F = select_side(centred.off_squared, centred.on_squared) / centred.on.maximum(
            centred.off
        )
        predicted_F = select_side(centred.off_predicted, centred.on_predicted) / larger_F
        units_F = centred.pooled / self.first.pooled.clamp(min=TINY)
        larger_scales_F = select_side(centred.on_squared, centred.off_squared) / larger_F
        return units_F * larger_scales_F, units_F * observed_F.maximum(predicted_F)

    def _read_lower_tails(self, ratios_GF: Tensor, is_excess_F: Tensor) -> Tensor:
        """Interpolate the square roots of the rate functions, which are nearly linear."""
        tails = np.sqrt([self.rows.on.lower_tail_G, self.rows.off.lower_tail_G])
        roots_2G, sides_F = ratios_GF.new_tensor(tails), is_excess_F.long()
        positions_GF = ratios_GF * RATIO_STEP_COUNT
        indices_GF = positions_GF.long().clamp(max=RATIO_STEP_COUNT - 1)
        ends = roots_2G[sides_F, indices_GF], roots_2G[sides_F, indices_GF + 1]
        return torch.lerp(*ends, positions_GF - indices_GF).square()


def _solve_shares(divergences_F: Tensor, rate: float) -> Tensor:
    """Return the inspected share of one row that has each signed binomial log-likelihood ratio."""
    shares_F, ones_F = torch.full_like(divergences_F, 0.5), torch.ones_like(divergences_F)
    for step in range(2, BISECTION_STEP_COUNT):
        errors_F = divergences_F - compute_binomial_log_ratio(shares_F, ones_F, rate)
        shares_F += errors_F.sign() * 0.5**step
    return shares_F
