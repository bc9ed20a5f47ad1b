"""A classifier of a given signal against the reference, and scores of rows that it has not seen."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sklearn.covariance import OAS
from sklearn.ensemble import HistGradientBoostingClassifier

from sparker.core.progress import iterate_slices
from sparker.core.seeds import draw_seed

FOLD_COUNT = 3
MAX_TRAINING_ROWS, MAX_TRAINING_VALUES = 100_000, 2**23
"""For each class."""
MAX_TREE_COLUMNS = 32
MAX_DEVIATIONS = 10.0
QUANTILE_LEVELS = np.linspace(0, 1, 127)
"""Those of both classes together must not exceed the 255 bins of the trees."""
TREE_COUNT, LEARNING_RATE = 40, 0.1
SIGNAL_ROWS_PER_LEAF, LEAF_COUNT_RANGE = 40, (4, 24)
SCORED_VALUES_PER_CHUNK = 2**22


class FoldedRows(NamedTuple):
    """A sample, with each row's weight and fold."""

    rows: np.ndarray
    weights: np.ndarray
    folds: np.ndarray


class Discriminant:
    """Boosted trees on the columns and on a linear and a quadratic Gaussian discriminant.

    The Gaussian discriminants combine many columns, which trees cannot learn from few rows.
    """

    def __init__(self, background: FoldedRows, signal: FoldedRows, seed: int) -> None:
        classes = background.rows, signal.rows
        self._fit_scales(np.vstack(classes, dtype=np.float64))
        self._fit_gaussians(*map(self._standardise_rows, classes))
        features = [self._compute_features(rows) for rows in classes]
        self.edges = np.sort(np.vstack([np.quantile(x, QUANTILE_LEVELS, 0) for x in features]), 0)
        weights = [
            abs(sample.weights) / abs(sample.weights).mean() for sample in (background, signal)
        ]
        self.trees = HistGradientBoostingClassifier(
            learning_rate=LEARNING_RATE,
            max_iter=TREE_COUNT,
            max_leaf_nodes=int(
                np.clip(len(signal.rows) // SIGNAL_ROWS_PER_LEAF, *LEAF_COUNT_RANGE)
            ),
            min_samples_leaf=min(20, *map(len, classes)),
            l2_regularization=1.0,
            early_stopping=False,
            random_state=seed % 2**32,
        )
        is_signal = np.repeat([0, 1], list(map(len, classes)))
        self.trees.fit(
            self._quantise_features(np.vstack(features)), is_signal, np.concatenate(weights)
        )

    def compute_scores(self, rows: np.ndarray) -> np.ndarray:
        """Return the trees' log odds, plus a smooth term that orders the rows within a leaf."""
        features = self._compute_features(rows)
        smooth_term = np.arcsinh(features[:, -1] / 2)
        return self.trees.decision_function(self._quantise_features(features)) + smooth_term

    def _fit_scales(self, rows: np.ndarray) -> None:
        magnitudes = np.abs(rows).max(0).clip(min=np.finfo(float).tiny)  # squares could overflow
        deviations = (rows / magnitudes).std(0)
        self.means = (rows / magnitudes).mean(0) * magnitudes
        self.scales = np.where(deviations > 0, deviations * magnitudes, np.inf)

    def _standardise_rows(self, rows: np.ndarray) -> np.ndarray:
        return ((rows - self.means) / self.scales).clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)

    def _fit_gaussians(self, background: np.ndarray, signal: np.ndarray) -> None:
        self.gaussians = OAS().fit(background), OAS().fit(signal)
        mean_shift = signal.mean(0) - background.mean(0)
        self.direction = self.gaussians[0].precision_ @ mean_shift
        separations = mean_shift**2 + 2 * (signal.std(0) - background.std(0)) ** 2
        self.tree_columns = np.sort(np.argsort(-separations)[:MAX_TREE_COLUMNS])

    def _compute_features(self, rows: np.ndarray) -> np.ndarray:
        standardised = self._standardise_rows(rows)
        background_distances, signal_distances = (
            _compute_squared_distances(standardised, gaussian) for gaussian in self.gaussians
        )
        linear, quadratic = standardised @ self.direction, background_distances - signal_distances
        return np.column_stack([rows[:, self.tree_columns], linear, quadratic])

    def _quantise_features(self, features: np.ndarray) -> np.ndarray:
        """Use the quantiles of each class, so that a rare, narrow signal is resolved."""
        return np.column_stack(list(map(np.searchsorted, self.edges.T, features.T)))


def _compute_squared_distances(rows: np.ndarray, gaussian: OAS) -> np.ndarray:
    """Equal to `gaussian.mahalanobis`, which does not use a matrix product."""
    offsets = rows - gaussian.location_
    return (offsets @ gaussian.precision_ * offsets).sum(1)


def fit_discriminants(
    background: FoldedRows, signal: FoldedRows, rng: np.random.Generator
) -> list[Discriminant]:
    """Return for each fold a discriminant that is fitted on the other folds."""
    return [
        Discriminant(
            _select_training_rows(background, fold, rng),
            _select_training_rows(signal, fold, rng),
            draw_seed(rng),
        )
        for fold in range(FOLD_COUNT)
    ]


def compute_held_out_scores(
    discriminants: Sequence[Discriminant], sample: FoldedRows
) -> np.ndarray:
    """Score each row with the discriminant of its fold."""
    scores = np.empty(len(sample.rows))
    chunk_size = SCORED_VALUES_PER_CHUNK // (sample.rows.shape[1] + 2)
    for fold, discriminant in enumerate(discriminants):
        indices = np.flatnonzero(sample.folds == fold)
        for chunk_slice in iterate_slices(len(indices), chunk_size):
            chunk = indices[chunk_slice]
            scores[chunk] = discriminant.compute_scores(sample.rows[chunk])
    return scores


def _select_training_rows(sample: FoldedRows, fold: int, rng: np.random.Generator) -> FoldedRows:
    max_count = min(MAX_TRAINING_ROWS, MAX_TRAINING_VALUES // sample.rows.shape[1])
    indices = np.flatnonzero((sample.folds != fold) & (sample.weights != 0))
    indices = rng.permutation(indices)[:max_count]
    return FoldedRows(*(array[indices] for array in sample))
