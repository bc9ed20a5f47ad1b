"""The metric of one job, and its summary over the seeds of a sweep."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

from scipy.stats import t as student_t

CONFIDENCE = 0.95


@dataclass(frozen=True)
class JobMetric:
    """A value or an interval limit of None exceeds the job's largest signal."""

    value: float | None
    interval: tuple[float | None, float | None] | None
    summary: dict[str, Any]
    """The content of the job's JSON file."""

    @property
    def is_at_floor(self) -> bool:
        """Whether the value is a p that no toy has reached, and so only an upper bound."""
        return self.summary.get("p_value", 1) * (1 + self.summary.get("toys", math.inf)) < 1.5


@dataclass(frozen=True)
class Cell:
    """The jobs that differ only in their seed.

    Several p-values or row counts are summarised by their median and range, because either may be
    a bound. Several rates are summarised by their mean and its confidence interval.
    """

    jobs: list[JobMetric]

    @property
    def summary(self) -> dict[str, Any]:
        """The JSON file of the first job."""
        return self.jobs[0].summary

    @property
    def is_sensitivity(self) -> bool:
        """Whether the value is a number of signal rows."""
        return "most" in self.summary

    @property
    def is_row_count(self) -> bool:
        """Whether the value is a sensitivity or an upper limit."""
        return self.is_sensitivity or "expected_rows" in self.summary

    @property
    def uses_median(self) -> bool:
        """Whether the value is a p-value or a number of rows, rather than a rate."""
        return self.is_row_count or "p_value" in self.summary

    @property
    def max_row_count(self) -> int:
        """The largest number of signal rows that a sensitivity job could inject."""
        return self.summary["most"]

    def _sort_jobs(self) -> list[JobMetric]:
        return sorted(self.jobs, key=lambda job: (job.value is None, job.value or 0))

    @property
    def value(self) -> float | None:
        """The mean, or the upper median."""
        if self.uses_median:
            return self._sort_jobs()[len(self.jobs) // 2].value
        return statistics.fmean(self._list_values())

    @property
    def deviation(self) -> float | None:
        """The standard deviation over the seeds."""
        return statistics.stdev(self._list_values()) if len(self.jobs) > 1 else None

    def _list_values(self) -> list[float]:
        return [self._clip_value(job.value) for job in self.jobs]

    @property
    def interval(self) -> tuple[float | None, float | None] | None:
        """The interval of a single job, or else the range or the interval of the mean."""
        if len(self.jobs) == 1:
            return self.jobs[0].interval
        if self.uses_median:
            ordered = self._sort_jobs()
            return ordered[0].value, ordered[-1].value
        count, mean = len(self.jobs), self.clipped_value
        half_width = student_t.ppf((1 + CONFIDENCE) / 2, count - 1) * self.deviation / count**0.5
        return max(0, mean - half_width), min(1, mean + half_width)

    def _clip_value(self, value: float | None) -> float:
        return self.max_row_count if value is None else value

    @property
    def clipped_value(self) -> float:
        """The value, with `max_row_count` for None."""
        return self._clip_value(self.value)

    @property
    def clipped_interval(self) -> list[float]:
        """The limits of the interval, if any, with `max_row_count` for None."""
        return list(map(self._clip_value, self.interval or ()))

    def is_upper_bound(self, value: float | None) -> bool:
        """Return whether one of the cell's p-values is only an upper bound."""
        return any(job.is_at_floor and job.value == value for job in self.jobs)

    def __str__(self) -> str:
        if self.value is None:
            return f"> {self.max_row_count:,}"
        text = self._format_number(self.value)
        if self.interval is None or (self.uses_median and len(set(self.interval)) == 1):
            return text
        lower, upper = map(self._format_number, self.interval)
        return f"{text} ({lower}–{upper})"

    def _format_number(self, value: float | None) -> str:
        if value is None:
            return "∞"
        if self.is_row_count:
            return f"{value:,.1f}" if value < 9.95 else f"{value:,.0f}"
        if self.uses_median:
            return f"≤ {value:.3g}" if self.is_upper_bound(value) else f"{value:.3g}"
        return f"{value:.2f}"
