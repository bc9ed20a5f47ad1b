"""Fit the features of the sub-statistics on the pooled rows."""

from typing import NamedTuple

import numpy as np

from sparker.calibration.pooling import LabelDistribution
from sparker.core.runtime import Runtime
from sparker.core.table_layout import TableLayout
from sparker.models.ops.neighbours import NeighbourIndex
from sparker.models.ops.quantization import VectorQuantization
from sparker.models.scan.column_bins import ColumnBins
from sparker.models.scan.feature_spaces import FeatureSpaces
from sparker.models.scan.features import (
    BinnedColumns,
    PooledFeatures,
    RankedRows,
    RowGeometry,
    RowIsolation,
)
from sparker.models.scan.isolation import compute_isolation
from sparker.models.scan.label_batch import SplitSum
from sparker.models.scan.rank_quantizer import RankQuantizer
from sparker.models.scan.table_features import TableBlock, TableModel

MAX_KERNEL_INDICATORS, PROBED_ROW_COUNT = 8, 4096


class PooledFit(NamedTuple):
    """The features of the pooled rows, and the fitted maps that can transform other rows."""

    features: PooledFeatures
    geometry: RowGeometry
    spaces: FeatureSpaces
    column_bins: ColumnBins


def list_kernel_columns(rows: np.ndarray, layout: TableLayout) -> list[np.ndarray]:
    """Return the numeric columns and, in case none varies, the few most balanced indicators."""
    shares_L = rows[:PROBED_ROW_COUNT].take(layout.indicators_L, axis=1).mean(0)
    order = np.argsort(abs(shares_L - 0.5), kind="stable")
    return [layout.numeric_J, layout.indicators_L[order[:MAX_KERNEL_INDICATORS]]]


def fit_pooled_features(
    rows: np.ndarray,
    layout: TableLayout,
    label_distribution: LabelDistribution,
    rng: np.random.Generator,
    runtime: Runtime,
    has_table_features: bool,
) -> PooledFit:
    """Fit and compute the features of rows that are in random order."""
    spaces, standard_ND = FeatureSpaces.fit_spaces(rows, runtime, list_kernel_columns(rows, layout))
    column_bins = ColumnBins(standard_ND)
    binned_columns = None
    if standard_ND.shape[1] > 1:
        counter, counts_DB = column_bins.count_rows(standard_ND)
        binned_columns = BinnedColumns(counts_DB, SplitSum(counter))

    space_points, ranked_ND = spaces.transform_rows(standard_ND)
    points_ND, indices = space_points[0], list(map(NeighbourIndex.from_points, space_points))
    del standard_ND, space_points  # each is as large as the input
    ranked_rows = None
    if spaces.ranked:
        quantizer = RankQuantizer(ranked_ND)
        ranked_rows = RankedRows(quantizer.quantize_rows(ranked_ND), quantizer)

    isolations = [RowIsolation(compute_isolation(index), index) for index in indices]
    cells = VectorQuantization.from_covering(
        points_ND,
        indices[0],
        isolations[0].distances_N,
        rng,
        label_distribution.rows_per_effective_row,
    )
    geometry = RowGeometry(points_ND, indices[0], cells, rng)
    table_layout = layout if has_table_features else TableLayout.from_numeric_count(0)
    features = PooledFeatures(
        table_blocks=[TableBlock(TableModel.fit_rows(rows, table_layout, runtime.device), rows)],
        probe_rows=rows,
        label_distribution=label_distribution,
        layout=layout,
        runtime=runtime,
        binned_columns=binned_columns,
        isolations=isolations,
        ranked_rows=ranked_rows,
        geometry=geometry,
    )
    return PooledFit(features, geometry, spaces, column_bins)
