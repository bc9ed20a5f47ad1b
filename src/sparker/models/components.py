"""Components: the regions in which the samples differ, described in the input's units."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from sparker.calibration.pooling import PooledSample
from sparker.core.progress import iterate_slices

DISCOVERY_LEVEL, HINT_LEVEL = 0.01, 0.05
"""The largest p-values that the verdict reports as a discovery and as a hint."""
MEMBERSHIP_HEIGHT = np.exp(-2)
"""A component's members have at least this fraction of its peak kernel value: two widths."""
CLEAR_LOG_RATIO = np.log(20).item()
"""The log-likelihood ratio, after the look-elsewhere penalty, from which a component is clear."""
MAX_LOCAL_FRACTION = 0.9
"""A region with a larger fraction of the rows is the complement of a local one, and ranks last."""
MAX_REPORTED_COMPONENTS = 5
CHUNK_ENTRIES = 2**19


class RowScores(NamedTuple):
    """The output of a `RowScorer`, with one entry per row in each array."""

    score: np.ndarray
    component: np.ndarray
    """The component of the kernel that contributes most to the score, at any distance."""
    height: np.ndarray
    """The value of that kernel."""


class RowScorer(Protocol):
    """A fitted model that scores rows in the input's units."""

    @property
    def log_ratios(self) -> Any:
        """Each component's log-likelihood ratio, minus the look-elsewhere penalty."""

    @property
    def losses(self) -> Any:
        """The training loss curve."""

    def __call__(self, rows: np.ndarray) -> RowScores: ...

    def add_value_limits(self, reference: np.ndarray, inspected: np.ndarray) -> "RowScorer":
        """Return a scorer that gives extreme inspected values the highest scores."""


@dataclass(frozen=True, eq=False)
class Component:
    """A region with more, or fewer, inspected rows than the reference predicts.

    The fit selected the region for its discrepancy, so `seen` and `expected` are descriptive and
    not a test. Only the p-value of the result accounts for that selection.
    """

    centre: np.ndarray
    """The mean of its signal rows, one value for each tested column."""
    width: np.ndarray
    """Their standard deviation, one value for each tested column."""
    seen: int
    """The number of inspected rows in the region or, with weights, their rounded sum."""
    expected: float
    """The number of inspected rows that the reference predicts in the region."""
    clear: bool
    """Its log-likelihood ratio reaches `CLEAR_LOG_RATIO`. This is a heuristic, not a p-value."""
    description: str = ""
    """A sentence that names the fault, if the region is a rule or a broken relation of a table."""
    signal_yield: float | None = None
    """The number of signal rows, also outside the region; negative for a deficit."""
    yield_interval: tuple[float, float] | None = None
    """The 68% interval of `signal_yield`. Both are None in a result of format 4 or older."""
    local_z: float | None = None
    """The significance of `seen` without the look-elsewhere effect. None with variations."""

    @property
    def kind(self) -> str:
        """Either ``"excess"`` or ``"deficit"``."""
        return "excess" if self.seen >= self.expected else "deficit"


class EffectSize(NamedTuple):
    """The estimated share of the inspected rows that differ, and its 95% interval."""

    share: float
    low: float
    high: float


def select_reported_components(components: list[Component]) -> list[int]:
    """Return the indices of the components to report: the first one and the clear ones."""
    indices = [index for index, component in enumerate(components) if index == 0 or component.clear]
    return indices[:MAX_REPORTED_COMPONENTS]


class ComponentSummary(NamedTuple):
    """The non-empty components. `scores` and `membership` are [reference, inspected] pairs."""

    components: list[Component]
    indices: list[int]
    """The index of each of `components` in the scorer."""
    scores: list[np.ndarray]
    membership: list[np.ndarray]
    """Each row's index in `components`, or -1."""


def describe_components(
    pool: PooledSample, row_scores: RowScores, log_ratios: list[float]
) -> ComponentSummary:
    """Compute the location, the row counts and the members of each fitted component."""
    members_by_index = find_members(row_scores)
    max_local_count = MAX_LOCAL_FRACTION * len(pool.rows)
    is_complement = {
        index: len(members) > max_local_count for index, members in members_by_index.items()
    }
    indices = sorted(members_by_index, key=lambda index: is_complement[index])

    components: list[Component] = []
    membership = np.full(len(pool.rows), -1)
    for rank, index in enumerate(indices):
        members = members_by_index[index]
        membership[members] = rank
        labels = pool.labels[members]
        weights = np.ones(len(members)) if pool.weights is None else pool.weights[members]
        seen = round(float(weights @ labels))
        expected = max(0.0, float(weights @ ~labels * pool.label_distribution.reference_weight))
        # An excess is located by its inspected rows, and a deficit by its reference rows.
        heights = row_scores.height[members]
        locating_weights = heights * weights * (labels == (seen >= expected))
        if locating_weights.sum() <= 0:
            locating_weights = heights + 1e-300
        is_used = locating_weights != 0
        centre, width = compute_weighted_moments(
            pool.rows, members[is_used], locating_weights[is_used]
        )
        is_clear = log_ratios[index] >= CLEAR_LOG_RATIO and (rank == 0 or not is_complement[index])
        components.append(Component(centre, width, seen, expected, is_clear))
    scores = pool.split_by_sample(row_scores.score)
    return ComponentSummary(components, indices, scores, pool.split_by_sample(membership))


def find_members(row_scores: RowScores) -> dict[int, np.ndarray]:
    """Map the index of each non-empty component to the indices of its member rows."""
    row_counts = np.bincount(row_scores.component + 1)[1:]  # -1 means no component
    members_by_index = {}
    for index in np.flatnonzero(row_counts).tolist():
        assigned = np.flatnonzero(row_scores.component == index)
        heights = row_scores.height[assigned]
        members_by_index[index] = assigned[heights >= MEMBERSHIP_HEIGHT * heights.max()]
    return members_by_index


def compute_weighted_moments(
    rows: np.ndarray, indices: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the weighted mean and standard deviation of ``rows[indices]``, computed in chunks."""
    chunks = list(iterate_slices(len(indices), CHUNK_ENTRIES // rows.shape[1]))
    weights = weights.astype(np.float64) / weights.sum(dtype=np.float64)
    # Dividing by each column's largest magnitude prevents overflow in the squares.
    magnitudes = [np.abs(rows[indices[chunk]]).max(0) for chunk in chunks]
    scale = np.max(magnitudes, 0).astype(np.float64).clip(min=np.finfo(np.float64).tiny)
    origin = rows[indices[0]] / scale  # gives a constant column a width of exactly 0

    def compute_offsets(chunk: slice) -> np.ndarray:
        return rows[indices[chunk]] / scale - origin

    mean = sum(weights[chunk] @ compute_offsets(chunk) for chunk in chunks)
    variance = sum(weights[chunk] @ (compute_offsets(chunk) - mean) ** 2 for chunk in chunks)
    return np.array([origin + mean, np.sqrt(np.maximum(variance, 0))]) * scale
