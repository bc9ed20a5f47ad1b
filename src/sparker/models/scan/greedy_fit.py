"""Fit the components of one sample greedily: take the best, subtract it, and search again.

Without the subtraction, the tails of one strong cluster would fill all components.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from sparker.calibration.pooling import LabelDistribution
from sparker.core.config import MixtureConfig
from sparker.core.progress import iterate_slices
from sparker.core.runtime import Runtime
from sparker.models.components import CLEAR_LOG_RATIO, MEMBERSHIP_HEIGHT
from sparker.models.ensemble.ensemble import Ensemble, FixedKernelBatch
from sparker.models.ensemble.scorer import EnsembleScorer
from sparker.models.ensemble.training import AmplitudeTraining, fit_observed_sample
from sparker.models.ops.binomial import compute_binomial_log_ratio
from sparker.models.ops.chunking import get_chunk_size
from sparker.models.ops.distance import compute_squared_distances, evaluate_gaussian
from sparker.models.ops.selection import select_approximate_smallest
from sparker.models.ops.transforms import FeatureTransform
from sparker.models.scan.dense_clusters import BALL_SIZES, DenseClusterStatistic
from sparker.models.scan.isolation import IsolationStatistic
from sparker.models.scan.kernel_scan import KernelCorrection, KernelScan
from sparker.models.scan.neighbourhoods import NeighbourhoodStatistic

MEAN_SHIFT_STEPS = 4
WIDTH_FACTORS = [2 ** (step / 4) for step in range(-6, 4)]  # tried at each mean-shift step
NEWTON_STEPS, MAX_AMPLITUDE = 12, 30  # for the subtraction of a component
MIN_REMAINING_SHARE = 1e-3
MIN_SHRINKAGE = 0.02
"""The factor on the amplitudes of a fit without any evidence. Its scores still rank the rows."""
MAX_OUTLIER_COUNT = 64
CLEAR_EXCESS_RATIO = 1.3
"""A significant kernel with this many times the expected inspected share absorbs its outliers."""


class ComponentKernels(NamedTuple):
    """The K kernels of one component."""

    centres_KD: Tensor
    widths_K: Tensor
    offsets_K: Tensor
    """The squared distance within which each kernel is 1."""
    log_ratio: float
    background_BD: Tensor | None = None
    """For a set of outliers, its reference rows. They have no kernels."""

    def compute_heights(self, points_ND: Tensor) -> Tensor:
        """Return the maximum of the kernels at each point."""
        squared_KN = compute_squared_distances(self.centres_KD, points_ND) - self.offsets_K[:, None]
        return evaluate_gaussian(squared_KN, self.widths_K[:, None]).amax(0)


class GreedyComponentFit:
    """Holds the weight with which each row still counts after the subtractions so far."""

    def __init__(
        self,
        points_ND: Tensor,
        labels_N: Tensor,
        label_distribution: LabelDistribution,
        scan: KernelScan,
        isolation: IsolationStatistic | None,
        clusters: DenseClusterStatistic | None,
        neighbourhoods: NeighbourhoodStatistic | None,
        correction: KernelCorrection | None,
    ) -> None:
        self.points_ND, self.labels_N = points_ND, labels_N.to(points_ND.dtype)
        self.label_distribution, self.rate = label_distribution, label_distribution.rate
        self.scan, self.correction = scan, correction
        self.isolation, self.clusters, self.neighbourhoods = isolation, clusters, neighbourhoods
        self.inspected_N, self.reference_N = self.labels_N.clone(), 1 - self.labels_N

    def fit_scorer(
        self, transform: FeatureTransform, config: MixtureConfig, runtime: Runtime
    ) -> EnsembleScorer:
        """Find the components and fit their amplitudes. `transform` maps rows to the points."""
        components = self._find_components(config.kernels)
        fields = zip(*(component[:3] for component in components), strict=True)
        centres, widths, offsets = (torch.cat(field)[None] for field in fields)
        ensemble = Ensemble(centres, widths, offsets, config.softmax)
        labels_1N = self.labels_N[None]
        reference_1N = (1 - labels_1N) * self.label_distribution.reference_weight
        batch = FixedKernelBatch(ensemble.evaluate_basis(self.points_ND), reference_1N, labels_1N)
        training = AmplitudeTraining(ensemble, batch, config)
        fit_observed_sample(training, transform, runtime)

        # Three rows that cluster by chance have a large amplitude too, so shrink by significance.
        log_ratios = widths.new_tensor([component.log_ratio for component in components])
        shrinkage = (2 * (log_ratios - min(CLEAR_LOG_RATIO, components[0].log_ratio))).sigmoid()
        shrinkage *= (2 * log_ratios[0].sigmoid()).clamp(MIN_SHRINKAGE, 1)
        indices = [index for index, component in enumerate(components) for _ in component.widths_K]
        ensemble.amplitudes.mul_(shrinkage[indices])
        component_M = widths.new_tensor(indices, dtype=torch.long)
        background = {
            index: component.background_BD
            for index, component in enumerate(components)
            if component.background_BD is not None and len(component.background_BD)
        }
        losses = training.records["losses_S"]
        return EnsembleScorer(
            transform, ensemble, component_M, log_ratios, losses, outlier_background=background
        )

    def _find_components(self, count: int) -> list[ComponentKernels]:
        components: list[ComponentKernels] = []
        has_deficit = False
        while len(components) < count:
            proposals = self._list_proposals(count - len(components), prefer_excess=has_deficit)
            kernel, outliers = self._refine_kernel(proposals[0]), self._build_outlier_component()
            best = self._choose_component(kernel, outliers)
            components.append(best)
            if best.log_ratio < (CLEAR_LOG_RATIO if len(components) > 1 else 0):
                unused = proposals if best is outliers else proposals[1:]
                return (components + unused)[:count]
            heights_N = best.compute_heights(self.points_ND)
            residual = float(heights_N @ self._compute_residuals())
            has_deficit |= residual < 0
            self._remove_component(heights_N, is_excess=residual > 0)
        return components

    def _choose_component(
        self, kernel: ComponentKernels, outliers: ComponentKernels | None
    ) -> ComponentKernels:
        """Prefer one kernel, unless the outliers are clearly more significant and elsewhere."""
        if outliers is None or outliers.log_ratio <= max(1, kernel.log_ratio + CLEAR_LOG_RATIO):
            return kernel
        is_covered = kernel.compute_heights(outliers.centres_KD) > MEMBERSHIP_HEIGHT
        min_share = self._compute_inspected_share(outliers) / 2
        if kernel.log_ratio > CLEAR_LOG_RATIO:
            min_share = min(min_share, CLEAR_EXCESS_RATIO * self.rate)
        if is_covered.double().mean() > 0.5 and self._compute_inspected_share(kernel) > min_share:
            return kernel._replace(log_ratio=outliers.log_ratio)
        return outliers

    def _list_proposals(self, count: int, prefer_excess: bool) -> list[ComponentKernels]:
        """After a deficit, prefer an excess: the missing rows may have moved there."""
        if prefer_excess:
            proposals = self._scan_residuals(count, allow_deficits=False)
            if proposals[0].log_ratio >= CLEAR_LOG_RATIO:
                return proposals
        return self._scan_residuals(count, allow_deficits=True)

    def _scan_residuals(self, count: int, allow_deficits: bool) -> list[ComponentKernels]:
        """Return the best separated kernels on the current residuals, strongest first."""
        scan = self.scan
        residuals_C = scan.cells.sum_by_cell(self._compute_residuals()[:, None])[:, 0]
        terms_F = scan.score_residuals(residuals_C, allow_deficits, self.correction)
        kernel_M, log_ratios_M = (field[0] for field in scan.select_kernels(terms_F[None], count))
        proposals = list(
            map(
                ComponentKernels,
                scan.cells.points_CD[scan.cell_F[kernel_M]].split(1),
                scan.width_F[kernel_M].split(1),
                scan.candidates.distance_offset_P[scan.candidate_F[kernel_M]].split(1),
                log_ratios_M.tolist(),
            )
        )
        if self.clusters:
            proposals.append(self._build_cluster_component(self.clusters))
        return sorted(proposals, key=lambda proposal: -proposal.log_ratio)[:count]

    def _build_cluster_component(self, clusters: DenseClusterStatistic) -> ComponentKernels:
        """Return a kernel on the ball with the most significant excess."""
        residuals_SP1 = clusters.sum_in_balls(self._compute_residuals()[:, None])
        terms_SP1 = clusters.likelihood.compute_log_ratios(residuals_SP1, slice(None), False)
        size_index, centre_index = divmod(int(terms_SP1.argmax()), terms_SP1.shape[1])
        members_KD = self.points_ND[clusters.members_PK[centre_index, : BALL_SIZES[size_index]]]
        centre_1D = members_KD.mean(0, keepdim=True)
        squared_K = (members_KD - centre_1D).square().sum(1)
        width = (squared_K.mean() - squared_K.min()).div(2).sqrt().clamp(min=1e-6)
        log_ratio = float(terms_SP1[:, centre_index].logsumexp(0))
        return ComponentKernels(centre_1D, width[None], squared_K.min()[None], log_ratio)

    def _build_outlier_component(self) -> ComponentKernels | None:
        """Return a narrow kernel on each inspected row of the most significant isolated set."""
        if self.isolation is None:
            return None
        found = [self.isolation.find_best_set(self.inspected_N)]
        if self.neighbourhoods:
            found.append(self.neighbourhoods.find_best_set(self.inspected_N))
        members, log_ratio = max(found, key=lambda pair: pair[1])
        members = members[(self.inspected_N[members] > 0.5).cumsum(0) <= MAX_OUTLIER_COUNT]
        outliers = members[self.inspected_N[members] > 0.5]
        if not len(outliers):
            return None
        centres_KD = self.points_ND[outliers]
        squared_KN = compute_squared_distances(centres_KD, self.points_ND)
        third_neighbour_K = select_approximate_smallest(squared_KN, 4)[:, -1].sqrt()
        widths_K = third_neighbour_K.clamp(min=1e-3) / 3
        background_BD = self.points_ND[members[self.labels_N[members] == 0]]
        offsets_K = torch.zeros_like(widths_K)
        return ComponentKernels(centres_KD, widths_K, offsets_K, log_ratio, background_BD)

    def _refine_kernel(self, kernel: ComponentKernels) -> ComponentKernels:
        """Move the kernel to the mean of its residuals and resize it, while its ratio improves."""
        best_ratio, centre_1D = -math.inf, kernel.centres_KD
        for _ in range(1 + MEAN_SHIFT_STEPS):
            squared_1N = compute_squared_distances(centre_1D, self.points_ND)
            offset_1 = select_approximate_smallest(squared_1N, 2)[:, 1]
            widths_W = kernel.widths_K * kernel.widths_K.new_tensor(WIDTH_FACTORS)
            ratio, index = self._score_widths(squared_1N.sub_(offset_1), widths_W).abs().max(0)
            if not ratio > best_ratio:
                break
            best_ratio = float(ratio)
            kernel = ComponentKernels(centre_1D, widths_W[index][None], offset_1, kernel.log_ratio)
            weights_N = (
                evaluate_gaussian(squared_1N[0], widths_W[index]) * self._compute_residuals()
            )
            centre_1D = (weights_N @ self.points_ND / weights_N.sum())[None]
        return kernel

    def _score_widths(self, squared_1N: Tensor, widths_W: Tensor) -> Tensor:
        """Return the signed log-likelihood ratio of one centre's kernel at each width."""
        pooled_N = self.inspected_N + self.reference_N
        sums_3W = widths_W.new_zeros(3, len(widths_W))
        chunk_size = get_chunk_size(len(widths_W), pooled_N[:, None])
        for rows in iterate_slices(len(pooled_N), chunk_size):
            kernels_WN = evaluate_gaussian(squared_1N[:, rows], widths_W[:, None])
            inspected_W, first_W = kernels_WN @ self.inspected_N[rows], kernels_WN @ pooled_N[rows]
            sums_3W += torch.stack([inspected_W, first_W, kernels_WN.square_() @ pooled_N[rows]])
        inspected_W, first_W, second_W = sums_3W
        effective_W = first_W * first_W / second_W
        return compute_binomial_log_ratio(inspected_W * first_W / second_W, effective_W, self.rate)

    def _compute_inspected_share(self, component: ComponentKernels) -> float:
        weights_N = component.compute_heights(self.points_ND).square()
        pooled_N = self.inspected_N + self.reference_N
        return float(weights_N @ self.inspected_N / (weights_N @ pooled_N))

    def _compute_residuals(self) -> Tensor:
        return self.inspected_N - self.rate * (self.inspected_N + self.reference_N)

    def _remove_component(self, heights_N: Tensor, is_excess: bool) -> None:
        """Scale the weights of the larger sample by exp(-a·k), so that both agree under k."""
        reference_weight = self.label_distribution.reference_weight
        if is_excess:
            weights_N, target = self.inspected_N, heights_N @ self.reference_N * reference_weight
        else:
            weights_N, target = self.reference_N, heights_N @ self.inspected_N / reference_weight
        amplitude = heights_N.new_zeros(())
        for _ in range(NEWTON_STEPS):  # on the logarithm of the remaining sum
            remaining_N = weights_N * heights_N * (-amplitude * heights_N).exp()
            remaining = remaining_N.sum()
            log_excess = ((remaining + 0.25) / (target + 0.25)).log()
            step = log_excess * remaining / (remaining_N @ heights_N)
            amplitude = (amplitude + step.nan_to_num(0)).clamp(0, MAX_AMPLITUDE)
        total = weights_N.sum()
        weights_N *= (-amplitude * heights_N).exp()
        if self.label_distribution.has_fixed_total:  # or all other rows would seem to differ
            # Scaling `weights_N` up instead would count each of its remaining rows several times.
            other_N = self.reference_N if is_excess else self.inspected_N
            other_N *= (weights_N.sum() / total).clamp(min=MIN_REMAINING_SHARE)
