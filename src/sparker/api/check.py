"""The outcome of a monitor's test of one batch, or of one window of batches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from sparker.api.result import Result
from sparker.calibration.pvalues import compute_z_score

if TYPE_CHECKING:
    from sparker.inference.batch_testing import BatchOutcome


@dataclass(frozen=True)
class Check:
    """The outcome for a batch or a window. The fields of a `Result` are computed on first use."""

    p_value: float
    z: float
    toys: int
    alarm: bool
    """p is at most `threshold`, here or in one of `windows`. Always false without an alarm."""
    threshold: float
    batch_indices: tuple[int, ...]
    """The tested batches, counted from 0."""
    n_inspected: int
    windows: tuple["Check", ...]
    """The tests of this batch together with earlier ones that were due, the shortest first."""
    _build_result: Callable[[], Result] = field(repr=False)

    @classmethod
    def from_outcome(
        cls,
        outcome: "BatchOutcome",
        threshold: float,
        batch_indices: tuple[int, ...],
        windows: tuple["Check", ...] = (),
    ) -> Self:
        """Compare a p-value with its threshold."""
        p_value, toy_count = outcome.calibration.p_value, outcome.calibration.toy_count
        notes = [
            f"The last {len(window.batch_indices)} batches together raised the alarm "
            f"(p = {window.p_value:.3g}). check.most_significant describes them."
            for window in windows
            if window.alarm
        ]
        return cls(
            p_value,
            compute_z_score(p_value, toy_count),
            toy_count,
            p_value <= threshold or any(window.alarm for window in windows),
            threshold,
            batch_indices,
            outcome.row_count,
            windows,
            lambda: Result.from_record(outcome.build_record(notes)),
        )

    @property
    def most_significant(self) -> "Check":
        """This check or one of its windows, whichever has the smallest ratio of p to threshold."""
        if not self.windows:
            return self
        return min((self, *self.windows), key=lambda check: check.p_value / check.threshold)

    @cached_property
    def result(self) -> Result:
        """The scores, the components and the report, with this p-value."""
        return self._build_result()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "result":
            raise AttributeError(name)
        return getattr(self.result, name)
