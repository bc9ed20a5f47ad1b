"""Simulated samples of any dimension, with one of several types of signal.

Every row starts as a standard normal latent vector. A signal is defined in the latent space, and
passes through the same map to columns as the background.
"""

from typing import Any, ClassVar

import numpy as np
from scipy import special, stats

from sparker.core.config import validate_choice, validate_integer, validate_positive
from sparker.data.benchmark import Benchmark
from sparker.data.tabular.table import MAX_COLUMNS

BACKGROUND_TYPES = ("independent", "correlated", "skewed", "mixed", "embedding")
EMBEDDING_LATENT_COUNT = 48
EMBEDDING_CLASS_COUNT = 10
CLUSTER_COUNT = 5
MANIFOLD_WIDTH = 0.03
"""The standard deviation of the signal perpendicular to a shell or a line."""


class LatentSignals(Benchmark):
    """The signal's location and the map to columns depend on `structure`, not on the seed.

    Args:
        dimensions: The number of columns.
        ordinary: The map from latent vectors to columns, one of `BACKGROUND_TYPES`.
        size: By `anomaly`: the width of a cluster (``clump``, ``clumps``), the radius of a
            ``shell``, the half-length of a ``line``, the probability mass of a ``hole``, the
            length of a ``shift``, or the scale factor of outliers (``strays``) and a ``stretch``.
        active: The number of latent dimensions that the signal changes; None is all.
        structure: The seed of the signal's location and of the map to columns.
    """

    shares: ClassVar = {
        **dict.fromkeys(("clump", "clumps", "shell", "line"), 0.05),
        **dict.fromkeys(("strays", "unrelated"), 0.02),
        **dict.fromkeys(("hole", "shift", "stretch"), 0.4),
    }
    distortions = ("hole", "shift", "stretch")

    def __init__(
        self,
        dimensions: int,
        ordinary: str,
        size: float,
        active: int | None = None,
        structure: int = 0,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.dimensions = dimensions
        self.ordinary = ordinary
        self.size = size
        self.active = active
        self.structure = structure

    def setup(self, stage: str) -> None:
        super().setup(stage)
        validate_integer("data.dimensions", self.dimensions, 1, MAX_COLUMNS)
        validate_choice("data.ordinary", self.ordinary, BACKGROUND_TYPES)
        size_limit = 1 if self.anomaly in ("clump", "clumps", "hole") else np.inf
        validate_positive("data.size", self.size, below=size_limit)
        validate_integer("data.structure", self.structure, 0)
        is_embedding = self.ordinary == "embedding"
        self.latent_count = EMBEDDING_LATENT_COUNT if is_embedding else self.dimensions
        if self.active is not None:
            validate_integer("data.active", self.active, 1, self.latent_count)
        self.features = tuple(f"x{index}" for index in range(self.dimensions))

        rng = np.random.default_rng([self.structure, self.dimensions])
        centres = rng.normal(size=(CLUSTER_COUNT, self.active or self.latent_count))
        self.centres = centres / np.sqrt(np.mean(centres**2, axis=1, keepdims=True))
        self.class_means = rng.normal(size=(EMBEDDING_CLASS_COUNT, self.latent_count))
        self.mixing_matrix = _draw_mixing_matrix(rng, self.latent_count, self.dimensions)

    def draw_background(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self._map_to_columns(rng, rng.normal(size=(size, self.latent_count)))

    def draw_signal(self, rng: np.random.Generator, size: int) -> np.ndarray:
        if self.anomaly == "unrelated":  # the background's marginals, with independent columns
            rows = self.draw_background(rng, max(size, 256))
            return rng.permuted(rows, axis=0)[:size]
        latents = rng.normal(size=(size, self.latent_count))
        latents[:, : self.active] = self._apply_anomaly(rng, latents[:, : self.active])
        return self._map_to_columns(rng, latents)

    def _apply_anomaly(self, rng: np.random.Generator, latents: np.ndarray) -> np.ndarray:
        """Transform standard normal vectors in the active dimensions into signal vectors."""
        row_count, active_count = latents.shape
        size, centre = self.size, self.centres[0]
        match self.anomaly:
            case "clump" | "clumps":  # the expected squared norm equals the background's
                cluster_count = CLUSTER_COUNT if self.anomaly == "clumps" else 1
                cluster_indices = rng.integers(cluster_count, size=row_count)
                return np.sqrt(1 - size**2) * self.centres[cluster_indices] + size * latents
            case "shell":
                radii = rng.normal(size, MANIFOLD_WIDTH, (row_count, 1))
                norms = np.linalg.norm(latents, axis=1, keepdims=True)
                return centre / 2 + radii * latents / norms
            case "line":
                positions = rng.uniform(-size, size, (row_count, 1))
                offsets = positions * self.centres[1] / np.sqrt(active_count)
                return centre / 2 + offsets + MANIFOLD_WIDTH * latents
            case "hole":  # rejection sampling outside a ball
                squared_radius = stats.ncx2.ppf(size, active_count, active_count / 4)
                while (is_inside := ((latents - centre / 2) ** 2).sum(1) < squared_radius).any():
                    latents[is_inside] = rng.normal(size=(is_inside.sum(), active_count))
                return latents
            case "shift":
                return latents + size * centre / np.sqrt(active_count)
            case _:  # strays, stretch
                return latents * size

    def _map_to_columns(self, rng: np.random.Generator, latents: np.ndarray) -> np.ndarray:
        match self.ordinary:
            case "correlated":
                return latents @ self.mixing_matrix
            case "skewed":
                return np.exp(latents @ self.mixing_matrix)
            case "mixed":
                return _map_to_mixed_types(latents)
            case "embedding":  # class means, a few dominant directions, noise and a ReLU
                class_indices = latents[:, -EMBEDDING_CLASS_COUNT:].argmax(1)
                activations = (latents + self.class_means[class_indices]) @ self.mixing_matrix
                noise = rng.standard_normal((len(latents), self.dimensions), np.float32)
                return np.maximum(0, activations.astype(np.float32) + noise / 2)
            case _:  # independent
                return latents


def _draw_mixing_matrix(
    rng: np.random.Generator, latent_count: int, column_count: int
) -> np.ndarray:
    """Return a map to columns of unit variance, in which latent k has a variance ∝ 1 / k."""
    orthonormal, _ = np.linalg.qr(rng.normal(size=(column_count, latent_count)), "reduced")
    axes = orthonormal.T
    if len(axes) < latent_count:
        axes = rng.normal(size=(latent_count, column_count))
    matrix = axes / np.sqrt(np.arange(1, latent_count + 1))[:, None]
    return matrix / np.linalg.norm(matrix, axis=0)


def _map_to_mixed_types(latents: np.ndarray) -> np.ndarray:
    """Map consecutive columns to six marginal distributions in rotation."""
    uniform = special.ndtr(latents)
    marginals = [
        latents,  # a measurement
        np.exp(1.5 * latents).round(2),  # an amount
        np.floor(-3 * np.log1p(-uniform)),  # a count
        uniform > 0.8,  # a flag
        np.floor(5 * uniform),  # an ordinal grade
        np.round(100 * uniform),  # a percentage
    ]
    return np.choose(np.arange(latents.shape[1]) % len(marginals), marginals)
