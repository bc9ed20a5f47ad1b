"""Simulated samples with a known signal yield. The background is a standard normal in 3D."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.signal import lfilter

COLUMN_COUNT = 3
SHAPES = {"narrow": (0.5, 0.1), "broad": (0.7, 1.0), "outlying": (6.0, 1.0)}
"""The signal's mean and standard deviation in each column."""
SCALE_UNCERTAINTY, TOTAL_UNCERTAINTY = 0.05, 0.05
GROUP_SIZE, GROUP_CORRELATION = 4, 0.8
PROPOSAL_WIDTH, NEGATIVE_SHARE = 1.3, 0.15
SERIAL_CORRELATION = 0.8


@dataclass(frozen=True)
class Case:
    """The inspected sample has Poisson numbers of background and signal rows."""

    shape: str
    signal_yield: float
    reference_count: int = 5000
    background_count: int = 1000
    example_count: int = 500
    complication: str = ""
    """weights, inspected weights, groups, serial or systematics."""
    shift: float | None = None
    """The true systematic shifts in standard deviations. None draws each from a unit normal."""

    def draw_arguments(self, rng: np.random.Generator, signal_yield: float) -> dict[str, Any]:
        """Return the arguments of `estimate_upper_limit`."""
        draw = {
            "": self._draw_plain,
            "weights": self._draw_weighted,
            "inspected weights": self._draw_inspected_weights,
            "groups": self._draw_grouped,
            "serial": self._draw_serial,
            "systematics": self._draw_shifted,
        }[self.complication]
        return draw(rng, signal_yield)

    def _convert_to_signal(self, normal_rows: np.ndarray) -> np.ndarray:
        mean, width = SHAPES[self.shape]
        return mean + width * normal_rows

    def _draw_plain(
        self, rng: np.random.Generator, signal_yield: float, total_factor: float = 1
    ) -> dict[str, Any]:
        background = _draw_normal(rng, rng.poisson(total_factor * self.background_count))
        signal = self._convert_to_signal(_draw_normal(rng, rng.poisson(signal_yield)))
        return {
            "reference": _draw_normal(rng, self.reference_count),
            "inspected": rng.permutation(np.vstack([background, signal])),
            "signal": self._convert_to_signal(_draw_normal(rng, self.example_count)),
        }

    def _draw_weighted(self, rng: np.random.Generator, signal_yield: float) -> dict[str, Any]:
        reference, reference_weights = _draw_importance_sample(rng, self.reference_count)
        examples, signal_weights = _draw_importance_sample(rng, self.example_count)
        return self._draw_plain(rng, signal_yield) | {
            "reference": reference,
            "reference_weights": reference_weights,
            "signal": self._convert_to_signal(examples),
            "signal_weights": signal_weights,
        }

    def _draw_inspected_weights(
        self, rng: np.random.Generator, signal_yield: float
    ) -> dict[str, Any]:
        arguments = self._draw_plain(rng, signal_yield)
        return arguments | {"inspected_weights": rng.lognormal(0, 0.7, len(arguments["inspected"]))}

    def _draw_grouped(self, rng: np.random.Generator, signal_yield: float) -> dict[str, Any]:
        def draw_groups(group_count: int) -> np.ndarray:
            centres = np.repeat(_draw_normal(rng, group_count), GROUP_SIZE, axis=0)
            noise = _draw_normal(rng, len(centres))
            return GROUP_CORRELATION**0.5 * centres + (1 - GROUP_CORRELATION) ** 0.5 * noise

        background = draw_groups(rng.poisson(self.background_count / GROUP_SIZE))
        signal = self._convert_to_signal(draw_groups(rng.poisson(signal_yield / GROUP_SIZE)))
        samples = {
            "reference": draw_groups(self.reference_count // GROUP_SIZE),
            "inspected": np.vstack([background, signal]),
            "signal": self._convert_to_signal(draw_groups(self.example_count // GROUP_SIZE)),
        }
        return samples | {
            f"{role}_groups": index + 3 * (np.arange(len(rows)) // GROUP_SIZE)
            for index, (role, rows) in enumerate(samples.items())
        }

    def _draw_serial(self, rng: np.random.Generator, signal_yield: float) -> dict[str, Any]:
        def draw_series(row_count: int) -> np.ndarray:
            innovations = (1 - SERIAL_CORRELATION**2) ** 0.5 * _draw_normal(rng, 100 + row_count)
            return lfilter([1], [1, -SERIAL_CORRELATION], innovations, axis=0)[100:]

        signal = self._convert_to_signal(_draw_normal(rng, rng.poisson(signal_yield)))
        positions = rng.integers(self.background_count, size=len(signal))
        return self._draw_plain(rng, 0) | {
            "reference": draw_series(self.reference_count),
            "inspected": np.insert(draw_series(self.background_count), positions, signal, axis=0),
        }

    def _draw_shifted(self, rng: np.random.Generator, signal_yield: float) -> dict[str, Any]:
        """A scale multiplies the background and the signal, and the total is uncertain."""
        scale_shift, total_shift = rng.normal(size=2) if self.shift is None else [self.shift] * 2
        arguments = self._draw_plain(rng, signal_yield, 1 + TOTAL_UNCERTAINTY * total_shift)

        def build_variations(rows: np.ndarray) -> dict[str, Any]:
            return {"scale": (rows * (1 + SCALE_UNCERTAINTY), rows * (1 - SCALE_UNCERTAINTY))}

        return arguments | {
            "inspected": arguments["inspected"] * (1 + SCALE_UNCERTAINTY * scale_shift),
            "variations": build_variations(arguments["reference"]),
            "signal_variations": build_variations(arguments["signal"]),
            "expected": self.background_count,
            "expected_uncertainty": TOTAL_UNCERTAINTY * self.background_count,
        }


def _draw_normal(rng: np.random.Generator, row_count: int) -> np.ndarray:
    return rng.normal(size=(row_count, COLUMN_COUNT))


def _draw_importance_sample(
    rng: np.random.Generator, row_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return too wide a normal, with weights that correct it, scatter, and may be negative."""
    rows = PROPOSAL_WIDTH * _draw_normal(rng, row_count)
    density_ratios = np.exp(-(rows**2).sum(1) * (1 - PROPOSAL_WIDTH**-2) / 2)
    signs = np.where(rng.random(row_count) < NEGATIVE_SHARE, -1, 1)
    return rows, density_ratios * rng.lognormal(0, 0.7, row_count) * signs


FEW_ROWS = {"reference_count": 300, "background_count": 60, "example_count": 40}
MANY_ROWS = {"reference_count": 20_000, "background_count": 10_000, "example_count": 2000}
CASES = {
    "narrow": Case("narrow", 15),
    "broad": Case("broad", 100),
    "outlying": Case("outlying", 4.5),
    "narrow, few rows": Case("narrow", 10, **FEW_ROWS),
    "broad, few rows": Case("broad", 40, **FEW_ROWS),
    "broad, many rows": Case("broad", 300, **MANY_ROWS),
    "narrow, weights": Case("narrow", 25, complication="weights"),
    "broad, weights": Case("broad", 150, complication="weights"),
    "broad, inspected weights": Case("broad", 120, complication="inspected weights"),
    "broad, groups": Case("broad", 200, complication="groups"),
    "broad, serial": Case("broad", 200, complication="serial"),
    "broad, random shifts": Case("broad", 120, complication="systematics"),
    "broad, shifts of -1": Case("broad", 120, complication="systematics", shift=-1),
}
