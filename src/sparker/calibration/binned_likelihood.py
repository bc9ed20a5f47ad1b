"""The likelihood of a histogram with a background, a signal and nuisance parameters.

In bin b, the inspected count has the mean

    μ · softmax(σ + morph_signal(θ))_b + B · exp(ν) · softmax(β + morph_background(θ))_b

The templates' own counts are Poisson measurements of exp(β) and exp(σ) (Barlow and Beeston 1993).
Each shift θ has a unit normal constraint. ν has one if the total is known, and is otherwise free.

Array shapes in names: B bins, V variations, C counts (3 B), P parameters.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import xlogy

MAX_LOG_FACTOR = 50.0
"""Logarithmic parameters are clipped to this magnitude, so that no mean overflows or is zero."""


@dataclass(frozen=True)
class Template:
    """The histogram of the reference or of the signal."""

    fractions_B: np.ndarray
    effective_counts_B: np.ndarray
    """The count of unweighted, independent rows that has the relative error of each bin."""
    log_ratios_V2B: np.ndarray
    """The logarithm of each bin's ratio to the nominal, with each source shifted up and down."""

    def compute_fractions(
        self, log_factors_B: np.ndarray, shifts_V: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the fractions, and their Jacobians for `log_factors_B` and for `shifts_V`.

        The log ratio is quadratic in a shift up to one standard deviation, and linear beyond.
        """
        up_VB, down_VB = self.log_ratios_V2B.transpose(1, 0, 2)
        odd_VB, even_VB = (up_VB - down_VB) / 2, (up_VB + down_VB) / 2
        inner_V = shifts_V.clip(-1, 1)
        logits_B = log_factors_B + shifts_V @ odd_VB + inner_V * (2 * shifts_V - inner_V) @ even_VB
        fractions_B = self.fractions_B * np.exp(logits_B.clip(-MAX_LOG_FACTOR, MAX_LOG_FACTOR))
        fractions_B /= fractions_B.sum()
        jacobian_BB = np.diag(fractions_B) - np.outer(fractions_B, fractions_B)
        return fractions_B, jacobian_BB, jacobian_BB @ (odd_VB + 2 * inner_V[:, None] * even_VB).T


class Measurements(NamedTuple):
    """Observed, expected or toy data. Toys have a leading axis."""

    counts: np.ndarray
    """The effective counts of the inspected sample, of the reference and of the signal."""
    constraints: np.ndarray
    """The measurements, with unit variance, of the shifts and of a known total."""


class Fit(NamedTuple):
    """A maximum of the likelihood."""

    signal_count: float
    parameters: np.ndarray
    """β, σ, θ and ν, all zero at the nominal prediction."""
    means: Measurements
    deviance: float
    """-2 log likelihood, relative to a model that reproduces every measurement."""


@dataclass(frozen=True)
class BinnedLikelihood:
    """The model of the inspected histogram."""

    background: Template
    signal: Template
    background_count: float
    """B: the nominal number of background rows."""
    relative_uncertainty: float | None
    """That of `background_count`. None leaves the total free."""
    dispersion: float = 1.0
    """The variance of an inspected count divided by its mean."""

    def build_measurements(self, inspected_counts_B: np.ndarray) -> Measurements:
        """Return the observed data, given the inspected histogram."""
        templates = self.background.effective_counts_B, self.signal.effective_counts_B
        counts_C = np.concatenate([inspected_counts_B / self.dispersion, *templates])
        return Measurements(counts_C, np.zeros(self._constraint_count))

    def fit_nuisances(self, data: Measurements, signal_count: float, start: Fit | None) -> Fit:
        """Maximise the likelihood at a fixed `signal_count`."""
        initial = np.zeros(self._parameter_count) if start is None else start.parameters
        return self._maximise_likelihood(data, signal_count, initial)

    def fit_signal_count(self, data: Measurements, background_fit: Fit) -> Fit:
        """Maximise the likelihood over a signal count of at least zero."""
        fits = [background_fit]

        def compute_deviance(root_count: float) -> float:
            fits.append(self.fit_nuisances(data, root_count**2, background_fit))
            return fits[-1].deviance

        inspected_count = self.dispersion * data.counts[: self._bin_count].sum()
        if compute_deviance(0.1) < background_fit.deviance:
            bounds = 0, np.sqrt(inspected_count + 1)
            minimize_scalar(compute_deviance, bounds=bounds, options={"xatol": 0.03})
        return min(fits, key=lambda fit: fit.deviance)

    def get_shifts(self, fit: Fit) -> np.ndarray:
        """Return the fitted shift of each variation, in standard deviations."""
        return fit.parameters[2 * self._bin_count : -1]

    def predict_background(self, fit: Fit) -> np.ndarray:
        """Return the fitted number of background rows in each bin."""
        return self.dispersion * self._predict_counts(0, fit.parameters)[0][: self._bin_count]

    @property
    def _bin_count(self) -> int:
        return len(self.background.fractions_B)

    @property
    def _parameter_count(self) -> int:
        return 2 * self._bin_count + len(self.background.log_ratios_V2B) + 1

    @property
    def _constraint_count(self) -> int:
        return len(self.background.log_ratios_V2B) + (self.relative_uncertainty is not None)

    def _predict_counts(
        self, signal_count: float, parameters_P: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the means of the counts, and their Jacobian."""
        parameters_P = parameters_P.clip(-MAX_LOG_FACTOR, MAX_LOG_FACTOR)
        bin_count, shifts_V = self._bin_count, parameters_P[2 * self._bin_count : -1]
        log_factors_2B = parameters_P[: 2 * bin_count].reshape(2, -1)
        total_scale = 1.0 if self.relative_uncertainty is None else self.relative_uncertainty
        log_total = np.clip(total_scale * parameters_P[-1], -MAX_LOG_FACTOR, MAX_LOG_FACTOR)
        total = self.background_count * np.exp(log_total)
        background_B, background_BB, background_BV = (
            total / self.dispersion * array
            for array in self.background.compute_fractions(log_factors_2B[0], shifts_V)
        )
        signal_B, signal_BB, signal_BV = (
            signal_count / self.dispersion * array
            for array in self.signal.compute_fractions(log_factors_2B[1], shifts_V)
        )
        nominal_counts_2B = [self.background.effective_counts_B, self.signal.effective_counts_B]
        template_means = (np.exp(log_factors_2B) * nominal_counts_2B).ravel()
        jacobian_CP = np.zeros((3 * bin_count, len(parameters_P)))
        jacobian_CP[:bin_count] = np.column_stack(
            [background_BB, signal_BB, background_BV + signal_BV, total_scale * background_B]
        )
        np.fill_diagonal(jacobian_CP[bin_count:], template_means)
        return np.concatenate([background_B + signal_B, template_means]), jacobian_CP

    def _maximise_likelihood(
        self, data: Measurements, signal_count: float, initial_P: np.ndarray
    ) -> Fit:
        """Use Fisher scoring in a trust region."""
        constrained = 2 * self._bin_count + np.arange(self._constraint_count)

        @lru_cache(maxsize=1)
        def compute_objective(key: bytes) -> tuple[float, np.ndarray, np.ndarray, Measurements]:
            parameters_P = np.frombuffer(key)
            means_C, jacobian_CP = self._predict_counts(signal_count, parameters_P)
            pulls = parameters_P[constrained] - data.constraints
            poisson_C = means_C - data.counts + xlogy(data.counts, data.counts / means_C)
            gradient_P = (1 - data.counts / means_C) @ jacobian_CP
            gradient_P[constrained] += pulls
            information_PP = jacobian_CP.T / means_C @ jacobian_CP
            information_PP[constrained, constrained] += 1
            means = Measurements(means_C, parameters_P[constrained])
            return poisson_C.sum() + pulls @ pulls / 2, gradient_P, information_PP, means

        optimum = minimize(
            lambda parameters: compute_objective(parameters.tobytes())[:2],
            initial_P,
            jac=True,
            hess=lambda parameters: compute_objective(parameters.tobytes())[2],
            method="trust-exact",
            options={"gtol": 0.02, "maxiter": 200},
        )
        return Fit(
            signal_count, optimum.x, compute_objective(optimum.x.tobytes())[3], 2 * optimum.fun
        )
