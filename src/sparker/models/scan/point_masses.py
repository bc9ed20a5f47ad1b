"""An excess or a deficit at one exact value of a column: a code, a default or a cap.

Each value that several pooled rows share is a set of `RowSetStatistic`. Half of the prior is
uniform over the columns and their values. The other half is on the values that are most frequent
relative to their neighbours.

Array shapes in names: S values.
"""

from typing import NamedTuple, Self

import numpy as np

from sparker.models.scan.features import PooledFeatures
from sparker.models.scan.findings import RULE_BONUS, Candidate, Condition, RuleFinding
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.row_sets import (
    CANDIDATE_COUNT,
    RowSetStatistic,
    compute_rank_weights,
    select_sets,
)
from sparker.models.scan.table_features import MAX_NUMERIC_COLUMNS

MIN_ROW_COUNT = 3  # at one value; fewer rows cannot be significant
MAX_ROW_SHARE = 0.75  # a more frequent value only mirrors the others
NEIGHBOUR_COUNT = 3  # distinct values on each side
MAX_VALUE_COUNT = 4096
MAX_ENTRY_COUNT, MAX_ENTRIES_PER_ROW = 2**18, 2  # the larger of the two applies
PROBED_ROW_COUNT = 32
RELATIVE_TOLERANCE = 1e-12
"""Values that differ by less, relative to a large one, are equal: 0.1 · 3 is 0.3."""


class TiedValues(NamedTuple):
    """The frequent values of one column, in increasing order."""

    column: Condition
    """Selects the rows in which the column is not missing."""
    bounds_S2: np.ndarray
    """The smallest and the largest number that count as each value."""
    sizes_S: np.ndarray
    excess_S: np.ndarray
    """The size over the mean size of the neighbouring values."""


def _list_columns(features: PooledFeatures) -> list[Condition]:
    """Return the numeric columns; of very many, only those that hold integers."""
    layout = features.layout
    columns = np.concatenate([layout.numeric_J, layout.ranks])
    missing_columns = np.concatenate([layout.missing_J, np.full_like(layout.ranks, -1)])
    indices = np.arange(len(columns))
    if len(columns) > MAX_NUMERIC_COLUMNS:
        probe = features.probe_rows[:PROBED_ROW_COUNT, columns]
        indices = indices[(probe == probe.round()).all(0)]
    return [Condition(int(columns[at]), None, None, int(missing_columns[at])) for at in indices]


def _read_column(features: PooledFeatures, column: Condition) -> np.ndarray:
    values = features.get_column(column.column)
    if column.missing_column >= 0:
        values[features.get_column(column.missing_column) != 0] = np.nan
    return values


def _find_tied_values(features: PooledFeatures, column: Condition) -> TiedValues | None:
    ordered = np.sort(_read_column(features, column))
    ordered = ordered[: ordered.searchsorted(np.nan)]
    if not (ordered[MIN_ROW_COUNT - 1 :] == ordered[: 1 - MIN_ROW_COUNT]).any():
        return None
    tail_count = len(ordered) // 100
    tolerance = RELATIVE_TOLERANCE * abs(ordered[[tail_count, -1 - tail_count]]).max()
    starts = np.flatnonzero(np.r_[True, ordered[1:] > ordered[:-1] + tolerance, True])
    sizes = np.diff(starts)
    tied = np.flatnonzero((sizes >= MIN_ROW_COUNT) & (sizes <= MAX_ROW_SHARE * features.row_count))
    first = (tied - NEIGHBOUR_COUNT).clip(min=0)
    end = (tied + NEIGHBOUR_COUNT + 1).clip(max=len(sizes))
    neighbour_sizes = (starts[end] - starts[first] - sizes[tied]) / (end - first - 1).clip(min=1)
    bounds_S2 = ordered[np.column_stack([starts[tied], starts[tied + 1] - 1])]
    excess_S = sizes[tied] / neighbour_sizes.clip(min=1)
    return TiedValues(column, bounds_S2, sizes[tied], excess_S) if len(tied) else None


def _find_members(values_N: np.ndarray, bounds_S2: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows that have one of the values, and the index of the value of each."""
    indices_N = bounds_S2[:-1, 1].searchsorted(values_N)
    lowest_N, highest_N = bounds_S2.T[:, indices_N]
    rows = np.flatnonzero((lowest_N <= values_N) & (values_N <= highest_N))
    return rows, indices_N[rows]


class PointMassStatistic(RowSetStatistic):
    """Counts the inspected rows at each frequent value."""

    prior_weight = 0.5

    def __init__(
        self,
        features: PooledFeatures,
        columns: list[TiedValues],
        prior_S: np.ndarray,
        kept: np.ndarray,
    ) -> None:
        owners_S = np.repeat(np.arange(len(columns)), [len(tied.sizes_S) for tied in columns])[kept]
        self.bounds_S2 = np.concatenate([tied.bounds_S2 for tied in columns])[kept]
        self.columns_S = [columns[owner].column for owner in owners_S]
        rows, sets = [], []
        for owner in np.unique(owners_S):
            owned = np.flatnonzero(owners_S == owner)
            values_N = _read_column(features, columns[owner].column)
            member_rows, indices = _find_members(values_N, self.bounds_S2[owned])
            rows.append(member_rows)
            sets.append(owned[indices])
        sets_E = np.concatenate(sets)
        super().__init__(features, np.concatenate(rows), sets_E, np.bincount(sets_E), prior_S[kept])

    @classmethod
    def from_features(cls, features: PooledFeatures) -> Self | None:
        found = (_find_tied_values(features, column) for column in _list_columns(features))
        if not (columns := [tied for tied in found if tied]):
            return None
        sizes_S = np.concatenate([tied.sizes_S for tied in columns])
        value_counts = np.array([len(tied.sizes_S) for tied in columns])
        prior_S = np.repeat(1 / value_counts / len(columns), value_counts)
        prior_S += compute_rank_weights(np.concatenate([tied.excess_S for tied in columns]))
        max_entry_count = max(MAX_ENTRY_COUNT, MAX_ENTRIES_PER_ROW * features.row_count)
        kept = select_sets(prior_S / np.sqrt(sizes_S), sizes_S, MAX_VALUE_COUNT, max_entry_count)
        return cls(features, columns, prior_S, kept) if len(kept) else None

    def list_candidates(self, labels: LabelBatch) -> list[Candidate]:
        candidates = []
        for index, _, log_prior in self.rank_sets(labels)[:CANDIDATE_COUNT]:
            condition = self.columns_S[index].select_interval(*self.bounds_S2[index].tolist())
            candidates.append(Candidate(RuleFinding((condition,)), log_prior + RULE_BONUS))
        return candidates
