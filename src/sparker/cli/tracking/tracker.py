"""The logger of a job, which passes everything to all configured loggers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pytorch_lightning.loggers import Logger

from sparker.cli.tracking.channels import FINISH, Call, LocalChannel, WorkerChannel, open_channel
from sparker.cli.tracking.sinks import Table


class Tracker(Logger):
    """Starts its runs at the first call, so that a rejected or skipped job creates none.

    As a context manager it ends them, as failed after an exception.
    """

    def __init__(self, configs: dict[str, dict[str, Any]], settings: dict[str, Any]) -> None:
        super().__init__()
        self.configs, self.settings = configs, settings
        self.next_step = 0
        self._channels: list[LocalChannel | WorkerChannel] | None = None

    @property
    def name(self) -> str:
        return "sparker"

    @property
    def version(self) -> int:
        return 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        if self._channels is None:
            return
        self._send_call(FINISH, "failed" if error_type else "success")
        for channel in self._channels:
            channel.wait_until_finished()

    def _send_call(self, method: str, *arguments: Any) -> None:
        if self._channels is None:
            self._channels = [open_channel(key, config) for key, config in self.configs.items()]
            self._send_call("log_hyperparameters", self.settings)
        for channel in self._channels:
            channel.send_call(Call(method, arguments))

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Ignore a module's hyperparameters, which the job's settings include."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        """Log numbers at `step`, or after all earlier steps."""
        step = self.next_step if step is None else step
        self.next_step = max(self.next_step, step + 1)
        values = {name: float(value) for name, value in metrics.items() if name != "epoch"}
        self._send_call("log_points", [(values, step)])

    def log_figure(self, name: str, png: bytes) -> None:
        """Log the content of a PNG file."""
        self._send_call("log_figure", name, png)

    def log_table(self, name: str, table: Table) -> None:
        """Log a table."""
        self._send_call("log_table", name, table)

    def log_file(self, path: Path) -> None:
        """Log a file as an artifact."""
        self._send_call("log_file", path.absolute())
