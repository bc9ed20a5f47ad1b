"""Kernel NPLM: a weighted logistic regression on Gaussian kernels."""

from functools import cached_property

import torch
from torch import Tensor

from sparker.core.progress import iterate_slices
from sparker.models.baselines.base import BaselineStatistic
from sparker.models.baselines.kernels import compute_feature_map
from sparker.models.ensemble.losses import LOSSES
from sparker.models.ops.chunking import CACHE_ENTRIES
from sparker.models.ops.distance import compute_squared_distances, evaluate_gaussian

HYPERPARAMETERS = ((0.05, 1e-4), (0.25, 1e-7), (0.5, 1e-4), (0.9, 1e-6))
"""Each fit's width, as a quantile level of the pairwise distance, and its λ. The last pair is that
of the original paper; Grosso and Letizia (2024) showed that combining several has more power."""
MAX_LOGIT_STEP = 4.0
"""The largest change of f in one iteration. A Newton step overshoots where the loss is flat."""


class Nplm(BaselineStatistic):
    """t = -2 L_NP of the fitted f, with one column for each pair of `HYPERPARAMETERS`.

        t = 2 Σ_X f - 2 w Σ_Y (e^f - 1)

    f lies in the span of the kernels and minimises the loss of the authors' Falkon fit,

        w Σ_Y log(1 + e^f) + Σ_X log(1 + e^-f) + N λ |f|² / 2.

    Falkon adds λ f to the gradient of the mean loss, hence the factor 1/2.
    """

    @cached_property
    def bases(self) -> list[tuple[Tensor, Tensor]]:
        """Each fit's basis, in which a typical toy's Hessian is the identity, and its penalties."""
        centres, cells = self.points[: self.config.centres], self.cells
        squared = compute_squared_distances(cells.points_CD, centres).double()
        curvature = cells.counts_C.double()[:, None] * self.label_distribution.rate / 2
        levels, strengths = zip(*HYPERPARAMETERS, strict=True)
        bases = []
        for width, strength in zip(self.compute_distance_quantiles(levels), strengths, strict=True):
            penalty = len(self.points) * strength
            features = evaluate_gaussian(squared, width) @ compute_feature_map(centres, width)
            eigenvalues, eigenvectors = torch.linalg.eigh(features.T @ (curvature * features))
            is_retained = eigenvalues >= min(1e-3 * penalty, eigenvalues[-1])
            hessian_diagonal = eigenvalues[is_retained] + penalty
            basis_CB = features @ (eigenvectors[:, is_retained] * hessian_diagonal.rsqrt())
            penalty_B1 = (penalty / hessian_diagonal)[:, None]
            bases.append((basis_CB.to(centres.dtype), penalty_B1.to(centres.dtype)))
        return bases

    def compute_columns(self, labels_NT: Tensor) -> Tensor:
        counts_C1 = self.cells.counts_C[:, None]
        toys_per_chunk = max(64, CACHE_ENTRIES // len(counts_C1))
        statistics = []
        for toys in iterate_slices(labels_NT.shape[1], toys_per_chunk, "fit"):
            inspected = self.cells.sum_by_cell(labels_NT[:, toys])
            reference = (counts_C1 - inspected) * self.label_distribution.reference_weight
            losses = []
            for basis, penalty in self.bases:
                logits = self._fit_logits(basis, penalty, reference, inspected)
                losses.append(LOSSES["np"].value(logits, reference, inspected).sum(0))
            statistics.append(-2 * torch.stack(losses, dim=1))
        return torch.cat(statistics)

    def _fit_logits(
        self, basis_CB: Tensor, penalty_B1: Tensor, reference_CT: Tensor, inspected_CT: Tensor
    ) -> Tensor:
        """Return f, shape (C, T), by Polak-Ribière conjugate gradients with Newton step sizes."""
        counts, logits = reference_CT + inspected_CT, torch.zeros_like(inspected_CT)
        weights = logits.new_zeros(len(penalty_B1), logits.shape[1])
        direction, previous_gradient = torch.zeros_like(weights), torch.ones_like(weights)
        for _ in range(self.config.steps):
            probabilities = logits.sigmoid()
            predicted_counts = probabilities * counts
            gradient = basis_CB.T @ (predicted_counts - inspected_CT) + penalty_B1 * weights
            beta = (gradient * (gradient - previous_gradient)).sum(0)
            beta /= previous_gradient.square().sum(0) + 1e-20
            direction = direction * beta.clamp(min=0) - gradient
            previous_gradient = gradient

            logit_direction = basis_CB @ direction
            squared_direction = logit_direction.square()
            curvature = predicted_counts.mul_(1 - probabilities).mul_(squared_direction).sum(0)
            curvature += (penalty_B1 * direction**2).sum(0)
            step_size = -(gradient * direction).sum(0) / (curvature + 1e-20)
            max_step_size = MAX_LOGIT_STEP * (squared_direction.amax(0) + 1e-20).rsqrt()
            step_size = step_size.clamp(-max_step_size, max_step_size)
            weights.addcmul_(direction, step_size)
            logits.addcmul_(logit_direction, step_size)
        return logits
