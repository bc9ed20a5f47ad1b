"""The results of a limit and of a sensitivity study. Their field names are output keys."""

from dataclasses import dataclass

from sparker.calibration.sensitivity import SensitivityEstimate, Trial


def _format_count(count: float) -> str:
    return f"{count:,.1f}" if count < 10 else f"{count:,.0f}"


@dataclass(frozen=True)
class UpperLimit:
    """A CLs upper limit on the mean number of signal rows in the inspected sample."""

    rows: float
    """The observed limit."""
    expected_rows: float
    """The median limit without a signal."""
    expected_68: tuple[float, float]
    expected_95: tuple[float, float]
    """The central ranges of the limit without a signal: the bands of 1 σ and 2 σ."""
    confidence: float
    fitted_rows: float
    """The maximum-likelihood estimate, which is at least 0."""
    signal_strength: float | None
    """`rows` divided by the sum of the signal's weights, if it has any."""
    shifts: dict[str, float]
    """The fitted shift of each variation, in standard deviations."""
    bins: dict[str, list[float]]
    """By ascending score: `inspected`, the fitted `background`, and `signal_fraction`."""
    notes: list[str]

    def __str__(self) -> str:
        inner, outer = (
            " to ".join(map(_format_count, band)) for band in (self.expected_68, self.expected_95)
        )
        lines = [
            f"Upper limit: {_format_count(self.rows)} signal rows at {100 * self.confidence:g}% "
            f"confidence (CLs). The best fit is {_format_count(self.fitted_rows)}.",
            f"Expected without a signal: {_format_count(self.expected_rows)} "
            f"(68% band: {inner}; 95% band: {outer}).",
        ]
        if self.signal_strength is not None:
            lines.append(
                f"The limit is {self.signal_strength:.3g} times the signal's summed weights."
            )
        if self.shifts:
            shifts = ", ".join(f"{name} {shift:+.1f} σ" for name, shift in self.shifts.items())
            lines.append(f"The systematic shifts that fit best: {shifts}.")
        return "\n".join([*lines, *self.notes])


@dataclass(frozen=True)
class Sensitivity(SensitivityEstimate):
    """The number of signal rows at which a fraction `power` of the samples give p ≤ `alpha`."""

    most: int
    """The largest number of rows that could be injected."""
    trials: list[Trial]
    power: float
    alpha: float
    confidence: float
    """That of `interval`."""

    def __str__(self) -> str:
        count, lower, upper = (
            f"over {self.most:,}" if value is None else _format_count(value)
            for value in (self.rows, *self.interval)
        )
        goal = f"{self.power:.0%} of samples give p ≤ {self.alpha:g}"
        if self.rows is None:
            return f"It takes {count} signal rows, the maximum that can be injected, before {goal}."
        interval = f"{self.confidence:.0%} interval: {lower} to {upper}"
        return f"With {count} signal rows, {goal} ({interval})."
