"""The figures of a result. They do not use pyplot, so the caller's backend is unaffected."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from sparker.data.weighted_rows import sort_column
from sparker.inference.record import ResultRecord, ScoreHistograms
from sparker.reporting.anneal_figure import plot_anneal
from sparker.reporting.style import BAND, COMPONENT_COLOURS, OBSERVED, TOYS, escape_text
from sparker.reporting.summary import list_findings

BIN_COUNT = 20
ACTIVATION_ROW_COUNT = 40
MAX_OBSERVABLE_COUNT = 3
INDEX_COLUMN_NAMES = ("line", "entry", "index")
MAX_PLOTTED_MAGNITUDE = 1e100


def build_figures(result: ResultRecord) -> dict[str, Figure]:
    """Return the figures by name. A result without a finding has no figure of components."""
    histograms = result.details.score_histograms  # first, while the statistic is in memory
    figures = {"statistic": plot_statistic(result), "scores": plot_scores(result, histograms)}
    if "anneal" in result.diagnostics:
        figures["anneal"] = plot_anneal(result.diagnostics["anneal"], result.columns)
    if "plotted" not in result.diagnostics:
        return figures
    if _has_activations(result):
        figures["activations"] = plot_activations(result)
    figures["planes"] = plot_projections(result)
    observables = islice(_iterate_observables(result), MAX_OBSERVABLE_COUNT)
    for index, (name, values) in enumerate(observables):
        figures[f"observable_{index}"] = plot_observable(result, name, values)
    if any(component["labels"] for component in result.diagnostics["components"]):
        figures["labels"] = plot_class_labels(result)
    return figures


def plot_statistic(result: ResultRecord) -> Figure:
    """Plot the observed statistic on a histogram of the toys."""
    figure, (axes,) = _create_panels(("test statistic (larger is more extreme)", "toys"))
    observed, toys = result.statistics[0], result.statistics[1:]
    marker_position = min(observed, toys.max() + np.ptp(toys) + 1)
    edges = np.histogram_bin_edges(np.append(toys, marker_position), 2 * BIN_COUNT)
    toy_counts = np.histogram(toys, edges)[0]
    axes.stairs(toy_counts, edges, fill=True, color=BAND, label="signal-free toys")
    if marker_position < observed:
        label, line_style = f"inspected: {observed:.3g}, beyond the axis range", "--"
    else:
        label, line_style = "inspected", "-"
    axes.axvline(marker_position, color=OBSERVED, ls=line_style, label=label)
    _configure_count_axis(axes, 0.5, len(toys))
    return _add_legend(figure)


def plot_scores(result: ResultRecord, histograms: ScoreHistograms | None) -> Figure:
    """Plot the tails of the inspected scores, and the range of the toys under their own fits."""
    edges = histograms.edges if histograms else np.histogram_bin_edges(result.scores, BIN_COUNT)
    lower_bin_count = (edges[1:] < np.median(result.scores)).sum() if result.components else 0

    def accumulate_tails(counts: np.ndarray) -> np.ndarray:
        lower, upper = np.split(counts, [lower_bin_count], axis=-1)
        return np.concatenate([lower.cumsum(-1), upper[..., ::-1].cumsum(-1)[..., ::-1]], axis=-1)

    figure, (axes,) = _create_panels(("score", "rows at least this extreme"))
    if histograms and (toy_count := len(histograms.toy_counts)):
        counts, label = accumulate_tails(histograms.toy_counts), "one toy"
        if toy_count > 1:
            low, high, label = counts.min(0), counts.max(0), "their mean"
            band_label = f"range of {toy_count} toys"
            axes.stairs(high, edges, baseline=low, fill=True, color=BAND, label=band_label)
        axes.stairs(counts.mean(0), edges, color=TOYS, label=label)
    counts = accumulate_tails(
        np.histogram(result.scores, edges, weights=result.inspected_weights)[0]
    )
    bin_centres, is_filled = (edges[1:] + edges[:-1]) / 2, counts > 0
    axes.plot(
        bin_centres[is_filled], counts[is_filled], "o", color=OBSERVED, ms=4, label="inspected"
    )
    _configure_count_axis(axes, 0.3)
    return _add_legend(figure)


def plot_activations(result: ResultRecord) -> Figure:
    """Plot each component's term in the log-ratio of the highest-scoring rows."""
    plot_data, component_indices = result.diagnostics["plotted"], list_findings(result)
    activations = np.array(plot_data["terms"])[:ACTIVATION_ROW_COUNT, component_indices].T
    row_labels = map(str, plot_data["rows"][:ACTIVATION_ROW_COUNT])
    limit = max(abs(activations).max(), 1e-6)

    figure, (axes,) = _create_panels(
        ("inspected row, by descending score", "component"), height=2.4
    )
    mesh = axes.pcolormesh(activations, cmap="RdBu_r", vmin=-limit, vmax=limit)
    axes.set_xticks(np.arange(activations.shape[1]) + 0.5, row_labels, rotation=90, size=7)
    axes.set_yticks(np.arange(len(component_indices)) + 0.5, map(str, component_indices))
    axes.invert_yaxis()
    figure.colorbar(mesh, label="activation")
    return figure


def plot_projections(result: ResultRecord) -> Figure:
    """Plot the rows by the activations of the first components, and by principal components."""
    # The order is reversed so that the highest-scoring rows are drawn last, on top.
    plot_data = {
        name: np.array(values)[::-1] for name, values in result.diagnostics["plotted"].items()
    }
    scores, principal = result.scores[plot_data["rows"]], plot_data["plane"]
    principal_labels = "principal component 1", "principal component 2"
    if principal.shape[1] == 1:
        principal_labels = f"{escape_text(result.columns[0])}, standardised", "score"
        principal = np.c_[principal, scores]

    projections = []
    if _has_activations(result):
        activations = plot_data["terms"]
        y_axes = [
            (f"activation of component {index}", activations[:, index])
            for index in list_findings(result)[1:3]
        ]
        for y_label, y_values in y_axes or [(principal_labels[0], principal[:, 0])]:
            axis_labels = "activation of component 0", y_label
            projections.append((axis_labels, np.c_[activations[:, 0], y_values]))
    projections.append((principal_labels, principal))

    marker_sizes = np.interp(scores, [np.median(scores), scores.max() + 1e-9], [5, 25])
    figure, panels = _create_panels(*(axis_labels for axis_labels, _ in projections))
    for axes, (_, points) in zip(panels, projections, strict=True):
        markers = axes.scatter(
            points[:, 0],
            points[:, 1],
            c=scores,
            s=marker_sizes,
            cmap="viridis",
            lw=0,
            rasterized=True,
        )
    figure.colorbar(markers, label="score")
    return figure


def plot_observable(result: ResultRecord, name: str, values: np.ndarray) -> Figure:
    """Plot the distribution of each reported component, and the scores, in an untested column."""
    weights = result.inspected_weights
    weights = np.ones(len(values)) if weights is None else weights
    masks = {index: result.membership == index for index in list_findings(result)}
    members_by_component = {
        index: sort_column(values[mask], weights[mask])
        for index, mask in masks.items()
        if np.isfinite(values[mask]).any()
    }
    ranges = [np.nanquantile(values, [0.002, 0.99]).tolist()]
    ranges += [members.compute_quantiles([0.05, 0.95]) for members in members_by_component.values()]
    edges = np.histogram_bin_edges(np.concatenate(ranges), 2 * BIN_COUNT)

    x_label = escape_text(name)
    figure, (histogram_axes, scatter_axes) = _create_panels((x_label, "rows"), (x_label, "score"))
    counts = np.histogram(values, edges, weights=weights)[0]
    histogram_axes.stairs(counts, edges, fill=True, color=BAND, label="all rows")
    for colour, index in zip(COMPONENT_COLOURS, members_by_component, strict=False):
        counts = np.histogram(values[masks[index]], edges, weights=weights[masks[index]])[0]
        (median,) = members_by_component[index].compute_quantiles([0.5])
        label = f"component {index}: median {median:.4g}"
        histogram_axes.stairs(counts, edges, color=colour, lw=1.5, label=label)
    _configure_count_axis(histogram_axes, 0.5)
    rows = result.diagnostics["plotted"]["rows"]
    scatter_axes.plot(values[rows], result.scores[rows], ".", color=TOYS, ms=3, rasterized=True)
    scatter_axes.set_xlim(edges[0], edges[-1])
    return _add_legend(figure)


def plot_class_labels(result: ResultRecord) -> Figure:
    """Plot the classes that the encoder's classifier predicts for each component's top images."""
    components = [entry for entry in result.diagnostics["components"] if entry["labels"]][:3]
    axis_labels = [(f"top images of component {entry['index']}", "") for entry in components]
    bar_count = max(len(entry["labels"]) for entry in components)
    figure, panels = _create_panels(*axis_labels, height=0.7 + 0.25 * bar_count)
    for axes, component, colour in zip(panels, components, COMPONENT_COLOURS, strict=False):
        names, counts = zip(*component["labels"][::-1], strict=True)
        axes.barh(range(len(names)), counts, color=colour, tick_label=list(map(escape_text, names)))
        axes.locator_params(axis="x", integer=True)
    return figure


def _has_activations(result: ResultRecord) -> bool:
    return "terms" in result.diagnostics["plotted"] and len(list_findings(result)) > 1


def _iterate_observables(result: ResultRecord) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the untested numeric columns with many distinct values, except identifiers."""
    for name, raw_values in result.untested_columns.items():
        try:
            values = raw_values.astype(np.float64)
        except ValueError:
            continue
        is_plottable = abs(values) < MAX_PLOTTED_MAGNITUDE
        distinct_values = np.unique(values[is_plottable])
        is_identifier = len(distinct_values) == len(values) and (distinct_values % 1 == 0).all()
        if len(distinct_values) > BIN_COUNT and not (is_identifier or name in INDEX_COLUMN_NAMES):
            yield name, np.where(is_plottable, values, np.nan)


def _create_panels(*axis_labels: tuple[str, str], height: float = 3.2) -> tuple[Figure, list[Axes]]:
    """Create a figure with one panel for each pair of x and y labels."""
    figure = Figure(figsize=(7.5, height), layout="constrained")
    panels = list(figure.subplots(1, len(axis_labels), squeeze=False)[0])
    for axes, (x_label, y_label) in zip(panels, axis_labels, strict=True):
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _configure_count_axis(axes: Axes, low: float, high: float | None = None) -> None:
    """Make the y axis logarithmic, without math text or minor ticks, which are slow to render."""
    axes.set_yscale("log")
    axes.set_ylim(low, max(10, axes.get_ylim()[1] if high is None else high))
    axes.yaxis.set_major_formatter(lambda count, _: f"{count:,.10g}")
    axes.yaxis.set_minor_locator(NullLocator())


def _add_legend(figure: Figure) -> Figure:
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure
