"""Builds the binned likelihood of a limit from two samples and a signal."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparker.calibration.binned_likelihood import BinnedLikelihood
from sparker.calibration.duplicates import assign_set_indices, find_duplicates
from sparker.calibration.score_bins import (
    ScoredRows,
    build_template,
    estimate_design_effect,
    select_edges,
)
from sparker.calibration.serial import SerialPlanner
from sparker.calibration.weights import compute_scale
from sparker.core.config import Settings
from sparker.core.errors import InputError
from sparker.data.sample_pair import MIN_ROWS, SamplePair
from sparker.data.signal import SignalSamples
from sparker.inference.hypotheses import validate_row_dependence
from sparker.inference.weighting import merge_copied_weights
from sparker.models.discriminant import (
    FOLD_COUNT,
    Discriminant,
    FoldedRows,
    compute_held_out_scores,
    fit_discriminants,
)

MIN_MATCHED_SHARE = 0.5
"""A column identifies altered rows if this share of its values are distinct nominal values."""
MAX_MATCHED_COLUMNS = 32
MIN_DISTINCT_EXAMPLES = 10
"""Fewer distinct examples are taken as point masses, not as copies."""
CROSS_FIT_VARIANCE = 2.0
"""A template's rows also train the discriminants of the other folds, which correlates the folds and
can double the variance."""
TYPICAL_SIGNAL_COUNT = 3.0
"""The signal count at which the bins are weighted for the design effect."""


class Sample(NamedTuple):
    """Rows, with weights of mean 1 and, if they are dependent, their group indices."""

    source: str
    rows: np.ndarray
    weights: np.ndarray
    groups: np.ndarray | None


class LimitHistograms(NamedTuple):
    """The model and the observed histogram."""

    likelihood: BinnedLikelihood
    inspected_counts: np.ndarray
    variation_names: list[str]
    notes: list[str]


def build_histograms(
    samples: SignalSamples, settings: Settings, rng: np.random.Generator
) -> LimitHistograms:
    """Fit the discriminant, and histogram the held-out scores of every sample."""
    reference, inspected, notes = _resolve_dependence(samples, settings.row_dependence, rng)
    unscored = reference, inspected, _merge_copies(_get_reference(samples.signal), reference)
    folded = [_assign_folds(sample, rng) for sample in unscored]
    if unscored[2].groups is None:
        folded[2] = _align_signal_folds(folded[2], folded[0])
    discriminants = fit_discriminants(folded[0], folded[2], rng)
    scored = [
        ScoredRows(compute_held_out_scores(discriminants, rows), sample.weights, sample.groups)
        for sample, rows in zip(unscored, folded, strict=True)
    ]
    edges = select_edges(scored[0], scored[2])
    effects = _estimate_design_effects(scored, edges, settings.expected is not None)

    names = list(samples.variations | samples.signal.variations)
    templates = []
    for index, pair in ((0, samples), (2, samples.signal)):
        variations = [
            [_score_variation(discriminants, side, folded[index], rng) for side in sides]
            for sides in (pair.variations.get(name, ()) for name in names)
        ]
        templates.append(
            build_template(scored[index], variations, edges, CROSS_FIT_VARIANCE * effects[index])
        )

    background_count, relative_uncertainty = float(inspected.weights.sum()), None
    if settings.expected is not None:
        background_count *= settings.expected / len(samples.inspected)
        relative_uncertainty = (settings.expected_uncertainty or 0) / settings.expected
    likelihood = BinnedLikelihood(
        templates[0], templates[1], background_count, relative_uncertainty, effects[1]
    )
    return LimitHistograms(likelihood, scored[1].sum_weights(edges).clip(0), names, notes)


def _build_sample(
    source: str, rows: np.ndarray, weights: np.ndarray | None, groups: np.ndarray | None
) -> Sample:
    has_groups = groups is not None and np.bincount(groups).max() > 1
    weights = np.ones(len(rows)) if weights is None else weights / weights.mean()
    return Sample(source, rows, weights, groups if has_groups else None)


def _get_reference(pair: SamplePair) -> Sample:
    groups = pair.groups[0] if pair.groups else None
    return _build_sample(pair.sources["reference"], pair.reference, pair.weights, groups)


def _merge_copies(signal: Sample, reference: Sample) -> Sample:
    """Merge identical examples into one weighted row, unless the data or the signal is discrete."""
    set_indices = assign_set_indices(reference.rows, signal.rows)
    if signal.groups is not None or set_indices is None:
        return signal
    _, first_indices, inverse = np.unique(set_indices[1], return_index=True, return_inverse=True)
    is_discrete = 2 * len(np.unique(set_indices[0])) < len(reference.rows)
    if is_discrete or len(first_indices) < MIN_DISTINCT_EXAMPLES:
        return signal
    weights = np.bincount(inverse, signal.weights)
    return _build_sample(signal.source, signal.rows[first_indices], weights, None)


def _resolve_dependence(
    samples: SamplePair, row_dependence: str, rng: np.random.Generator
) -> tuple[Sample, Sample, list[str]]:
    """Return both samples without copies of rows, and with serially dependent rows as groups."""
    groups = samples.groups[1] if samples.groups else None
    weights = samples.inspected_weights
    reference = _get_reference(samples)
    inspected = _build_sample(samples.sources["inspected"], samples.inspected, weights, groups)
    validate_row_dependence(samples, row_dependence)
    if samples.groups:
        return reference, inspected, []

    notes, duplicates = [], find_duplicates(reference.rows, inspected.rows, rng)
    masks, is_shared = duplicates.masks, duplicates.is_shared
    if masks is not None and is_shared is not None and min(map(np.sum, masks)) >= MIN_ROWS:
        merged_weights = merge_copied_weights(samples, masks, is_shared)
        reference, inspected = (
            _build_sample(sample.source, sample.rows[mask], weights[mask], None)
            for sample, mask, weights in zip(
                (reference, inspected), masks, merged_weights, strict=True
            )
        )
        notes.append(
            f"Copies of rows count once: {np.sum(~masks[0]):,} rows of the reference and "
            f"{np.sum(~masks[1]):,} inspected rows were excluded from the limit."
        )
    plan = SerialPlanner(reference.rows).build_plan(inspected.rows, row_dependence)
    if plan is None or not plan.permutes_blocks:
        return reference, inspected, notes
    reference, inspected = (
        sample._replace(groups=np.arange(len(sample.rows)) // stride if stride > 1 else None)
        for sample, stride in zip((reference, inspected), plan.layout.strides, strict=True)
    )
    notes.append(
        f"Neighbouring rows are serially dependent, so blocks of {max(plan.layout.strides):,} "
        "rows count as groups. row_dependence=none takes the rows as independent."
    )
    return reference, inspected, notes


def _assign_folds(sample: Sample, rng: np.random.Generator) -> FoldedRows:
    """Distribute the groups that have a nonzero weight evenly over the folds."""
    groups = np.arange(len(sample.rows)) if sample.groups is None else sample.groups
    weighted_groups = np.flatnonzero(np.bincount(groups, sample.weights != 0))
    if len(weighted_groups) < MIN_ROWS:
        raise InputError(
            f"{sample.source} has {len(weighted_groups)} independent rows, groups or blocks, and "
            f"a limit needs at least {MIN_ROWS}. Provide more or, if its rows are independent, "
            "set row_dependence=none and no groups."
        )
    group_folds = rng.integers(FOLD_COUNT, size=groups.max() + 1)
    group_folds[weighted_groups] = rng.permutation(len(weighted_groups)) % FOLD_COUNT
    return FoldedRows(sample.rows, sample.weights, group_folds[groups])


def _score_variation(
    discriminants: Sequence[Discriminant],
    side: SamplePair,
    nominal: FoldedRows,
    rng: np.random.Generator,
) -> ScoredRows:
    sample = _get_reference(side)
    row_count = len(sample.rows)
    folds = (
        nominal.folds
        if row_count == len(nominal.rows)
        else rng.integers(FOLD_COUNT, size=row_count)
    )
    folded = match_folds(FoldedRows(sample.rows, sample.weights, folds), nominal)
    return ScoredRows(compute_held_out_scores(discriminants, folded), sample.weights)


def _align_signal_folds(signal: FoldedRows, reference: FoldedRows) -> FoldedRows:
    """Match examples that are altered reference rows, if every fit keeps two of them."""
    matched = match_folds(signal, reference)
    counts = np.bincount(matched.folds, matched.weights != 0)
    return matched if counts.sum() - counts.max() >= 2 else signal


def match_folds(sample: FoldedRows, nominal: FoldedRows) -> FoldedRows:
    """Give each altered row the fold of its nominal row, so that no fit has seen just one of them.

    Rows correspond by a column that the alteration leaves as it is, if there is one.
    """
    columns = zip(sample.rows.T[:MAX_MATCHED_COLUMNS], nominal.rows.T, strict=False)
    for values, nominal_values in columns:
        _, indices, nominal_indices = np.intersect1d(values, nominal_values, return_indices=True)
        if len(indices) >= MIN_MATCHED_SHARE * len(values):
            folds = sample.folds.copy()
            folds[indices] = nominal.folds[nominal_indices]
            return sample._replace(folds=folds)
    return sample


def _estimate_design_effects(
    scored: Sequence[ScoredRows], edges: np.ndarray, has_known_total: bool
) -> list[float]:
    """Return the factors of the variances of the reference, the inspected rows and the signal.

    Few inspected rows are near the signal, so groups of the other samples may stand in for theirs.
    """
    reference, inspected, signal = scored
    background_fractions, signal_fractions = (
        build_template(sample, [], edges, 1).fractions_B for sample in (reference, signal)
    )
    means = len(inspected.scores) * background_fractions + TYPICAL_SIGNAL_COUNT * signal_fractions
    values = signal_fractions / means
    background_values = values - values @ background_fractions
    inspected_values = values if has_known_total else background_values
    reference_effect = estimate_design_effect(reference, edges, background_values)
    signal_effect = estimate_design_effect(signal, edges, values - values @ signal_fractions)
    group_effect = max(
        estimate_design_effect(inspected, edges, inspected_values),
        estimate_design_effect(signal, edges, values),
        1 if inspected.groups is None else reference_effect,
    )
    weight_effect = _estimate_weight_effect(inspected, edges, inspected_values)
    return [reference_effect, group_effect * weight_effect, signal_effect]


def _estimate_weight_effect(sample: ScoredRows, edges: np.ndarray, bin_values: np.ndarray) -> float:
    """Return Σ w² / Σ w, over all rows or with the bins weighted by `bin_values`, if larger."""
    total, variance = (sample.sum_weights(edges, power) @ bin_values**2 for power in (1, 2))
    overall = compute_scale(sample.weights)
    return max(overall, variance / total) if total > 0 else overall
