"""A small group of similar rows that is far from all others, in columns with a dominant value.

Dividing such columns by their standard deviations lets them dominate every distance, so this
sub-statistic measures distances between quantile levels. The sets of `RowSetStatistic` are an
isolated row with its nearest rows. The prior falls as 1 / rank of the distance to the next row: if
the set is all inspected, that is the distance to the nearest reference row.

Array shapes in names: P centres, K neighbours, S set sizes.
"""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from sparker.models.ops.chunking import get_chunk_size, map_chunks
from sparker.models.ops.distance import compute_squared_distances
from sparker.models.ops.selection import select_smallest
from sparker.models.scan.features import PooledFeatures
from sparker.models.scan.row_sets import NestedSetStatistic, compute_rank_weights

MIN_COLUMN_COUNT = 8  # in fewer dimensions, the kernels resolve such groups
DOMINANT_SHARE = 0.3  # of the rows, at one value
MAX_WEIGHT = 4.0
"""The prior weight is this times the share of the columns that have a dominant value."""
LANDMARK_COUNT, LANDMARK_NEIGHBOUR_COUNT, CENTRE_COUNT = 128, 2, 128
SET_SIZES = np.array([3, 4, 6, 8, 11, 16])
MIN_STEP = 1e-4  # of the squared distance; see `residual_outliers.MIN_STEP`
MIN_ROW_COUNT = 4 * SET_SIZES[-1]


def _find_isolated_rows(points_NJ: Tensor, landmarks_MJ: Tensor) -> Tensor:
    def measure_chunk(chunk: slice) -> Tensor:
        squared = compute_squared_distances(points_NJ[chunk], landmarks_MJ)
        return select_smallest(squared, LANDMARK_NEIGHBOUR_COUNT)[:, -1]

    squared_N = map_chunks(measure_chunk, len(points_NJ), get_chunk_size(LANDMARK_COUNT, points_NJ))
    return squared_N.topk(min(CENTRE_COUNT, len(squared_N))).indices


class NeighbourhoodStatistic(NestedSetStatistic):
    """Counts the inspected rows around the most isolated rows."""

    def __init__(self, features: PooledFeatures, prior_weight: float) -> None:
        self.prior_weight = prior_weight
        points_NJ = torch.cat([block.values.levels_JN.T for block in features.table_blocks]) - 0.5
        landmarks = features.table_model.transform(features.probe_rows[:LANDMARK_COUNT])
        centres_PJ = points_NJ[_find_isolated_rows(points_NJ, landmarks.levels_JN.T - 0.5)]
        nearest = [
            compute_squared_distances(centres, points_NJ).topk(SET_SIZES[-1] + 1, largest=False)
            for centres in centres_PJ.split(get_chunk_size(len(points_NJ), points_NJ))
        ]
        squared_PK, rows_PK = (
            torch.cat(field).numpy(force=True) for field in zip(*nearest, strict=True)
        )
        next_PS = squared_PK[:, SET_SIZES]
        prior_PS = np.apply_along_axis(compute_rank_weights, 0, next_PS)
        is_separated_PS = next_PS - squared_PK[:, SET_SIZES - 1] > MIN_STEP
        super().__init__(features, rows_PK, SET_SIZES, prior_PS, is_separated_PS)

    @classmethod
    def from_features(cls, features: PooledFeatures) -> Self | None:
        transform = features.table_model.transform
        if len(transform.levels_JQ) < MIN_COLUMN_COUNT or features.row_count < MIN_ROW_COUNT:
            return None
        # Tied values share their middle level, so a step spans half of their rows.
        is_dominated_J = transform.levels_JQ.diff().amax(1) > DOMINANT_SHARE / 2
        share = float(is_dominated_J.float().mean())
        return cls(features, MAX_WEIGHT * share) if share else None

    def find_best_set(self, inspected_N: Tensor) -> tuple[Tensor, float]:
        """Return the rows of the most significant set, and log Λ, for fractional labels."""
        rows_PK = torch.as_tensor(self.rows_VK, device=inspected_N.device)
        counts_PS = inspected_N[rows_PK].cumsum(1)[:, (SET_SIZES - 1).tolist()]
        terms = self.score_sets(counts_PS.reshape(-1, 1).float())[:, 0]
        centre_index, size_index = divmod(int(terms.argmax()), len(SET_SIZES))
        return rows_PK[centre_index, : SET_SIZES[size_index]], float(terms.logsumexp(0))
