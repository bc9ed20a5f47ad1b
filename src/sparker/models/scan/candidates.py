"""The candidate centres and widths of the kernels, with a label-free prior."""

import numpy as np
import torch
from torch import Tensor

from sparker.models.ops.chunking import get_elementwise_chunk_size, map_chunks
from sparker.models.ops.distance import evaluate_gaussian, solve_widths
from sparker.models.ops.neighbours import NeighbourIndex
from sparker.models.ops.quantization import VectorQuantization
from sparker.models.ops.selection import compute_ranks, select_approximate_smallest

MAX_CANDIDATES = 4096
PROBE_COUNT = 64  # candidates on which the widths are solved
SAMPLED_ROW_COUNT = 112  # random rows that stand for all distant rows
WIDE_OCCUPANCIES = (0.8, 0.5, 0.25, 0.1)
"""The share of all rows under the median candidate's kernel, for the widest kernels."""
OCCUPANCY_RATIO = 2.7  # between successive narrower kernels
MIN_KERNEL_ROWS, MIN_KERNEL_CELLS = 7, 2
SPARSE_PRIOR, COMPACT_PRIOR, UNIFORM_PRIOR = 0.6, 0.3, 0.1
"""The prior of kernels that cover few rows, where a few more are significant; of kernels on
compact rows, which a cluster creates in the pooled sample; and of all kernels alike."""
NEIGHBOUR_COUNT = 48
"""A row is compact if its nearest rows are much nearer than the last third of this many."""
RANK_OFFSET = 4  # flattens the prior among the leading ranks
MIN_CACHED_DIMENSION, MAX_CACHED_ENTRIES = 128, 2**26
"""From this dimension on, storing the candidates' distances is cheaper than recomputing them."""


def list_occupancies(row_count: int, cell_count: int) -> list[float]:
    """Return the share of the rows under the kernels of each width, in decreasing order."""
    min_rows = max(MIN_KERNEL_ROWS, MIN_KERNEL_CELLS * row_count / cell_count)
    occupancies = list(WIDE_OCCUPANCIES)
    while occupancies[-1] / OCCUPANCY_RATIO * row_count >= min_rows:
        occupancies.append(occupancies[-1] / OCCUPANCY_RATIO)
    return occupancies


def compute_compactness(squared_PK: Tensor, core_size: int = 5) -> Tensor:
    """Return the ratio of far to near distances, from each point's sorted squared distances."""
    distances_PK = squared_PK.clamp(min=0).sqrt_().add_(1e-6)
    far_P = distances_PK[:, -NEIGHBOUR_COUNT // 3 :].mean(1)
    return (far_P / distances_PK[:, :core_size].mean(1)).nan_to_num(1)


def compute_rank_prior(values_WP: Tensor) -> Tensor:
    """Return a prior over each row that falls as 1 / rank, from the smallest value on."""
    weights = 1 / (RANK_OFFSET + compute_ranks(values_WP))
    return (weights / weights.sum(1, keepdim=True)).to(values_WP.dtype)


class KernelCandidates:
    """Candidate centres among the cells, and a sequence of widths.

    A kernel is exp(-max(0, d² - offset) / 2σ²), where the offset is the squared distance to the
    nearest other row. Without it, in many dimensions, the centre row would outweigh all others.
    """

    def __init__(
        self,
        cells: VectorQuantization,
        neighbour_index: NeighbourIndex,
        rng: np.random.Generator,
        max_count: int = MAX_CANDIDATES,
    ) -> None:
        self.cells, self.neighbour_index = cells, neighbour_index
        cell_count, device = len(cells.counts_C), cells.counts_C.device
        self.row_count = len(cells.cell_index_N)
        selected = np.sort(rng.choice(cell_count, min(max_count, cell_count), replace=False))
        self.cell_P = torch.as_tensor(selected, device=device)
        sampled_rows = torch.arange(SAMPLED_ROW_COUNT, device=device) % self.row_count
        self.sampled_cells = cells.cell_index_N[sampled_rows]

        chunk_size = neighbour_index.get_chunk_size()
        self._squared_PC: Tensor | None = None
        is_costly = cells.points_CD.shape[1] >= MIN_CACHED_DIMENSION
        if is_costly and len(selected) * cell_count <= MAX_CACHED_ENTRIES:
            self._squared_PC = map_chunks(self._compute_distances, len(selected), chunk_size)
        self.sketch_PK = map_chunks(self._compute_sketch, len(selected), chunk_size, "widths")
        nearest_P = self.sketch_PK[:, min(1, cell_count - 1)]
        self.distance_offset_P = nearest_P.where(cells.counts_C[self.cell_P] == 1, 0)
        self.widths_W = self._solve_widths()

    def _solve_widths(self) -> Tensor:
        def measure_occupancy(kernels_PC: Tensor) -> Tensor:
            first_P, second_P = self.cells.compute_moments_(kernels_PC)
            return (first_P.square() / second_P).median() / self.row_count

        probes = slice(None, None, max(1, len(self.cell_P) // PROBE_COUNT))
        squared_PC = self.compute_offset_distances(probes).clamp_(min=0)
        occupancies = list_occupancies(self.row_count, len(self.cells.counts_C))
        return solve_widths(squared_PC, measure_occupancy, squared_PC.new_tensor(occupancies))

    def _compute_distances(self, candidates: Tensor | slice) -> Tensor:
        if self._squared_PC is not None:
            return self._squared_PC[candidates]
        cell_P, index = self.cell_P[candidates], self.neighbour_index
        return index[cell_P].compute_squared_distances(index).scatter_(1, cell_P[:, None], 0)

    def _compute_sketch(self, candidates: slice) -> Tensor:
        """Return d² to the nearest cells in order, and then to the cells of the sampled rows."""
        squared_PC = self._compute_distances(candidates)
        nearest = select_approximate_smallest(squared_PC, NEIGHBOUR_COUNT)
        sampled = squared_PC.gather(1, self.sampled_cells.expand(len(squared_PC), -1))
        return torch.cat([nearest, sampled], dim=1).clamp_(min=0)

    def compute_offset_distances(self, candidates: Tensor | slice) -> Tensor:
        """Return d² - offset from some candidates to all cells."""
        return self._compute_distances(candidates) - self.distance_offset_P[candidates, None]

    def compute_prior(self) -> Tensor:
        """Return the prior of each width and candidate, (W, P), which sums to 1."""
        candidate_count, width_count = len(self.cell_P), len(self.widths_W)
        if self.cells.is_merged:
            chunk_size = self.neighbour_index.get_chunk_size()
            sizes_PW = map_chunks(self._compute_sizes, candidate_count, chunk_size)
        else:
            chunk_size = get_elementwise_chunk_size(
                self.sketch_PK.shape[1] * width_count, self.cell_P.device
            )
            sizes_PW = map_chunks(self._estimate_sizes, candidate_count, chunk_size)
        compactness_P = compute_compactness(self.sketch_PK[:, :-SAMPLED_ROW_COUNT])
        sparse_WP = SPARSE_PRIOR * compute_rank_prior(sizes_PW.T)
        compact_1P = COMPACT_PRIOR * compute_rank_prior(-compactness_P[None])
        return (sparse_WP + compact_1P + UNIFORM_PRIOR / candidate_count) / width_count

    def _compute_sizes(self, candidates: slice) -> Tensor:
        """Return the effective number of rows under each kernel, (P, W)."""
        squared_PC = self.compute_offset_distances(candidates)
        buffer, sizes = torch.empty_like(squared_PC), []
        for width in self.widths_W.tolist():
            first, second = self.cells.compute_moments_(
                evaluate_gaussian(squared_PC, width, buffer)
            )
            sizes.append(first.square() / second)
        return torch.stack(sizes, dim=1)

    def _estimate_sizes(self, candidates: slice) -> Tensor:
        """Estimate the same from the sketch, if each cell is one row."""
        squared_PK = self.sketch_PK[candidates]
        last_neighbour_P1 = squared_PK[:, -SAMPLED_ROW_COUNT - 1, None]
        is_distant_PK = torch.gt(squared_PK, last_neighbour_P1, out=torch.empty_like(squared_PK))
        weights_PK = is_distant_PK * (self.row_count / SAMPLED_ROW_COUNT)
        weights_PK[:, :-SAMPLED_ROW_COUNT] = 1
        offset_PK = squared_PK - self.distance_offset_P[candidates, None]
        kernels_WPK = evaluate_gaussian(offset_PK, self.widths_W[:, None, None])
        weighted_WPK = kernels_WPK * weights_PK
        first_WP = weighted_WPK.sum(2)
        return (first_WP.square_() / weighted_WPK.mul_(kernels_WPK).sum(2)).T
