"""Evaluate kernels of every width at many centres, for all toys in one matrix product.

A kernel's *term* is log(prior · likelihood ratio).
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparker.calibration.pooling import LabelDistribution
from sparker.core.progress import iterate_slices
from sparker.models.components import MEMBERSHIP_HEIGHT
from sparker.models.ops.binomial import TiltedLikelihood, apply_exp_
from sparker.models.ops.chunking import get_elementwise_chunk_size
from sparker.models.ops.distance import evaluate_quantized_gaussian
from sparker.models.ops.factored import CountMatrix, sum_features
from sparker.models.ops.matmul import INT8_MAX, QuantizedMatrix, compute_int8_product
from sparker.models.scan.candidates import KernelCandidates

KERNEL_COUNT_RANGE, KERNELS_PER_DIMENSION = (2048, 8192), 16
"""More dimensions need more kernels, because these are less correlated there."""
MAX_KERNEL_BYTES = 2**29
CHUNK_ENTRIES, FACTORED_CHUNK_ENTRIES = 2**21, 2**19  # kernels times toys
COARSE_WIDTH_STRIDE = 3
"""The coarse average uses every third width. Adjacent widths are strongly correlated."""
COVERED_TERM = -1e3
"""The term of a kernel that a better one covers is at most this."""
GOLDEN_RATIO_FRACTION = 0.618034


class ScanResult(NamedTuple):
    """The log of the average likelihood ratio: row 0 under the prior, and row 1 uniformly."""

    coarse_2T: Tensor
    complete_2T: Tensor


class KernelSelection(NamedTuple):
    """Each toy's best separated kernels, strongest first."""

    indices_TM: Tensor
    log_ratios_TM: Tensor
    """log Σ prior · ratio over the kernels that the selected one covers."""


class KernelCorrection(NamedTuple):
    """The residual that systematic shifts predict under each kernel, and a scale for its error."""

    offsets_F: Tensor
    scales_F: Tensor


def _sample_kernels(prior_WP: Tensor, kernel_count: int, rng: np.random.Generator) -> Tensor:
    """Return the inclusion probability of the kernels that priority sampling keeps, else 0."""
    if prior_WP.numel() <= kernel_count:
        return torch.ones_like(prior_WP)
    # A low-discrepancy sequence spreads each candidate's kernels over its widths.
    width_offsets = np.arange(len(prior_WP))[:, None] * GOLDEN_RATIO_FRACTION
    uniforms_WP = 1 - (rng.random(prior_WP.shape[1]) + width_offsets) % 1
    weights_WP = prior_WP + 1 / prior_WP.numel()
    priorities_WP = weights_WP / weights_WP.new_tensor(uniforms_WP)
    threshold = priorities_WP.flatten().kthvalue(priorities_WP.numel() - kernel_count).values
    return (weights_WP / threshold).clamp_(max=1) * (priorities_WP > threshold)


def _evaluate_kernels(
    candidates: KernelCandidates, candidate_F: Tensor, width_F: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the int8 values on the cells, and Σ k and Σ k², of kernels sorted by candidate."""
    counts_C = candidates.cells.counts_C
    kernels_FC = counts_C.new_empty(len(width_F), len(counts_C), dtype=torch.int8)
    moments_2F = counts_C.new_empty(2, len(width_F))
    distinct, inverse_F, kernel_counts = candidate_F.unique_consecutive(True, True)
    starts = [0, *kernel_counts.cumsum(0).tolist()]
    kernel_chunk_size = get_elementwise_chunk_size(len(counts_C), counts_C.device)
    for chunk in iterate_slices(
        len(distinct), candidates.neighbour_index.get_chunk_size(), "kernels"
    ):
        squared_PC, start = (
            candidates.compute_offset_distances(distinct[chunk]),
            starts[chunk.start],
        )
        for offsets in iterate_slices(starts[chunk.stop] - start, kernel_chunk_size):
            kernels = slice(start + offsets.start, start + offsets.stop)
            values = squared_PC.index_select(0, inverse_F[kernels] - chunk.start)
            evaluate_quantized_gaussian(values, width_F[kernels, None], out=values)
            kernels_FC[kernels] = values
            moments_2F[:, kernels] = candidates.cells.compute_moments_(values)
    return kernels_FC, moments_2F


def _sum_terms_(terms_FT: Tensor, weights_KF: Tensor) -> Tensor:
    """Return log(weights @ exp(terms)), overwriting the terms."""
    maxima_T = terms_FT.amax(0)
    return (weights_KF @ apply_exp_(terms_FT.sub_(maxima_T))).log_() + maxima_T


def _iterate_chunks(kernels_FC: Tensor, counts_CT: CountMatrix) -> Iterable[slice]:
    entry_count = CHUNK_ENTRIES if isinstance(counts_CT, Tensor) else FACTORED_CHUNK_ENTRIES
    chunk_size = max(1, entry_count // counts_CT.shape[1]) if kernels_FC.is_cpu else len(kernels_FC)
    return iterate_slices(len(kernels_FC), chunk_size)


class KernelScan:
    """An importance sample of the candidate kernels, evaluated on the cells as int8."""

    def __init__(
        self,
        candidates: KernelCandidates,
        label_distribution: LabelDistribution,
        rng: np.random.Generator,
        sample_factor: int = 1,
    ) -> None:
        self.candidates, self.cells = candidates, candidates.cells
        self.rate = label_distribution.rate
        prior_WP, widths_W = candidates.compute_prior(), candidates.widths_W
        cell_count, dimension_count = self.cells.points_CD.shape
        kernel_count = int(np.clip(KERNELS_PER_DIMENSION * dimension_count, *KERNEL_COUNT_RANGE))
        kernel_count = min(sample_factor * kernel_count, MAX_KERNEL_BYTES // cell_count)
        inclusion_WP = _sample_kernels(prior_WP, kernel_count, rng)

        self.candidate_F, width_index_F = inclusion_WP.T.nonzero().T
        self.cell_F, self.width_F = candidates.cell_P[self.candidate_F], widths_W[width_index_F]
        self.kernels_FC, moments_2F = _evaluate_kernels(candidates, self.candidate_F, self.width_F)
        self.totals_F, squares_F = moments_2F
        prior_F = prior_WP[width_index_F, self.candidate_F]
        self.log_prior_F = (prior_F / inclusion_WP[width_index_F, self.candidate_F]).log()
        self.likelihood = TiltedLikelihood(
            self.totals_F, squares_F, candidates.row_count, label_distribution, INT8_MAX
        )
        self.likelihood.add_log_prior(self.log_prior_F)

        self.is_coarse_F = width_index_F % COARSE_WIDTH_STRIDE == 0
        self.log_coarse_share = math.log(len(widths_W[::COARSE_WIDTH_STRIDE]) / len(widths_W))
        uniform_F = 1 / (prior_F * prior_WP.numel())
        weights_2F = torch.stack([torch.ones_like(uniform_F), uniform_F])
        self.weights_4F = torch.cat([weights_2F * self.is_coarse_F, weights_2F])

    def scan_counts(self, counts_CT: CountMatrix) -> ScanResult:
        """Scan the cells' inspected counts."""
        partial_sums = []
        for chunk in _iterate_chunks(self.kernels_FC, counts_CT):
            terms_FT = self._compute_terms(self.kernels_FC[chunk], chunk, counts_CT)
            partial_sums.append(_sum_terms_(terms_FT, self.weights_4F[:, chunk]))
        coarse_2T, complete_2T = torch.stack(partial_sums).logsumexp(0).split(2)
        return ScanResult(coarse_2T - self.log_coarse_share, complete_2T)

    def average_terms(self, residuals_FT: Tensor) -> Tensor:
        """Return `ScanResult.complete_2T` from the residuals of the kernels."""
        terms_FT = self.likelihood.compute_log_ratios(residuals_FT, slice(None))
        return _sum_terms_(terms_FT, self.weights_4F[2:])

    def scan_coarsely(self, counts_CT: CountMatrix) -> Tensor:
        """Return only `ScanResult.coarse_2T`, at a third of the cost."""
        indices_F, kernels_FC = self._coarse_kernels
        partial_sums = []
        for chunk in _iterate_chunks(kernels_FC, counts_CT):
            terms_FT = self._compute_terms(kernels_FC[chunk], indices_F[chunk], counts_CT)
            partial_sums.append(_sum_terms_(terms_FT, self.weights_4F[:2, indices_F[chunk]]))
        return torch.stack(partial_sums).logsumexp(0) - self.log_coarse_share

    @cached_property
    def _coarse_kernels(self) -> tuple[Tensor, Tensor]:
        indices_F = self.is_coarse_F.nonzero()[:, 0]
        return indices_F, self.kernels_FC.index_select(0, indices_F)

    def compute_residuals(self, counts_CT: CountMatrix) -> Tensor:
        """Return Σ k · (label - rate) of each kernel and toy, (F, T)."""
        return self._compute_residuals(self.kernels_FC, slice(None), counts_CT)

    def _compute_residuals(
        self, kernels_FC: Tensor, indices: Tensor | slice, counts_CT: CountMatrix
    ) -> Tensor:
        sums_FT = sum_features(kernels_FC, counts_CT, self.totals_F.dtype)
        return sums_FT.sub_(self.rate * self.totals_F[indices, None])

    def _compute_terms(
        self, kernels_FC: Tensor, indices: Tensor | slice, counts_CT: CountMatrix
    ) -> Tensor:
        """Return the terms of the kernels at `indices`."""
        residuals_FT = self._compute_residuals(kernels_FC, indices, counts_CT)
        return self.likelihood.compute_log_ratios(residuals_FT, indices)

    def score_residuals(
        self, residuals_C: Tensor, allow_deficits: bool, correction: KernelCorrection | None = None
    ) -> Tensor:
        """Return each kernel's term from one sample's residuals, which may be fractional."""
        high = QuantizedMatrix.from_matrix(residuals_C[None])  # two int8 digits give 16 bits
        low = QuantizedMatrix.from_matrix(residuals_C - high.integers * high.step)
        digits_C2 = torch.cat([high.integers, low.integers]).T
        sums_F2 = compute_int8_product(self.kernels_FC, digits_C2, residuals_C.dtype)
        residuals_F1 = sums_F2 @ torch.cat([high.step, low.step])
        if correction:
            residuals_F1 -= correction.offsets_F[:, None]
            residuals_F1 *= correction.scales_F[:, None]
        return self.likelihood.compute_log_ratios(residuals_F1, slice(None), allow_deficits)[:, 0]

    def score_kernels(self, counts_CT: CountMatrix) -> Tensor:
        """Return the term of each kernel and toy, (F, T)."""
        return self._compute_terms(self.kernels_FC, slice(None), counts_CT)

    def select_kernels(self, terms_TF: Tensor, count: int) -> KernelSelection:
        """Select each toy's best kernel, then the best that it does not cover, and so on."""
        terms_TF, indices, log_ratios = terms_TF.clone(), [], []
        for _ in range(min(count, terms_TF.shape[1])):
            best_T1, index_T1 = terms_TF.max(1, keepdim=True)
            heights_TF = self.kernels_FC[index_T1, self.cell_F]
            is_covered_TF = (heights_TF >= math.ceil(MEMBERSHIP_HEIGHT * INT8_MAX)).to(terms_TF)
            covered_T1 = apply_exp_(terms_TF - best_T1).mul_(is_covered_TF).sum(1, keepdim=True)
            indices.append(index_T1)
            log_ratios.append(covered_T1.log_() + best_T1)
            # Covered kernels keep finite terms, because all kernels may be covered.
            terms_TF -= is_covered_TF * (best_T1.abs() - COVERED_TERM)
        return KernelSelection(torch.cat(indices, 1), torch.cat(log_ratios, 1))
