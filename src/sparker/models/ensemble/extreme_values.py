"""Scores for values far outside the reference's range.

One such row is not significant enough for a component, but the density ratio there is unbounded.
"""

import numpy as np

from sparker.core.parallel import compute_extrema

MARGIN = 5.0
"""A value is extreme if it lies this many times the reference's range beyond that range."""
MIN_LOGIT = 12.0
"""Larger than the logit of any fitted kernel under the default config."""
PROBED_ROW_COUNT = 256


def find_value_limits(reference: np.ndarray, inspected: np.ndarray) -> np.ndarray | None:
    """Return (column, low, high) for each column with an extreme inspected value, or None."""
    extrema = compute_extrema(inspected).astype(np.float64)
    columns = np.arange(reference.shape[1])
    for rows in (reference[:PROBED_ROW_COUNT], reference):  # the first pass only narrows the search
        low, high = _compute_limits(rows.take(columns, axis=1))
        is_exceeded = (extrema[0, columns] < low) | (extrema[1, columns] > high)
        columns, low, high = columns[is_exceeded], low[is_exceeded], high[is_exceeded]
    limits = np.array([columns, low, high])[:, low < high]
    return limits if limits.size else None


def _compute_limits(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = rows.min(0).astype(np.float64), rows.max(0).astype(np.float64)
    with np.errstate(over="ignore"):
        margin = MARGIN * (high - low)
        return low - margin, high + margin


def raise_extreme_scores(scores: np.ndarray, rows: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Raise the scores of rows beyond `limits` to near 1, increasing with the distance."""
    columns, low, high = limits
    values = rows.take(columns.astype(np.intp), axis=1)
    with np.errstate(over="ignore"):
        distances = (np.maximum(low - values, values - high) / (high - low)).max(1)
    logits = MIN_LOGIT + np.log1p(np.log1p(distances.clip(min=0)))
    return np.where(distances > 0, np.maximum(scores, 1 / (1 + np.exp(-logits))), scores)
