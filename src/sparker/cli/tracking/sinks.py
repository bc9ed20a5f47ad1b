"""One run in one Lightning logger, with the tables, figures and files that each kind takes."""

import io
import os
import shutil
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from hydra.utils import get_object, instantiate
from PIL import Image
from pytorch_lightning.loggers import CSVLogger, MLFlowLogger, TensorBoardLogger, WandbLogger

from sparker.core.atomic_io import lock_path
from sparker.reporting.table_formats import format_csv_table, format_markdown_table

FLUSH_SECONDS = 1.0
ARTIFACT_TYPE = "report"


class Table(NamedTuple):
    """Rows of numbers and strings."""

    columns: list[str]
    rows: list[list[Any]]


class Sink:
    """Any Lightning logger takes the settings and the metrics. Subclasses add the rest."""

    is_local = False
    """It only writes files, so it needs no process of its own."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.logger: Any = instantiate(config, _convert_="all")
        self._last_flush_time = 0.0

    def log_hyperparameters(self, values: dict[str, Any]) -> None:
        """Log the settings."""
        self.logger.log_hyperparams(values)

    def log_points(self, points: list[tuple[dict[str, float], int]]) -> None:
        """Log metrics with their steps, and write them out at most every `FLUSH_SECONDS`."""
        for metrics, step in points:
            self.logger.log_metrics(metrics, step)
        if time.monotonic() - self._last_flush_time >= FLUSH_SECONDS:
            self.flush_points()
            self._last_flush_time = time.monotonic()

    def flush_points(self) -> None:
        """Make the points visible to a reader."""
        self.logger.save()

    def log_figure(self, name: str, png: bytes) -> None:
        """Log the content of a PNG file."""

    def log_table(self, name: str, table: Table) -> None:
        """Log a table."""

    def log_file(self, path: Path) -> None:
        """Log a file as an artifact."""

    def finish_run(self, status: str) -> None:
        """End the run, so that the next job of a sweep starts a new one."""
        self.logger.finalize(status)


class CsvSink(Sink):
    """Writes beside the result, so it does not copy the report."""

    is_local = True

    def log_figure(self, name: str, png: bytes) -> None:
        Path(self.logger.log_dir, f"{name}.png").write_bytes(png)

    def log_table(self, name: str, table: Table) -> None:
        path = Path(self.logger.log_dir, f"{name}.csv")
        path.write_text(format_csv_table(*table), encoding="utf-8", errors="replace")


class TensorBoardSink(Sink):
    """TensorBoard has no artifacts, so a file is copied to the run's directory."""

    is_local = True

    def flush_points(self) -> None:
        super().flush_points()
        self.logger.experiment.flush()

    def log_figure(self, name: str, png: bytes) -> None:
        pixels = np.array(Image.open(io.BytesIO(png)).convert("RGB"))
        self.logger.experiment.add_image(name, pixels, dataformats="HWC")

    def log_table(self, name: str, table: Table) -> None:
        body = [list(map(str, row)) for row in table.rows]
        self.logger.experiment.add_text(name, "\n".join(format_markdown_table(table.columns, body)))

    def log_file(self, path: Path) -> None:
        shutil.copy(path, self.logger.log_dir)


class WandbSink(Sink):
    """Weights & Biases."""

    def __init__(self, config: dict[str, Any]) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # W&B sends reports even offline
        super().__init__(config)

    def log_figure(self, name: str, png: bytes) -> None:
        self.logger.log_image(name, [Image.open(io.BytesIO(png))])

    def log_table(self, name: str, table: Table) -> None:
        self.logger.log_table(name, columns=table.columns, data=table.rows)

    def log_file(self, path: Path) -> None:
        run = self.logger.experiment
        run.log_artifact(path, name=f"{path.name}-{run.id}", type=ARTIFACT_TYPE)

    def finish_run(self, status: str) -> None:
        import wandb

        super().finish_run(status)
        wandb.finish(exit_code=int(status != "success"))
        wandb.teardown()  # otherwise the next job inherits this run's settings


class MlflowSink(Sink):
    """MLflow."""

    def __init__(self, config: dict[str, Any]) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "WARNING")
        scheme, _, database = str(config.get("tracking_uri")).partition(":///")
        if scheme != "sqlite":
            super().__init__(config)
            return
        with lock_path(Path(database)):  # parallel jobs must not both create the tables
            super().__init__(config)
            _ = self.logger.experiment

    def log_figure(self, name: str, png: bytes) -> None:
        image = Image.open(io.BytesIO(png))
        self.logger.experiment.log_image(self.logger.run_id, image, artifact_file=f"{name}.png")

    def log_table(self, name: str, table: Table) -> None:
        columns = dict(zip(table.columns, map(list, zip(*table.rows, strict=True)), strict=True))
        self.logger.experiment.log_table(self.logger.run_id, columns, f"{name}.json")

    def log_file(self, path: Path) -> None:
        self.logger.experiment.log_artifact(self.logger.run_id, str(path))


SINK_CLASSES: dict[type, type[Sink]] = {
    CSVLogger: CsvSink,
    TensorBoardLogger: TensorBoardSink,
    WandbLogger: WandbSink,
    MLFlowLogger: MlflowSink,
}


def select_sink_class(config: dict[str, Any]) -> type[Sink]:
    """Return the sink for the logger's class, or for a base class of it."""
    bases = getattr(get_object(config["_target_"]), "__mro__", ())
    return next((SINK_CLASSES[base] for base in bases if base in SINK_CLASSES), Sink)
