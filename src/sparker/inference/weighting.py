"""The weights of the rows: the user's, and those that make a test conditional."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sparker.calibration.duplicates import assign_set_indices
from sparker.calibration.weights import (
    compute_effective_size,
    has_equal_weights,
    sample_roulette_weights,
    sample_thinning_mask,
)
from sparker.core.errors import InputError
from sparker.core.seeds import Stream, create_generator
from sparker.data.sample_pair import MIN_ROWS, ROLES, SamplePair

if TYPE_CHECKING:
    from sparker.calibration.balancing import Balance

MAX_LISTED_RANGE_COUNT = 3


class SelectedWeights(NamedTuple):
    """The rows that enter the p-value. Each list has an array for each sample."""

    masks: list[np.ndarray]
    weights: list[np.ndarray] | None
    """The weights of all rows, or None if the selected rows have equal ones."""
    note: str | None


def list_weights(samples: SamplePair) -> list[np.ndarray]:
    """Return the user's weights of both samples, with ones for an unweighted sample."""
    pairs = (samples.reference, samples.weights), (samples.inspected, samples.inspected_weights)
    return [
        np.ones(len(rows)) if weights is None else weights / np.abs(weights).max()
        for rows, weights in pairs
    ]


def merge_copied_weights(
    samples: SamplePair, masks: list[np.ndarray], is_shared: np.ndarray
) -> list[np.ndarray]:
    """Return weights in which the kept rows at `masks` also stand for their removed copies."""
    set_indices, merged = assign_set_indices(samples.reference, samples.inspected), []
    assert set_indices is not None
    for side, weights in enumerate(list_weights(samples)):
        sets, mask = set_indices[side], masks[side]
        if not has_equal_weights(weights):
            is_copy = ~mask & ~is_shared if side == 0 else ~mask
            shares = np.bincount(sets, weights * is_copy) / np.bincount(sets, mask).clip(min=1)
            weights = weights + shares[sets]
        merged.append(weights * mask)
    return merged


def balance_samples(samples: SamplePair, weights: list[np.ndarray], seed: int) -> "Balance":
    """Return the factors that remove any difference in the covariates."""
    from sparker.calibration.balancing import compute_balance

    covariates = samples.covariates
    assert covariates is not None
    _validate_effective_sizes(samples, weights)
    sides = [side for pair in samples.variations.values() for side in pair]
    balance = compute_balance(
        [*covariates.samples, *(side.covariates.samples[0] for side in sides if side.covariates)],
        list(covariates.levels),
        [*weights, *(list_weights(side)[0] for side in sides)],
        create_generator(seed, Stream.STRATA),
    )
    overlap_count = min(map(np.count_nonzero, balance[:2]))
    if overlap_count < MIN_ROWS:
        raise InputError(
            f"{samples.sources['reference']} and {samples.sources['inspected']} do not overlap in "
            f"{', '.join(covariates.names)}, so nothing can be compared. For side bands, put the "
            "mass in exclude_columns, and name the columns that change with it in condition_on."
        )
    return balance


def describe_balance(samples: SamplePair, balance: "Balance", is_kept: np.ndarray) -> str:
    """Name the covariates, and locate the inspected rows that have no reference rows nearby."""
    covariates = samples.covariates
    assert covariates is not None
    note = f"The test is conditional on {', '.join(covariates.names)}."
    is_untested = is_kept & ~balance.has_overlap
    if not is_untested.any():
        return note
    indices = range(min(len(covariates.names), MAX_LISTED_RANGE_COUNT))
    ranges = "; ".join(covariates.format_values(index, is_untested) for index in indices)
    return (
        f"{note} {is_untested.sum():,} of {len(is_untested):,} inspected rows were not tested, as "
        f"the reference has no rows with similar values: {ranges}."
    )


def select_weighted_rows(
    samples: SamplePair, weights: list[np.ndarray], seed: int
) -> SelectedWeights:
    """Drop the rows of weight 0, and most of those whose weights are negligible."""
    sizes = _validate_effective_sizes(samples, weights)
    if all(has_equal_weights(sample_weights[sample_weights != 0]) for sample_weights in weights):
        return SelectedWeights([sample_weights != 0 for sample_weights in weights], None, None)
    if samples.has_weights:
        rng, groups = create_generator(seed, Stream.THINNING), _list_groups(samples)
        weights = [sample_roulette_weights(weights[side], rng, groups[side]) for side in (0, 1)]
        _validate_effective_sizes(samples, weights)
    note = (
        f"With their weights, the samples are equivalent to {sizes[0]:,.0f} reference and "
        f"{sizes[1]:,.0f} inspected rows. p is approximate."
    )
    return SelectedWeights([sample_weights != 0 for sample_weights in weights], weights, note)


def select_thinned_rows(
    samples: SamplePair, weights: list[np.ndarray], seed: int, consumer: str
) -> SelectedWeights:
    """Sample unweighted rows for `consumer`, a statistic or a monitor that takes no weights."""
    rng, groups = create_generator(seed, Stream.THINNING), _list_groups(samples)
    masks, notes = [], []
    for role, sample_weights, sample_groups in zip(ROLES, weights, groups, strict=True):
        source = samples.sources[role]
        if sample_weights.min() < 0:
            raise InputError(
                f"{source} has negative weights, which {consumer} cannot use. "
                "Test it by detect with model=default."
            )
        mask = sample_thinning_mask(sample_weights, rng, sample_groups)
        if mask.sum() < MIN_ROWS:
            raise _create_uneven_weights_error(source, mask.sum())
        if mask.sum() < np.count_nonzero(sample_weights):
            notes.append(
                f"{mask.sum():,} of {len(mask):,} {role} rows were used, sampled by weight."
            )
        masks.append(mask)
    return SelectedWeights(masks, None, " ".join(notes) or None)


def _list_groups(samples: SamplePair) -> Sequence[np.ndarray | None]:
    return samples.groups or (None, None)


def _validate_effective_sizes(samples: SamplePair, weights: list[np.ndarray]) -> list[float]:
    sizes = [compute_effective_size(values) if values.sum() > 0 else 0 for values in weights]
    for role, size in zip(ROLES, sizes, strict=True):
        if round(size) < MIN_ROWS:
            raise _create_uneven_weights_error(samples.sources[role], int(size))
    return sizes


def _create_uneven_weights_error(source: str, row_count: int) -> InputError:
    return InputError(
        f"The weights of {source} are so uneven that it is equivalent to only {row_count} "
        f"unweighted rows; the minimum is {MIN_ROWS}. Simulate more rows where the weights are "
        "largest."
    )
