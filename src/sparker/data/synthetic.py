"""The paper's 1D and 2D benchmarks, and the built-in example."""

from typing import ClassVar

import numpy as np
from scipy.stats import norm

from sparker.data.benchmark import Benchmark


class Exponential(Benchmark):
    """A background of Exp(1), with a narrow Gaussian bump or a broad excess in the tail."""

    features = ("x",)
    shares: ClassVar = {"bulk": 4.5e-2, "tail": 5e-3, "extreme": 2.5e-3, "excess": 4.5e-2}
    bumps: ClassVar = {"bulk": 1.6, "tail": 6.4, "extreme": 9.0}
    """The mean of each Gaussian signal."""

    def draw_background(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return rng.exponential(size=(size, 1))

    def draw_signal(self, rng: np.random.Generator, size: int) -> np.ndarray:
        if self.anomaly == "excess":
            return rng.gamma(3, size=(size, 1))
        return rng.normal(self.bumps[self.anomaly], 0.16, (size, 1))


class Mixture(Benchmark):
    """Four Gaussians of width 2 at (±6, ±6), with a bump or with one distorted component.

    A distortion scales the width in x of the component at (6, 6). Its signal rows are those that
    are drawn with the scaled width.
    """

    features = ("x", "y")
    shares: ClassVar = {"bulk": 1e-2, "ood": 1e-3, "smearing": 0.25, "squeezing": 0.25}
    bumps: ClassVar = {"bulk": -6.0, "ood": 0.0}
    """The mean of each Gaussian signal, in both coordinates."""
    width_factors: ClassVar = {"smearing": 2.2 / 2, "squeezing": 1.8 / 2}
    distortions = tuple(width_factors)

    def draw_background(self, rng: np.random.Generator, size: int) -> np.ndarray:
        means = rng.choice([-6.0, 6.0], (size, 2))
        return rng.normal(means, 2)

    def draw_signal(self, rng: np.random.Generator, size: int) -> np.ndarray:
        if self.anomaly in self.bumps:
            return rng.normal(self.bumps[self.anomaly], 1, (size, 2))
        rows, _ = self._draw_distorted_rows(rng, size, distorted_fraction=1)
        return rows

    def inject(
        self, rng: np.random.Generator, background_rows: np.ndarray, signal_count: int | None
    ) -> tuple[np.ndarray, np.ndarray]:
        if signal_count is not None or self.anomaly in self.bumps:
            return super().inject(rng, background_rows, signal_count)
        distorted_fraction = 4 * self.expected_signal_count / self.background
        return self._draw_distorted_rows(rng, len(background_rows), distorted_fraction)

    def compute_log_ratio(self, rows: np.ndarray) -> np.ndarray:
        """Return the true log ratio of the inspected density to the reference density."""
        means = [(x, y) for x in (-6, 6) for y in (-6, 6)]
        background_density = sum(norm.pdf(rows, mean, 2).prod(1) for mean in means) / 4
        if self.anomaly in self.bumps:
            excess_density = norm.pdf(rows, self.bumps[self.anomaly], 1).prod(1)
        else:
            widths = 2 * self.width_factors[self.anomaly], 2
            excess_density = norm.pdf(rows, 6, widths).prod(1) - norm.pdf(rows, 6, 2).prod(1)
        signal_ratio = self.expected_signal_count / self.background
        return np.log1p(np.maximum(signal_ratio * excess_density / background_density, -0.999))

    def _draw_distorted_rows(
        self, rng: np.random.Generator, size: int, distorted_fraction: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw rows with `distorted_fraction` of the component at (6, 6) distorted, and a mask."""
        means = rng.choice([-6.0, 6.0], (size, 2))
        is_distorted = (means > 0).all(1) & (rng.random(size) < distorted_fraction)
        widths = np.where(is_distorted[:, None], [2 * self.width_factors[self.anomaly], 2], 2)
        return rng.normal(means, widths), is_distorted


class Example(Benchmark):
    """Simulated readings of a pump. The signal, a stuck sensor, produces no outliers."""

    features = ("temperature", "pressure", "flow")
    shares: ClassVar = {"stuck_sensor": 0.02}

    def __init__(self, columns: list[str] | None = None) -> None:
        super().__init__(10_000, 2_000, "stuck_sensor", columns=columns)

    def draw_background(self, rng: np.random.Generator, size: int) -> np.ndarray:
        load = rng.normal(size=(size, 1))
        return rng.normal([60, 3, 120] + load * [3, 0.2, 8], [4, 0.3, 12])

    def draw_signal(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return rng.normal([63, 2.8, 125], [0.5, 0.04, 1.5], (size, 3))
