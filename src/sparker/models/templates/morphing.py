"""Template morphing: predict the mean of each feature at any systematic shift, with its error.

With the means t0, t+ and t- in the nominal and the varied references of each source,

    slope s = (t+ - t-) / 2        curvature c = t+ + t- - 2 t0
    t(ν) = t0 + Σ_k (ν_k s_k + ν_k² λ_k c_k / 2) + Σ_{k<l} ν_k ν_l m_kl

where λ in [0, 1] suppresses a curvature that is only sampling noise, and m is inferred from s and
c. The variance of t(ν) has two parts: the templates' sampling noise, and the missing terms.

Array shapes in names: K sources, F features.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

NOISE_POWER = 2.0
"""A mean squared z-score up to this is taken for noise."""
INDEPENDENT_MEDIAN_POWER = 0.7
NOISE_SHARE_MARGIN = 1.4
"""Raises the mean of min(1, power) to 1 for independent references."""
PRIOR_CURVATURE_RATIO = 0.5
"""The curvature that is expected near a feature, relative to the slope."""
THIRD_ORDER_FACTOR = 2.0
SHARP_CURVATURE_RATIO, SHARP_POWER = 0.5, 12.0
SHIFT_MARGIN = 0.25
"""The missing terms also bias the fitted shifts, so their size is taken this much further out."""
ROBUST_Z = 2.0
"""Larger residuals, as from a signal, pull the fit less and less."""
PRIOR_WIDTH = 1.5
"""Of each shift, in σ. It is above 1 so that a weak source at its limit is not underestimated."""
GOOD_MISFIT = 1.5  # mean squared z-score
GROWTH_FACTORS = (1, 1.1, 1.25, 1.5, 2, 3)
GRID_STEP = 0.125


class Template(NamedTuple):
    """The mean of each feature in one reference, and the variance of that mean."""

    means: np.ndarray
    variances: np.ndarray


class TemplateMorph:
    """Interpolates and extrapolates between the templates.

    `smooth` averages an array (K, F) over correlated features. The mean squared z-score of the
    slopes around a feature is below 1 if the references share their events, about 1 if they are
    independent, and above 1 if the source matters there. No pairing of rows is needed.
    """

    def __init__(
        self,
        nominal: Template,
        sources: list[list[Template]],
        smooth: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self.nominal, self.smooth = nominal, smooth
        up_KF, down_KF = (np.array([pair[side].means for pair in sources]) for side in (0, 1))
        self.side_variances_KF = np.array([up.variances + down.variances for up, down in sources])
        self.slopes_KF, curvatures_KF = (up_KF - down_KF) / 2, up_KF + down_KF - 2 * nominal.means
        slope_noise_KF = self.side_variances_KF / 4
        curvature_noise_KF = self.side_variances_KF + 4 * nominal.variances
        slope_power_KF = smooth(self.slopes_KF**2 / slope_noise_KF)
        curvature_power_KF = smooth(curvatures_KF**2 / curvature_noise_KF)
        self.relevance_F = _compute_relevance(slope_power_KF, curvature_power_KF)

        self.slope_variances_KF = _estimate_noise_share(slope_power_KF) * slope_noise_KF
        self.slope_sizes_KF = _estimate_size(slope_power_KF, slope_noise_KF)
        self.curvature_sizes_KF = _estimate_size(curvature_power_KF, curvature_noise_KF)
        typical_power_K = np.median(curvature_power_KF, axis=1) / INDEPENDENT_MEDIAN_POWER
        self.independence_K = np.minimum(1, typical_power_K) ** 2
        """A lower estimate of each source's noise, relative to that of independent references."""
        is_curved_KF = self.curvature_sizes_KF > SHARP_CURVATURE_RATIO * self.slope_sizes_KF
        self.has_sharp_features = bool((is_curved_KF & (curvature_power_KF > SHARP_POWER)).any())
        """Some peak or edge is narrower than the shift between the templates."""
        noise_share_KF = _estimate_noise_share(curvature_power_KF)
        prior_KF = np.maximum(self.curvature_sizes_KF, PRIOR_CURVATURE_RATIO * self.slope_sizes_KF)
        shrinkage_KF = prior_KF**2 / (prior_KF**2 + noise_share_KF * curvature_noise_KF + 1e-300)
        shrinkage_KF = np.maximum(shrinkage_KF, 1 - noise_share_KF)  # paired rows add little noise
        self.curvatures_KF = shrinkage_KF * curvatures_KF
        self.curvature_gains_KF = shrinkage_KF * np.sqrt(noise_share_KF)
        self.suppressed_KF = (1 - shrinkage_KF) * prior_KF

        self.levels_F = nominal.means + np.sqrt(nominal.variances)
        log_curvatures_KF = self.curvatures_KF - shrinkage_KF * self.slopes_KF**2 / self.levels_F
        self.roots_2KF = np.sqrt(np.clip([log_curvatures_KF, -log_curvatures_KF], 0, None))
        directions_KF = self.slopes_KF * np.sqrt(self.relevance_F / nominal.variances)
        directions_KF /= np.linalg.norm(directions_KF, axis=1, keepdims=True) + 1e-300
        self.cosines_KK = directions_KF @ directions_KF.T
        np.fill_diagonal(self.cosines_KK, 0)

    def predict_means(self, shifts_K: np.ndarray) -> np.ndarray:
        """Return t(ν)."""
        separate_F = shifts_K @ self.slopes_KF + shifts_K**2 @ self.curvatures_KF / 2
        return self.nominal.means + separate_F + self._predict_mixed_terms(shifts_K).sum(0)

    def _predict_mixed_terms(self, shifts_K: np.ndarray) -> np.ndarray:
        """Return the two parts of Σ_{k<l} ν_k ν_l m_kl, which no template measures: (2, F).

        m_kl = s_k s_l / t0 + ρ_kl √(d_k d_l), with d = c - s² / t0 and ρ the cosine between two
        sources' slopes. This is exact for sources that act as factors, or along one direction.
        """
        terms_KF = shifts_K[:, None] * self.slopes_KF
        products_F = (terms_KF.sum(0) ** 2 - (terms_KF**2).sum(0)) / self.levels_F
        roots_2KF = shifts_K[:, None] * self.roots_2KF
        positive_F, negative_F = (roots_2KF * (self.cosines_KK @ roots_2KF)).sum(1)
        return np.array([products_F, positive_F - negative_F]) / 2

    def compute_sampling_variance(self, shifts_K: np.ndarray) -> np.ndarray:
        """Return the variance of t(ν) from the finite size of the references."""
        nominal_weights_F = 1 - shifts_K**2 @ self.curvature_gains_KF
        variance_F = nominal_weights_F**2 * self.nominal.variances
        variance_F += shifts_K**2 @ self.slope_variances_KF
        variance_F += shifts_K**4 @ (self.curvature_gains_KF**2 * self.side_variances_KF) / 4
        return np.maximum(variance_F, self.nominal.variances)

    def compute_model_variance(self, shifts_K: np.ndarray) -> np.ndarray:
        """Return the squared size of the suppressed, third-order and mixed terms."""
        slopes_KF, curvatures_KF = self.slope_sizes_KF, self.curvature_sizes_KF
        order_ratios_KF = curvatures_KF / np.maximum(np.maximum(slopes_KF, curvatures_KF), 1e-300)
        third_KF = THIRD_ORDER_FACTOR * curvatures_KF * order_ratios_KF
        outer_K = np.abs(shifts_K) + SHIFT_MARGIN
        cubic_K = np.maximum(*(np.abs(v * (v**2 - 1)) for v in (shifts_K, outer_K))) / 6
        variance_F = cubic_K**2 @ third_KF**2 + shifts_K**4 @ self.suppressed_KF**2 / 4
        return variance_F + self._compute_mixed_variance(shifts_K)

    def _compute_mixed_variance(self, shifts_K: np.ndarray) -> np.ndarray:
        """Return the squared error of the mixed terms, taken to be as large as they are."""
        powers_2F = np.square(self._predict_mixed_terms(shifts_K)) / self.nominal.variances
        variance_F = np.maximum(powers_2F, self.smooth(powers_2F)).max(0) * self.nominal.variances
        roots_KF = shifts_K[:, None] * np.sqrt(self.suppressed_KF)
        return variance_F + ((roots_KF * (self.cosines_KK @ roots_KF)).sum(0) / 2) ** 2

    def fit_shifts(self, observed: Template, weights_F: np.ndarray, limit: float) -> np.ndarray:
        """Return the shifts within ±limit that describe the observed means.

        `weights_F` discounts features that repeat each other.
        """
        weights_F = weights_F * self.relevance_F
        shifts_K = self._solve_shifts(observed, weights_F, limit)

        def compute_misfit(shifts_K: np.ndarray) -> float:
            variance_F = observed.variances + self.compute_sampling_variance(shifts_K)
            variance_F += self.compute_model_variance(shifts_K)
            squares_F = (observed.means - self.predict_means(shifts_K)) ** 2 / variance_F
            return max(GOOD_MISFIT, np.average(squares_F, weights=weights_F + 1e-12))

        # The polynomial overshoots at large shifts, so the fit underestimates them. If it is poor,
        # the shifts grow until its error covers the misfit.
        candidates = (np.clip(factor * shifts_K, -limit, limit) for factor in GROWTH_FACTORS)
        return min(candidates, key=compute_misfit)

    def _solve_shifts(self, observed: Template, weights_F: np.ndarray, limit: float) -> np.ndarray:
        def compute_residuals(shifts_K: np.ndarray) -> np.ndarray:
            # Overstating the noise here would reward large shifts that cancel each other.
            sampling_F = self.compute_sampling_variance(shifts_K * np.sqrt(self.independence_K))
            errors_F = np.sqrt(observed.variances + sampling_F)
            z_F = (observed.means - self.predict_means(shifts_K)) / errors_F
            losses_F = weights_F * ROBUST_Z**2 * np.log1p((z_F / ROBUST_Z) ** 2)
            return np.append(np.copysign(np.sqrt(losses_F), z_F), shifts_K / PRIOR_WIDTH)

        def compute_loss(shifts_K: np.ndarray) -> float:
            return float(np.square(compute_residuals(shifts_K)).sum())

        # The loss may have local minima, so one start comes from a grid along each source.
        start_K, grid = np.zeros(len(self.slopes_KF)), np.arange(-limit, limit + 1e-9, GRID_STEP)
        for is_source_K in np.tile(np.eye(len(start_K), dtype=bool), (2, 1)):
            start_K = min((np.where(is_source_K, v, start_K) for v in grid), key=compute_loss)
        fits = [
            least_squares(compute_residuals, shifts_K, bounds=(-limit, limit), ftol=1e-5)
            for shifts_K in (start_K + 1e-3 * (start_K <= 0), np.full_like(start_K, 0.1))
        ]
        return min(fits, key=lambda fit: fit.cost).x


def _estimate_noise_share(power_KF: np.ndarray) -> np.ndarray:
    """Return an upper estimate of a term's noise, relative to that of independent references."""
    local_KF = np.minimum(1, power_KF)
    return np.clip(NOISE_SHARE_MARGIN * local_KF.mean(1, keepdims=True), local_KF, None).clip(max=1)


def _estimate_size(power: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the local root mean square of a term, less its noise."""
    return np.sqrt(np.maximum(0, power - NOISE_POWER) * noise)


def _compute_relevance(slope_power_KF: np.ndarray, curvature_power_KF: np.ndarray) -> np.ndarray:
    """Return a weight in [0, 1] that is largest where some source acts strongly and linearly."""
    floor_K1 = np.median(curvature_power_KF, axis=1, keepdims=True) + 1e-12
    linearity_KF = slope_power_KF / (curvature_power_KF + floor_K1)
    best_K1 = np.quantile(linearity_KF, 0.9, axis=1, keepdims=True) + 1e-12
    return np.minimum(1, (linearity_KF / best_K1) ** 2).max(0)
