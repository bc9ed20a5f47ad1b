"""The default statistic for a reference with systematic variations.

Each feature's sum over the inspected rows is compared with its morphed prediction. The residual is
then scaled by √(V0 / V), where V0 is its variance under permutation and V ≥ V0 also holds the error
of the prediction. The scaled residuals vary no more than those of permutation toys do.
"""

import numpy as np
import torch
from torch import Tensor

from sparker.calibration.pooling import PooledSample
from sparker.calibration.weights import compute_effective_size
from sparker.core.config import MixtureConfig
from sparker.core.config.settings import MAX_SHIFT
from sparker.core.runtime import Runtime
from sparker.core.seeds import Stream, create_generator
from sparker.core.table_layout import TableLayout
from sparker.data.weighted_rows import WeightedRows
from sparker.models.ensemble.scorer import EnsembleScorer
from sparker.models.scan.explanation import fit_components
from sparker.models.scan.isolation import IsolationStatistic
from sparker.models.scan.kernel_scan import KernelCorrection
from sparker.models.scan.kernels import KernelStatistic
from sparker.models.scan.marginal import MarginalStatistic
from sparker.models.scan.statistic import MixtureStatistic
from sparker.models.scan.sub_statistic import combine_log_ratios
from sparker.models.statistic import Statistic
from sparker.models.templates.features import (
    ColumnFeatures,
    FeatureFamily,
    IsolationFeatures,
    KernelFeatures,
)
from sparker.models.templates.morphing import Template, TemplateMorph
from sparker.models.weighted.on_off import OnOffRows, OnOffSums, RowVectors


class MorphableMixture(MixtureStatistic):
    """The sub-statistics whose features can be summed over a varied reference."""

    member_classes = IsolationStatistic, MarginalStatistic, KernelStatistic


def _convert_to_numeric_layout(pool: PooledSample) -> TableLayout | None:
    """Treat every tested column as a number, so that the kernels cover the categories too."""
    if (layout := pool.layout) is None:
        return None
    is_tested = np.zeros(pool.rows.shape[1], bool)
    is_tested[np.concatenate([layout.numeric_J, layout.indicators_L, layout.ranks])] = True
    return TableLayout.from_numeric_count(len(is_tested)).select_columns(is_tested)


class TemplateStatistic(Statistic):
    """`references` are the nominal one, and then the up and the down side of each source."""

    def __init__(
        self,
        pool: PooledSample,
        seed: int,
        config: MixtureConfig,
        runtime: Runtime,
        references: list[WeightedRows],
    ) -> None:
        super().__init__(pool.rows, pool.label_distribution, seed, config, runtime)
        layout = _convert_to_numeric_layout(pool)
        statistic = MorphableMixture(
            pool.rows, pool.label_distribution, seed, config, runtime, layout
        )
        self.statistic, self.pool, self.references = statistic, pool, references
        self.families: list[FeatureFamily] = [
            KernelFeatures(statistic),
            IsolationFeatures(statistic, pool.labels),
        ]
        if marginal := statistic.mixture.find_member(MarginalStatistic):
            self.families.append(ColumnFeatures(statistic, marginal))
        self.on_off = None if pool.weights is None else OnOffRows.from_pool(pool, statistic)
        self._measure_pooled_rows()
        self.redundancies_F = self._sum_overlaps(np.ones((1, sum(self.feature_counts))))[0]

        nominal_inputs = self._transform_rows(references[0].rows)
        nominal, *sides = (
            self._build_template(
                nominal_inputs if rows is references[0].rows else self._transform_rows(rows),
                weights,
            )
            for rows, weights in references
        )
        self.morph = TemplateMorph(
            nominal,
            [sides[start : start + 2] for start in range(0, len(sides), 2)],
            lambda values_KF: self._sum_overlaps(values_KF) / self.redundancies_F,
        )
        self.kernel_correction: KernelCorrection | None = None

    def _measure_pooled_rows(self) -> None:
        """Compute each feature's mean and variance over the rows, with any weights."""
        vectors_NV = torch.ones(len(self.rows), 1, dtype=torch.float64, device=self.runtime.device)
        if self.on_off:
            vectors_NV = self.on_off.vectors_NV
        sums = self._sum_features([family.pooled_inputs for family in self.families], vectors_NV)
        self.feature_counts = [family_sums.shape[1] for family_sums in sums]
        self.pooled_sums_2FV = torch.cat(sums, 1)
        means_FV, squares_FV = (self.pooled_sums_2FV / vectors_NV.sum(0)).numpy(force=True)
        variances_FV = np.maximum(squares_FV - means_FV**2, 1e-4 * squares_FV + 1e-12)
        index = RowVectors._fields.index("pooled") if self.on_off else 0
        self.pooled_means_F, self.row_variances_F = means_FV[:, index], variances_FV[:, index]

        kernels, kernel_count = self.families[0], self.feature_counts[0]
        assert isinstance(kernels, KernelFeatures)
        cell_variances_F = kernels.compute_toy_variances().numpy(force=True).clip(min=0)
        self.toy_variances_F = self.row_variances_F.copy()
        self.toy_variances_F[:kernel_count] *= cell_variances_F / variances_FV[:kernel_count, 0]

    def compute_values(self, labels: np.ndarray) -> np.ndarray:
        """Return the statistic of permutation toys: (toys, 1)."""
        batch = self.statistic.wrap_labels(labels)
        return self._combine_families([family.score_labels(batch) for family in self.families])

    def _combine_families(self, log_ratios: list[Tensor]) -> np.ndarray:
        weights = (family.prior_weight for family in self.families)
        return combine_log_ratios(zip(weights, log_ratios, strict=True))[:, None].numpy(force=True)

    def fit_observed(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the statistic of the observed labels, (1, 1), and the shifts that fit best."""
        labels = self.pool.labels
        weights = np.ones(labels.sum()) if self.pool.weights is None else self.pool.weights[labels]
        labels_N = torch.as_tensor(labels, device=self.runtime.device)
        inputs = [family.pooled_inputs[labels_N] for family in self.families]
        observed_F = self._build_template(inputs, weights).means
        observed = Template(observed_F, self.row_variances_F / compute_effective_size(weights))
        shifts_K = self.morph.fit_shifts(observed, 1 / self.redundancies_F, MAX_SHIFT)
        predicted_F = np.maximum(0, self.morph.predict_means(shifts_K))
        scales_F = self._compute_scales(shifts_K, predicted_F, observed.variances)
        residuals_F = self._compute_residuals(observed_F, predicted_F, scales_F)
        pairs = zip(self.families, self._split_by_family(residuals_F * scales_F), strict=True)
        log_ratios = [family.score_residuals(residuals) for family, residuals in pairs]
        return self._combine_families(log_ratios), shifts_K

    def _compute_residuals(
        self, observed_F: np.ndarray, predicted_F: np.ndarray, scales_F: np.ndarray
    ) -> np.ndarray:
        """Return the residuals in the unit of the toys' residuals, Σ k · (label - π)."""
        distribution, inspected_count = self.label_distribution, int(self.pool.labels.sum())
        expected_count = distribution.reference_weight * (len(self.rows) - inspected_count)
        offsets_F = expected_count * (predicted_F - self.morph.nominal.means)
        if self.on_off:
            sums = OnOffSums(self.on_off, self.pooled_sums_2FV)
            return sums.convert_counts(sums.first.off.new_tensor(offsets_F)).numpy(force=True)
        reference_share = 1 - distribution.rate
        self.kernel_correction = KernelCorrection(
            self._split_by_family(reference_share * offsets_F)[0],
            self._split_by_family(scales_F)[0],
        )
        return reference_share * (inspected_count * observed_F - expected_count * predicted_F)

    def fit_scorer(self, labels: np.ndarray) -> EnsembleScorer:
        """Fit the components that the systematic shifts do not explain."""
        if self.on_off:
            pool = self.on_off.sample_unweighted_pool(create_generator(self.seed, Stream.THINNING))
            unweighted = type(self)(pool, self.seed, self.config, self.runtime, self.references)
            unweighted.fit_observed()
            return unweighted.fit_scorer(pool.labels)
        batch = self.statistic.wrap_labels(labels[:, None])
        return fit_components(self.statistic, batch, self.kernel_correction)

    def _compute_scales(
        self, shifts_K: np.ndarray, predicted_F: np.ndarray, observed_variances_F: np.ndarray
    ) -> np.ndarray:
        """Return √(V0 / V) of each feature."""
        # Where the shifts add rows, both the count and its prediction vary more.
        growth_F = predicted_F / (self.pooled_means_F + 1e-12)
        growth_F = np.maximum(1, growth_F)
        sampling_F = self.morph.compute_sampling_variance(shifts_K)
        variance_F = np.maximum(sampling_F, growth_F**2 * self.morph.nominal.variances)
        variance_F += growth_F * observed_variances_F
        variance_F += self.morph.compute_model_variance(shifts_K)
        reference_variances_F = self.row_variances_F / np.count_nonzero(~self.pool.labels)
        if self.on_off:  # the residuals already allow for the weights
            reference_variances_F = self.morph.nominal.variances
        null_F = (observed_variances_F + reference_variances_F) * self.toy_variances_F
        return np.sqrt(np.minimum(1, null_F / self.row_variances_F / variance_F))

    def _transform_rows(self, rows: np.ndarray) -> list[Tensor]:
        standard_ND = self.statistic.fit.spaces.standard(rows, self.statistic.runtime.dtype)
        return [family.transform_rows(standard_ND) for family in self.families]

    def _sum_features(self, inputs: list[Tensor], vectors_NV: Tensor) -> list[Tensor]:
        return [
            family.sum_features(family_inputs, vectors_NV)
            for family, family_inputs in zip(self.families, inputs, strict=True)
        ]

    def _build_template(self, inputs: list[Tensor], weights: np.ndarray) -> Template:
        shares = weights / weights.sum()
        vectors_N2 = torch.as_tensor(
            np.column_stack([shares, shares**2]), device=self.runtime.device
        )
        first_F2, second_F2 = torch.cat(self._sum_features(inputs, vectors_N2), 1).numpy(force=True)
        means_F, inverse_size = first_F2[:, 0], shares @ shares
        variances_F = second_F2[:, 1] - 2 * means_F * first_F2[:, 1] + means_F**2 * inverse_size
        return Template(means_F, np.maximum(variances_F, self.row_variances_F * inverse_size))

    def _split_by_family(self, values: np.ndarray) -> tuple[Tensor, ...]:
        """Split the last axis by family."""
        return self.statistic.fit.geometry.points_ND.new_tensor(values).split(
            self.feature_counts, dim=-1
        )

    def _sum_overlaps(self, values_KF: np.ndarray) -> np.ndarray:
        sums = []
        for family, values in zip(self.families, self._split_by_family(values_KF), strict=True):
            runs = values.float().reshape(-1, len(family.overlaps_GG))
            sums.append((runs @ family.overlaps_GG).view(values.shape))
        return torch.cat(sums, 1).double().numpy(force=True)
