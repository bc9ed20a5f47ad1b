"""Quantile bins of each column."""

import math

import numpy as np
import torch
from torch import Tensor

from sparker.models.ops.chunking import map_rows
from sparker.models.ops.histogram import BinCounter
from sparker.models.ops.ranks import RankTable
from sparker.models.ops.selection import sort_ascending

MIN_BIN_COUNT, MAX_BIN_COUNT = 12, 128  # per column
MAX_TOTAL_BIN_COUNT = 4096
MIN_ROWS_PER_BIN = 8
OPERATIONS_PER_ROW = 32
"""The cost of a column is quadratic in its bins. This bounds the total cost of all columns."""
MAX_SAMPLE_SIZE, SAMPLED_ROWS_PER_BIN = 8192, 128
"""The rows from which the quantiles are estimated."""


class ColumnBins:
    """Bin edges at quantile levels (1 - cos(π·b / B)) / 2, which are dense in both tails."""

    def __init__(self, standard_ND: Tensor) -> None:
        row_count, column_count = standard_ND.shape
        bin_count = min(
            MAX_BIN_COUNT,
            MAX_TOTAL_BIN_COUNT // column_count,
            math.isqrt(OPERATIONS_PER_ROW * row_count // column_count),
            row_count // MIN_ROWS_PER_BIN,
        )
        self.bin_count = max(MIN_BIN_COUNT, bin_count)
        sample_size = min(MAX_SAMPLE_SIZE, SAMPLED_ROWS_PER_BIN * self.bin_count)
        sorted_DN = sort_ascending(standard_ND[:sample_size].T)
        levels = (1 - np.cos(np.arange(1, self.bin_count) * (math.pi / self.bin_count))) / 2
        edge_indices = (levels * sorted_DN.shape[1]).astype(int).tolist()
        self.rank_table = RankTable(sorted_DN[:, edge_indices])

    def assign_bins(self, standard_ND: Tensor) -> Tensor:
        """Return the bin index of each value."""

        def assign_chunk(chunk_ND: Tensor) -> Tensor:
            return (self.rank_table(chunk_ND) >> 1).to(torch.int8)

        return map_rows(assign_chunk, standard_ND, standard_ND.device)

    def count_rows(self, standard_ND: Tensor) -> tuple[BinCounter, Tensor]:
        """Return the counter of labels in the bins, and the bins' row counts, (D, B)."""
        bins_ND = self.assign_bins(standard_ND)
        counter = BinCounter(bins_ND, self.bin_count, standard_ND.dtype)
        counts = counter(bins_ND.new_ones(len(bins_ND), 1, dtype=torch.bool))
        return counter, counts.view(-1, self.bin_count).float()
