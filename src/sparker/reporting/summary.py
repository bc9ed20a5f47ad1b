"""The text of a result, shared by the terminal output and the HTML report."""

import math
from pathlib import PurePath
from typing import Any

import numpy as np

from sparker.calibration.pvalues import compute_z_score, is_e_value_bound
from sparker.core.config.checks import MAX_TOYS
from sparker.data.tabular.schema import ColumnSchema
from sparker.inference.record import ResultRecord
from sparker.models.components import (
    DISCOVERY_LEVEL,
    HINT_LEVEL,
    Component,
    EffectSize,
    select_reported_components,
)

MAX_COMPONENT_COUNT, MAX_COLUMN_COUNT, MAX_ITEM_COUNT = 3, 6, 3
"""Limits on the components of a summary, and on the columns or items that locate one."""
MAX_TEXT_LENGTH = 60
SUGGESTED_TOY_COUNTS = (999, 49_999, 3_999_999, MAX_TOYS)


def format_summary(result: ResultRecord) -> list[str]:
    """Return the lines of ``print(result)``: verdict, p, components, effect size and notes."""
    indices = list_findings(result)[:MAX_COMPONENT_COUNT]
    findings = [format_component(result, index) for index in indices]
    if result.effect_size:
        findings.append(format_effect_size(result.effect_size))
    return [format_verdict(result), format_significance(result), *findings, *result.notes]


def format_verdict(result: ResultRecord) -> str:
    """Return the interpretation of the p-value."""
    if result.settings["alternative_p_value"] is not None:
        return _format_order_dependent_verdict(result)
    if result.p_value <= DISCOVERY_LEVEL:
        return "Found: the inspected sample differs from the reference."
    if result.p_value <= HINT_LEVEL:
        return "A hint, but no discovery: the samples may differ. Test new data to confirm it."
    if (1 + result.toys) * HINT_LEVEL < 1:
        return f"No discovery is possible with toys={result.toys}. Increase toys."
    return "No discovery: the inspected sample is consistent with the reference."


def _format_order_dependent_verdict(result: ResultRecord) -> str:
    if result.settings["block_length"]:
        row_p_value = result.settings["alternative_p_value"]
        return (
            "Undecided: the verdict depends on the order of the rows. If they are independent, the "
            f"samples differ (p = {row_p_value:.3g}); if so, set row_dependence=none."
        )
    verdict = "Found" if result.p_value <= DISCOVERY_LEVEL else "A hint"
    return (
        f"{verdict}, but only if the rows are independent, and their order is not random. "
        "Set row_dependence=serial for a time series, or else row_dependence=none."
    )


def format_significance(result: ResultRecord) -> str:
    """Format p and Z. Both are bounds if the observed statistic exceeds that of every toy."""
    p_value, z_score, toy_count = result.p_value, result.z, result.toys
    if p_value * (1 + toy_count) >= 1.5:
        return f"p = {p_value:.3g}, Z = {z_score:.2f}, from {toy_count:,} toys."
    text = f"p ≤ {p_value:.3g}, Z ≥ {z_score:.2f}: beyond all {toy_count:,} toys."
    if is_e_value_bound(p_value, toy_count):
        return f"{text} The bound is from an e-value."
    for suggested_count in SUGGESTED_TOY_COUNTS:
        if suggested_count > toy_count:
            max_z_score = compute_z_score(1 / (1 + suggested_count), suggested_count)
            return f"{text} With toys={suggested_count}, Z can reach {max_z_score:.1f}."
    return text


def format_effect_size(effect_size: EffectSize) -> str:
    """Format the share of the inspected rows that differ.

    >>> format_effect_size(EffectSize(0.00412, 0.0019, 0.00634))
    'Effect size: about 0.41% of the inspected rows differ (95% interval: 0.19% to 0.63%).'
    """
    share, low, high = (f"{float(f'{100 * value:.2g}'):g}%" for value in effect_size)
    interval = low if low == high else f"{low} to {high}"
    return f"Effect size: about {share} of the inspected rows differ (95% interval: {interval})."


def format_yield(component: Component) -> str:
    """Format the signal yield and the local significance, which older results do not have."""
    if component.signal_yield is None or component.yield_interval is None:
        return ""
    error = component.yield_interval[1] - component.signal_yield
    decimal_count = int(error < 3)
    text = f"Yield {component.signal_yield:,.{decimal_count}f} ± {error:,.{decimal_count}f} rows"
    return (
        f"{text}." if component.local_z is None else f"{text}, local Z = {component.local_z:.1f}."
    )


def format_assumptions(result: ResultRecord) -> str:
    """Return the conditions under which the p-value is valid."""
    settings = result.settings
    if settings["block_length"]:
        units = "Blocks of consecutive rows"
    else:
        units = "Groups of rows" if settings["grouped"] else "Rows"
    sources = list(settings["variations"])
    if settings["expected_uncertainty"]:
        sources.append("the expected total")
    text = f"{units} are independent. Both samples were recorded and processed identically"
    if covariates := settings["condition_on"]:
        text += f" at equal values of {', '.join(covariates)}"
    if sources:
        text += f", except for shifts of up to two standard deviations in {', '.join(sources)}"
    return f"{text}. The weights are correct." if settings["weighted"] else f"{text}."


def is_finding(result: ResultRecord) -> bool:
    """Return whether p is small enough to report components, which every fit has."""
    return result.p_value <= HINT_LEVEL


def list_findings(result: ResultRecord) -> list[int]:
    """Return the indices of the components to report."""
    return select_reported_components(result.components) if is_finding(result) else []


def format_component(result: ResultRecord, index: int) -> str:
    """Return a component's kind, location, row counts and yield."""
    component = result.components[index]
    description = component.description
    if not description or "encoder" in result.sources:
        description = (
            f"{component.kind.capitalize()} at {format_location(result, index)}: "
            f"{component.seen:,} rows seen, {component.expected:,.1f} expected"
        )
    return f"{description} (component {index}). {format_yield(component)}".rstrip()


def format_location(result: ResultRecord, index: int) -> str:
    """Format a component's centre and width in a few columns or, with an encoder, its top items."""
    if "encoder" in result.sources:  # embedding dimensions are not interpretable
        members = np.flatnonzero(result.membership == index)
        top_rows = members[np.argsort(-abs(result.scores[members] - 0.5))[:MAX_ITEM_COUNT]]
        return "; ".join(_format_item(result, row) for row in top_rows) or "no inspected item"
    schema, component = result.schema, result.components[index]
    columns = _select_location_columns(result, index)
    text = ", ".join(_format_column(schema, component, column) for column in columns)
    omitted_count = len(schema.names) - len(columns)
    return f"{text} and {omitted_count:,} more columns" if omitted_count else text


def _select_location_columns(result: ResultRecord, index: int) -> list[int]:
    """Return all columns if there are few, else those with the largest KS distance if known."""
    schema = result.schema
    if len(schema.names) > MAX_COLUMN_COUNT:
        for diagnostics in result.diagnostics.get("components", ()):
            if diagnostics["index"] == index:
                features = [schema.features[entry["index"]] for entry in diagnostics["columns"]]
                return list(dict.fromkeys(feature.column for feature in features))
    return list(range(min(len(schema.names), MAX_COLUMN_COUNT)))


def _format_column(schema: ColumnSchema, component: Component, column: int) -> str:
    """Format a component's value in one column, or the category that most of its rows have."""
    name = schema.names[column]
    if name.isdigit():
        name = f"column {name}"
    features = {
        index: feature for index, feature in enumerate(schema.features) if feature.column == column
    }
    for index, feature in features.items():
        rank = round(component.centre[index])
        if feature.kind == "rank" and rank and component.width[index] < 0.1:
            encoding = next(encoding for encoding in schema.encodings if encoding.column == column)
            return f"{name} = {encoding.rare_levels[rank - 1][:MAX_TEXT_LENGTH]!r}"
    for index, feature in features.items():
        if feature.is_indicator and (fraction := component.centre[index]) > 0.5:
            description = {
                "level": f"= {feature.level[:MAX_TEXT_LENGTH]!r}",
                "other": "of a rare category",
                "missing": "missing",
            }[feature.kind]
            suffix = f" ({fraction:.0%} of rows)" if fraction < 0.995 else ""
            return f"{name} {description}{suffix}"
    first_index = min(features)
    if features[first_index].kind not in ("value", "angle"):
        return f"{name} mixed"
    centre, width = component.centre[first_index], component.width[first_index]
    return f"{name} = {_format_measurement(centre, width)}"


def _format_item(result: ResultRecord, row: int) -> str:
    """Identify an inspected item by its text, its file or its row index."""
    metadata = {name: str(values[row]) for name, values in result.untested_columns.items()}
    if "text" in metadata:
        return repr(metadata["text"][:MAX_TEXT_LENGTH])
    if "file" not in metadata:
        return f"row {row}"
    name = shorten_path(metadata["file"])
    return f"{name} entry {metadata['entry']}" if "entry" in metadata else name


def shorten_path(path: str) -> str:
    """Return the file name and its directory."""
    return "/".join(PurePath(path).parts[-2:])


def format_distributions(comparison: dict[str, Any]) -> list[str]:
    """Format a column of the diagnostics: its values in the component, then in the reference."""
    if "shares" in comparison:
        return [f"{fraction:.1%} of rows" for fraction in comparison["shares"]]
    return [_format_range(*comparison[key]) for key in ("inside", "reference")]


def _format_range(low: float, high: float) -> str:
    """Format a range with enough digits to distinguish its bounds.

    >>> _format_range(91.1876, 93.4), _format_range(1e9, 1e9 + 20), _format_range(2.0, 2.0)
    ('91.2 to 93.4', '1000000000 to 1000000020', '2')
    """
    bounds = (_format_measurement(bound, high - low).partition(" ±")[0] for bound in (low, high))
    return " to ".join(dict.fromkeys(bounds))


def _format_measurement(centre: float, width: float) -> str:
    """Format `width` with two significant digits, and `centre` to the same decimal position.

    >>> _format_measurement(91.1876, 2.4952), _format_measurement(1e9 + 3, 20)
    ('91.2 ± 2.5', '1000000003 ± 20')
    >>> _format_measurement(2.0, 0.0)
    '2'
    """
    if width <= 1e-12 * abs(centre):
        return f"{centre:.12g}"
    centre_exponent = math.floor(math.log10(abs(centre) or width))
    digit_count = max(1, 2 + centre_exponent - math.floor(math.log10(width)))
    rounded_centre, rounded_width = float(f"{centre:.{digit_count}g}"), float(f"{width:.2g}")
    return f"{rounded_centre:.12g} ± {rounded_width:g}"
