"""The label-free inputs of the sub-statistics.

`detect` fits them on the pooled rows (pooled_fit.py). `Monitor` fits them on a holdout of the
reference and applies them to each batch (holdout.py).
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from sparker.calibration.pooling import LabelDistribution
from sparker.core.runtime import Runtime
from sparker.core.table_layout import TableLayout
from sparker.models.ops.neighbours import NeighbourIndex
from sparker.models.ops.quantization import VectorQuantization
from sparker.models.scan.candidates import KernelCandidates
from sparker.models.scan.label_batch import SplitSum
from sparker.models.scan.rank_quantizer import RankQuantizer
from sparker.models.scan.table_features import TableBlock, TableModel


class BinnedColumns(NamedTuple):
    """The rows in the quantile bins of each column."""

    counts_DB: Tensor
    count_labels: SplitSum


class RowIsolation(NamedTuple):
    """Each row's distance from the landmarks of one feature space."""

    distances_N: Tensor
    neighbour_index: NeighbourIndex | None = None
    """If given, the most isolated rows are ranked by their distances to all rows."""


class RankedRows(NamedTuple):
    """The rows' whitened ranks."""

    values_ND: Tensor
    """As int8."""
    quantizer: RankQuantizer


class KernelBank(NamedTuple):
    """Kernels that were evaluated on the rows beforehand, ordered by width and then by centre."""

    moments_2F: Tensor
    """Σ k and Σ k² over all rows."""
    log_prior_F: Tensor
    sum_labels: SplitSum


@dataclass(frozen=True)
class RowGeometry:
    """Rows in random order as points, with the cells and the kernel candidates among them."""

    points_ND: Tensor
    neighbour_index: NeighbourIndex
    cells: VectorQuantization
    rng: np.random.Generator

    @cached_property
    def candidates(self) -> KernelCandidates:
        """The candidate centres and widths."""
        index = self.neighbour_index
        if self.cells.is_merged:
            index = NeighbourIndex.from_points(self.cells.points_CD)
        return KernelCandidates(self.cells, index, self.rng)


@dataclass(frozen=True)
class PooledFeatures:
    """Features of the pooled rows. None of them depends on which rows are inspected."""

    table_blocks: list[TableBlock]
    """The pooled rows are their concatenation. A row's index may reveal its label."""
    probe_rows: np.ndarray
    """Rows in random order, from which a sub-statistic may choose its columns."""
    layout: TableLayout
    label_distribution: LabelDistribution
    runtime: Runtime
    binned_columns: BinnedColumns | None
    """Absent with a single column, which the kernels already scan."""
    isolations: list[RowIsolation]
    ranked_rows: RankedRows | None
    """Present only with more than `MAX_QUADRATIC_COLUMNS` columns."""
    geometry: RowGeometry | None = None
    """Absent in a monitor, where it would have to be rebuilt for each batch."""
    kernel_banks: list[KernelBank] = field(default_factory=list)
    """A monitor's substitute for the geometry."""

    @property
    def row_count(self) -> int:
        """The number of pooled rows."""
        return sum(len(block.rows) for block in self.table_blocks)

    @property
    def table_model(self) -> TableModel:
        """The maps that give the features of `table_blocks`."""
        return self.table_blocks[0].model

    def get_column(self, column_index: int) -> np.ndarray:
        """Return one column of the pooled rows, in the user's units."""
        return np.concatenate([block.rows[:, column_index] for block in self.table_blocks])
