"""The outcome of testing a hypothesis, before any row is scored."""

from dataclasses import replace
from typing import NamedTuple

from sparker.calibration.pvalues import Calibration
from sparker.inference.hypotheses import Hypothesis
from sparker.models.components import RowScorer
from sparker.models.statistic import Statistic


class HypothesisOutcome(NamedTuple):
    """A p-value, and the inputs that fitting the scores needs."""

    calibration: Calibration
    hypothesis: Hypothesis
    statistic: Statistic | None
    """The statistic on the tested pool, if it has been built."""
    alternative_p_value: float | None = None
    """The p-value of the alternative hypothesis about row order, if its verdict differs."""
    scorer: RowScorer | None = None
    """The fit of the observed labels, if it preceded the toys."""

    @property
    def p_value(self) -> float:
        """The p-value of `hypothesis`."""
        return self.calibration.p_value

    def add_note(self, note: str) -> "HypothesisOutcome":
        """Return a copy with one more note for the result."""
        notes = (*self.hypothesis.notes, note)
        return self._replace(hypothesis=replace(self.hypothesis, notes=notes))
