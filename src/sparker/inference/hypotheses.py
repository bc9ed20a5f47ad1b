"""The null hypothesis: which rows enter the p-value, and which of them are exchangeable."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from sparker.calibration.duplicates import find_duplicates
from sparker.calibration.group_sizes import match_group_sizes
from sparker.calibration.pooling import PooledSample
from sparker.calibration.serial import BlockLayout, SerialPlanner
from sparker.calibration.weights import has_equal_weights
from sparker.core.config import MixtureConfig, Settings
from sparker.core.config.settings import MAX_SHIFT
from sparker.core.errors import InputError
from sparker.core.seeds import Stream, create_generator
from sparker.data.sample_pair import MIN_ROWS, SamplePair
from sparker.inference.weighting import (
    balance_samples,
    describe_balance,
    list_weights,
    merge_copied_weights,
    select_thinned_rows,
    select_weighted_rows,
)

if TYPE_CHECKING:
    from sparker.calibration.balancing import Balance

RowIndices = np.ndarray | slice
ALL_ROWS = slice(None)


@dataclass(frozen=True)
class Hypothesis:
    """States that some rows of the two samples, or groups of them, are exchangeable."""

    samples: SamplePair
    expected: float | None
    seed: int
    described_rows: RowIndices = field(default_factory=lambda: ALL_ROWS)
    """The reference rows that the result describes. It describes all inspected rows."""
    tested_rows: tuple[RowIndices, RowIndices] = (ALL_ROWS, ALL_ROWS)
    groups: list[np.ndarray] | None = None
    """The group index of each tested row."""
    weights: list[np.ndarray] | None = None
    """The weights of all rows of each sample, unless the tested rows have equal weights."""
    balance: "Balance | None" = None
    """The factors in `weights` that make the test conditional."""
    block_length: int | None = None
    notes: tuple[str, ...] = ()
    findings: tuple[str, ...] = ()
    """Notes that apply only if the samples are found to differ."""

    @cached_property
    def tested_samples(self) -> list[np.ndarray]:
        """The rows of each sample that enter the p-value."""
        return self.select_tested([self.samples.reference, self.samples.inspected])

    @property
    def tested_expected(self) -> float | None:
        """The expected number of tested inspected rows."""
        if self.expected is None:
            return None
        return self.expected * (len(self.tested_samples[1]) / len(self.samples.inspected))

    @cached_property
    def tested_pool(self) -> PooledSample:
        """The pool that is permuted and fitted."""
        reference, inspected = self.tested_samples
        pool = PooledSample.from_samples(
            reference,
            inspected,
            self.tested_expected,
            self.seed,
            self.groups,
            self.samples.schema.layout,
            self.weights and self.select_tested(self.weights),
        )
        samples = self.samples
        if (
            not (self.balance and self.weights)
            or self.groups
            or samples.has_weights
            or samples.variations
        ):
            return pool  # sampled rows and morphed predictions are balanced only on average
        strata = np.concatenate(self.select_tested(self.balance.strata))
        return replace(pool, strata=strata[pool.order])

    def select_tested(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return the entries of the tested rows, from one array for each sample."""
        return [array[indices] for array, indices in zip(arrays, self.tested_rows, strict=True)]

    @cached_property
    def described_pool(self) -> PooledSample:
        """The pool that is scored. Its weighted reference predicts the inspected sample."""
        samples, rows, weights = self.samples, self.described_rows, None
        if samples.has_weights or self.balance:
            reference_weights, inspected_weights = list_weights(samples)
            if self.balance:
                reference_weights = reference_weights * self.balance.reference_odds
                inspected_weights = inspected_weights * self.balance.has_overlap
            if not (has_equal_weights(reference_weights) and has_equal_weights(inspected_weights)):
                weights = [reference_weights[rows], inspected_weights]
        if not weights and self.tested_rows[0] is rows and self.tested_rows[1] is ALL_ROWS:
            return self.tested_pool
        return PooledSample.from_samples(
            samples.reference[rows], samples.inspected, self.expected, self.seed, weights=weights
        )

    def select_rows(self, masks: list[np.ndarray], note: str | None = None) -> Self:
        """Keep the tested rows at which `masks` are true."""
        sizes = len(self.samples.reference), len(self.samples.inspected)
        reference, inspected = (
            indices if mask.all() else np.arange(size)[indices][mask]
            for size, indices, mask in zip(sizes, self.tested_rows, masks, strict=True)
        )
        groups = self.groups and [self.groups[side][masks[side]] for side in (0, 1)]
        notes = (*self.notes, note) if note else self.notes
        return replace(self, tested_rows=(reference, inspected), groups=groups, notes=notes)


class Hypotheses(NamedTuple):
    """The hypothesis that gives the p-value and, if the row order is ambiguous, the other one."""

    primary: Hypothesis
    alternative: Hypothesis | None = None


def build_hypotheses(
    samples: SamplePair, settings: Settings, seed: int, planner: SerialPlanner | None = None
) -> Hypotheses:
    """Build hypotheses that account for weights, groups, duplicates and serial dependence.

    `planner` may cache the dependence of the reference from an earlier call.
    """
    expected, notes = _profile_expected_total(len(samples.inspected), settings)
    hypothesis = Hypothesis(samples, expected, seed, groups=samples.groups, notes=notes)
    _validate_expected_total(samples, settings)
    validate_row_dependence(samples, settings.row_dependence)
    if samples.groups:
        return Hypotheses(_match_groups(_apply_weights(hypothesis, settings)))
    if samples.is_random_draw and settings.row_dependence != "serial":
        return Hypotheses(_apply_weights(hypothesis, settings))
    hypothesis = _apply_weights(_remove_duplicates(hypothesis), settings)
    reference, inspected = _list_ordered_samples(hypothesis)
    tests_full_reference = hypothesis.tested_rows[0] is ALL_ROWS and not hypothesis.balance
    if planner is None or planner.reference is not samples.reference or not tests_full_reference:
        planner = SerialPlanner(reference)
    if hypothesis.findings and settings.row_dependence == "auto" and not planner.dependence:
        return Hypotheses(hypothesis)  # runs of identical rows are a finding, not dependence
    if (plan := planner.build_plan(inspected, settings.row_dependence)) is None:
        return Hypotheses(hypothesis)
    primary, alternative = hypothesis, _group_into_blocks(hypothesis, plan.layout)
    if plan.permutes_blocks:
        primary, alternative = alternative, primary
    return Hypotheses(primary, alternative if plan.is_ambiguous else None)


def validate_row_dependence(samples: SamplePair, row_dependence: str) -> None:
    """Raise InputError if both groups and `row_dependence` define the dependent rows."""
    if samples.groups and row_dependence == "serial":
        raise InputError("row_dependence=serial cannot be combined with groups. Remove one.")


def _profile_expected_total(
    row_count: int, settings: Settings
) -> tuple[float | None, tuple[str, ...]]:
    """Move the expected total toward the observed one, as far as its uncertainty allows."""
    expected, uncertainty = settings.expected, settings.expected_uncertainty
    if expected is None or not uncertainty:
        return expected, ()
    shift = float(np.clip((row_count - expected) / uncertainty, -MAX_SHIFT, MAX_SHIFT))
    expected = max(expected + shift * uncertainty, 1e-3)
    return expected, (f"The expected total was shifted by {shift:+.1f} σ, to {expected:,.0f}.",)


def _validate_expected_total(samples: SamplePair, settings: Settings) -> None:
    if settings.expected is not None and (
        samples.covariates or samples.inspected_weights is not None
    ):
        option = "condition_on" if samples.covariates else "inspected_weights"
        raise InputError(
            f"expected cannot be combined with {option}, which tests only shapes. Remove one."
        )


def sample_reference_mask(samples: SamplePair, seed: int) -> np.ndarray:
    """Keep each reference row with probability weight / max(weights)."""
    return select_thinned_rows(samples, list_weights(samples), seed, "a monitor").masks[0]


def _apply_weights(hypothesis: Hypothesis, settings: Settings) -> Hypothesis:
    """Weight the tested rows or, for a statistic that takes no weights, sample them by weight."""
    samples, seed, model_name = hypothesis.samples, hypothesis.seed, settings.model.name
    if not (samples.has_weights or samples.covariates):
        return hypothesis
    weights = hypothesis.weights or list_weights(samples)
    if samples.covariates:
        balance = balance_samples(samples, weights, seed)
        note = describe_balance(samples, balance, weights[1] != 0)
        hypothesis = replace(hypothesis, balance=balance, notes=(*hypothesis.notes, note))
        weights = [weights[0] * balance.reference_factors, weights[1] * balance.inspected_factors]
    if model_name == MixtureConfig.name:
        selected = select_weighted_rows(samples, weights, seed)
    else:
        selected = select_thinned_rows(samples, weights, seed, f"model={model_name}")
    masks = hypothesis.select_tested(selected.masks)
    return replace(hypothesis, weights=selected.weights).select_rows(masks, selected.note)


def _list_ordered_samples(hypothesis: Hypothesis) -> list[np.ndarray]:
    """Return the rows whose serial dependence matters: without what the covariates explain."""
    if hypothesis.balance is None:
        return hypothesis.tested_samples
    from sparker.calibration.balancing import subtract_stratum_means

    strata = hypothesis.select_tested(hypothesis.balance.strata)
    samples = hypothesis.samples
    assert samples.covariates is not None
    names = set(map(str.casefold, samples.covariates.names))
    is_other = [
        samples.schema.names[feature.column].casefold() not in names
        for feature in samples.schema.features
    ]
    columns = is_other if any(is_other) else slice(None)
    return subtract_stratum_means([rows[:, columns] for rows in hypothesis.tested_samples], strata)


def _remove_duplicates(hypothesis: Hypothesis) -> Hypothesis:
    samples, rng = hypothesis.samples, create_generator(hypothesis.seed, Stream.DUPLICATES)
    duplicates = find_duplicates(samples.reference, samples.inspected, rng)
    hypothesis = replace(
        hypothesis,
        notes=(*hypothesis.notes, *duplicates.notes),
        findings=tuple(duplicates.findings),
    )
    masks, is_shared = duplicates.masks, duplicates.is_shared
    if masks is None or is_shared is None or min(map(np.sum, masks)) < 2:
        return hypothesis
    if samples.has_weights or samples.covariates:
        hypothesis = replace(hypothesis, weights=merge_copied_weights(samples, masks, is_shared))
    return replace(hypothesis.select_rows(masks), described_rows=np.flatnonzero(~is_shared))


def _match_groups(hypothesis: Hypothesis) -> Hypothesis:
    groups = hypothesis.groups
    assert groups is not None
    if hypothesis.expected is not None:
        _validate_group_sizes(groups)
        return hypothesis
    masks = match_group_sizes(groups, create_generator(hypothesis.seed, Stream.GROUPS))
    if not (removed_count := sum(int((~mask).sum()) for mask in masks)):
        return hypothesis
    if (kept_count := sum(mask.sum() for mask in masks)) < 2 * MIN_ROWS:
        raise InputError(
            f"There are too few groups to permute: matching their sizes leaves {kept_count} rows, "
            f"and the minimum is {2 * MIN_ROWS}. Provide more groups in both samples."
        )
    note = f"To match the group sizes, {removed_count:,} rows were excluded from the p-value."
    return hypothesis.select_rows(masks, note)


def _validate_group_sizes(groups: list[np.ndarray]) -> None:
    """With `expected`, groups of any size are exchanged, so the sizes must agree."""
    from scipy.stats import mannwhitneyu

    sizes = [np.unique(indices, return_counts=True)[1] for indices in groups]
    if np.ptp(np.concatenate(sizes)) and mannwhitneyu(*sizes).pvalue < 1e-3:
        raise InputError(
            f"Groups have {sizes[0].mean():.3g} rows in the reference and {sizes[1].mean():.3g} in "
            "the inspected sample, so their totals cannot be compared. Remove expected."
        )


def _group_into_blocks(hypothesis: Hypothesis, layout: BlockLayout) -> Hypothesis:
    blocks = [
        layout.assign_blocks(len(rows), side) for side, rows in enumerate(hypothesis.tested_samples)
    ]
    masks = [indices >= 0 for indices in blocks]
    gap_count = sum(int((~mask).sum()) for mask in masks)
    units = f"blocks of {layout.length:,} rows" if layout.length > 1 else "evenly spaced rows"
    note = (
        f"Neighbouring rows are serially dependent, so the toys permute {units}; the "
        f"{gap_count:,} rows between them were excluded from the p-value. "
        "row_dependence=none permutes individual rows."
    )
    return replace(hypothesis, groups=blocks, block_length=layout.length).select_rows(masks, note)
