"""The rows that meet each of a table's conditions, as bit masks.

Array shapes in names: C conditions, S pairs of conditions, W words of 64 rows, E memberships.
"""

import numpy as np
import torch

from sparker.core.progress import iterate_slices
from sparker.models.ops.chunking import CACHE_ENTRIES
from sparker.models.scan.findings import Condition
from sparker.models.scan.table_features import TableBlock

QUANTILE_RANGES = ((0, 0.1), (0, 1 / 3), (1 / 3, 2 / 3), (2 / 3, 1), (0.9, 1))


def _build_masks(block: TableBlock, range_column_count: int) -> np.ndarray:
    values = block.values
    levels_JN = values.levels_JN[:range_column_count]
    masks = [values.indicators_LN]
    for low, high in QUANTILE_RANGES:
        is_inside_JN = (levels_JN >= low) & (levels_JN < high)
        masks.append(is_inside_JN & values.is_present_JN[:range_column_count])
    return torch.cat(masks).numpy(force=True)


class ConditionMasks:
    """The indicators, then each of `QUANTILE_RANGES` in the first `range_column_count` columns."""

    def __init__(self, blocks: list[TableBlock], range_column_count: int) -> None:
        self.layout = blocks[0].model.layout
        self.level_count = len(self.layout.indicators_L)
        masks_CN = np.hstack([_build_masks(block, range_column_count) for block in blocks])
        packed = np.packbits(masks_CN, axis=1, bitorder="little")
        self.words_CW = np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)
        self.sizes_C = np.bitwise_count(self.words_CW).sum(1, dtype=int)
        ranges = np.tile(np.arange(range_column_count), len(QUANTILE_RANGES))
        self.variables_C = np.append(self.layout.groups_L, self.layout.group_count + ranges)

    def count_rows(self, pairs_2S: np.ndarray) -> np.ndarray:
        """Return the number of rows that meet both conditions of each pair."""
        counts_S = np.empty(pairs_2S.shape[1], int)
        chunk_size = CACHE_ENTRIES // 16 // self.words_CW.shape[1] + 1
        for chunk in iterate_slices(len(counts_S), chunk_size):
            counts_S[chunk] = np.bitwise_count(self._intersect_masks(pairs_2S[:, chunk])).sum(1)
        return counts_S

    def list_memberships(self, pairs_2S: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and the pair of each membership."""
        packed = self._intersect_masks(pairs_2S).view(np.uint8)
        byte_indices = np.flatnonzero(packed != 0)
        bits = np.unpackbits(packed.ravel()[byte_indices], bitorder="little")
        positions_E, offsets_E = np.divmod(np.flatnonzero(bits.view(bool)), 8)
        pair_indices, row_bytes = np.divmod(byte_indices, packed.shape[1])
        return 8 * row_bytes[positions_E] + offsets_E, pair_indices[positions_E]

    def _intersect_masks(self, pairs_2S: np.ndarray) -> np.ndarray:
        return self.words_CW[pairs_2S[0]] & self.words_CW[pairs_2S[1]]

    def build_condition(self, index: int, rows: np.ndarray) -> Condition:
        """Return one condition in the units of the pooled `rows`."""
        layout = self.layout
        if index < self.level_count:
            return Condition.from_indicator(int(layout.indicators_L[index]))
        numeric_index = self.variables_C[index] - layout.group_count
        column, missing_column = layout.numeric_J[numeric_index], layout.missing_J[numeric_index]
        packed = self.words_CW[index].view(np.uint8)
        values = rows[:, column]
        inside = values[np.unpackbits(packed, count=len(rows), bitorder="little").view(bool)]
        below = values[values < inside.min()]
        lower = float(below.max()) if len(below) else None
        upper = float(inside.max()) if inside.max() < values.max() else None
        return Condition(int(column), lower, upper, int(missing_column))
