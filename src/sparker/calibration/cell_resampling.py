"""Moves weight between nearby rows, as cell resampling does, to draw unweighted rows."""

import numpy as np


def cancel_negative_weights(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return nonnegative weights with the same sum, which must be positive.

    Each negative weight is added to that of the nearest positive row, until none is left.

    >>> cancel_negative_weights(np.array([[0.0], [1], [2], [3]]), np.array([-2.0, 1, 3, 1]))
    array([0., 0., 2., 1.])
    """
    if weights.min() >= 0:
        return weights
    from scipy.stats import rankdata
    from sklearn.neighbors import NearestNeighbors

    weights, ranks = weights.copy(), rankdata(rows, axis=0)
    while len(negative := np.flatnonzero(weights < 0)):
        positive = np.flatnonzero(weights > 0)
        index = NearestNeighbors(n_neighbors=1).fit(ranks[positive])
        nearest = index.kneighbors(ranks[negative], return_distance=False)[:, 0]
        np.add.at(weights, positive[nearest], weights[negative])
        weights[negative] = 0
    return weights


def cap_weights(rows: np.ndarray, weights: np.ndarray, cap: float) -> np.ndarray:
    """Move any weight above `cap`, which must exceed the mean, to the nearest rows below it.

    >>> cap_weights(np.array([[0.0], [1], [2], [3]]), np.array([6.0, 1, 0, 0]), 3)
    array([3., 3., 1., 0.])
    """
    return (cap - cancel_negative_weights(rows, cap - weights)).clip(0)


def sample_systematically(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` indices by weight. Each occurs its expected number of times, rounded."""
    order = rng.permutation(len(weights))
    totals = weights[order].cumsum()
    return order[
        np.searchsorted(totals, (rng.random() + np.arange(count)) / max(count, 1) * totals[-1])
    ]
