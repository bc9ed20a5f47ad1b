"""Choose the findings that describe the observed labels, and the kernels that add to them.

Array shapes in names: N rows, M kernels.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from sparker.models.components import CLEAR_LOG_RATIO, find_members
from sparker.models.ensemble.scorer import EnsembleScorer
from sparker.models.scan.features import PooledFeatures
from sparker.models.scan.findings import (
    MEMBER_HEIGHT,
    Candidate,
    FeatureFinding,
    Finding,
    compute_set_log_ratios,
)
from sparker.models.scan.table_scorer import TableScorer

KERNEL_PENALTY = 9.0  # nats; about the look-elsewhere penalty of a fitted kernel
MAX_LOCAL_SHARE = 0.5
"""After a finding with more of the inspected rows, any other difference may only mirror it."""
ALTERNATIVE_MARGIN, MIN_ALTERNATIVE_OVERLAP = 0.7, 0.7
"""An alternative has these shares of the best finding's log-ratio and of its inspected rows."""


class RowSet(NamedTuple):
    """A finding, or a component of the ensemble if `finding` is None."""

    finding: Finding | None
    is_member_N: np.ndarray
    log_prior: float
    min_log_ratio: float = 0.0


class FindingSelection:
    """Takes the most significant set, removes its rows, and repeats."""

    def __init__(
        self, features: PooledFeatures, labels_N: np.ndarray, candidates: list[Candidate]
    ) -> None:
        (self.block,) = features.table_blocks
        self.labels_N, self.distribution = labels_N, features.label_distribution
        self.is_remaining_N = np.ones(len(labels_N), bool)
        self.options = [
            RowSet(finding, finding.compute_heights(self.block) >= MEMBER_HEIGHT, *evidence)
            for finding, *evidence in candidates
        ]

    def is_better_than(self, kernels: EnsembleScorer) -> bool:
        """Return whether some candidate describes the labels better than any of the kernels."""
        components = self._list_components(kernels).values()
        best_kernel = max(map(self._score_set, components), default=-np.inf)
        return max(map(self._score_set, self.options)) >= best_kernel

    def build_scorer(self, kernels: EnsembleScorer, max_count: int) -> TableScorer:
        """Select up to `max_count` findings, remove their rows, and add all kernels to them."""
        options = self.options
        findings: list[Finding] = []
        amplitudes, log_ratios = [], []
        while options and len(findings) < max_count and self._has_both_samples():
            best = max(options, key=self._score_set)
            log_ratio = self._score_set(best)
            if findings and log_ratio < 2 * CLEAR_LOG_RATIO:
                break
            findings.append(self._add_alternatives(best, options))
            amplitudes.append(self._compute_amplitude(best))
            log_ratios.append(log_ratio)
            self._remove_rows(best)
            options = [option for option in options if not self._is_explained(option)]
        arrays = np.array(amplitudes), np.array(log_ratios)
        return TableScorer(self.block.model, findings, *arrays, kernels)

    def _list_components(self, kernels: EnsembleScorer) -> dict[int, RowSet]:
        components = {}
        for index, members in find_members(
            kernels.score_pool(self.block.rows, self.labels_N)
        ).items():
            is_member_N = np.zeros_like(self.is_remaining_N)
            is_member_N[members] = True
            components[index] = RowSet(None, is_member_N, -KERNEL_PENALTY)
        return components

    def _count_rows(self, option: RowSet) -> tuple[int, int, float]:
        """Return the inspected and pooled rows of the set that remain, and the inspected rate."""
        labels = self.labels_N[option.is_member_N & self.is_remaining_N]
        rate = self.distribution.rate
        if self.distribution.has_fixed_total:
            rate = float(self.labels_N[self.is_remaining_N].mean())
        return int(labels.sum()), len(labels), rate

    def _score_set(self, option: RowSet) -> float:
        inspected_count, pooled_count, rate = self._count_rows(option)
        log_ratio = compute_set_log_ratios(np.array(inspected_count), np.array(pooled_count), rate)
        min_log_ratio = option.min_log_ratio if self.is_remaining_N.all() else 0
        return max(float(log_ratio), min_log_ratio) + option.log_prior

    def _compute_amplitude(self, option: RowSet) -> float:
        inspected_count, pooled_count, rate = self._count_rows(option)
        odds = (inspected_count + rate) / (pooled_count - inspected_count + 1 - rate)
        return float(np.log(odds * (1 - rate) / rate))

    def _add_alternatives(self, best: RowSet, options: list[RowSet]) -> Finding:
        """Record the residuals that find the same rows, as an exact relation has several."""
        finding = best.finding
        assert finding is not None
        if not isinstance(finding, FeatureFinding):
            return finding
        threshold = ALTERNATIVE_MARGIN * self._score_set(best)
        is_found_N = best.is_member_N & self.labels_N
        alternatives = [
            option.finding.index
            for option in sorted(options, key=self._score_set, reverse=True)
            if isinstance(option.finding, FeatureFinding)
            and option.finding.family == finding.family
            and self._score_set(option) >= threshold
            and option.is_member_N[is_found_N].mean() >= MIN_ALTERNATIVE_OVERLAP
        ]
        return replace(finding, alternatives=tuple(alternatives))

    def _remove_rows(self, option: RowSet) -> None:
        affects_all_rows = (
            isinstance(option.finding, FeatureFinding) and option.finding.affects_all_rows
        )
        if affects_all_rows or option.is_member_N[self.labels_N].mean() > MAX_LOCAL_SHARE:
            self.is_remaining_N[:] = False
        self.is_remaining_N &= ~option.is_member_N

    def _has_both_samples(self) -> bool:
        labels = self.labels_N[self.is_remaining_N]
        return bool(labels.any() and not labels.all())

    def _is_explained(self, option: RowSet) -> bool:
        """Return whether most of the set's excess or deficit lies in rows that were removed."""
        residuals = self.labels_N[option.is_member_N] - self.distribution.rate
        remaining = residuals @ self.is_remaining_N[option.is_member_N]
        return bool(remaining * residuals.sum() <= residuals.sum() ** 2 / 2)

    def drop_explained_kernels(self, kernels: EnsembleScorer) -> EnsembleScorer:
        """Disable, in place, the kernels that the findings of `build_scorer` explain."""
        is_kept = torch.zeros_like(kernels.log_ratios, dtype=torch.bool)
        for index, component in self._list_components(kernels).items():
            if self._has_both_samples() and not self._is_explained(component):
                log_ratio = min(float(kernels.log_ratios[index]), self._score_set(component))
                is_kept[index] = log_ratio >= CLEAR_LOG_RATIO
        kernels.ensemble.amplitudes.mul_(is_kept[kernels.component_M])
        return replace(kernels, log_ratios=kernels.log_ratios.where(is_kept, -torch.inf))
