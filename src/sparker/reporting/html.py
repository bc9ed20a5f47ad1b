"""Renders the report as one HTML file without scripts or external links, and as a PDF."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from sparker.inference.record import ResultRecord
from sparker.reporting import summary

TOP_ROW_COUNT, MAX_UNTESTED_COLUMN_COUNT = 10, 8
"""The size of the table of highest scores."""
MAX_CELL_LENGTH = 80
_PNG_CACHE: WeakKeyDictionary[Figure, bytes] = WeakKeyDictionary()


def render_html(result: ResultRecord, figures: dict[str, Figure]) -> str:
    """Render page.html. All names and values from the input are escaped."""
    environment = Environment(
        loader=PackageLoader("sparker.reporting", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["format_polyline"] = _format_polyline
    environment.filters["format_cell"] = _format_cell
    component_diagnostics = result.diagnostics.get("components", ())
    return environment.get_template("page.html").render(
        result=result,
        summary=summary,
        figures={name: _encode_data_uri(figure) for name, figure in figures.items()},
        diagnostics_by_component={entry["index"]: entry for entry in component_diagnostics},
        top_rows=np.argsort(-result.scores, kind="stable")[:TOP_ROW_COUNT].tolist(),
        untested_columns=list(result.untested_columns.items())[-MAX_UNTESTED_COLUMN_COUNT:],
    )


def render_pdf(figures: dict[str, Figure]) -> bytes:
    """Return a PDF with one figure on each page."""
    buffer = io.BytesIO()
    with PdfPages(buffer, metadata={"CreationDate": None}) as pages:
        for figure in figures.values():
            with _prepare_rendering(figure):
                pages.savefig(figure, dpi=200)
    return buffer.getvalue()


def render_png(figure: Figure) -> bytes:
    """Render a figure at the resolution of the report, and cache the PNG."""
    buffer = io.BytesIO()
    with _prepare_rendering(figure):
        figure.savefig(buffer, format="png", dpi=130)
    _PNG_CACHE[figure] = buffer.getvalue()
    return _PNG_CACHE[figure]


def get_rendered_png(figure: Figure) -> bytes:
    """Return the cached PNG of a figure, or render it if there is none."""
    return _PNG_CACHE.get(figure) or render_png(figure)


@contextmanager
def _prepare_rendering(figure: Figure) -> Iterator[None]:
    """Run the layout engine only once, which is faster and makes all renderings identical."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the HTML also has the name as text
        if layout_engine := figure.get_layout_engine():
            layout_engine.execute(figure)
            figure.set_layout_engine(None)
        yield


def _encode_data_uri(figure: Figure) -> str:
    return "data:image/png;base64," + base64.b64encode(render_png(figure)).decode()


def _format_cell(value: Any, column_name: str) -> str:
    """Shorten a value of an untested column. scores.csv has it in full."""
    if isinstance(value, np.floating) and not value.is_integer():
        return f"{value:.6g}"
    return _truncate_middle(
        summary.shorten_path(str(value)) if column_name == "file" else str(value)
    )


def _truncate_middle(text: str) -> str:
    """Omit the middle of a long text, which keeps the file name of a path.

    >>> _truncate_middle("/data" * 30 + "/7.png")[-12:]
    'a/data/7.png'
    """
    half = MAX_CELL_LENGTH // 2
    return text if len(text) <= MAX_CELL_LENGTH else f"{text[:half]}…{text[-half:]}"


def _format_polyline(waveform: Sequence[float]) -> str:
    """Return the SVG points of values in [-1, 1], for a view box of 100 by 40."""
    return " ".join(
        f"{100 * index / len(waveform):.1f},{20 - 19 * value:.1f}"
        for index, value in enumerate(waveform)
    )
