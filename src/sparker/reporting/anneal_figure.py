"""The figure of an anneal: the paths of the centres, the amplitudes, and t against the toys."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from sparker.reporting.style import BAND, COMPONENT_COLOURS, OBSERVED, TOYS, escape_text

WIDTH_LABEL = "kernel width"


def plot_anneal(anneal: dict[str, Any], column_names: list[str]) -> Figure:
    """Plot the entry ``anneal`` of a result's diagnostics."""
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    path_axes, amplitude_axes, statistic_axes = figure.subplots(1, 3)
    colours = [_select_colour(component) for component in anneal["components"]]
    _plot_paths(path_axes, anneal, column_names, colours)
    for amplitudes, colour in zip(np.transpose(anneal["amplitudes"]), colours, strict=True):
        amplitude_axes.plot(anneal["widths"], amplitudes, color=colour)
    _configure_width_axis(amplitude_axes, "amplitude")

    widths, (low, median, high) = anneal["recorded_widths"], anneal["toy_quantiles"]
    statistic_axes.fill_between(widths, low, high, color=BAND, label="95% of toys")
    statistic_axes.plot(widths, median, color=TOYS, label="median of toys")
    statistic_axes.plot(widths, anneal["t"], "o-", color=OBSERVED, ms=4, label="inspected")
    statistic_axes.legend(frameon=False, fontsize=8)
    _configure_width_axis(statistic_axes, "t")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _select_colour(component: int | None) -> str:
    has_colour = component is not None and component < len(COMPONENT_COLOURS)
    return COMPONENT_COLOURS[component or 0] if has_colour else BAND


def _plot_paths(axes: Axes, anneal: dict[str, Any], names: list[str], colours: list[str]) -> None:
    """Plot each centre in a plane or, in one dimension, against the width. A dot is its end."""
    centres_SMP = np.array(anneal["centres"])
    labels = [f"principal component {index + 1}" for index in range(centres_SMP.shape[-1])]
    if anneal["columns"] is not None:
        labels = [escape_text(names[index]) for index in anneal["columns"]]
    for path_SP, colour in zip(centres_SMP.swapaxes(0, 1), colours, strict=True):
        x_values = path_SP[:, 0] if len(labels) > 1 else anneal["widths"]
        axes.plot(x_values, path_SP[:, -1], "-o", color=colour, lw=1, markevery=[-1])
    if len(labels) > 1:
        axes.set(xlabel=labels[0], ylabel=labels[1])
    else:
        _configure_width_axis(axes, labels[0])


def _configure_width_axis(axes: Axes, y_label: str) -> None:
    """Make the width fall from left to right, on a logarithmic axis."""
    axes.set(xscale="log", xlabel=WIDTH_LABEL, ylabel=y_label)
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter(lambda width, _: f"{width:.3g}")
    axes.xaxis.set_minor_locator(NullLocator())
    axes.invert_xaxis()
