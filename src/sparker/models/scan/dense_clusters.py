"""A tiny cluster in a sample so large that the cluster may hold no kernel candidate.

Each leaf of a k-d tree nominates its most compact row. Around the best of these, the inspected
rows are counted in balls of several sizes. With their residuals r,

    log Λ = log Σ_balls prior · exp(θ · r - c)

Array shapes in names: S ball sizes, P centres, K neighbours.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from sparker.calibration.pooling import LabelDistribution
from sparker.models.ops.binomial import TiltedLikelihood, log_sum_exp
from sparker.models.ops.chunking import BLOCK_ENTRIES, get_elementwise_chunk_size, map_chunks
from sparker.models.ops.histogram import SetCounter, accumulate_sums_
from sparker.models.ops.matmul import compute_product
from sparker.models.ops.selection import select_approximate_smallest, split_at_median
from sparker.models.scan.candidates import (
    MAX_CANDIDATES,
    NEIGHBOUR_COUNT,
    compute_compactness,
    compute_rank_prior,
)
from sparker.models.scan.features import PooledFeatures, RowGeometry
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.sub_statistic import FeatureSums, SubStatistic

MIN_ROW_COUNT = 4 * MAX_CANDIDATES
"""Up to this many rows, a cluster of ten rows almost always holds a kernel candidate."""
MIN_LEAF_SIZE = 256  # rows
MAX_TREE_DIMENSIONS = 16  # more are projected at random
SPLIT_PROBE_COUNT = 64  # rows of a node, whose widest range selects the axis of its split
MAX_CENTRE_COUNT = 512
CORE_SIZE = 10  # rows whose distances measure a centre's compactness
BALL_SIZES = (6, 8, 11, 16, 22, 32, 45, 64, 90, 128)  # rows


def split_into_leaves(points_ND: Tensor, rng: np.random.Generator) -> Tensor:
    """Return the row indices of equally large leaves of a k-d tree, (leaves, rows)."""
    row_count, dimension_count = points_ND.shape
    if dimension_count > MAX_TREE_DIMENSIONS:
        axes = rng.standard_normal((dimension_count, MAX_TREE_DIMENSIONS))
        points_ND = points_ND @ points_ND.new_tensor(axes)
    leaf_count = 2 ** int(np.log2(row_count / MIN_LEAF_SIZE))
    nodes_LK = torch.arange(row_count // leaf_count * leaf_count, device=points_ND.device)[None]
    while len(nodes_LK) < leaf_count:
        probes_LKD = points_ND[nodes_LK[:, :: nodes_LK.shape[1] // SPLIT_PROBE_COUNT]]
        axes_L1 = (probes_LKD.amax(1) - probes_LKD.amin(1)).argmax(1, keepdim=True)
        order_LK = split_at_median(points_ND[nodes_LK, axes_L1])
        nodes_LK = nodes_LK.gather(1, order_LK).view(2 * len(nodes_LK), -1)
    return nodes_LK


def find_compact_rows(points_ND: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Return the compactness and the index of the most compact rows, at most one in each leaf."""
    leaves = split_into_leaves(points_ND, rng)

    def measure_compactness(chunk: slice) -> Tensor:
        points = points_ND[leaves[chunk]]
        points -= points[:, :1].clone()
        norms = points.square().sum(2, keepdim=True)
        squared = torch.baddbmm(norms, points, points.mT, alpha=-2).add_(norms.mT)
        nearest = select_approximate_smallest(squared.flatten(0, 1), NEIGHBOUR_COUNT)
        return compute_compactness(nearest, CORE_SIZE).view(points.shape[:2])

    leaf_entries = leaves.shape[1] * max(leaves.shape[1], points_ND.shape[1])
    chunk_size = get_elementwise_chunk_size(leaf_entries, leaves.device)
    compactness = map_chunks(measure_compactness, len(leaves), chunk_size, "clusters")
    leaf_maxima, positions = compactness.max(1)
    maxima, leaf_indices = leaf_maxima.topk(min(MAX_CENTRE_COUNT, len(leaves)))
    return maxima, leaves[leaf_indices, positions[leaf_indices]]


class DenseClusterStatistic(SubStatistic):
    """An excess among the nearest neighbours of a compact row."""

    prior_weight = 0.15

    def __init__(self, geometry: RowGeometry, label_distribution: LabelDistribution) -> None:
        compactness_P, centres_P = find_compact_rows(geometry.points_ND, geometry.rng)
        index = geometry.neighbour_index
        self.members_PK = index[centres_P].find_nearest(index, BALL_SIZES[-1])[1]
        sizes_S = compactness_P.new_tensor(BALL_SIZES)
        ranks_K = torch.ones_like(self.members_PK[0]).cumsum(0)
        self.is_within_SK = (ranks_K <= sizes_S[:, None]).to(sizes_S)
        self.expected_S11 = label_distribution.rate * sizes_S[:, None, None]
        sizes_SP = sizes_S[:, None].expand(-1, len(centres_P))
        self.likelihood = TiltedLikelihood(
            sizes_SP, sizes_SP, len(index), label_distribution, max_value=1
        )
        prior_1P = compute_rank_prior(-compactness_P[None]) / len(sizes_S)
        self.likelihood.add_log_prior(prior_1P.log())
        # A row is counted in the smallest ball that holds it, and `compute_sums` accumulates.
        shells_K1 = np.searchsorted(BALL_SIZES, np.arange(len(ranks_K)), "right")[:, None]
        sets_KP = shells_K1 * len(centres_P) + np.arange(len(centres_P))
        rows_KP = self.members_PK.T.numpy(force=True)
        self.counter = SetCounter(
            rows_KP.ravel(), sets_KP.ravel(), sizes_SP.numel(), sizes_S.device
        )

    @classmethod
    def from_features(cls, features: PooledFeatures) -> Self | None:
        geometry = features.geometry
        if geometry is None or features.row_count <= MIN_ROW_COUNT:
            return None
        if len(geometry.cells.counts_C) == 1:
            return None
        return cls(geometry, features.label_distribution)

    def sum_in_balls(self, values_NT: Tensor) -> Tensor:
        """Return the sum of the values in each ball, (S, P, T)."""

        def sum_chunk(centres: slice) -> Tensor:
            members_KP = self.members_PK[centres].T
            values = values_NT.index_select(0, members_KP.flatten()).to(self.is_within_SK.dtype)
            sums = compute_product(self.is_within_SK, values.view(len(members_KP), -1))
            return sums.view(len(sums), members_KP.shape[1], -1).transpose(0, 1)

        chunk_size = BLOCK_ENTRIES // 4 // BALL_SIZES[-1] // values_NT.shape[1] + 1
        return map_chunks(sum_chunk, len(self.members_PK), chunk_size).transpose(0, 1)

    def compute_sums(self, labels: LabelBatch) -> Tensor:
        sums_SPT = self.counter(labels.values_NT).unflatten(0, (len(BALL_SIZES), -1))
        return accumulate_sums_(sums_SPT, 0).to(self.expected_S11.dtype)

    def compute_log_ratio(self, sums: Tensor) -> Tensor:
        def score_chunk(centres: slice) -> Tensor:
            residuals = sums[:, centres] - self.expected_S11
            terms = self.likelihood.compute_log_ratios(residuals, (slice(None), centres), False)
            return log_sum_exp(terms, 0)

        chunk_size = get_elementwise_chunk_size(4 * len(sums) * sums.shape[2], sums.device)
        return log_sum_exp(map_chunks(score_chunk, sums.shape[1], chunk_size), 0)

    def sum_weighted_features(self, values_NV: Tensor) -> FeatureSums:
        def score_residuals(residuals_FT: Tensor) -> Tensor:
            residuals_SPT = residuals_FT.unflatten(0, (len(BALL_SIZES), -1))
            return self.compute_log_ratio(residuals_SPT + self.expected_S11)

        sums_FV = self.compute_sums(LabelBatch(values_NV)).flatten(0, 1)
        return FeatureSums(sums_FV.expand(2, -1, -1), score_residuals)

    def compute_log_e_value(self, sums: Tensor) -> Tensor:
        return self.likelihood.compute_log_e_value((sums - self.expected_S11)[..., 0])
