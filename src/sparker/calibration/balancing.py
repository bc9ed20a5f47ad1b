"""Weights under which both samples have the same distribution of some covariates.

The rows are divided into strata of similar covariates. The propensity π of a row is its
probability of being inspected, with one intercept for each stratum and a smooth trend within it.
The overlap weights (Li, Morgan and Zaslavsky 2018) are π for a reference row and 1 - π for an
inspected row. They balance every stratum and every basis function of the trend.

Array shapes in names: N rows, J covariates, S strata, B basis functions.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit, ndtri

from sparker.calibration.weights import compute_effective_size

MIN_STRATUM_COUNT = 4  # expected rows of the smaller sample
MAX_TREE_ROW_COUNT = 2**16
MIN_SPLIT_GAIN = 5.0  # nats; for a split at an edge or a step of the propensity
MIN_EDGE_ROW_COUNT = 2
HINGE_POSITIONS = (-1.0, 0.0, 1.0)  # normal scores
MAX_STANDARD_SCORE = 8.0
RIDGE, MAX_NEWTON_STEP, NEWTON_STEP_COUNT, NEWTON_TOLERANCE = 0.1, 3.0, 40, 1e-5


class Balance(NamedTuple):
    """Factors for the weights. They are 0 in a stratum that lacks one of the samples."""

    reference_factors: np.ndarray
    inspected_factors: np.ndarray
    varied_factors: list[np.ndarray]
    """Those of each varied reference."""
    reference_odds: np.ndarray
    """The factors under which the reference predicts the inspected sample as it is."""
    strata: list[np.ndarray]
    """The stratum of each row of both samples."""
    has_overlap: np.ndarray
    """The inspected rows whose strata hold both samples."""


def compute_balance(
    covariates: Sequence[np.ndarray],
    categorical_indices: list[int],
    weights: Sequence[np.ndarray],
    rng: np.random.Generator,
) -> Balance:
    """Balance the reference and the inspected sample, which any varied references may follow."""
    ends = np.cumsum([len(rows) for rows in covariates])
    reference, inspected, pooled = slice(ends[0]), slice(*ends[:2]), slice(ends[1])
    sizes = [compute_effective_size(sample_weights) for sample_weights in weights[:2]]
    counts_N = np.concatenate(
        [weights[side] * sizes[side] / weights[side].sum() for side in (0, 1)]
    )
    labels_N = np.arange(ends[1]) >= ends[0]

    categories_N, numbers_NJ = _split_covariates(np.concatenate(covariates), categorical_indices)
    scores_NJ = _compute_normal_scores(numbers_NJ)
    stratum_share = MIN_STRATUM_COUNT / min(sizes)
    strata_N = _assign_strata(categories_N, scores_NJ, labels_N, counts_N, stratum_share, rng)
    basis_NB = _build_basis(numbers_NJ, scores_NJ)
    propensities_N = _fit_propensities(strata_N, basis_NB, labels_N, counts_N)

    stratum_count = strata_N.max() + 1
    nominal_N = counts_N[reference] * propensities_N[reference]
    nominal_S = np.bincount(strata_N[reference], nominal_N, stratum_count)
    varied_factors = []
    for varied_weights, start, end in zip(weights[2:], ends[1:-1], ends[2:], strict=True):
        strata, factors = strata_N[start:end], propensities_N[start:end]
        varied_S = np.bincount(strata, varied_weights * factors, stratum_count)
        varied_factors.append(
            factors * (nominal_S / np.where(varied_S > 0, varied_S, np.inf))[strata]
        )
    complements_N = np.where(propensities_N[pooled] > 0, 1 - propensities_N[pooled], 0)
    odds_N = propensities_N[reference] / complements_N[reference].clip(min=1e-6)
    return Balance(
        propensities_N[reference],
        complements_N[inspected],
        varied_factors,
        odds_N,
        [strata_N[reference], strata_N[inspected]],
        propensities_N[inspected] > 0,
    )


def subtract_stratum_means(samples: list[np.ndarray], strata: list[np.ndarray]) -> list[np.ndarray]:
    """Return both samples less the mean of each row's stratum."""
    rows_ND, strata_N = np.concatenate(samples), np.concatenate(strata)
    members_SN = _build_membership(strata_N, strata_N.max() + 1)
    means_SD = members_SN @ rows_ND / np.bincount(strata_N).clip(min=1)[:, None]
    return np.split(rows_ND - means_SD.astype(rows_ND.dtype)[strata_N], [len(samples[0])])


def _build_membership(strata_N: np.ndarray, stratum_count: int) -> csr_array:
    row_count = len(strata_N)
    entries = np.ones(row_count), (strata_N, np.arange(row_count))
    return csr_array(entries, (stratum_count, row_count))


def _split_covariates(
    values_NJ: np.ndarray, categorical_indices: list[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Return an index of each row's categories and missing values, and the other covariates."""
    numbers_NJ = np.delete(values_NJ, categorical_indices, axis=1).astype(np.float64)
    is_missing_NJ = np.isnan(numbers_NJ)
    level_indices = np.nan_to_num(values_NJ[:, categorical_indices], nan=-1).astype(np.int64) + 1
    categories_N = _combine_indices([*level_indices.T, *is_missing_NJ.T])
    for column, is_missing_N in zip(numbers_NJ.T, is_missing_NJ.T, strict=True):
        column[is_missing_N] = 0 if is_missing_N.all() else np.median(column[~is_missing_N])
    return categories_N, numbers_NJ[:, np.ptp(numbers_NJ, axis=0) > 0]


def _combine_indices(partitions: list[np.ndarray]) -> np.ndarray:
    """Number the intersections of several partitions of the rows, from 0."""
    combined_N = np.zeros(len(partitions[0]), np.int64)
    for indices_N in partitions:
        keys_N = combined_N * (int(indices_N.max()) + 1) + indices_N
        combined_N = np.unique(keys_N, return_inverse=True)[1]
    return combined_N


def _compute_normal_scores(numbers_NJ: np.ndarray) -> np.ndarray:
    from scipy.stats import rankdata

    return ndtri(rankdata(numbers_NJ, axis=0) / (1 + len(numbers_NJ)))


def _assign_strata(
    categories_N: np.ndarray,
    scores_NJ: np.ndarray,
    labels_N: np.ndarray,
    counts_N: np.ndarray,
    stratum_share: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Intersect the categories with compact cells, and with the steps of the propensity.

    The strata may depend on the labels, since the test is conditional on labels and covariates.
    """
    if not scores_NJ.shape[1]:
        return categories_N
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    fitted = rng.permutation(len(labels_N))[:MAX_TREE_ROW_COUNT]
    inputs_NJ = np.column_stack([scores_NJ, categories_N * MAX_STANDARD_SCORE]).astype(np.float32)
    inputs = inputs_NJ[fitted]
    leaf_size = math.ceil(max(stratum_share * len(fitted), math.sqrt(len(fitted)) / 4))
    cells = DecisionTreeRegressor(min_samples_leaf=leaf_size, random_state=0).fit(inputs, inputs)
    magnitudes = np.abs(counts_N[fitted])
    steps = DecisionTreeClassifier(
        criterion="entropy",
        min_samples_leaf=MIN_EDGE_ROW_COUNT,
        min_impurity_decrease=MIN_SPLIT_GAIN / math.log(2) / magnitudes.sum(),
        random_state=0,
    ).fit(inputs, labels_N[fitted], magnitudes)
    return _combine_indices([categories_N, cells.apply(inputs_NJ), steps.apply(inputs_NJ)])


def _build_basis(numbers_NJ: np.ndarray, scores_NJ: np.ndarray) -> np.ndarray:
    """Return the covariates, piecewise linear functions of their scores, and products of those."""
    centred_NJ = numbers_NJ - np.median(numbers_NJ, axis=0)
    standard_NJ = centred_NJ / np.abs(centred_NJ).mean(0)
    hinges = [(scores_NJ - position).clip(min=0) for position in HINGE_POSITIONS]
    first, second = np.triu_indices(scores_NJ.shape[1])
    products_NB = scores_NJ[:, first] * scores_NJ[:, second]
    standard_NJ = standard_NJ.clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
    return np.column_stack([standard_NJ, scores_NJ, *hinges, products_NB])


def _fit_propensities(
    strata_N: np.ndarray, basis_NB: np.ndarray, labels_N: np.ndarray, counts_N: np.ndarray
) -> np.ndarray:
    """Fit the leading rows, which have labels. Return π of all rows, or 0 without overlap."""
    strata = strata_N[: len(labels_N)]
    reference_S, inspected_S = (
        np.bincount(strata, counts_N * is_member_N, strata_N.max() + 1)
        for is_member_N in (~labels_N, labels_N)
    )
    has_overlap_S = (reference_S > 0) & (inspected_S > 0)
    intercepts_S = np.log(
        np.divide(inspected_S, reference_S, np.ones(len(reference_S)), where=has_overlap_S)
    )
    slopes_B = np.zeros(basis_NB.shape[1])
    if len(slopes_B):
        counts_N = counts_N * has_overlap_S[strata]
        slopes_B = _fit_trend_(intercepts_S, strata, basis_NB[: len(strata)], labels_N, counts_N)
    return expit(intercepts_S[strata_N] + basis_NB @ slopes_B) * has_overlap_S[strata_N]


def _fit_trend_(
    intercepts_S: np.ndarray,
    strata_N: np.ndarray,
    basis_NB: np.ndarray,
    labels_N: np.ndarray,
    counts_N: np.ndarray,
) -> np.ndarray:
    """Return the slopes of a logistic regression, and update its intercepts in place.

    Each Newton step eliminates the intercepts by centring the basis within the strata.
    """
    slopes_B = np.zeros(basis_NB.shape[1])
    members_SN = _build_membership(strata_N, len(intercepts_S))
    for _ in range(NEWTON_STEP_COUNT):
        propensities_N = expit(intercepts_S[strata_N] + basis_NB @ slopes_B)
        gradients_N = counts_N * (labels_N - propensities_N)
        curvatures_N = np.abs(counts_N) * propensities_N * (1 - propensities_N)
        curvatures_S = members_SN @ curvatures_N + 1e-12
        means_SB = members_SN @ (curvatures_N[:, None] * basis_NB) / curvatures_S[:, None]
        centred_NB = basis_NB - means_SB[strata_N]
        hessian_BB = (centred_NB.T * curvatures_N) @ centred_NB + RIDGE * np.eye(len(slopes_B))
        slope_steps_B = np.linalg.solve(hessian_BB, gradients_N @ centred_NB - RIDGE * slopes_B)
        intercept_steps_S = members_SN @ gradients_N / curvatures_S - means_SB @ slope_steps_B
        changes_N = intercept_steps_S[strata_N] + basis_NB @ slope_steps_B
        largest_change = np.abs(changes_N[counts_N != 0]).max(initial=0)
        damping = MAX_NEWTON_STEP / max(MAX_NEWTON_STEP, largest_change)
        slopes_B += damping * slope_steps_B
        intercepts_S += damping * intercept_steps_S
        if largest_change < NEWTON_TOLERANCE:
            break
    return slopes_B
