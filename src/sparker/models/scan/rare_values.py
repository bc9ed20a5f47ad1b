"""An excess or a deficit of the values that a monitor's holdout lacks, or nearly lacks.

They are new or rare categories, missing values, and deviations in a nearly constant column. Half of
the prior is on all such values of one column together, and half on the single values.

Array shapes in names: S sets, E memberships of a row in a set.
"""

from typing import Self

import numpy as np

from sparker.data.monitoring.holdout_encoding import ANY_VALUE, RareValues
from sparker.models.scan.features import PooledFeatures
from sparker.models.scan.row_sets import RowSetStatistic

MIN_SET_SIZE = 2


class RareValueStatistic(RowSetStatistic):
    """Counts the inspected rows in each set of `RareValues`."""

    prior_weight = 0.5

    @classmethod
    def from_features(cls, features: PooledFeatures) -> None:
        """The features do not contain these values: see `from_values`."""

    @classmethod
    def from_values(
        cls, features: PooledFeatures, reference: RareValues, batch: RareValues
    ) -> Self | None:
        """Pool the memberships of the two blocks of `features`. Return None without any set."""
        batch = batch._replace(rows_E=batch.rows_E + len(features.table_blocks[0].rows))
        rows_E, columns_E, codes_E = np.hstack([reference, batch])
        column_count = columns_E.max(initial=0) + 1
        keys_E = codes_E * column_count + columns_E
        keys_S, sets_E, sizes_S = np.unique(keys_E, return_inverse=True, return_counts=True)
        is_kept_S = sizes_S >= MIN_SET_SIZE
        if not is_kept_S.any():
            return None
        is_union_S = keys_S[is_kept_S] // column_count == ANY_VALUE
        prior_S = 1 / np.where(is_union_S, is_union_S.sum(), (~is_union_S).sum())
        is_kept_E = is_kept_S[sets_E]
        kept_sets_E = (is_kept_S.cumsum() - 1)[sets_E[is_kept_E]]
        return cls(features, rows_E[is_kept_E], kept_sets_E, sizes_S[is_kept_S], prior_S)
