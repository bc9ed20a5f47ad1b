"""Smear each column by about as much as the systematic variations move its values.

Templates at -1, 0 and +1 σ cannot predict a peak or an edge that is narrower than the shift between
them. All samples get the same random smearing, so the null hypothesis still holds.
"""

import numpy as np

QUANTILE_LEVELS = (np.arange(128) + 0.5) / 128
MAX_ROW_COUNT = 2**16
REACH = 3.0
"""A displacement is applied to the values within this many times its size."""
WIDTH_FACTOR = 2.0
"""With less, the templates of a thin ridge are too curved for an extrapolation to 2 σ."""
MIN_NEW_VALUE_SHARE = 0.01


class Smearing:
    """Normal noise whose standard deviation depends on the column and on the value."""

    def __init__(self, nominal: np.ndarray, sources: list[list[np.ndarray]]) -> None:
        self.widths: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        sources = [[rows for rows in pair if rows is not nominal] for pair in sources]
        for column in range(nominal.shape[1] if any(sources) else 0):
            values = _sort_column(nominal, column)
            displacements = [
                np.max(
                    [_measure_displacement(values, _sort_column(rows, column)) for rows in pair], 0
                )
                for pair in sources
                if pair
            ]
            if (width := np.linalg.norm(displacements, axis=0)).any():
                self.widths[column] = _select_quantiles(values), WIDTH_FACTOR * width

    def add_noise(self, rows: np.ndarray, seed: int) -> np.ndarray:
        """Return the smeared rows. With one seed, paired rows get the same noise."""
        if not self.widths:
            return rows
        smeared = rows.copy()
        for column, (quantiles, widths) in self.widths.items():
            noise = np.random.default_rng([seed, column]).standard_normal(len(rows))
            smeared[:, column] += noise * np.interp(rows[:, column], quantiles, widths)
        return smeared


def _sort_column(rows: np.ndarray, column: int) -> np.ndarray:
    return np.sort(rows[:: 1 + len(rows) // MAX_ROW_COUNT, column]).astype(np.float64)


def _select_quantiles(sorted_values: np.ndarray) -> np.ndarray:
    return sorted_values[(QUANTILE_LEVELS * len(sorted_values)).astype(int)]


def _measure_displacement(nominal: np.ndarray, varied: np.ndarray) -> np.ndarray:
    """Return the largest shift of a quantile near each nominal quantile. Inputs are sorted."""
    is_known = nominal[np.searchsorted(nominal, varied).clip(max=len(nominal) - 1)] == varied
    quantiles = _select_quantiles(nominal)
    if 1 - is_known.mean() < MIN_NEW_VALUE_SHARE:  # discrete values changed their rates
        return np.zeros_like(quantiles)
    shifts = np.abs(_select_quantiles(varied) - quantiles)
    is_near = np.abs(quantiles[:, None] - quantiles) <= REACH * shifts
    return (is_near * shifts).max(1)
