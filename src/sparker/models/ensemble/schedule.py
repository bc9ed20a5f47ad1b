"""The kernel width at each step of the anneal."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from sparker.core.config import AnnealingConfig
from sparker.models.ops.distance import compute_squared_distances, solve_widths

MEAN_KERNEL_VALUES_1D = (0.99, 0.2)
"""In 1D, the first and last widths give these mean kernel values between pairs of rows. A centre
reaches a tail only from a very wide start, since it must pass the others."""
LAST_MEAN_KERNEL_VALUE, WIDTH_RATIO = 0.025, 4.0
"""In more dimensions a signal fills a smaller share of the space. The first width is a multiple of
the last, because steps at larger widths find nothing there."""
DEFAULT_SCAN_FACTORS = (1.2, 0.9)
SUBSAMPLE_ROW_COUNT = 512


@dataclass(frozen=True)
class WidthSchedule:
    """A linear schedule. t is recorded each time the remaining steps halve, and at the last step.

    >>> schedule = WidthSchedule.from_widths(9.0, 1.0, steps=9, records=3)
    >>> [schedule.get_width(step) for step in schedule.recorded_steps]
    [5.0, 3.0, 1.0]
    """

    start: Any
    end: Any
    """`start` and `end` are floats, or tensors with one width per toy or per kernel."""
    steps: int
    recorded_steps: tuple[int, ...]

    @classmethod
    def from_widths(cls, start: Any, end: Any, steps: int, records: int) -> Self:
        """Return a schedule from `start` to `end` that records t `records` times."""
        fractions = [*(1 - 0.5**halving_count for halving_count in range(1, records)), 1]
        recorded_steps = tuple(round(fraction * (steps - 1)) for fraction in fractions)
        return cls(start, end, steps, recorded_steps)

    @classmethod
    def from_config(cls, config: AnnealingConfig, points_ND: Tensor) -> Self:
        """Return the schedule of `config`. Unset widths come from the shuffled `points_ND`."""
        sample = points_ND[:SUBSAMPLE_ROW_COUNT]
        squared = compute_squared_distances(sample[::2], sample[1::2])
        is_1d = points_ND.shape[1] == 1
        targets = sample.new_tensor(MEAN_KERNEL_VALUES_1D if is_1d else [LAST_MEAN_KERNEL_VALUE])
        widths = solve_widths(squared, Tensor.mean, targets).tolist()
        end = config.width_end or widths[-1]
        start = config.width_start or (widths[0] if is_1d else WIDTH_RATIO * widths[-1])
        return cls.from_widths(start, end, config.steps, config.records)

    @classmethod
    def from_scan(cls, config: AnnealingConfig, widths_TM: Tensor) -> Self:
        """Return the schedule of `model.init=scan`, in multiples of each kernel's scanned width."""
        start = config.width_start or DEFAULT_SCAN_FACTORS[0]
        end = config.width_end or DEFAULT_SCAN_FACTORS[1]
        return cls.from_widths(start * widths_TM, end * widths_TM, config.steps, config.records)

    @property
    def min_width(self) -> float:
        """The smallest σ of a schedule that all toys share."""
        return min(self.start, self.end)

    def get_width(self, step: int) -> Any:
        """Return σ at `step`."""
        remaining_fraction = (self.steps - 1 - step) / max(1, self.steps - 1)
        return self.end + (self.start - self.end) * remaining_fraction
