"""Write a sweep as Markdown, LaTeX and CSV tables, and as a plot."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from sparker.cli.sweeps import ranking
from sparker.cli.sweeps.cells import CONFIDENCE
from sparker.cli.sweeps.loader import Row, Sweep
from sparker.cli.sweeps.plot import plot_sweep
from sparker.core.atomic_io import Writers, write_files_atomically
from sparker.reporting.table_formats import (
    format_csv_table,
    format_latex_table,
    format_markdown_table,
)

TABLE_DIRECTORY, PLOT_FILE, VECTOR_PLOT_FILE = "table", "table.png", "table.pdf"
MARKDOWN_FILE, LATEX_FILE, CSV_FILE, JOBS_FILE = "table.md", "table.tex", "table.csv", "jobs.csv"
REPORTED_GAP_COUNT = 5


class CollectedSweep(NamedTuple):
    """The lines to print, and the table with one row per cell."""

    lines: list[str]
    header: list[str]
    rows: list[list[Any]]


def collect_sweep(directory: Path, failures: Mapping[int, str] | None = None) -> CollectedSweep:
    """Write the tables and the plot of the jobs under `directory`.

    `failures` maps the number of each job to exclude to a message, which follows the table.
    """
    failures = failures or {}
    sweep = Sweep.from_directory(directory, [directory / str(number) for number in failures])
    caption, header = _format_caption(sweep), _format_header(sweep)
    markdown_body = _format_body(sweep, paper_pattern=" *{:.2f}*")
    paper_note = " The paper's values are in {}." if sweep.settings.paper else ""
    lines = [
        caption + paper_note.format("italics"),
        "",
        *format_markdown_table(header, markdown_body),
    ]
    lines += _format_ranking(sweep)
    latex_body, cells = _format_body(sweep, paper_pattern=" [{:.2f}]"), _list_cells(sweep)
    texts = {
        MARKDOWN_FILE: "\n\n".join(["\n".join(lines), *failures.values()]) + "\n",
        LATEX_FILE: format_latex_table(
            caption + paper_note.format("brackets"), header, latex_body, len(sweep.row_keys)
        ),
        CSV_FILE: format_csv_table(*cells),
        JOBS_FILE: format_csv_table(*_list_jobs(sweep)),
    }
    figure = plot_sweep(sweep)
    writers: Writers = {
        PLOT_FILE: partial(figure.savefig, dpi=150),
        VECTOR_PLOT_FILE: partial(figure.savefig, metadata={"CreationDate": None}),
        **{name: partial(_write_text, text) for name, text in texts.items()},
    }
    write_files_atomically(directory / TABLE_DIRECTORY, writers, overwrite=True)
    return CollectedSweep([*lines, "", f"Table and plot: {directory / TABLE_DIRECTORY}"], *cells)


def _write_text(text: str, path: Path) -> None:
    path.write_text(text, encoding="utf-8", errors="replace")


def _format_caption(sweep: Sweep) -> str:
    keys = sweep.keys
    subject = sweep.metric.description + (f" by {', '.join(keys)}" if keys else "")
    caption = sweep.settings.title or f"{subject}."
    cells = list(sweep.cells.values())
    if (seed_counts := sorted({len(cell.jobs) for cell in cells})) != [1]:
        seeds = " to ".join(map(str, dict.fromkeys([seed_counts[0], seed_counts[-1]])))
        if cells[0].uses_median:
            caption += f" Each entry is the median over {seeds} seeds, with the range."
        else:
            caption += (
                f" Each entry is the mean over {seeds} seeds, with its {CONFIDENCE:.0%} interval."
            )
    if any(job.is_at_floor for cell in cells for job in cell.jobs):
        caption += " A p that no toy reached is an upper bound."
    if sweep.total_minutes:
        caption += f" The trials took {sweep.total_minutes:.1f} minutes."
    return caption


def _format_header(sweep: Sweep) -> list[str]:
    return [*sweep.row_keys, *map(sweep.format_column_label, sweep.columns)]


def _format_body(sweep: Sweep, paper_pattern: str) -> list[list[str]]:
    def format_cell(row: Row, column: str) -> str:
        paper_value = sweep.get_paper_value(row, column)
        suffix = "" if paper_value is None else paper_pattern.format(paper_value)
        return f"{sweep.cells.get((row, column), '')}{suffix}"

    return [[*row, *(format_cell(row, column) for column in sweep.columns)] for row in sweep.rows]


def _list_cells(sweep: Sweep) -> tuple[list[str], list[list[Any]]]:
    names = [sweep.metric.key, "low", "high", "standard_deviation", "seeds", "is_upper_bound"]
    rows = []
    for (row, column), cell in sweep.cells.items():
        lower, upper = cell.interval or (None, None)
        values = (
            cell.value,
            lower,
            upper,
            cell.deviation,
            len(cell.jobs),
            cell.is_upper_bound(cell.value),
        )
        rows.append([*row, *([column] if sweep.column_key else []), *values])
    return [*sweep.keys, *names], rows


def _list_jobs(sweep: Sweep) -> tuple[list[str], list[list[Any]]]:
    rows = [
        [
            *row,
            *([column] if sweep.column_key else []),
            job.summary["settings"].get("seed"),
            job.value,
            job.is_at_floor,
        ]
        for (row, column), cell in sweep.cells.items()
        for job in cell.jobs
    ]
    return [
        *sweep.keys,
        "job_seed" if "seed" in sweep.keys else "seed",
        sweep.metric.key,
        "is_upper_bound",
    ], rows


def _format_ranking(sweep: Sweep) -> list[str]:
    """Return two more tables if the columns are the sensitivities of the default and baselines."""
    columns = sweep.columns
    baselines = [column for column in columns if column != ranking.DEFAULT_MODEL]
    cases = [row for row in sweep.rows if all((row, column) in sweep.cells for column in columns)]
    is_sensitivity = all(cell.is_sensitivity for cell in sweep.cells.values())
    if not (is_sensitivity and cases and baselines and ranking.DEFAULT_MODEL in columns):
        return []
    ratio_lines = _format_ratio_table(sweep, baselines, cases)
    return ["", *ratio_lines, "", *_format_gap_table(sweep, baselines, cases)]


def _format_ratio_table(sweep: Sweep, baselines: list[str], cases: list[Row]) -> list[str]:
    subsets = {"all": cases}
    for name, members in sweep.settings.parts.items():
        if subset := [case for case in cases if " ".join(case) in members]:
            subsets[name] = subset
    subset_labels = [f"{name} ({len(subset)})" for name, subset in subsets.items()]
    body = []
    for baseline in baselines:
        ratios = [ranking.compute_row_ratio(sweep, baseline, subset) for subset in subsets.values()]
        body.append([baseline, *("{:.2f} ({:.2f}–{:.2f})".format(*ratio) for ratio in ratios)])
    return format_markdown_table(["baseline rows / default rows", *subset_labels], body)


def _format_gap_table(sweep: Sweep, baselines: list[str], cases: list[Row]) -> list[str]:
    gaps = ranking.find_gaps(sweep, baselines, cases)[:REPORTED_GAP_COUNT]
    header = ["closest cases", "best baseline", "the default's power minus the baseline's"]
    body = [[" ".join(gap.case), gap.baseline, f"{gap.difference:+.2f}"] for gap in gaps]
    return format_markdown_table(header, body)
