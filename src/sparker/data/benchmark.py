"""The base class of simulations with a known signal, which draw new samples for each seed."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np

from sparker.calibration.pooling import RowSampler
from sparker.core.config import validate_choice, validate_integer, validate_positive
from sparker.core.seeds import Stream, create_generator
from sparker.data.gate import admit
from sparker.data.module import SamplesModule
from sparker.data.sample_pair import MIN_ROWS, SamplePair
from sparker.data.tabular.table import MAX_ROWS, Table


class Benchmark(SamplesModule):
    """A reference of fixed size, and Poisson-distributed counts of background and signal rows.

    Args:
        reference: The number of reference rows.
        background: The expected number of background rows in the inspected sample.
        anomaly: The type of signal, a key of `shares`.
        signal: The expected number of signal rows; None is ``shares[anomaly] * background``.
        fresh_toys: Draw toys from the background, as the paper does, instead of permuting labels.
        columns: The columns to test; None is `features`.
    """

    repeatable = True
    features: tuple[str, ...]
    hidden: ClassVar[tuple[str, ...]] = ()
    """Additional columns, which are not tested by default."""
    shares: ClassVar[Mapping[str, float]]
    """The default ratio of signal rows to background rows, for each value of `anomaly`."""
    distortions: ClassVar[tuple[str, ...]] = ()
    """The values of `anomaly` whose signal rows replace background rows."""

    def __init__(
        self,
        reference: int,
        background: int,
        anomaly: str,
        signal: float | None = None,
        fresh_toys: bool = False,
        columns: list[str] | None = None,
    ) -> None:
        super().__init__()
        self.reference = reference
        self.background = background
        self.anomaly = anomaly
        self.signal = signal
        self.fresh_toys = fresh_toys
        self.columns = columns

    def setup(self, stage: str) -> None:
        validate_integer("data.reference", self.reference, MIN_ROWS, MAX_ROWS)
        validate_integer("data.background", self.background, MIN_ROWS, MAX_ROWS)
        validate_choice("data.anomaly", self.anomaly, self.shares)
        validate_choice("data.fresh_toys", self.fresh_toys, (True, False))
        if self.signal is not None:
            validate_positive("data.signal", self.signal, below=MAX_ROWS, zero=True)

    @property
    def expected_signal_count(self) -> float:
        """The expected number of signal rows."""
        return self.shares[self.anomaly] * self.background if self.signal is None else self.signal

    def draw_background(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Draw `size` background rows, with the columns ``features + hidden``."""
        raise NotImplementedError

    def draw_signal(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """Draw `size` signal rows, with the same columns."""
        raise NotImplementedError

    def inject(
        self, rng: np.random.Generator, background_rows: np.ndarray, signal_count: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Add `signal_count` signal rows, or a Poisson count if it is None.

        Returns:
            The inspected rows, and the mask of the signal rows among them.
        """
        if signal_count is None:
            signal_count = rng.poisson(self.expected_signal_count)
        if self.anomaly in self.distortions:
            signal_count = min(signal_count, len(background_rows))
            background_rows = background_rows[signal_count:]
        rows = np.concatenate([background_rows, self.draw_signal(rng, signal_count)])
        return rows, np.arange(len(rows)) >= len(background_rows)

    def get_signal_range(self) -> tuple[float, int]:
        return max(1, self.expected_signal_count), self.background

    def draw_with_signal(self, seed: int, signal_count: int) -> SamplePair:
        return self._draw_samples(seed, signal_count)

    def samples(self, seed: int) -> SamplePair:
        return self._draw_samples(seed, None)

    def get_row_sampler(self) -> RowSampler | None:
        if not self.fresh_toys:
            return None
        column_indices = self.samples(0).schema.positions
        return lambda rng, size: self.draw_background(rng, size)[:, column_indices]

    def _draw_samples(self, seed: int, signal_count: int | None) -> SamplePair:
        rng = create_generator(seed, Stream.DATA)
        row_count = self.reference + rng.poisson(self.background)
        reference, inspected = np.split(self.draw_background(rng, row_count), [self.reference])
        is_signal = np.zeros(len(inspected), dtype=bool)
        if signal_count or self.expected_signal_count:
            inspected, is_signal = self.inject(rng, inspected, signal_count)
        row_order = rng.permutation(len(inspected))
        column_names = self.features + self.hidden
        samples = admit(
            Table("reference", reference.T, column_names),
            Table("inspected", inspected[row_order].T, column_names),
            self.columns or self.features,
        )
        truth_columns = {"signal": is_signal[row_order].astype(np.int8)}
        return replace(
            samples,
            untested_columns=samples.untested_columns | truth_columns,
            sources=self._describe_sources(),
            is_random_draw=True,
        )

    def _describe_sources(self) -> dict[str, str]:
        name = type(self).__name__.lower()
        signal_name = self.anomaly if self.expected_signal_count else "no signal"
        return {"reference": f"{name} background", "inspected": f"{name} with {signal_name}"}
