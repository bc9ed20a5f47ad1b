"""Plot the cells of a sweep with their intervals, and the paper's values as crosses."""

import math

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

from sparker.cli.sweeps.cells import Cell
from sparker.cli.sweeps.loader import Row, Sweep
from sparker.cli.sweeps.ranking import DEFAULT_MODEL
from sparker.data.tabular.categorical import is_number
from sparker.reporting.style import OBSERVED, TOYS, escape_text

MAX_CURVE_COUNT, LOG_AXIS_RATIO = 10, 8
CURVE_SPACING_POINTS = 3.0  # separates the intervals of curves
LOG_SCALE_RATIO = 30
"""A panel of models gets a logarithmic axis if its values span more than this factor."""


def plot_sweep(sweep: Sweep) -> Figure:
    """Plot the metric against the first numeric key if there is one, and else as panels."""
    labels = [[*row, column][: len(sweep.keys)] for row, column in sweep.cells]
    for index in range(len(sweep.keys)):
        values = {entry[index] for entry in labels}
        curve_count = len({(*entry[:index], *entry[index + 1 :]) for entry in labels})
        is_numeric = len(values) > 1 and all(map(is_number, values))
        if is_numeric and curve_count <= MAX_CURVE_COUNT and sweep.keys[index] != "seed":
            return _plot_curves(sweep, labels, index)
    return _plot_panels(sweep)


def _plot_curves(sweep: Sweep, labels: list[list[str]], x_index: int) -> Figure:
    curves: dict[str, list[tuple[float, Cell]]] = {}
    for values, cell in zip(labels, sweep.cells.values(), strict=True):
        pairs = [f"{key}={value}" for key, value in zip(sweep.keys, values, strict=True)]
        del pairs[x_index]
        curves.setdefault(", ".join(pairs), []).append((float(values[x_index]), cell))
    figure = Figure(figsize=(7.5 if len(curves) > 1 else 4.5, 3.4), layout="constrained")
    axes = figure.subplots()
    x_values = sorted({float(values[x_index]) for values in labels})
    if x_values[-1] > LOG_AXIS_RATIO * x_values[0] > 0:
        axes.set_xscale("log")
    for index, (name, points) in enumerate(curves.items()):
        offset = (index - (len(curves) - 1) / 2) * CURVE_SPACING_POINTS
        _plot_curve(axes, sorted(points, key=lambda point: point[0]), escape_text(name), offset)
    axes.set_xticks(x_values, [f"{value:g}" for value in x_values])
    axes.set(xlabel=escape_text(sweep.keys[x_index]), ylabel=sweep.metric.label)
    axes.set_xticks([], minor=True)
    if sweep.metric.key == "p_value":
        axes.set_yscale("log")
    axes.spines[["top", "right"]].set_visible(False)
    if len(curves) > 1:
        figure.legend(loc="outside right center", frameon=False, fontsize=8)
    return figure


def _plot_curve(axes: Axes, points: list[tuple[float, Cell]], label: str, offset: float) -> None:
    x_values, y_values = zip(*((x, cell.clipped_value) for x, cell in points), strict=True)
    lines = axes.plot(x_values, y_values, "o-", ms=4, lw=1.2, label=label)
    for x, cell in points:
        limits = cell.clipped_interval
        lines += axes.plot([x] * len(limits), limits, color=lines[0].get_color(), lw=1)
    for line in lines:
        line.set_transform(
            offset_copy(axes.transData, axes.get_figure(root=True), offset, units="points")
        )


def _plot_panels(sweep: Sweep) -> Figure:
    """Draw one panel per column or, if the columns are models, one per row."""
    compares_models = sweep.settings.across == "model"
    rows = {_format_row_label(sweep, row): row for row in sweep.rows}
    columns = {sweep.format_column_label(column): column for column in sweep.columns}
    titles, labels = (rows, columns) if compares_models else (columns, rows)
    figure, panels = _create_panels(len(titles), len(labels))
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(escape_text(title), size=9)
        axes.tick_params(labelsize=8)
        axes.set_yticks(range(len(labels)), map(escape_text, labels))
        axes.set_ylim(len(labels) - 0.5, -0.5)
        for y, label in enumerate(labels):
            key = (
                (rows[title], columns[label]) if compares_models else (rows[label], columns[title])
            )
            if (paper_value := sweep.get_paper_value(*key)) is not None:
                axes.plot(paper_value, y, "x", color="black")
            if cell := sweep.cells.get(key):
                _plot_cell(axes, cell, y, OBSERVED if label == f"model={DEFAULT_MODEL}" else TOYS)
        if compares_models and axes.dataLim.x1 > LOG_SCALE_RATIO * axes.dataLim.x0 > 0:
            axes.set_xscale("log")
    legend = " (×: the paper)" if sweep.settings.paper else ""
    figure.supxlabel(sweep.metric.label + legend, size=10)
    return figure


def _format_row_label(sweep: Sweep, row: Row) -> str:
    return " ".join(f"{key}={value}" for key, value in zip(sweep.row_keys, row, strict=True))


def _create_panels(panel_count: int, label_count: int) -> tuple[Figure, list[Axes]]:
    column_count = min(panel_count, 6 if panel_count > 24 else 4)
    row_count = math.ceil(panel_count / column_count)
    size_inches = 2 + 2.2 * column_count, 0.4 + row_count * (0.7 + 0.16 * label_count)
    figure = Figure(figsize=size_inches, layout="constrained")
    panels = list(figure.subplots(row_count, column_count, sharey=True, squeeze=False).flat)
    for axes in panels[panel_count:]:
        axes.set_visible(False)
    return figure, panels[:panel_count]


def _plot_cell(axes: Axes, cell: Cell, y: int, colour: str) -> None:
    limits = cell.clipped_interval
    axes.plot(limits, [y] * len(limits), color=colour)
    marker = ">" if cell.value is None else "<" if cell.is_upper_bound(cell.value) else "o"
    axes.plot(cell.clipped_value, y, marker, color=colour, ms=4)
