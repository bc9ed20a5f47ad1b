"""The fitted log-density ratio, as a function of rows in the input's units."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sparker.core.progress import iterate_slices
from sparker.core.torch_state import use_default_torch_state
from sparker.models.components import RowScores
from sparker.models.ensemble.ensemble import Ensemble, apply_competition_
from sparker.models.ensemble.extreme_values import find_value_limits, raise_extreme_scores
from sparker.models.ensemble.history import AnnealHistory
from sparker.models.ops.chunking import BLOCK_ENTRIES
from sparker.models.ops.distance import compute_squared_distances
from sparker.models.ops.transforms import FeatureTransform


@dataclass(frozen=True)
class EnsembleScorer:
    """One ensemble, in float64 so that a row's score does not depend on its batch."""

    transform: FeatureTransform
    ensemble: Ensemble
    component_M: Tensor
    """The component index of each kernel."""
    log_ratios: Tensor
    """Each component's log-likelihood ratio, minus the look-elsewhere penalty."""
    losses: Tensor
    """The training loss curve."""
    value_limits: np.ndarray | None = None
    """Rows beyond these limits get the highest scores; see `find_value_limits`."""
    history: AnnealHistory | None = None
    """Only after an anneal. A result saves it among its diagnostics."""
    outlier_background: dict[int, Tensor] = field(default_factory=dict)
    """For each component of outliers, the points of the reference rows that are as isolated."""

    def __post_init__(self) -> None:
        self.ensemble.double()

    @use_default_torch_state()
    def __call__(self, rows: np.ndarray) -> RowScores:
        """Return each row's score, and the component and value of its dominant kernel."""
        amplitudes = self.ensemble.amplitudes[0]
        entry_count = BLOCK_ENTRIES // 8 if amplitudes.is_cpu else 16 * BLOCK_ENTRIES
        chunk_size = entry_count // (rows.shape[1] + len(amplitudes))
        chunks = iterate_slices(len(rows), chunk_size, "scores")
        outputs = [self._score_chunk(rows[chunk]) for chunk in chunks]
        scores, components, heights = (
            torch.cat(values).numpy(force=True) for values in zip(*outputs, strict=True)
        )
        if self.value_limits is not None:
            scores = raise_extreme_scores(scores, rows, self.value_limits)
        return RowScores(scores, components, heights)

    def _score_chunk(self, rows: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        kernels_1MN = self.ensemble.evaluate_kernels(self.transform(rows, torch.float64))
        basis_MN = apply_competition_(kernels_1MN.clone(), self.ensemble.softmax)[0]
        terms_MN = basis_MN * self.ensemble.amplitudes[0, :, None]
        dominant_N = terms_MN.abs().max(0).indices
        heights_N = kernels_1MN[0].gather(0, dominant_N[None])[0]
        return terms_MN.sum(0).sigmoid(), self.component_M[dominant_N], heights_N

    @use_default_torch_state()
    def add_value_limits(self, reference: np.ndarray, inspected: np.ndarray) -> Self:
        """Return a scorer that gives extreme inspected values the highest scores."""
        return replace(self, value_limits=find_value_limits(reference, inspected))

    def score_pool(self, rows: np.ndarray, labels: np.ndarray) -> RowScores:
        """Score the fitted rows, and add to each set of outliers its reference rows."""
        row_scores = self(rows)
        for index, background_BD in self.outlier_background.items():
            points_ND = self.transform(rows, torch.float32)
            chunks = background_BD.float().split(max(1, BLOCK_ENTRIES // len(rows)))
            nearest = [compute_squared_distances(chunk, points_ND).argmin(1) for chunk in chunks]
            indices = torch.cat(nearest).numpy(force=True)
            indices = indices[~labels[indices]]
            row_scores.component[indices], row_scores.height[indices] = index, 1
        return row_scores

    def evaluate_component(self, component_index: int, points_ND: Tensor) -> np.ndarray:
        """Return the largest of a component's kernels at each transformed row."""
        is_used_M = self.component_M == component_index
        chunk_size = BLOCK_ENTRIES // 8 // (points_ND.shape[1] + len(is_used_M))
        values = [
            self.ensemble.evaluate_kernels(chunk.double())[0, is_used_M].amax(0)
            for chunk in points_ND.split(max(1, chunk_size))
        ]
        return torch.cat(values).numpy(force=True)

    def compute_component_terms(self, rows: np.ndarray) -> np.ndarray:
        """Return each component's contribution to f, shape (rows, components)."""
        basis = self.ensemble.evaluate_basis(self.transform(rows, torch.float64))[0]
        terms = basis.new_zeros(len(self.log_ratios), len(rows))
        terms.index_add_(0, self.component_M, basis * self.ensemble.amplitudes[0, :, None])
        return terms.T.numpy(force=True)
