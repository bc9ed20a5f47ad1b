"""Rows as standardised values, quantile levels and indicators.

Array shapes in names: J numeric columns, L indicators, Q quantiles.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sparker.core.table_layout import TableLayout
from sparker.models.ops.chunking import get_elementwise_chunk_size, map_chunks
from sparker.models.ops.selection import sort_ascending

QUANTILE_COUNT = 128
MAX_STANDARD_VALUE = 50.0  # standard deviations; one wild value must not decide a regression
TRIMMED_SHARE = 0.01  # of the rows at each end, for the standard deviation


class TableValues(NamedTuple):
    """Some rows, column by column. A missing number has the values of the median."""

    standard_JN: Tensor
    levels_JN: Tensor
    """The share of the fitted rows with a smaller value. Tied values share the middle."""
    normal_scores_JN: Tensor
    """Φ⁻¹ of the levels."""
    is_present_JN: Tensor
    indicators_LN: Tensor

    @property
    def row_count(self) -> int:
        """The number of rows."""
        return self.standard_JN.shape[1]

    def select_rows(self, rows: slice) -> "TableValues":
        """Return some of the rows."""
        return TableValues(*(field[:, rows] for field in self))


@dataclass(frozen=True)
class TableTransform:
    """The level of a value is interpolated between quantiles that are dense in both tails."""

    layout: TableLayout
    centre_J1: Tensor
    spread_J1: Tensor
    quantiles_JQ: Tensor
    """Standardised."""
    levels_JQ: Tensor

    @classmethod
    def fit_rows(cls, rows: np.ndarray, layout: TableLayout, device: torch.device) -> Self:
        """Fit the transform on a sample of rows."""
        sorted_JN = sort_ascending(_read_columns(rows, layout.numeric_J, device).double())
        row_count = len(rows)
        centre_J1 = sorted_JN[:, row_count // 2, None]
        halved_JN = sorted_JN / 2 - centre_J1 / 2  # a difference may overflow
        trimmed_count = int(TRIMMED_SHARE * row_count) + 1
        low_J1, high_J1 = halved_JN[:, [trimmed_count, -1 - trimmed_count]].split(1, dim=1)
        spread_J1 = _compute_deviation(halved_JN.clamp(low_J1, high_J1))
        spread_J1 = spread_J1.where(spread_J1 > 0, _compute_deviation(halved_JN))
        spread_J1 = 2 * spread_J1.where(spread_J1 > 0, 1)

        standard_JN = _standardise_values(sorted_JN, centre_J1, spread_J1)
        positions = (1 - np.cos(np.linspace(0, np.pi, QUANTILE_COUNT))) / 2 * (row_count - 1)
        quantiles_JQ = standard_JN[:, positions.round().astype(int).tolist()].contiguous()
        ranks_JQ = torch.searchsorted(standard_JN, quantiles_JQ)
        ranks_JQ += torch.searchsorted(standard_JN, quantiles_JQ, right=True)
        return cls(layout, centre_J1, spread_J1, quantiles_JQ, ranks_JQ.float() / (2 * row_count))

    def __call__(self, rows: np.ndarray) -> TableValues:
        layout, device = self.layout, self.centre_J1.device
        chunk_size = get_elementwise_chunk_size(len(layout.numeric_J), device)

        def standardise_chunk(chunk: slice) -> Tensor:
            values_JN = _read_columns(rows[chunk], layout.numeric_J, device)
            return _standardise_values(values_JN, self.centre_J1, self.spread_J1).T

        standard_JN = map_chunks(standardise_chunk, len(rows), chunk_size).T.contiguous()

        def interpolate_chunk(chunk: slice) -> Tensor:
            return self._interpolate_levels(standard_JN[:, chunk].contiguous()).T

        levels_JN = map_chunks(interpolate_chunk, len(rows), chunk_size).T.contiguous()
        flags = np.ascontiguousarray((rows.take(layout.indicators_L, axis=1) != 0).T)
        is_present = np.ones(standard_JN.shape, bool)
        has_missing = layout.missing_J >= 0
        is_present[has_missing] = rows[:, layout.missing_J[has_missing]].T == 0
        masks = (torch.as_tensor(mask, device=device) for mask in (is_present, flags))
        scores_JN = torch.erfinv(2 * levels_JN - 1).mul_(2**0.5)
        return TableValues(standard_JN, levels_JN, scores_JN, *masks)

    def _interpolate_levels(self, standard_JN: Tensor) -> Tensor:
        upper_JN = torch.searchsorted(self.quantiles_JQ, standard_JN).clamp_(1, QUANTILE_COUNT - 1)
        lower_JN = upper_JN - 1
        start_JN = self.quantiles_JQ.gather(1, lower_JN)
        width_JN = (self.quantiles_JQ.gather(1, upper_JN) - start_JN).clamp_(min=1e-30)
        fractions_JN = ((standard_JN - start_JN) / width_JN).clamp_(0, 1)
        lower_levels_JN = self.levels_JQ.gather(1, lower_JN)
        return lower_levels_JN.lerp_(self.levels_JQ.gather(1, upper_JN), fractions_JN)


def _read_columns(rows: np.ndarray, columns: np.ndarray, device: torch.device) -> Tensor:
    return torch.as_tensor(np.ascontiguousarray(rows.take(columns, axis=1).T), device=device)


def _compute_deviation(values_JN: Tensor) -> Tensor:
    unit_J1 = values_JN.abs().amax(1, keepdim=True).clamp(min=1e-300)  # squares may overflow
    scaled_JN = values_JN / unit_J1
    return (scaled_JN - scaled_JN.mean(1, keepdim=True)).square().mean(1, True).sqrt() * unit_J1


def _standardise_values(values_JN: Tensor, centre_J1: Tensor, spread_J1: Tensor) -> Tensor:
    standard_JN = (values_JN.double() - centre_J1) / spread_J1
    return standard_JN.clamp_(-MAX_STANDARD_VALUE, MAX_STANDARD_VALUE).float()
