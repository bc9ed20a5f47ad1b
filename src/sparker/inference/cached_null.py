"""The permutation test of a monitor, in which batches share the sums over the reference rows.

Array shapes in names: N rows, T toys.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Self, cast

import numpy as np

from sparker.calibration.buckets import MIN_BUCKET_SIZE, BucketPermutationNull, select_bucket_size
from sparker.calibration.null_distributions import (
    MAX_TOY_BATCH_SIZE,
    TOY_BATCH_ENTRIES,
    Labels,
    LabelStatistic,
    NullDistribution,
)
from sparker.calibration.pvalues import Calibration, apply_e_value_bound
from sparker.calibration.sequential import run_sequential_test
from sparker.core.progress import iterate_slices
from sparker.core.runtime import Runtime
from sparker.core.seeds import Stream, create_generator
from sparker.core.torch_state import use_default_torch_state
from sparker.data.monitoring.holdout_encoding import HoldoutEncoding
from sparker.data.monitoring.reference import MonitoredReference
from sparker.data.tabular.rows import RawRows
from sparker.models.scan.features import PooledFeatures
from sparker.models.scan.holdout import HoldoutTransform
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.mean_shift import MeanShiftStatistic
from sparker.models.scan.mixture import Mixture
from sparker.models.scan.moments import ColumnShiftStatistic
from sparker.models.scan.rare_values import RareValueStatistic

MIN_REFERENCE_ROWS = 200
NUMERIC_HOLDOUT_SHARE, CATEGORICAL_HOLDOUT_SHARE = 0.15, 0.3
"""Categories give the regressions more coefficients, which need more rows."""
HOLDOUT_ROW_COUNT_RANGE = (30, 4096)
MIN_CACHE_SIZE, MAX_CACHE_SIZE, MAX_CACHED_LABEL_COUNT = 2, 12, 2**29
DRIFT_PRIOR_FACTOR = 10
"""Windows exist to find a drift, so there a shift of all rows is as likely as a local excess."""
BUCKET_SIZES = np.unique(np.round(2 ** np.arange(0, 24, 0.5)))
SCREENING_TOY_COUNT, MAX_SCREENED_P_VALUE = 63, 0.15
"""A batch with a larger p-value after that many toys gets no more."""


class ToyKey(NamedTuple):
    """What determines the labels of a pilot, beside the seed."""

    row_count: int
    toy_count: int


class ToyCache:
    """The most recently used label batches. Each caches its sums over the reference rows."""

    def __init__(self) -> None:
        self._entries: dict[ToyKey, list[LabelBatch]] = {}

    def get_batches(self, key: ToyKey, batches: Iterable[LabelBatch]) -> list[LabelBatch]:
        """Return the cached batches, or else consume and cache `batches`."""
        entries = self._entries
        entries[key] = entries.pop(key, []) or list(batches)
        while len(entries) > MIN_CACHE_SIZE and (
            len(entries) > MAX_CACHE_SIZE
            or sum(entry.row_count * entry.toy_count for entry in entries) > MAX_CACHED_LABEL_COUNT
        ):
            del entries[next(iter(entries))]
        return entries[key]


class PreparedReference:
    """The work on a reference that all batches share."""

    @use_default_torch_state()
    def __init__(self, reference: MonitoredReference, seed: int, runtime: Runtime) -> None:
        self.seed, self.runtime, self.toy_cache = seed, runtime, ToyCache()
        rows, rng = reference.rows, create_generator(seed, Stream.MODEL)
        share = NUMERIC_HOLDOUT_SHARE if not rows.levels else CATEGORICAL_HOLDOUT_SHARE
        holdout_count = int(np.clip(share * len(rows.values), *HOLDOUT_ROW_COUNT_RANGE))
        holdout, remaining = np.split(rng.permutation(len(rows.values)), [holdout_count])
        self.encoding = HoldoutEncoding(
            replace(rows, values=rows.values[holdout]), reference.schema
        )
        self.matrix = self.encoding.encode_rows(rows)
        """All rows, in their original order."""
        remaining_rows = replace(rows, values=rows.values[remaining])
        self.rare_values = self.encoding.list_rare_values(remaining_rows)
        layout = self.encoding.schema.layout
        self.transform = HoldoutTransform(
            self.matrix[holdout], self.matrix[remaining], layout, rng, runtime
        )
        self.reference_count = len(remaining)

    @classmethod
    def from_reference(
        cls, reference: MonitoredReference, seed: int, runtime: Runtime
    ) -> Self | None:
        """Return None for views, or if a small holdout would cost much of the power."""
        if len(reference.rows.values) < MIN_REFERENCE_ROWS or reference.schema.layout.views:
            return None
        prepared = cls(reference, seed, runtime)
        model = prepared.transform.reference_block.model
        lacks_regression = model.regression is None and model.layout.variable_count > 1
        is_small = len(prepared.transform.holdout) < HOLDOUT_ROW_COUNT_RANGE[1]
        return None if reference.rows.levels and lacks_regression and is_small else prepared

    @use_default_torch_state()
    def pool_batch(self, rows: RawRows, matrix: np.ndarray, is_window: bool) -> "PooledBatch":
        """Pool a batch, given before and after encoding, with the rows outside the holdout."""
        features = self.transform.pool_batch(matrix, create_generator(self.seed, Stream.SHUFFLE))
        mixture, batch_values = Mixture(features), self.encoding.list_rare_values(rows)
        if member := RareValueStatistic.from_values(features, self.rare_values, batch_values):
            mixture.members.append(member)
        for sub_statistic in mixture.members:
            if is_window and isinstance(sub_statistic, ColumnShiftStatistic | MeanShiftStatistic):
                sub_statistic.prior_weight *= DRIFT_PRIOR_FACTOR
        return PooledBatch(self, mixture, features)


class PooledBatch:
    """The default statistic on the prepared reference and one batch."""

    def __init__(
        self, reference: PreparedReference, mixture: Mixture, features: PooledFeatures
    ) -> None:
        self.reference, self.mixture = reference, mixture
        self.label_distribution = features.label_distribution
        self.labels = np.arange(features.row_count) >= reference.reference_count
        self._is_screened = False

    @use_default_torch_state()
    def run_test(self, toy_count: int) -> Calibration:
        """Compute the p-value from at most `toy_count` toys, or bound it by the e-value."""
        if toy_count > SCREENING_TOY_COUNT and not self._is_screened:
            calibration = run_sequential_test(self._create_null(), SCREENING_TOY_COUNT)
            if calibration.p_value > MAX_SCREENED_P_VALUE:
                return calibration
            self._is_screened = True
        calibration = run_sequential_test(self._create_null(), toy_count)
        return apply_e_value_bound(calibration, self._compute_log_e_value)

    def compute_values(self, labels_NT: Labels) -> np.ndarray:
        """Return the statistic of each toy, (T, 1)."""
        if not isinstance(labels_NT, LabelBatch):
            labels_NT = LabelBatch.from_labels(labels_NT, self.reference.runtime)
        return self.mixture.compute_values(labels_NT)[:, None].numpy(force=True)

    def _compute_log_e_value(self) -> float:
        labels = LabelBatch.from_labels(self.labels[:, None], self.reference.runtime)
        return self.mixture.compute_log_e_value(labels)

    def _create_null(self) -> NullDistribution:
        bucket_size = select_bucket_size(self.labels)
        if bucket_size < MIN_BUCKET_SIZE:
            return CachedPermutationNull(self)
        # Batches of similar sizes get the same buckets of the reference, whose sums are cached.
        bucket_size = int(BUCKET_SIZES[BUCKET_SIZES.searchsorted(bucket_size, "right") - 1])
        statistic = cast(LabelStatistic, self)
        return BucketPermutationNull(statistic, self.labels, bucket_size, self.reference.seed)


class CachedPermutationNull:
    """Permutations of single rows. The pilot's sums over the reference rows come from a cache."""

    def __init__(self, batch: PooledBatch) -> None:
        self.batch = batch
        self.pilot_rng, self.tail_rng = create_generator(batch.reference.seed, Stream.TOYS).spawn(2)

    def compute_pilot(self, toy_count: int) -> np.ndarray:
        key = ToyKey(len(self.batch.labels), toy_count)
        batches = self._sample_batches(1 + toy_count, self.pilot_rng, has_observed=True)
        cached_batches = self.batch.reference.toy_cache.get_batches(key, batches)
        return np.vstack(list(map(self.batch.compute_values, cached_batches)))

    def sample_statistics(self, toy_count: int, threshold: float) -> Iterator[np.ndarray]:
        batches = self._sample_batches(toy_count, self.tail_rng, has_observed=False)
        return map(self.batch.compute_values, batches)

    def _sample_batches(
        self, column_count: int, rng: np.random.Generator, has_observed: bool
    ) -> Iterator[LabelBatch]:
        """Draw toys. With `has_observed`, the observed labels replace the first."""
        observed, distribution = self.batch.labels, self.batch.label_distribution
        batch_size = min(MAX_TOY_BATCH_SIZE, TOY_BATCH_ENTRIES // 4 // len(observed))
        for columns in iterate_slices(column_count, batch_size):
            labels = distribution.sample_labels(len(observed), columns.stop - columns.start, rng)
            if has_observed and columns.start == 0:
                labels[:, 0] = observed
            yield LabelBatch.from_labels(labels, self.batch.reference.runtime)
