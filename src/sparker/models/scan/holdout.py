"""Fit the features of the sub-statistics on a holdout of the reference, for a monitor.

The holdout rows take no part in any test. All other rows, of the reference or of a batch, pass
through the same fixed maps, so a permutation of their labels is exact. These rows are not shuffled:
nothing here may depend on a row's index.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sparker.calibration.pooling import LabelDistribution
from sparker.core.digest import compute_digest
from sparker.core.runtime import Runtime
from sparker.core.table_layout import TableLayout
from sparker.models.ops.chunking import map_chunks
from sparker.models.ops.distance import compute_row_moments_, evaluate_quantized_gaussian
from sparker.models.ops.factored import FactoredLabels, LabelMatrix
from sparker.models.ops.histogram import BinCounter
from sparker.models.ops.matmul import compute_int8_product, compute_product
from sparker.models.ops.neighbours import NeighbourIndex
from sparker.models.ops.quantization import VectorQuantization
from sparker.models.ops.selection import select_smallest
from sparker.models.scan.candidates import (
    NEIGHBOUR_COUNT,
    SPARSE_PRIOR,
    KernelCandidates,
    compute_compactness,
    compute_rank_prior,
)
from sparker.models.scan.column_bins import ColumnBins
from sparker.models.scan.feature_spaces import FeatureSpaces
from sparker.models.scan.features import (
    BinnedColumns,
    KernelBank,
    PooledFeatures,
    RankedRows,
    RowIsolation,
)
from sparker.models.scan.isolation import (
    LANDMARK_NEIGHBOUR_COUNT,
    compute_isolation,
    count_landmarks,
)
from sparker.models.scan.label_batch import SplitSum
from sparker.models.scan.pooled_fit import list_kernel_columns
from sparker.models.scan.rank_quantizer import RankQuantizer
from sparker.models.scan.table_features import TableBlock, TableModel

MIN_CANDIDATES, MAX_CANDIDATES, CANDIDATES_PER_COLUMN = 8, 384, 128
MAX_CANDIDATE_ENTRIES = 2**24  # candidates times reference rows
COMPACT_CENTRE_COUNT = 96
"""In many dimensions no fixed kernel covers a new cluster, so the most compact rows get kernels."""
MAX_NEIGHBOUR_LIST_ROWS = 2**16  # the reference's neighbour lists cost quadratic time
MAX_COMPACT_BATCH_ROWS = 4096  # or half of the reference; a batch's neighbours cost the same
MAX_CACHED_PARTITIONS = 8  # of the rows into buckets
JITTER = 1e-2
"""The relative noise on ranked values. Without it, the row order would break ties."""
DISTANCE_FLOOR_SHARE = 1e-3  # of the total variance; hides rounding errors between equal rows


@dataclass(frozen=True, eq=False)
class KernelValues:
    """Kernels of every width, evaluated on some rows as int8."""

    values_FN: Tensor
    moments_2F: Tensor
    _bucket_sums: dict[bytes, Tensor] = field(default_factory=dict)

    @classmethod
    def from_distances(cls, squared_PN: Tensor, widths_W: Tensor) -> "KernelValues":
        """Evaluate the kernels from the offset squared distances of their centres."""
        values_WPN = squared_PN.new_empty(len(widths_W), *squared_PN.shape, dtype=torch.int8)
        buffer, moments = torch.empty_like(squared_PN), []
        for values_PN, width in zip(values_WPN, widths_W.tolist(), strict=True):
            values_PN.copy_(evaluate_quantized_gaussian(squared_PN, width, out=buffer))
            moments.append(compute_row_moments_(buffer))
        # The constant keeps the moments of a kernel that covers no row positive.
        return cls(values_WPN.flatten(0, 1), torch.cat(moments, dim=1) + 1e-6)

    def __call__(self, labels_NT: LabelMatrix) -> Tensor:
        if isinstance(labels_NT, Tensor):
            return compute_int8_product(self.values_FN, labels_NT, self.moments_2F.dtype)
        # The buckets of these rows are renumbered, because other rows shift their indices.
        is_used_B = labels_NT.bucket_N.bincount(minlength=len(labels_NT.values_BT)) > 0
        bucket_N = (is_used_B.cumsum(0) - 1)[labels_NT.bucket_N]
        labels_NT = FactoredLabels(bucket_N, labels_NT.values_BT[is_used_B])
        key = compute_digest(bucket_N.numpy(force=True))
        if key not in self._bucket_sums:
            if len(self._bucket_sums) == MAX_CACHED_PARTITIONS:
                del self._bucket_sums[next(iter(self._bucket_sums))]
            self._bucket_sums[key] = labels_NT.sum_by_bucket(self.values_FN)
        return compute_product(self._bucket_sums[key], labels_NT.values_BT)


class TransformedRows(NamedTuple):
    """The features of the reference rows, or of one batch."""

    rows: np.ndarray
    neighbour_index: NeighbourIndex
    ranked_ND: Tensor
    isolation_NV: Tensor
    jitter_N: Tensor
    kernels: KernelValues
    bin_counter: BinCounter
    bin_counts_DB: Tensor


def find_nearest_distances(queries: NeighbourIndex, index: NeighbourIndex, count: int) -> Tensor:
    """Return each query's smallest squared distances, exactly and in order."""

    def search_chunk(chunk: slice) -> Tensor:
        return select_smallest(queries[chunk].compute_squared_distances(index), count)

    return map_chunks(search_chunk, len(queries), index.get_chunk_size()).clamp(min=0)


class HoldoutTransform:
    """Maps that are fitted on `holdout`, and the features of the other `reference` rows."""

    def __init__(
        self,
        holdout: np.ndarray,
        reference: np.ndarray,
        layout: TableLayout,
        rng: np.random.Generator,
        runtime: Runtime,
    ) -> None:
        self.holdout, self.layout, self.runtime = holdout, layout, runtime
        kernel_columns = list_kernel_columns(holdout, layout)
        self.spaces, standard_ND = FeatureSpaces.fit_spaces(holdout, runtime, kernel_columns)
        self.column_bins = ColumnBins(standard_ND)
        space_points, ranked_ND = self.spaces.transform_rows(standard_ND)
        self.quantizer = RankQuantizer(ranked_ND) if self.spaces.ranked else None
        self.landmarks = [
            NeighbourIndex.from_points(points[: count_landmarks(points.shape[1])])
            for points in space_points
        ]
        points_ND = space_points[0]
        self.distance_floor = DISTANCE_FLOOR_SHARE * float(points_ND.var(0).sum() + 1e-3)

        index = NeighbourIndex.from_points(points_ND)
        cells = VectorQuantization.from_covering(points_ND, index, compute_isolation(index), rng)
        candidate_count = min(
            MAX_CANDIDATES,
            CANDIDATES_PER_COLUMN * standard_ND.shape[1],
            MAX_CANDIDATE_ENTRIES // len(reference),
        )
        cell_index = NeighbourIndex.from_points(cells.points_CD)
        self.candidates = KernelCandidates(
            cells, cell_index, rng, max(MIN_CANDIDATES, candidate_count)
        )

        table_model = TableModel.fit_rows(holdout, self.layout, runtime.device)
        self.reference_block = TableBlock(table_model, reference)
        self.reference = self._transform_rows(reference, rng)
        self.neighbours_NK = None
        if self.quantizer and len(reference) <= MAX_NEIGHBOUR_LIST_ROWS:
            index = self.reference.neighbour_index
            self.neighbours_NK = find_nearest_distances(index, index, NEIGHBOUR_COUNT)

    def pool_batch(self, rows: np.ndarray, rng: np.random.Generator) -> PooledFeatures:
        """Return the features of the reference rows followed by those of a batch."""
        reference, batch = self.reference, self._transform_rows(rows, rng)
        binned_columns = ranked_rows = None
        if len(batch.bin_counts_DB) > 1:
            count_labels = SplitSum(batch.bin_counter, reference.bin_counter, len(reference.rows))
            counts_DB = reference.bin_counts_DB + batch.bin_counts_DB
            binned_columns = BinnedColumns(counts_DB, count_labels)
        if self.quantizer:
            ranked_ND = torch.cat([reference.ranked_ND, batch.ranked_ND])
            ranked_rows = RankedRows(ranked_ND, self.quantizer)
        kernel_banks = [self._build_fixed_bank(batch)]
        is_affordable = len(rows) <= max(MAX_COMPACT_BATCH_ROWS, len(reference.rows) / 2)
        if self.neighbours_NK is not None and is_affordable:
            kernel_banks.append(self._build_compact_bank(batch, self.neighbours_NK))
        isolation_NV = torch.cat([reference.isolation_NV, batch.isolation_NV])
        return PooledFeatures(
            table_blocks=[self.reference_block, TableBlock(self.reference_block.model, rows)],
            probe_rows=self.holdout,
            label_distribution=LabelDistribution(len(rows) / len(reference.rows), True),
            layout=self.layout,
            runtime=self.runtime,
            binned_columns=binned_columns,
            isolations=list(map(RowIsolation, isolation_NV.T)),
            ranked_rows=ranked_rows,
            kernel_banks=kernel_banks,
        )

    def _transform_rows(self, rows: np.ndarray, rng: np.random.Generator) -> TransformedRows:
        standard_ND = self.spaces.standard(rows, self.runtime.dtype)
        space_points, ranked_ND = self.spaces.transform_rows(standard_ND)
        indices = list(map(NeighbourIndex.from_points, space_points))
        jitter_N = 1 + standard_ND.new_tensor(rng.random(len(rows))) * JITTER
        isolations = []
        for index, landmarks in zip(indices, self.landmarks, strict=True):
            squared_NK = find_nearest_distances(index, landmarks, LANDMARK_NEIGHBOUR_COUNT)
            isolations.append(squared_NK.add_(self.distance_floor / 100).sqrt_().mean(1) * jitter_N)

        candidates = self.candidates
        centres = candidates.neighbour_index[candidates.cell_P]
        squared_PN = centres.compute_squared_distances(indices[0])
        squared_PN -= candidates.distance_offset_P[:, None]
        return TransformedRows(
            rows,
            indices[0],
            self.quantizer.quantize_rows(ranked_ND) if self.quantizer else ranked_ND,
            torch.stack(isolations, 1),
            jitter_N,
            KernelValues.from_distances(squared_PN, candidates.widths_W),
            *self.column_bins.count_rows(standard_ND),
        )

    def _build_fixed_bank(self, batch: TransformedRows) -> KernelBank:
        """Return the kernels on the holdout's candidates, with a prior that favours sparse ones."""
        reference, width_count = self.reference, len(self.candidates.widths_W)
        moments_2F = reference.kernels.moments_2F + batch.kernels.moments_2F
        sizes_F = moments_2F[0] / (moments_2F[1] / moments_2F[0])
        sparse_F = compute_rank_prior(sizes_F.view(width_count, -1)).flatten() / width_count
        prior_F = SPARSE_PRIOR * sparse_F + (1 - SPARSE_PRIOR) / len(sparse_F)
        sum_labels = SplitSum(batch.kernels, reference.kernels, len(reference.rows))
        return KernelBank(moments_2F, prior_F.log(), sum_labels)

    def _build_compact_bank(self, batch: TransformedRows, neighbours_NK: Tensor) -> KernelBank:
        """Return kernels on the most compact pooled rows."""
        reference_index, batch_index = self.reference.neighbour_index, batch.neighbour_index
        pooled_index, widths_W = reference_index + batch_index, self.candidates.widths_W
        batch_NK = find_nearest_distances(batch_index, pooled_index, NEIGHBOUR_COUNT)
        added_NK = find_nearest_distances(reference_index, batch_index, NEIGHBOUR_COUNT)
        reference_NK = select_smallest(torch.cat([neighbours_NK, added_NK], 1), batch_NK.shape[1])
        squared_NK = torch.cat([reference_NK, batch_NK])

        jitter_N = torch.cat([self.reference.jitter_N, batch.jitter_N])
        compactness_N = compute_compactness(squared_NK + self.distance_floor) * jitter_N
        compactness_P, centres_P = compactness_N.topk(min(COMPACT_CENTRE_COUNT, len(squared_NK)))
        squared_PN = pooled_index[centres_P].compute_squared_distances(pooled_index)
        kernels = KernelValues.from_distances(squared_PN.sub_(squared_NK[centres_P, 1:2]), widths_W)
        prior_P = compute_rank_prior(-compactness_P[None])[0] / len(widths_W)
        return KernelBank(
            kernels.moments_2F, prior_P.log().repeat(len(widths_W)), SplitSum(kernels)
        )
