"""The files of `task=monitor`, which are replaced together, and from which a later run resumes."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from sparker.api.monitor import Monitor
from sparker.core.atomic_io import Writers, write_files_atomically
from sparker.core.errors import InputError
from sparker.data.io.files import convert_read_errors
from sparker.data.monitoring.sources import Receipt
from sparker.reporting.html import render_png
from sparker.reporting.serialization import write_json
from sparker.reporting.timeline import TimelineRow, format_timeline_csv, plot_timeline

STATE_FORMAT_VERSION = 1
MONITOR_FILE, TIMELINE_FILE, STATE_FILE = "monitor.npz", "timeline.csv", "monitor.json"
FIGURE_FILE, REPORT_DIRECTORY = "timeline.png", "reports"


@dataclass
class RunState:
    """What the command knows beside the saved `Monitor`."""

    settings: dict[str, Any]
    """The keys that determine the timeline, and the digest of the reference."""
    timeline: list[TimelineRow] = field(default_factory=list)
    receipts: list[Receipt] = field(default_factory=list)
    """One for each row of `timeline`."""
    verdict_start: int = 0
    """The first batch of the last run that tested any, or of the unfinished runs before it."""
    is_complete: bool = False
    """Whether that run has finished without an error, and so has reported its alarms."""

    @classmethod
    def read_file(cls, directory: Path) -> Self:
        """Read the state that `write_files` has saved."""
        path = directory / STATE_FILE
        with convert_read_errors(str(path), KeyError, TypeError, AttributeError):
            values = json.loads(path.read_bytes())
            if values.pop("format_version") > STATE_FORMAT_VERSION:
                raise InputError(f"{path} is from a later release. Upgrade sparker.")
            return cls(**values | {"timeline": [TimelineRow(**row) for row in values["timeline"]]})

    @property
    def recent_alarms(self) -> list[TimelineRow]:
        """The alarms that determine the exit code."""
        return [row for row in self.timeline[self.verdict_start :] if row.alarm]

    def add_row(self, row: TimelineRow, receipt: Receipt) -> None:
        """Record one tested batch."""
        if self.is_complete:
            self.verdict_start, self.is_complete = len(self.timeline), False
        self.timeline.append(row)
        self.receipts.append(receipt)

    def write_files(self, monitor: Monitor, directory: Path) -> None:
        """Replace the monitor, the timeline's table and the state: all of them, or none."""
        content = {"format_version": STATE_FORMAT_VERSION} | asdict(self)
        table = format_timeline_csv(self.timeline).encode(errors="replace")
        writers: Writers = {
            MONITOR_FILE: monitor.save,
            TIMELINE_FILE: lambda path: path.write_bytes(table),
            STATE_FILE: lambda path: write_json(content, path),
        }
        write_files_atomically(directory, writers, overwrite=True)

    def write_figure(self, directory: Path) -> bytes:
        """Replace the timeline's figure, and return it as PNG."""
        png = render_png(plot_timeline(self.timeline))
        write_files_atomically(directory, {FIGURE_FILE: lambda path: path.write_bytes(png)}, True)
        return png
