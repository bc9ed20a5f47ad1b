"""A batch of kernel ensembles, one for each toy.

k_i(x) = exp(-|x - μ_i|² / 2σ_i²)
p_i(x) = k_i / Σ_j k_j                the softmax competition; 1 when it is off
f(x)   = Σ_i a_i p_i k_i              the log-density ratio
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sparker.calibration.pooling import LabelDistribution
from sparker.core.progress import iterate_slices
from sparker.models.ensemble.losses import Loss, compute_bounded_gain
from sparker.models.ops.chunking import get_chunk_size
from sparker.models.ops.distance import (
    MAX_LOW_DIMENSION,
    compute_squared_distances,
    evaluate_gaussian,
)
from sparker.models.ops.matmul import compute_product

MIN_TILE_CELLS = 1024
FIT_ENTRIES = 2**25
"""The maximum number of tensor entries that a fit keeps, which limits its number of toys."""


class Batch(NamedTuple):
    """C points, and each toy's row counts at them."""

    points_CD: Tensor
    """Shared by all toys. Up to `MAX_LOW_DIMENSION` it may instead have the shape (T, C, D)."""
    reference_TC: Tensor
    """The reference counts, multiplied by the reference weight w."""
    inspected_TC: Tensor

    @classmethod
    def from_counts(
        cls, points_CD: Tensor, counts_C: Tensor, inspected_CT: Tensor, reference_weight: float
    ) -> "Batch":
        """Build a batch from the total and the inspected count at each point."""
        inspected_TC = inspected_CT.T.contiguous()
        return cls(points_CD, (counts_C - inspected_TC).mul_(reference_weight), inspected_TC)


class FixedKernelBatch(NamedTuple):
    """The precomputed basis p·k of fixed kernels at C points, and each toy's row counts there."""

    basis_TMC: Tensor
    reference_TC: Tensor
    inspected_TC: Tensor

    def compute_log_ratio(self, amplitudes_TM: Tensor) -> Tensor:
        """Return f, shape (T, 1, C)."""
        return amplitudes_TM[:, None] @ self.basis_TMC

    def compute_gains(self, amplitudes_TM: Tensor, label_distribution: LabelDistribution) -> Tensor:
        """Attribute the log-likelihood ratio to kernels in proportion to |a_i p_i k_i|: (T, M)."""
        inspected = self.inspected_TC[:, None]
        counts = inspected + self.reference_TC[:, None] / label_distribution.reference_weight
        gains_T1C = compute_bounded_gain(
            self.compute_log_ratio(amplitudes_TM), counts, inspected, label_distribution.rate
        )
        gains_T1C /= self.compute_log_ratio(amplitudes_TM.abs()).add_(1e-6)
        return amplitudes_TM.abs() * (gains_T1C @ self.basis_TMC.mT)[:, 0]


def apply_competition_(kernels_TMC: Tensor, softmax: bool) -> Tensor:
    """Convert k to p·k in place."""
    if not softmax:
        return kernels_TMC
    total = kernels_TMC.sum(1, keepdim=True)
    return kernels_TMC.square_().div_(total)


def _sum_weighted_points(weights_TMC: Tensor, points_CD: Tensor) -> Tensor:
    """Return shape (T, M, D), for shared or per-toy points."""
    if points_CD.ndim == weights_TMC.ndim:
        return weights_TMC @ points_CD
    return compute_product(weights_TMC.flatten(0, 1), points_CD).unflatten(0, weights_TMC.shape[:2])


class Ensemble(nn.Module):
    """T ensembles of M kernels. The parameter and buffer names are keys of checkpoints."""

    widths: Tensor
    squared_distance_offsets: Tensor | None
    """Optional offsets that are subtracted from d². A kernel is 1 wherever d² is smaller."""

    def __init__(
        self,
        centres_TMD: Tensor,
        widths_TM: Tensor,
        distance_offsets_TM: Tensor | None,
        softmax: bool,
    ) -> None:
        super().__init__()
        self.softmax = softmax
        self.centres = nn.Parameter(centres_TMD.contiguous(), requires_grad=False)
        self.amplitudes = nn.Parameter(widths_TM.new_zeros(widths_TM.shape), requires_grad=False)
        self.register_buffer("widths", widths_TM)
        self.register_buffer("squared_distance_offsets", distance_offsets_TM)

    def evaluate_kernels(self, points_CD: Tensor, toys: slice = slice(None)) -> Tensor:
        """Return k, shape (T, M, C)."""
        centres = self.centres[toys]
        if points_CD.ndim == centres.ndim:
            squared = compute_squared_distances(centres, points_CD)
        else:
            squared = compute_squared_distances(centres.flatten(0, 1), points_CD)
            squared = squared.unflatten(0, centres.shape[:2])
        if self.squared_distance_offsets is not None:
            squared -= self.squared_distance_offsets[toys, :, None]
        return evaluate_gaussian(squared, self.widths[toys, :, None], out=squared)

    def evaluate_basis(self, points_CD: Tensor, toys: slice = slice(None)) -> Tensor:
        """Return the basis p·k, which the amplitudes multiply: shape (T, M, C)."""
        return apply_competition_(self.evaluate_kernels(points_CD, toys), self.softmax)

    def compute_loss(self, batch: Batch, loss: Loss) -> Tensor:
        """Return each toy's loss without the L2 penalty, shape (T,)."""
        losses = torch.zeros_like(self.amplitudes[:, 0])
        for toys, points, reference, inspected in self._iterate_tiles(batch):
            log_ratio = self.amplitudes[toys, None] @ self.evaluate_basis(points, toys)
            losses[toys] += loss.value(log_ratio, reference, inspected).sum((1, 2))
        return losses

    def compute_gradients(self, batch: Batch, loss: Loss) -> tuple[Tensor, Tensor]:
        """Return the loss gradients of the centres and the amplitudes.

        With u_i = log k_i, ∂f/∂u_i = p_i (2 a_i k_i - f), or a_i k_i without the softmax, and
        ∂u_i/∂μ_i = (x - μ_i) / σ_i².
        """
        centre_gradient = torch.zeros_like(self.centres)
        amplitude_gradient, u_gradient_sums = self.amplitudes.new_zeros(2, *self.amplitudes.shape)
        for toys, points, reference, inspected in self._iterate_tiles(batch):
            kernels = self.evaluate_kernels(points, toys)
            # The normaliser 1 / Σ k is applied to the (T, 1, C) tensors, which is cheaper.
            normaliser = kernels.sum(1, keepdim=True).reciprocal_() if self.softmax else 1
            is_sloped = None if self.squared_distance_offsets is None else kernels < 1
            basis = kernels.square() if self.softmax else kernels
            terms = basis * self.amplitudes[toys, :, None]
            log_ratio = terms.sum(1, keepdim=True).mul_(normaliser)
            f_gradient = loss.gradient(log_ratio, reference, inspected).mul_(normaliser)
            amplitude_gradient[toys] += basis.mul_(f_gradient).sum(2)
            if self.softmax:  # half of ∂f/∂u; the factor 2 is applied after the loop
                terms.addcmul_(kernels, log_ratio, value=-0.5)
            u_gradient = terms.mul_(f_gradient)
            if is_sloped is not None:
                u_gradient.mul_(is_sloped)
            centre_gradient[toys] += _sum_weighted_points(u_gradient, points)
            u_gradient_sums[toys] += u_gradient.sum(2)
        centre_gradient -= u_gradient_sums[..., None] * self.centres
        centre_gradient.mul_((2 if self.softmax else 1) / self.widths[..., None].square())
        return centre_gradient, amplitude_gradient

    def _iterate_tiles(self, batch: Batch) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
        """Yield the toy slice, points, reference and inspected counts of each cache-sized tile."""
        toy_count, kernel_count = self.amplitudes.shape
        all_points, reference, inspected = batch
        has_points_per_toy = all_points.ndim == self.centres.ndim
        cell_count = tile_cells = all_points.shape[-2]
        if all_points.is_cpu:
            tile_cells = max(MIN_TILE_CELLS, get_chunk_size(toy_count * kernel_count, all_points))
        for cells in iterate_slices(cell_count, tile_cells):
            points = all_points[..., cells, :]
            if points.shape[-1] <= MAX_LOW_DIMENSION:
                points = points.mT.contiguous().mT  # distances are computed column by column
            tile_toys = get_chunk_size(points.shape[-2], points) // kernel_count
            for toys in iterate_slices(toy_count, tile_toys):
                toy_points = points[toys] if has_points_per_toy else points
                yield toys, toy_points, reference[toys, None, cells], inspected[toys, None, cells]
