"""The timeline of a monitor: one row for each batch, as a CSV table and as a figure."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from scipy.special import ndtri

from sparker.reporting.style import COMPONENT_COLOURS, OBSERVED, TOYS, escape_text
from sparker.reporting.table_formats import format_csv_table

WINDOW_COLOUR = COMPONENT_COLOURS[1]
MAX_TICK_COUNT, MAX_TICK_LENGTH = 8, 24
MAX_PLOTTED_Z = 8.0
"""Larger values are drawn at this height, so that the others remain readable."""


@dataclass(frozen=True)
class TimelineRow:
    """The field names are the columns of timeline.csv, and the keys of the saved state."""

    batch: int
    name: str
    rows: int
    p_value: float
    z: float
    threshold: float
    alarm: bool
    finding: str
    """The leading component of the test that raised the alarm, or else of the batch if p ≤ 0.05."""
    report: str
    """The path of an alarm's report, relative to the timeline."""
    window_batches: int | None = None
    """This and the next fields describe the most significant window that was due, if any."""
    window_p_value: float | None = None
    window_z: float | None = None
    window_threshold: float | None = None


def format_timeline_csv(rows: Sequence[TimelineRow]) -> str:
    """Return the table, with a header."""
    header = [field.name for field in fields(TimelineRow)]
    return format_csv_table(header, list(map(astuple, rows)))


def plot_timeline(rows: Sequence[TimelineRow]) -> Figure:
    """Plot Z of each batch and window, their thresholds, and the alarms."""
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes = figure.subplots()
    batches = np.array([row.batch for row in rows], int)
    values = [(row.z, row.threshold, row.window_z, row.window_threshold) for row in rows]
    z, thresholds, window_z, window_thresholds = np.array(values, float).reshape(-1, 4).T
    z, window_z = np.minimum([z, window_z], MAX_PLOTTED_Z)
    axes.plot(batches, z, ".-", color=TOYS, lw=0.8, label="batch")
    axes.plot(batches, -ndtri(thresholds), "--", color=TOYS, lw=0.8, label="its threshold")
    if not np.isnan(window_z).all():
        axes.plot(batches, window_z, "s", color=WINDOW_COLOUR, ms=4, label="recent batches")
        axes.plot(
            batches, -ndtri(window_thresholds), "_", color=WINDOW_COLOUR, label="their threshold"
        )
    if (is_alarm := np.array([row.alarm for row in rows], bool)).any():
        heights = np.fmax(z, window_z)[is_alarm]
        axes.plot(batches[is_alarm], heights, "o", color=OBSERVED, mfc="none", ms=10, label="alarm")

    names = {row.batch: escape_text(row.name[-MAX_TICK_LENGTH:]) for row in rows}
    axes.xaxis.set_major_locator(MaxNLocator(MAX_TICK_COUNT, integer=True, min_n_ticks=1))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda position, _: names.get(position, "")))
    axes.tick_params("x", labelrotation=20)
    axes.set_ylabel(f"Z, drawn at most at {MAX_PLOTTED_Z:g}")
    figure.legend(loc="outside upper center", ncols=5, frameon=False)
    return figure
