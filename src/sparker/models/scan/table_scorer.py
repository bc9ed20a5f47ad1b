"""Scores from findings in a table's columns, together with the kernels that they do not explain."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.special import expit, logit

from sparker.core.progress import iterate_slices
from sparker.core.torch_state import use_default_torch_state
from sparker.models.components import RowScores
from sparker.models.ensemble.scorer import EnsembleScorer
from sparker.models.ops.chunking import BLOCK_ENTRIES
from sparker.models.scan.findings import MEMBER_HEIGHT, FeatureFinding, Finding
from sparker.models.scan.table_features import TableBlock, TableModel

MAX_PROBABILITY = 1 - 1e-15


@dataclass(frozen=True)
class TableScorer:
    """f is the sum of each finding's amplitude times its height, and of the ensemble's f.

    The components are the findings, followed by those of the ensemble.
    """

    model: TableModel
    findings: list[Finding]
    amplitudes: np.ndarray
    finding_log_ratios: np.ndarray
    ensemble_scorer: EnsembleScorer
    """The components that a finding explains have amplitude 0 and a log-ratio of -inf."""

    @property
    def log_ratios(self) -> np.ndarray:
        """Each component's log-likelihood ratio, minus the look-elsewhere penalty."""
        return np.append(self.finding_log_ratios, self.ensemble_scorer.log_ratios.tolist())

    @property
    def losses(self) -> torch.Tensor:
        """The ensemble's training loss curve."""
        return self.ensemble_scorer.losses

    @use_default_torch_state()
    def __call__(self, rows: np.ndarray) -> RowScores:
        """Return each row's score. A row in several components belongs to the first."""
        return self._add_findings(rows, self.ensemble_scorer(rows))

    def score_pool(self, rows: np.ndarray, labels: np.ndarray) -> RowScores:
        """Score the fitted rows, as `EnsembleScorer.score_pool` does."""
        return self._add_findings(rows, self.ensemble_scorer.score_pool(rows, labels))

    def _add_findings(self, rows: np.ndarray, kernels: RowScores) -> RowScores:
        heights_MN = self.compute_heights(rows)
        logits = self.amplitudes @ heights_MN + logit(kernels.score.clip(max=MAX_PROBABILITY))
        is_member_MN = heights_MN >= MEMBER_HEIGHT
        is_member_N = is_member_MN.any(0)
        components = kernels.component + len(self.findings)
        components[np.isinf(self.log_ratios[components])] = -1
        components[is_member_N] = is_member_MN.argmax(0)[is_member_N]
        return RowScores(expit(logits), components, np.where(is_member_N, 1, kernels.height))

    def compute_heights(self, rows: np.ndarray) -> np.ndarray:
        """Return the height of each row in each finding, shape (findings, rows)."""
        heights = [
            [finding.compute_heights(block) for finding in self.findings]
            for block in self._iterate_blocks(rows)
        ]
        return np.concatenate(heights, axis=1)

    def compute_feature(self, finding: FeatureFinding, rows: np.ndarray) -> np.ndarray:
        """Return the feature of one finding at each row."""
        blocks = self._iterate_blocks(rows)
        return np.concatenate(
            [block.compute_feature(finding.family, finding.index) for block in blocks]
        )

    def _iterate_blocks(self, rows: np.ndarray) -> Iterator[TableBlock]:
        for chunk in iterate_slices(len(rows), BLOCK_ENTRIES // 4 // rows.shape[1] + 1):
            yield TableBlock(self.model, rows[chunk], torch.float64)

    def add_value_limits(self, reference: np.ndarray, inspected: np.ndarray) -> Self:
        """Return a scorer that gives extreme inspected values the highest scores."""
        limited = self.ensemble_scorer.add_value_limits(reference, inspected)
        return replace(self, ensemble_scorer=limited)
