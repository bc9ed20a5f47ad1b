"""The public result class: a record with methods for scoring, saving and reporting."""

import html
import os
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sparker.core.config.checks import validate_positive
from sparker.core.errors import InputError
from sparker.data.new_rows import prepare_scored_rows
from sparker.inference.record import ResultRecord
from sparker.reporting.summary import format_summary

if TYPE_CHECKING:
    import pandas
    from matplotlib.figure import Figure

    from sparker.encoders.item_encoder import ItemEncoder

SELECTION_OBSTACLES = {
    "grouped": "groups",
    "block_length": "serially dependent rows (row_dependence=none declares them independent)",
    "variations": "variations",
    "condition_on": "condition_on",
    "weighted": "negative weights or inspected_weights",
}
"""The keys of `settings` under which reference and inspected rows are not exchangeable."""


class Result(ResultRecord):
    """The outcome of one test. ``print(result)`` prints the verdict."""

    @classmethod
    def from_record(cls, record: ResultRecord) -> Self:
        """Add the methods of a result to a record, without copying its arrays."""
        return cls(**{field.name: getattr(record, field.name) for field in fields(record)})

    @cached_property
    def figures(self) -> "dict[str, Figure]":
        """The Matplotlib figures of the report, by name."""
        from sparker.reporting.figures import build_figures

        return build_figures(self)

    @property
    def column_ranking(self) -> "pandas.DataFrame":
        """The tested columns, most relevant first, with their `distance` and `component`."""
        import pandas

        frame = pandas.DataFrame(self.ranked_columns, columns=["column", "distance", "component"])
        return frame.astype({"distance": float, "component": "Int64"})

    def select_rows(self, fdr: float = 0.1) -> np.ndarray:
        """Return the ascending indices of the inspected rows that differ from the reference.

        The expected share of signal-free rows among them is at most `fdr`. Without a finding, or
        if the signal cannot be separated from the background at this rate, none is returned.
        """
        validate_positive("fdr", fdr, below=1)
        if (q_values := self.details.q_values) is None:
            raise InputError(_describe_selection_error(self.settings))
        return np.flatnonzero(q_values <= fdr)

    def score(self, rows: Any) -> np.ndarray:
        """Return the fitted score of each row. `rows` must have the tested columns.

        If the test embedded images or text, `rows` may also be such items.
        """
        if item_settings := self.settings.get("items"):
            from sparker.encoders.item_encoder import is_item_input

            if is_item_input(rows, item_settings["modality"]):
                rows = self._item_encoder.embed_items(self._item_encoder.open_items(rows, "rows"))
        matrix = prepare_scored_rows(rows, self.schema, "rows")
        return self.scorer(matrix).score if len(matrix) else np.empty(0)

    @cached_property
    def _item_encoder(self) -> "ItemEncoder":
        from sparker.encoders.item_encoder import ItemEncoder

        return ItemEncoder.from_saved(self.settings["encoder"], self.settings["items"], "cpu")

    def save(self, directory: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the files that the command writes, and return their directory."""
        from sparker.reporting.serialization import write_result

        return write_result(self, self.figures, Path(directory).expanduser(), overwrite)

    def report(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the report as one self-contained HTML file or, to a .pdf path, its figures."""
        from sparker.reporting.serialization import write_report

        return write_report(self, self.figures, Path(path).expanduser(), overwrite)

    def __str__(self) -> str:
        return "\n".join(format_summary(self))

    def _repr_html_(self) -> str:
        """Return the report for display in a notebook."""
        from sparker.reporting.html import render_html

        document = html.escape(render_html(self, self.figures))
        style = "width:100%;height:40rem;border:0"
        return f'<iframe sandbox srcdoc="{document}" style="{style}"></iframe>'

    def __repr__(self) -> str:
        return f"Result(p_value={self.p_value:.3g}, z={self.z:.2f}, toys={self.toys})"


def _describe_selection_error(settings: dict[str, Any]) -> str:
    for key, description in SELECTION_OBSTACLES.items():
        if settings[key]:
            return (
                f"select_rows cannot control the false discovery rate with {description}. "
                "Rank the rows by result.scores instead."
            )
    return "select_rows needs a result of format_version 5 or later. Run the test again."
