"""Select inspected rows at a false discovery rate (FDR), by AdaDetect (Marandon et al. 2024).

The scores of a result were fitted to the labels, so they cannot be compared between the samples.
Instead, a random part of the reference, the calibration rows, is labelled as inspected, and a
second scorer is fitted. It cannot tell calibration rows from signal-free inspected rows, so the
rank of an inspected row among the calibration rows is a conformal p-value. The Benjamini-Hochberg
procedure on these p-values controls the FDR at any sample size.
"""

from collections.abc import Callable

import numpy as np

from sparker.calibration.pooling import LabelDistribution, PooledSample
from sparker.core.seeds import Stream, create_generator
from sparker.inference.described_samples import DescribedSamples
from sparker.models.components import RowScorer

CALIBRATION_RATIO, MAX_CALIBRATION_SHARE = 1.5, 0.5
"""The calibration rows per inspected row, and their largest share of the reference."""
SCORE_DECIMAL_COUNT = 12
"""Identical rows must tie, although the rounding errors of a score depend on its batch."""


def can_select_rows(samples: DescribedSamples) -> bool:
    """Return whether reference rows can be drawn that are exchangeable with the inspected rows."""
    if samples.groups_N is not None or samples.has_variations:
        return False
    weights, labels = samples.pool.weights, samples.pool.labels
    return weights is None or bool(weights.min() >= 0 and not np.ptp(weights[labels]))


def compute_q_values(
    pool: PooledSample,
    inspected: np.ndarray,
    seed: int,
    fit_scorer: Callable[[PooledSample], RowScorer],
) -> np.ndarray:
    """Return the smallest FDR at which each row of `inspected` is selected.

    `pool` holds the tested rows, and so `inspected` without its duplicates.
    """
    rng = create_generator(seed, Stream.ROW_SELECTION)
    rows, is_inspected_N = pool.rows, pool.labels
    if pool.weights is not None:  # rejection sampling gives an unweighted reference
        thresholds_N = rng.random(len(rows)) * pool.weights[~is_inspected_N].max()
        is_kept_N = is_inspected_N | (thresholds_N < pool.weights)
        rows, is_inspected_N = rows[is_kept_N], is_inspected_N[is_kept_N]
    reference_indices = np.flatnonzero(~is_inspected_N)
    calibration_count = min(
        CALIBRATION_RATIO * is_inspected_N.sum(), MAX_CALIBRATION_SHARE * len(reference_indices)
    )
    if calibration_count < 1:
        return np.ones(len(inspected))
    calibration_indices = rng.choice(reference_indices, int(calibration_count), replace=False)
    labels_N = is_inspected_N.copy()
    labels_N[calibration_indices] = True

    ratio = float(labels_N.sum() / (~labels_N).sum())
    distribution = LabelDistribution(ratio, has_fixed_total=True)
    order = np.arange(len(rows))
    scorer = fit_scorer(PooledSample(rows, labels_N, order, distribution, layout=pool.layout))
    scorer = scorer.add_value_limits(rows[~labels_N], rows[labels_N])
    scores = tested_scores = scorer(inspected).score
    if len(inspected) > is_inspected_N.sum():
        tested_scores = scorer(rows[is_inspected_N]).score
    calibration_scores = scorer(rows[calibration_indices]).score
    all_scores = scores, tested_scores, calibration_scores
    return convert_scores(*(values.round(SCORE_DECIMAL_COUNT) for values in all_scores))


def convert_scores(
    scores: np.ndarray, tested_scores: np.ndarray, calibration_scores: np.ndarray
) -> np.ndarray:
    """Return the q-value at each of `scores`, from the conformal p-values of `tested_scores`.

    Ties count against a row. A row that was not tested has the q-value of its duplicate.
    """
    thresholds = np.sort(tested_scores)
    calibration_counts = len(calibration_scores) - np.sort(calibration_scores).searchsorted(
        thresholds
    )
    p_values = (1 + calibration_counts) / (1 + len(calibration_scores))
    selected_shares = 1 - thresholds.searchsorted(thresholds) / len(thresholds)
    q_values = np.minimum.accumulate(np.append(1, p_values / selected_shares))
    return q_values[thresholds.searchsorted(scores, "right")]
