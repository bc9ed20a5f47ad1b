"""Tables as Markdown, CSV and LaTeX, in which a user's text stays text."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from sparker.reporting.scores_csv import escape_formula

MARKDOWN_SPECIALS = re.compile(r"[\\|<`]|\](?=\()")
LATEX_REPLACEMENTS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "*": "{*}",
        "<": "$<$",
        ">": "$>$",
        "≤": r"$\leq$",
        "±": r"$\pm$",
        "∞": r"$\infty$",
        "–": "--",
        "′": "$'$",
        "\n": " ",
    }
)


def format_markdown_table(header: Sequence[str], body: Sequence[Sequence[str]]) -> list[str]:
    """Return the lines of a table."""
    lines = []
    for row in (header, ["---"] * len(header), *body):
        cells = (MARKDOWN_SPECIALS.sub(r"\\\g<0>", " ".join(cell.splitlines())) for cell in row)
        lines.append(f"| {' | '.join(cells)} |")
    return lines


def format_csv_table(header: Sequence[str], body: Sequence[Sequence[Any]]) -> str:
    """Return the content of a CSV file. None is an empty cell."""
    buffer = io.StringIO()
    rows = (
        [escape_formula("" if cell is None else str(cell)) for cell in row]
        for row in (header, *body)
    )
    csv.writer(buffer, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


def format_latex_table(
    caption: str, header: Sequence[str], body: Sequence[Sequence[str]], label_count: int
) -> str:
    """Return a `table` for the package booktabs. The first `label_count` columns are labels."""
    header_line, *body_lines = (
        " & ".join(map(escape_latex, row)) + r" \\" for row in (header, *body)
    )
    alignment = "l" * label_count + "c" * (len(header) - label_count)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape_latex(caption)}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", header_line, r"\midrule", *body_lines, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def escape_latex(text: str) -> str:
    r"""Escape LaTeX's special characters, and replace the symbols that the tables use.

    >>> print(escape_latex(r"a_b ≤ 5% \input"))
    a\_b $\leq$ 5\% \textbackslash{}input
    """
    return text.translate(LATEX_REPLACEMENTS)
