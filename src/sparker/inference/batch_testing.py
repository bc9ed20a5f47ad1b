"""Test one batch, or one window of batches, against the reference of a monitor."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from sparker.calibration.escalation import run_escalating_test
from sparker.calibration.pvalues import Calibration
from sparker.calibration.serial import SerialPlanner
from sparker.core.config import Settings
from sparker.core.runtime import Runtime
from sparker.data.monitoring.reference import Batch, MonitoredReference
from sparker.data.sample_pair import SamplePair
from sparker.data.tabular.notes import describe_ambiguity
from sparker.inference.cached_null import PreparedReference
from sparker.inference.engine import Engine
from sparker.inference.hypotheses import ALL_ROWS, Hypotheses, Hypothesis, build_hypotheses
from sparker.inference.outcome import HypothesisOutcome
from sparker.inference.record import ResultRecord

MAX_BATCH_SHARE = 0.25
"""Of the reference. For a larger batch, the cached work saves too little to give up any power."""
MAX_SHARED_SHARE = 0.02
"""Of a batch. Rows that the reference has too can only raise p, so a few need not be removed."""


class BatchOutcome(NamedTuple):
    """A p-value, and a function that fits the rest of the result, given additional notes."""

    calibration: Calibration
    row_count: int
    build_record: Callable[[list[str]], ResultRecord]


class BatchTester:
    """Uses the cached work on the reference where it applies, and else the test of `detect`."""

    def __init__(self, reference: MonitoredReference, settings: Settings) -> None:
        self.reference, self.settings = reference, settings
        self.runtime = Runtime.from_settings(settings.trainer)
        self.prepared = None
        is_exchangeable = reference.groups is None and not reference.covariate_names
        if is_exchangeable and settings.row_dependence != "serial":
            self.prepared = PreparedReference.from_reference(reference, settings.seed, self.runtime)
        self.planner = SerialPlanner(
            self.prepared.matrix if self.prepared else reference.rows.values
        )

    def test_batch(self, batch: Batch, threshold: float, is_window: bool = False) -> BatchOutcome:
        """Test with as many toys as `threshold` needs. 0 stands for no threshold."""
        is_small = len(batch) <= MAX_BATCH_SHARE * len(self.reference.rows.values)
        cached_outcome = None
        if is_small or is_window:
            cached_outcome = self._test_cached(batch, threshold, is_window)
        outcome = cached_outcome or self._test_pooled(batch, threshold)

        def build_record(notes: list[str]) -> ResultRecord:
            hypothesis = outcome.hypothesis
            if cached_outcome:  # the scores are fitted in the encoding of the pooled rows
                hypothesis = replace(hypothesis, samples=self.reference.build_pair(batch))
            described = outcome._replace(hypothesis=hypothesis)
            if batch.ambiguous_columns:
                notes = [f"Tested, but {describe_ambiguity(batch.ambiguous_columns)}", *notes]
            for note in notes:
                described = described.add_note(note)
            toy_count = max(self.settings.toys, outcome.calibration.toy_count)
            return self._build_engine(toy_count).build_record(described)

        return BatchOutcome(outcome.calibration, len(batch), build_record)

    def _build_engine(self, toy_count: int) -> Engine:
        return Engine(replace(self.settings, toys=toy_count), runtime=self.runtime)

    def _build_hypotheses(self, samples: SamplePair) -> Hypotheses:
        return build_hypotheses(samples, self.settings, self.settings.seed, self.planner)

    def _test_pooled(self, batch: Batch, threshold: float) -> HypothesisOutcome:
        hypotheses = self._build_hypotheses(self.reference.build_pair(batch))

        def run_test(toy_count: int) -> HypothesisOutcome:
            return self._build_engine(toy_count).test_hypotheses(hypotheses)

        return run_escalating_test(run_test, self.settings.toys, threshold)

    def _test_cached(
        self, batch: Batch, threshold: float, is_window: bool
    ) -> HypothesisOutcome | None:
        """Return None unless all rows and columns are tested, and single rows are permuted."""
        prepared = self.prepared
        if prepared is None or batch.groups is not None:
            return None
        rows = self.reference.convert_batch(batch)
        if rows is None:
            return None
        sources = {"reference": self.reference.rows.source, "inspected": rows.source}
        matrix, schema = prepared.encoding.encode_rows(rows), prepared.encoding.schema
        samples = SamplePair(prepared.matrix, matrix, schema, {}, sources, [])
        primary, alternative = self._build_hypotheses(samples)
        if not _can_permute_all_rows(primary):
            return None
        primary = Hypothesis(samples, None, primary.seed, findings=primary.findings)
        pooled = prepared.pool_batch(rows, matrix, is_window)
        calibration = run_escalating_test(pooled.run_test, self.settings.toys, threshold)
        outcome = HypothesisOutcome(calibration, primary, None)
        return self._build_engine(self.settings.toys).compare_alternative(outcome, alternative)


def _can_permute_all_rows(hypothesis: Hypothesis) -> bool:
    """Return whether single rows are permuted, and only a few shared rows were removed."""
    if hypothesis.groups or hypothesis.tested_rows[1] is not ALL_ROWS:
        return False
    if hypothesis.tested_rows[0] is ALL_ROWS:
        return True
    samples, tested_count = hypothesis.samples, len(hypothesis.tested_samples[0])
    has_copies = tested_count < len(samples.reference[hypothesis.described_rows])
    shared_count = len(samples.reference) - tested_count
    return not has_copies and shared_count <= MAX_SHARED_SHARE * len(samples.inspected)
