"""Test a sequence of batches against one prepared reference."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sparker.api.check import Check
from sparker.calibration.alarm_schedule import AlarmSchedule
from sparker.core.config import Settings, TrainerSettings
from sparker.core.config.checks import MAX_TOYS
from sparker.core.config.monitor_schedule import DEFAULT_HORIZON, DEFAULT_MEMORY
from sparker.core.errors import InputError
from sparker.core.seeds import Stream, create_generator
from sparker.data.gate import admit
from sparker.data.io.files import resolve_existing_path
from sparker.data.io.readers import load_table
from sparker.data.metadata import SampleMetadata, parse_names
from sparker.data.monitoring.memory import BatchMemory
from sparker.data.monitoring.reference import MonitoredReference, has_column, read_group_names
from sparker.data.tabular.notes import describe_encodings
from sparker.data.tabular.query import apply_query
from sparker.data.tabular.schema import ColumnSchema, find_column
from sparker.data.tabular.table import Table
from sparker.inference.hypotheses import sample_reference_mask
from sparker.reporting.saved_monitor import MonitorState, read_monitor, write_monitor

if TYPE_CHECKING:
    from sparker.encoders.item_encoder import ItemEncoder


class Monitor:
    """Tests batches against one reference, at a fraction of the cost of `detect`.

    Args:
        reference: Signal-free rows, as for `detect`.
        alarm: The bound on the probability of any false alarm, over all batches.
        horizon: The first this many batches get half of that probability.
        memory: The most batches that are also tested together, so that a slow drift raises the
            alarm. None is 64 with `alarm`; 0 tests only single batches.
        inspected_groups: The name of the batches' column of groups.

    The other arguments are those of `detect`.
    """

    def __init__(
        self,
        reference: Any,
        *,
        seed: int = Settings.seed,
        toys: int = Settings.toys,
        columns: Sequence[Any] | str | None = None,
        exclude_columns: Sequence[Any] | str | None = None,
        categorical_columns: Sequence[Any] | str | None = None,
        missing_values: Sequence[Any] | str | None = None,
        query: str | None = None,
        periodic_columns: Mapping[Any, float] | None = None,
        condition_on: Sequence[Any] | str | None = None,
        row_dependence: str = Settings.row_dependence,
        reference_weights: Any = None,
        reference_groups: Any = None,
        inspected_groups: str | int | None = None,
        encoder: Any = None,
        alarm: float | None = None,
        horizon: int = DEFAULT_HORIZON,
        memory: int | None = None,
        device: Any = TrainerSettings.device,
    ) -> None:
        trainer = TrainerSettings(str(device))
        settings = Settings(seed, toys, trainer=trainer, row_dependence=row_dependence)
        default_memory = 0 if alarm is None else DEFAULT_MEMORY
        schedule = AlarmSchedule(alarm, horizon, default_memory if memory is None else memory)
        if not isinstance(inspected_groups, str | int | None):
            raise InputError(
                "inspected_groups of a Monitor must be a column name. Pass the values of one "
                "batch as monitor.test(batch, inspected_groups=values)."
            )
        table_options: dict[str, Any] = {
            "exclude_columns": exclude_columns,
            "categorical_columns": categorical_columns,
            "missing_values": missing_values,
            "query": query,
            "periodic_columns": periodic_columns,
            "condition_on": condition_on,
        }
        self._item_encoder: ItemEncoder | None = None
        if encoder is not None:
            from sparker.encoders.item_encoder import reject_table_options

            reject_table_options(columns=columns, **table_options)
            reference = self._embed_reference(reference, encoder, str(device))
            columns = reference.names
        table = apply_query(load_table(reference, "reference", parse_names(missing_values)), query)
        if reference_groups is None and has_column(table, inspected_groups):
            reference_groups = inspected_groups
        elif inspected_groups is None and has_column(table, reference_groups):
            inspected_groups = reference_groups
        metadata = SampleMetadata(
            reference_weights=reference_weights, reference_groups=reference_groups, **table_options
        )
        monitored = _validate_reference(table, columns, metadata, seed)
        encoder_state = self._item_encoder and {
            "config": self._item_encoder.config,
            "items": self._item_encoder.settings,
        }
        self._initialize_state(
            MonitorState(monitored, settings, schedule, inspected_groups, encoder_state)
        )

    def _embed_reference(self, reference: Any, encoder: Any, device: str) -> Table:
        """Build the encoder. The pixel range of the reference also applies to every batch."""
        from sparker.encoders.item_encoder import ItemEncoder

        self._item_encoder = item_encoder = ItemEncoder.from_specification(
            encoder, reference, device
        )
        items = item_encoder.open_items(reference, "reference")
        item_encoder.pixel_range = item_encoder.measure_pixel_range(items)
        return item_encoder.embed_items(items)

    def _initialize_state(self, state: MonitorState) -> None:
        from sparker.inference.batch_testing import BatchTester

        self._state = state
        self._tester = BatchTester(state.reference, state.settings)

    @property
    def settings(self) -> Settings:
        """The settings of each test."""
        return self._state.settings

    @property
    def schema(self) -> ColumnSchema:
        """The tested columns."""
        return self._state.reference.schema

    @property
    def reference(self) -> np.ndarray:
        """The reference rows. A category is stored as its index, and a missing value as NaN."""
        return self._state.reference.rows.values

    @property
    def alarm(self) -> float | None:
        """The bound on the probability of any false alarm."""
        return self._state.schedule.alarm

    @property
    def horizon(self) -> int:
        """The number of batches that get the first half of `alarm`."""
        return self._state.schedule.horizon

    @property
    def memory(self) -> int:
        """The number of batches in the longest window."""
        return self._state.schedule.memory

    @property
    def batches(self) -> int:
        """The number of batches tested so far."""
        return self._state.batch_count

    @property
    def threshold(self) -> float:
        """The p-value at which the next batch raises the alarm by itself."""
        return self._state.schedule.compute_batch_threshold(self.batches)

    def compute_reference_digest(self) -> str:
        """Return a hash of the tested columns of the reference, with its groups."""
        return self._state.reference.compute_digest().hex()

    def test(self, batch: Any, *, inspected_groups: Any = None) -> Check:
        """Test one batch: rows with the reference's columns or, with an encoder, items.

        `inspected_groups` is the group of each row, as for `detect`. An exception leaves the
        monitor unchanged.
        """
        state, index, threshold = self._state, self.batches, self.threshold
        if 0 < threshold * MAX_TOYS < 1:
            raise InputError(
                f"The alarm threshold is now {threshold:.2g}, below 1 / {MAX_TOYS:,} toys. "
                "Start a new monitor, with a larger alarm or a horizon that fits the batches."
            )
        if self._item_encoder:
            batch = self._item_encoder.embed_items(self._item_encoder.open_items(batch, "batch"))
        groups = state.group_column if inspected_groups is None else inspected_groups
        rows = state.reference.read_batch(state.reference.load_batch_table(batch), groups)
        outcome = self._tester.test_batch(rows, threshold)
        memory = state.memory
        windows: tuple[Check, ...] = ()
        # A batch that has raised the alarm is not kept, or it would raise it again in each window.
        if self.memory and outcome.calibration.p_value > threshold:
            memory = memory.add_batch(index, rows, self.memory, len(self.reference))
            windows = self._test_windows(memory, index)
        if any(window.alarm for window in windows):
            memory = BatchMemory()
        self._state = replace(state, batch_count=index + 1, memory=memory)
        return Check.from_outcome(outcome, threshold, (index,), windows)

    def _test_windows(self, memory: BatchMemory, batch_index: int) -> tuple[Check, ...]:
        """Test the windows that are due. Those with the same batches add their thresholds."""
        thresholds: dict[tuple[int, ...], float] = defaultdict(float)
        for length, threshold in self._state.schedule.compute_window_thresholds(
            batch_index
        ).items():
            if len(indices := memory.list_recent_indices(length)) > 1:
                thresholds[indices] += threshold
        checks = []
        for indices, threshold in thresholds.items():
            rng = create_generator(self.settings.seed, Stream.DUPLICATES)
            window = memory.build_window(indices, self._state.reference, rng)
            outcome = self._tester.test_batch(window, threshold, is_window=True)
            checks.append(Check.from_outcome(outcome, threshold, indices))
        return tuple(checks)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the reference, the settings, the count of batches and the memory to one file."""
        return write_monitor(self._state, Path(path).expanduser(), overwrite)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        encoder: Any = None,
        device: Any = TrainerSettings.device,
    ) -> Self:
        """Open a saved monitor, with its batch count and its memory.

        If its encoder was a module of your own, which is not saved, pass that as `encoder`.
        """
        path, monitor = resolve_existing_path(os.fspath(path)), cls.__new__(cls)
        state = read_monitor(path, TrainerSettings(str(device)))
        if encoder is not None and "module" not in (state.encoder or {}).get("config", ()):
            raise InputError(f"{path} was not saved with a module of your own. Drop encoder=.")
        monitor._item_encoder = None
        if state.encoder:
            from sparker.encoders.item_encoder import ItemEncoder

            monitor._item_encoder = ItemEncoder.from_saved(
                state.encoder["config"], state.encoder["items"], str(device), encoder
            )
        monitor._initialize_state(state)
        return monitor


def _validate_reference(
    table: Table, columns: Any, metadata: SampleMetadata, seed: int
) -> MonitoredReference:
    """Select the tested columns and, if there are weights, an unweighted sample of the rows."""
    samples = admit(table, table, columns, metadata)
    covariate_names = _find_covariates(table, samples.schema, parse_names(metadata.condition_on))
    mask, rows = sample_reference_mask(samples, seed), samples.raw_rows[0]
    groups = read_group_names(table, metadata.reference_groups, "reference_groups")
    declared = {table.names[column] for column in table.declared_categorical} | {*covariate_names}
    return MonitoredReference(
        replace(rows, values=rows.values[mask]),
        replace(samples.schema, encodings=[]),
        [name for name in samples.schema.names if columns is not None or name in declared],
        [note for note in samples.notes if note not in describe_encodings(samples.schema)],
        None if groups is None else groups[mask],
        covariate_names,
    )


def _find_covariates(table: Table, schema: ColumnSchema, names: list[str]) -> list[str]:
    """Return the names as the table spells them. A monitor stores only its tested columns."""
    names = [table.names[find_column(table, name)] for name in names]
    if untested := [name for name in names if name not in schema.names]:
        raise InputError(
            f"condition_on names {untested[0]!r}, which is not a tested column of {table.source}. "
            "Add it to columns, or remove it from exclude_columns."
        )
    return names
