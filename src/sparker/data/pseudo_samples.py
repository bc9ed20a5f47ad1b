"""Simulates pairs of samples like the user's, with some of the signal's examples injected."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from sparker.calibration.cell_resampling import (
    cancel_negative_weights,
    cap_weights,
    sample_systematically,
)
from sparker.calibration.weights import compute_effective_size, has_equal_weights
from sparker.core.errors import InputError
from sparker.core.seeds import Stream, create_generator
from sparker.data.sample_pair import MIN_ROWS, SamplePair
from sparker.data.signal import SignalSamples

DEFAULT_INSPECTED_FRACTION = 0.1
"""The size of the inspected sample relative to the reference, if no size is given."""


def has_exchangeable_rows(samples: SamplePair) -> bool:
    """Return whether any row could be in either sample under the null hypothesis."""
    has_weights = not all(map(has_equal_weights, (samples.weights, samples.inspected_weights)))
    return not (has_weights or samples.groups or samples.variations)


class WeightedGroups:
    """A sample as groups with nonnegative weights, from which unweighted rows can be drawn."""

    def __init__(
        self, rows: np.ndarray, weights: np.ndarray | None, groups: np.ndarray | None
    ) -> None:
        self.weights = np.ones(len(rows)) if weights is None else weights
        self.weights = cancel_negative_weights(rows, self.weights)
        self.groups = np.arange(len(rows)) if groups is None else groups
        self.sizes = np.bincount(self.groups)
        self.group_weights = np.zeros(len(self.sizes))
        np.maximum.at(self.group_weights, self.groups, self.weights)

    @property
    def mean_size(self) -> float:
        """The mean number of rows that `select_rows` keeps of a group that is drawn by weight."""
        return float(self.weights.sum() / self.group_weights.sum())

    def select_rows(
        self, drawn_groups: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the groups' rows, and each row's position in `drawn_groups`.

        A row is kept with probability weight / the largest weight in its group.
        """
        sizes = self.sizes[drawn_groups]
        positions = np.repeat(np.arange(len(sizes)), sizes)
        offsets = (self.sizes.cumsum()[drawn_groups] - sizes.cumsum())[positions]
        indices = self._row_order[offsets + np.arange(len(positions))]
        thresholds = rng.random(len(indices)) * self.group_weights[self.groups[indices]]
        is_kept = thresholds < self.weights[indices]
        return indices[is_kept], positions[is_kept]

    @cached_property
    def _row_order(self) -> np.ndarray:
        return np.argsort(self.groups, kind="stable")


class PseudoSamples:
    """Draws the samples of a sensitivity search.

    Exchangeable rows are pooled and split at random. Otherwise the reference stays as it is, and
    the inspected rows are drawn from it by weight. The reference then has no sampling error. A
    bootstrap would add it, but repeats heavy rows so often that the test detects the copies.
    """

    def __init__(self, samples: SignalSamples, expected: float | None) -> None:
        signal = samples.signal
        if signal.groups and not samples.groups:
            raise InputError(
                "signal_groups has no effect on the sensitivity of a test without groups. "
                "Add inspected_groups=, or drop signal_groups=."
            )
        self.samples, self.expected = samples, expected
        self.signal = _build_weighted_groups(signal)

    def get_signal_range(self) -> tuple[float, int]:
        """Return the initial and the maximum count. That is the examples' effective size."""
        background_count = len(self.draw_with_signal(0, 0).inspected)
        return np.sqrt(background_count), round(compute_effective_size(self.signal.weights))

    def draw_with_signal(self, seed: int, signal_count: int) -> SamplePair:
        """Return samples with about `signal_count` signal rows, flagged in the column `signal`."""
        samples, rng = self.samples, create_generator(seed, Stream.DATA)
        if has_exchangeable_rows(samples):
            background = self._split_rows(rng)
        else:
            background = self._resample_reference(rng)
        signal_rows, signal_groups = self._draw_signal(seed, signal_count)
        inspected = np.concatenate(
            [background.inspected, signal_rows.astype(samples.reference.dtype)]
        )
        groups, weights = background.groups, background.inspected_weights
        if groups:
            signal_groups = signal_groups + groups[1].max(initial=-1) + 1
            groups = [groups[0], np.concatenate([groups[1], signal_groups])]
        is_signal = np.repeat([0, 1], [len(background.inspected), len(signal_rows)])
        return replace(
            background,
            inspected=inspected,
            inspected_weights=None if weights is None else rng.choice(weights, len(inspected)),
            groups=groups,
            untested_columns={"signal": is_signal},
            is_random_draw=True,
        )

    @cached_property
    def _reference(self) -> WeightedGroups:
        return _build_weighted_groups(self.samples)

    @cached_property
    def _inspected_sizes(self) -> np.ndarray:
        """The size of each inspected group, or of each reference group in their absence."""
        samples, side = self.samples, int(self.samples.has_inspected)
        if samples.groups:
            return np.bincount(samples.groups[side])
        return np.ones(len((samples.reference, samples.inspected)[side]), int)

    def _draw_group_count(self, rng: np.random.Generator, mean_size: float) -> int:
        """Return the number of inspected background groups, or rows if there are no groups."""
        if self.expected is not None:
            return int(rng.poisson(self.expected / mean_size))
        fraction = 1 if self.samples.has_inspected else DEFAULT_INSPECTED_FRACTION
        return max(MIN_ROWS, round(fraction * len(self._inspected_sizes)))

    def _split_rows(self, rng: np.random.Generator) -> SamplePair:
        samples, inspected_count = self.samples, self._draw_group_count(rng, 1)
        rows = samples.reference
        if samples.has_inspected:
            rows = np.concatenate([rows, samples.inspected])
        if len(rows) - inspected_count < MIN_ROWS:
            raise InputError(
                f"{samples.sources['reference']} has too few rows to split off {inspected_count:,} "
                "as an inspected sample. Add inspected=, or lower expected."
            )
        inspected, reference = np.split(rng.permutation(rows), [inspected_count])
        return replace(
            samples, reference=reference, inspected=inspected, weights=None, inspected_weights=None
        )

    def _resample_reference(self, rng: np.random.Generator) -> SamplePair:
        samples, (indices, inspected_groups) = self.samples, self._draw_reference_rows(rng)
        groups = samples.groups and [samples.groups[0], inspected_groups]
        return replace(samples, inspected=samples.reference[indices], groups=groups)

    def _draw_reference_rows(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the drawn reference rows, and their new group indices."""
        count = self._draw_group_count(rng, self._mean_size)
        drawn = sample_systematically(self._draw_weights, count, rng)
        if self._has_groups:
            return self._reference.select_rows(drawn, rng)
        return drawn, np.arange(count)

    @property
    def _has_groups(self) -> bool:
        return bool(self._inspected_sizes.max() > 1)

    @property
    def _mean_size(self) -> float:
        return self._reference.mean_size if self._has_groups else 1

    @cached_property
    def _draw_weights(self) -> np.ndarray:
        """The weights of the groups or rows, spread so that each is drawn once at most.

        That takes a reference of twice the inspected size. In a smaller one, repeats are even.
        """
        rows, weights = self.samples.reference, self._reference.weights
        if self._has_groups:
            first_rows = np.unique(self._reference.groups, return_index=True)[1]
            rows, weights = rows[first_rows], self._reference.group_weights
        count = self._draw_group_count(create_generator(0, Stream.DATA), self._mean_size)
        return cap_weights(rows, weights, max(weights.sum() / max(count, 1), 2 * weights.mean()))

    def _draw_signal(self, seed: int, signal_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return rows drawn by weight without replacement, and their group indices."""
        signal, rng = self.signal, create_generator(seed, Stream.SPLITS)
        weights = signal.group_weights
        group_count = min(int(np.ceil(signal_count / signal.mean_size)), int(np.sum(weights > 0)))
        drawn_groups = rng.choice(len(weights), group_count, False, weights / weights.sum())
        indices, groups = signal.select_rows(drawn_groups, rng)
        if self.samples.signal.groups is None:
            sizes = rng.choice(self._inspected_sizes, len(indices))
            groups = np.searchsorted(sizes.cumsum(), np.arange(len(indices)), side="right")
        return self.samples.signal.reference[indices], groups


def _build_weighted_groups(pair: SamplePair) -> WeightedGroups:
    return WeightedGroups(pair.reference, pair.weights, pair.groups[0] if pair.groups else None)
