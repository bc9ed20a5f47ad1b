"""The colours of the figures, and the escaping of their text."""

from sparker.reporting.summary import MAX_TEXT_LENGTH

OBSERVED, TOYS, BAND = "#c2410c", "#475569", "#cbd5e1"
"""The colours of the observed data, the mean of the toys and their interval."""
COMPONENT_COLOURS = (OBSERVED, "#0369a1", "#15803d", "#7e22ce", "#a16207")


def escape_text(text: str) -> str:
    """Truncate `text`, drop unprintable characters, and keep Matplotlib from parsing it as math."""
    return "".join(filter(str.isprintable, text[:MAX_TEXT_LENGTH])).replace("$", r"\$")
