"""Distances between the kernel mean embeddings of the two samples."""

import math
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sparker.core.progress import iterate_slices
from sparker.models.baselines.base import BaselineStatistic
from sparker.models.ops.chunking import BLOCK_ENTRIES, get_chunk_size
from sparker.models.ops.distance import compute_squared_distances, evaluate_gaussian
from sparker.models.ops.matmul import compute_product
from sparker.models.ops.quantization import VectorQuantization

NYSTROM_WIDTH_FACTORS = (0.35, 0.7, 1.4, 2.8)
"""The kernel widths, as multiples of the median pairwise distance."""


def _compute_residuals(
    cells: VectorQuantization, labels_NT: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each cell's inspected count minus its expectation, and each toy's n and m."""
    inspected_CT = cells.sum_by_cell(labels_NT)
    n, row_count = inspected_CT.sum(0), len(labels_NT)
    residuals_CT = inspected_CT - cells.counts_C[:, None] * (n / row_count)
    return residuals_CT, n.double().clamp(min=2), (row_count - n).double().clamp(min=2)


def _compute_quadratic_forms(
    cells: VectorQuantization,
    residuals_CT: Tensor,
    iterate_kernels: Callable[[Tensor], Iterable[Tensor]],
) -> tuple[Tensor, Tensor, Tensor]:
    """Return rᵀKr, rᵀKc and cᵀKc for residuals r and cell counts c, each of shape (kernels, T).

    Given a chunk of the cells' points, `iterate_kernels` yields those rows of each matrix K.
    """
    counts, chunk_sums = cells.counts_C, []
    for chunk in iterate_slices(len(counts), BLOCK_ENTRIES // 4 // len(counts), "kernels"):
        residuals, forms = residuals_CT[chunk], []
        for kernel in iterate_kernels(cells.points_CD[chunk]):
            row_sums = (kernel @ counts).double()
            rkr = (residuals * compute_product(kernel, residuals_CT)).sum(0, dtype=torch.float64)
            rkc = row_sums @ residuals.double()
            ckc = (row_sums @ counts[chunk].double()).expand_as(rkr)
            forms.append(torch.stack([rkr, rkc, ckc]))
        chunk_sums.append(torch.stack(forms, dim=1))
    rkr, rkc, ckc = torch.stack(chunk_sums).sum(0)
    return rkr, rkc, ckc


def compute_feature_map(centres_MD: Tensor, width: float) -> Tensor:
    """Return the matrix that orthonormalises the Gaussian kernels on the centres in their RKHS."""
    centres = centres_MD.double()
    gram_matrix = evaluate_gaussian(compute_squared_distances(centres, centres), width)
    eigenvalues, eigenvectors = torch.linalg.eigh(gram_matrix)
    is_retained = eigenvalues > 1e-7 * eigenvalues[-1]
    return eigenvectors[:, is_retained] * eigenvalues[is_retained].rsqrt()


class Energy(BaselineStatistic):
    """The scaled energy distance.

    t = nm / N · (2 E|X - Y| - E|X - X'| - E|Y - Y'|)
    """

    def compute_columns(self, labels_NT: Tensor) -> Tensor:
        residuals, n, m = _compute_residuals(self.cells, labels_NT)
        rkr, _, _ = _compute_quadratic_forms(self.cells, residuals, self._iterate_distances)
        return (-rkr * (n + m) / (n * m)).T

    def _iterate_distances(self, points: Tensor) -> Iterable[Tensor]:
        yield compute_squared_distances(points, self.cells.points_CD).sqrt_()


class Mmd(BaselineStatistic):
    """The scaled unbiased MMD², with one column for each kernel k and bandwidth λ of MMDAgg.

        t = nm / N · (E k(X, X') + E k(Y, Y') - 2 E k(X, Y))

    The first two means exclude the diagonal. k is exp(-|x - y|₁ / λ) or exp(-|x - y|² / λ²).
    """

    @cached_property
    def bandwidths(self) -> dict[int, list[float]]:
        """MMDAgg's grid for each norm: from half the smallest distance to twice the largest."""
        grids = {}
        for norm in (1, 2):
            minimum, fifth_percentile, maximum = self.compute_distance_quantiles([0, 0.05, 1], norm)
            if minimum < 0.1:
                minimum = max(fifth_percentile, 0.1)
            limits = minimum / 2, 2 * max(maximum, 0.3)
            grids[norm] = np.geomspace(*limits, self.config.bandwidths).tolist()
        return grids

    def compute_columns(self, labels_NT: Tensor) -> Tensor:
        residuals, n, m = _compute_residuals(self.cells, labels_NT)
        rkr, rkc, total = _compute_quadratic_forms(self.cells, residuals, self._iterate_kernels)
        fraction = n / (n + m)
        # The sums of k over the X-X, X-Y and Y-Y pairs. The diagonal contributes n and m.
        xx = rkr + 2 * fraction * rkc + fraction**2 * total
        xy = rkc + fraction * total - xx
        yy = total - xx - 2 * xy
        mmd = (xx - n) / (n * (n - 1)) + (yy - m) / (m * (m - 1)) - 2 * xy / (n * m)
        return (mmd * n * m / (n + m)).T

    def _iterate_kernels(self, points: Tensor) -> Iterable[Tensor]:
        """Yield the Laplace and then the Gaussian kernel matrices, in a reused buffer."""
        distance_powers = {
            1: torch.cdist(points, self.cells.points_CD, p=1),
            2: compute_squared_distances(points, self.cells.points_CD),
        }
        for norm, powers in distance_powers.items():
            buffer = torch.empty_like(powers)
            for bandwidth in self.bandwidths[norm]:
                yield evaluate_gaussian(powers, math.sqrt(bandwidth**norm / 2), out=buffer)


class Nystrom(BaselineStatistic):
    """The scaled MMD² in a Nyström feature space, with one column per kernel width.

        t = nm / N · |E φ(X) - E φ(Y)|²

    φ is an orthonormal basis of the Gaussian kernels on `centres` random rows.
    """

    @cached_property
    def widths(self) -> list[float]:
        """The kernel widths."""
        (median,) = self.compute_distance_quantiles([0.5])
        return [factor * median for factor in NYSTROM_WIDTH_FACTORS]

    @cached_property
    def feature_maps(self) -> list[Tensor]:
        """The feature map of each width."""
        centres = self.points[: self.config.centres]
        return [compute_feature_map(centres, width) for width in self.widths]

    def compute_columns(self, labels_NT: Tensor) -> Tensor:
        centres, row_count = self.points[: self.config.centres], len(labels_NT)
        n = labels_NT.sum(0).clamp(1, row_count - 1).double()
        fraction = (n / row_count).to(centres.dtype)
        sums_WMT = n.new_zeros(len(self.widths), len(centres), len(n))
        for chunk in iterate_slices(row_count, get_chunk_size(len(centres), centres), "kernels"):
            squared = compute_squared_distances(centres, self.points[chunk])
            residuals = labels_NT[chunk].to(fraction.dtype) - fraction
            sums_WMT += torch.stack(
                [evaluate_gaussian(squared, width) @ residuals for width in self.widths]
            )
        squared_norms = [
            (feature_map.T @ sums_MT).square().sum(0)
            for feature_map, sums_MT in zip(self.feature_maps, sums_WMT, strict=True)
        ]
        return (torch.stack(squared_norms) / (n * (1 - fraction))).T
