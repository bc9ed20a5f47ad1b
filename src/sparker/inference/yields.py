"""The signal yield and the local significance of each component, and the effect size.

Array shapes in names: N pooled rows, D dimensions.
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from sparker.calibration.pooling import PooledSample
from sparker.inference.described_samples import DescribedSamples
from sparker.models.components import (
    Component,
    ComponentSummary,
    EffectSize,
    RowScorer,
    compute_weighted_moments,
)
from sparker.models.ensemble.scorer import EnsembleScorer
from sparker.models.scan.findings import FeatureFinding
from sparker.models.scan.table_scorer import TableScorer
from sparker.models.signal_fit import OnOffSample, SignalEstimate, count_signal, fit_signal

EFFECT_SIZE_Z = 1.96  # a 95% interval
MIN_SIGNAL_PROBABILITY = 1e-3
MAX_ROW_LEVERAGE = 0.5
"""The largest share of one row in the weighted mean that locates a cluster."""


def estimate_yields(
    samples: DescribedSamples, scorer: RowScorer, summary: ComponentSummary
) -> tuple[ComponentSummary, EffectSize | None]:
    """Add the yields to the components. The effect size is None if there are no components."""
    estimator = YieldEstimator(samples, scorer, summary)
    estimates = list(map(estimator.estimate_yield, range(len(summary.components))))
    components = [component for component, _ in estimates]
    selected = [estimates[index] for index in estimator.signal_indices]
    effect_size = _compute_effect_size(selected, samples.pool)
    return summary._replace(components=components), effect_size


def _compute_effect_size(
    estimates: list[tuple[Component, float]], pool: PooledSample
) -> EffectSize | None:
    """Take the larger of the excesses and the deficits, as rows may have moved between them."""
    expected_count = pool.label_distribution.reference_weight * (~pool.labels).sum()
    row_counts = {"excess": pool.labels.sum(), "deficit": expected_count}
    totals: dict[str, np.ndarray] = {}
    for component, variance in estimates:
        row_count = row_counts[component.kind]
        terms = np.array([abs(component.signal_yield or 0) / row_count, variance / row_count**2])
        totals[component.kind] = totals.get(component.kind, 0) + terms
    if not totals:
        return None
    share, variance = max(totals.values(), key=lambda total: total[0])
    offsets = EFFECT_SIZE_Z * math.sqrt(variance) * np.array([0, -1, 1])
    return EffectSize(*(share + offsets).clip(0, 1).tolist())


class YieldEstimator:
    """Fits the first component and the clear ones, and counts the rows of the others."""

    def __init__(
        self, samples: DescribedSamples, scorer: RowScorer, summary: ComponentSummary
    ) -> None:
        self.samples, self.pool, self.summary = samples, samples.pool, summary
        self.table_scorer = scorer if isinstance(scorer, TableScorer) else None
        self.kernel_scorer = self.table_scorer.ensemble_scorer if self.table_scorer else scorer
        self.membership_N = np.concatenate(summary.membership)[self.pool.order]
        self.signal_indices = [
            index for index, entry in enumerate(summary.components) if index == 0 or entry.clear
        ]

    def estimate_yield(self, index: int) -> tuple[Component, float]:
        """Return the component with its yield and local significance, and the yield's variance."""
        component, is_member_N = self.summary.components[index], self.membership_N == index
        sample = self._build_sample(component)
        local_z = None if self.samples.has_variations else sample.compute_local_z(is_member_N)
        estimate = self._estimate_signal(index, sample)
        row_count, variance = estimate.row_count, estimate.variance
        if component.kind == "deficit":  # convert reference rows to missing inspected rows
            variance = (variance + abs(row_count)) / estimate.background_ratio**2
            row_count /= -estimate.background_ratio
        error = math.sqrt(variance)
        component = replace(
            component,
            signal_yield=row_count,
            yield_interval=(row_count - error, row_count + error),
            local_z=local_z,
        )
        if estimate.probabilities_N is not None:
            component = self._relocate_component(component, sample, estimate.probabilities_N)
        return component, variance

    def _build_sample(self, component: Component) -> OnOffSample:
        """The inspected sample is the on sample of an excess, and the off sample of a deficit."""
        pool, is_excess = self.pool, component.kind == "excess"
        weights_N = np.ones(len(pool.rows)) if pool.weights is None else pool.weights
        is_on_N, distribution = pool.labels == is_excess, pool.label_distribution
        ratio = distribution.reference_weight ** (1 if is_excess else -1)
        return OnOffSample(
            weights_N * is_on_N,
            weights_N * ~is_on_N,
            None if distribution.has_fixed_total else ratio,
            self.samples.groups_N,
        )

    def _estimate_signal(self, index: int, sample: OnOffSample) -> SignalEstimate:
        is_member_N = self.membership_N == index
        other_indices = [other for other in self.signal_indices if other != index]
        remainder = sample.exclude_rows(np.isin(self.membership_N, other_indices))
        if min(remainder.on_N.sum(), remainder.off_N.sum()) >= 1:
            sample = remainder
        estimate = self._fit_component(index, sample) if index in self.signal_indices else None
        estimate = estimate or count_signal(sample, is_member_N, is_local=True)
        is_excess = self.summary.components[index].kind == "excess"
        if not is_excess and estimate.background_ratio < sample.compute_ratio() / 2:
            return count_signal(sample, is_member_N, is_local=False)  # too few rows to normalise
        return estimate

    def _fit_component(self, index: int, sample: OnOffSample) -> SignalEstimate | None:
        """Return None if the members are to be counted, as those of a rule are."""
        scorer_index, is_member_N = self.summary.indices[index], self.membership_N == index
        findings = self.table_scorer.findings if self.table_scorer else []
        if scorer_index >= len(findings):
            return self._fit_kernel(scorer_index - len(findings), sample, is_member_N)
        finding = findings[scorer_index]
        if not (isinstance(finding, FeatureFinding) and finding.affects_all_rows):
            return None
        assert self.table_scorer is not None
        feature_N = self.table_scorer.compute_feature(finding, self.pool.rows) / finding.threshold
        # A shift of all rows has an excess in the whole upper half, which the fit may miss.
        shift = count_signal(sample, feature_N > np.median(feature_N), is_local=False)
        cluster = fit_signal(sample, feature_N.max() - feature_N, is_member_N)
        return cluster if cluster and cluster.row_count > shift.row_count else shift

    def _fit_kernel(
        self, scorer_index: int, sample: OnOffSample, is_member_N: np.ndarray
    ) -> SignalEstimate | None:
        scorer = self.kernel_scorer
        if not isinstance(scorer, EnsembleScorer):
            return None
        kernel_N = scorer.evaluate_component(scorer_index, self._points_ND)
        weights_N = kernel_N * (sample.on_N - sample.compute_ratio() * sample.off_N)
        if MAX_ROW_LEVERAGE * weights_N.sum() <= weights_N.max():
            return None
        distances_N = _compute_centre_distances(self._points_ND, weights_N)
        estimate = fit_signal(sample, distances_N, is_member_N)
        if estimate and (scorer.component_M == scorer_index).sum() > 1:  # a set of outliers
            counted = count_signal(sample, is_member_N, is_local=True)
            if estimate.probabilities_N is None or estimate.row_count < counted.row_count:
                return counted  # they do not form a cluster
        return estimate

    @cached_property
    def _points_ND(self) -> torch.Tensor:
        assert isinstance(self.kernel_scorer, EnsembleScorer)
        return self.kernel_scorer.transform(self.pool.rows, torch.float32)

    def _relocate_component(
        self, component: Component, sample: OnOffSample, probabilities_N: np.ndarray
    ) -> Component:
        """Take the moments of the signal. Those under the kernel are narrower."""
        indices = np.flatnonzero((probabilities_N > MIN_SIGNAL_PROBABILITY) & (sample.on_N != 0))
        weights = probabilities_N[indices] * sample.on_N[indices]
        if weights.sum() <= 0:
            return component
        centre, width = compute_weighted_moments(self.pool.rows, indices, weights)
        return replace(component, centre=centre, width=width)


def _compute_centre_distances(points_ND: torch.Tensor, weights_N: np.ndarray) -> np.ndarray:
    """Return each point's squared distance from the weighted mean of all other points.

    In many dimensions, a row is markedly closer to a mean that includes it.
    """
    shares_N = weights_N / weights_N.sum()
    centre_1D = points_ND.new_tensor(shares_N[None]) @ points_ND
    distances_N = torch.cdist(points_ND, centre_1D, compute_mode="donot_use_mm_for_euclid_dist")
    return (distances_N[:, 0].numpy(force=True) / (1 - shares_N)) ** 2
