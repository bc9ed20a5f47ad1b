"""Choose and fit the scorer that describes the observed labels. It never affects the p-value."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from sparker.core.runtime import Runtime
from sparker.models.components import CLEAR_LOG_RATIO, RowScorer
from sparker.models.ensemble.scorer import EnsembleScorer
from sparker.models.ops.transforms import FeatureTransform
from sparker.models.scan.dense_clusters import DenseClusterStatistic
from sparker.models.scan.finding_selection import FindingSelection
from sparker.models.scan.findings import Candidate
from sparker.models.scan.greedy_fit import GreedyComponentFit
from sparker.models.scan.isolation import IsolationStatistic
from sparker.models.scan.kernel_scan import KernelCorrection
from sparker.models.scan.kernels import KernelStatistic
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.marginal import MarginalStatistic
from sparker.models.scan.neighbourhoods import NeighbourhoodStatistic
from sparker.models.scan.sub_statistic import SubStatistic

if TYPE_CHECKING:
    from sparker.models.scan.statistic import MixtureStatistic

MIN_EVIDENCE_SHARE, EVIDENCE_MARGIN = 0.6, 1.0
"""A sub-statistic may propose findings if its log-ratio is this share of the best, less 1 nat."""
MARGINAL_MARGIN = CLEAR_LOG_RATIO / 2  # nats above the sub-statistics of all columns
MAX_SELECTED_COLUMNS = 4


def fit_explanation(statistic: "MixtureStatistic", labels: LabelBatch) -> RowScorer:
    """Fit kernels to one toy, and replace them where findings in the columns describe it better."""
    candidates, columns = _list_candidates(statistic, labels), _select_columns(statistic, labels)
    if not candidates:
        return _fit_in_columns(statistic, labels, columns, statistic.runtime)
    selection = FindingSelection(statistic.fit.features, labels.observed_N, candidates)
    if columns:
        trial = _fit_in_columns(
            statistic, labels, columns, replace(statistic.runtime, fit_runner=None)
        )
        if not selection.is_better_than(trial):
            return _fit_in_columns(statistic, labels, columns, statistic.runtime)
    kernels = fit_components(statistic, labels)  # another anomaly may lie in the other columns
    if columns or selection.is_better_than(kernels):
        scorer = selection.build_scorer(kernels, statistic.config.kernels)
        return replace(scorer, ensemble_scorer=selection.drop_explained_kernels(kernels))
    return kernels


def fit_ranking(statistic: "MixtureStatistic", labels: LabelBatch) -> RowScorer:
    """Fit a scorer that only has to rank rows. Its kernels also order the rows of a finding."""
    candidates, columns = _list_candidates(statistic, labels), _select_columns(statistic, labels)
    kernels = _fit_in_columns(statistic, labels, columns, statistic.runtime)
    selection = FindingSelection(statistic.fit.features, labels.observed_N, candidates)
    if candidates and selection.is_better_than(kernels):
        return selection.build_scorer(kernels, statistic.config.kernels)
    return kernels


def _list_candidates(statistic: "MixtureStatistic", labels: LabelBatch) -> list[Candidate]:
    members = statistic.mixture.members
    log_ratios = [
        _score_member(member, labels) + math.log(member.prior_weight) for member in members
    ]
    threshold = max(0, MIN_EVIDENCE_SHARE * max(log_ratios) - EVIDENCE_MARGIN)
    return [
        candidate._replace(log_prior=candidate.log_prior + math.log(member.prior_weight))
        for member, log_ratio in zip(members, log_ratios, strict=True)
        if log_ratio > threshold
        for candidate in member.list_candidates(labels)
    ]


def fit_components(
    statistic: "MixtureStatistic",
    labels: LabelBatch,
    correction: KernelCorrection | None = None,
    transform: FeatureTransform | None = None,
) -> EnsembleScorer:
    """Fit kernels in all columns. With a correction, only the kernel scan proposes them."""
    mixture = statistic.mixture
    kernels = mixture.find_member(KernelStatistic)
    assert kernels is not None
    fit = GreedyComponentFit(
        statistic.fit.geometry.points_ND,
        labels.values_NT[:, 0],
        statistic.label_distribution,
        kernels.scan,
        isolation=None if correction else mixture.find_member(IsolationStatistic),
        clusters=None if correction else mixture.find_member(DenseClusterStatistic),
        neighbourhoods=mixture.find_member(NeighbourhoodStatistic),
        correction=correction,
    )
    transform = transform or statistic.fit.spaces.transforms[0]
    return fit.fit_scorer(transform, statistic.config, statistic.runtime)


def _score_member(member: SubStatistic, labels: LabelBatch) -> float:
    if isinstance(member, KernelStatistic):
        return float(member.score_scan(labels))
    return float(member.score_labels(labels))


def _select_columns(statistic: "MixtureStatistic", labels: LabelBatch) -> list[int]:
    """Return the few columns that alone are clearly more significant than all columns together."""
    marginal = statistic.mixture.find_member(MarginalStatistic)
    if marginal is None:
        return []
    sums = marginal.compute_sums(labels)
    threshold = float(marginal.compute_log_ratio(sums)) - MARGINAL_MARGIN
    joint_classes = IsolationStatistic, DenseClusterStatistic, KernelStatistic
    joint = (member for member in statistic.mixture.members if isinstance(member, joint_classes))
    if threshold < 0 or any(_score_member(member, labels) > threshold for member in joint):
        return []
    log_ratios_D, columns_D = marginal.score_columns(sums)[:, 0].sort(descending=True, stable=True)
    significant_count = int((log_ratios_D > math.log(len(columns_D)) - 1).sum())
    if significant_count > MAX_SELECTED_COLUMNS:
        return []
    return columns_D[: max(1, significant_count)].tolist()


def _fit_in_columns(
    statistic: "MixtureStatistic", labels: LabelBatch, column_indices: list[int], runtime: Runtime
) -> EnsembleScorer:
    """Fit kernels in some of the varying columns, or in all. The scorer takes complete rows."""
    if not column_indices:
        return fit_components(statistic, labels)
    is_varying_D = statistic.fit.spaces.standard.is_varying
    selected = is_varying_D.nonzero()[column_indices, 0].sort().values
    reduced = type(statistic)(
        statistic.rows[:, selected.numpy(force=True)],
        statistic.label_distribution,
        statistic.seed,
        statistic.config,
        runtime,
    )
    transform = reduced.fit.spaces.transforms[0]
    is_used_D = torch.zeros_like(is_varying_D).index_put_((selected,), transform.is_varying)
    return fit_components(reduced, labels, transform=replace(transform, is_varying=is_used_D))
