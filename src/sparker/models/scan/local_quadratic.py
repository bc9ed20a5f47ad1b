"""A region whose rows have changed in number, mean or covariance, in few dimensions.

The features of a region are a wide kernel times each monomial of degree at most 2. Their residual
vector r is nearly normal with covariance V. A normal prior of precision A on the coefficients gives

    log Λ = log mean_regions exp(rᵀ (A + V)⁻¹ r / 2 - log det(1 + A⁻¹V) / 2)

Part of the prior is on a small change in all of the narrowest regions, with the sum of their |r|².
"""

import math
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import hardshrink

from sparker.calibration.pooling import LabelDistribution
from sparker.models.ops.distance import compute_squared_distances, evaluate_gaussian
from sparker.models.ops.e_values import compute_quadratic_e_values
from sparker.models.ops.factored import CountMatrix, sum_features
from sparker.models.ops.matmul import QuantizedMatrix, compute_product, sum_feature_powers
from sparker.models.scan.features import PooledFeatures, RowGeometry
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.normal_prior import compute_normal_log_ratio, solve_prior_variance
from sparker.models.scan.sub_statistic import FeatureSums, SubStatistic, combine_log_ratios

CENTRE_COUNT = 32  # random rows
WIDTH_INDICES = slice(1, 4)
"""The candidate widths whose median kernel covers 50%, 25% and 10% of the rows."""
JOINT_SHARE = 0.5  # of the prior
MAX_GRAM_CELLS = 512
RIDGE = 1.0  # rows; damps features that cover few rows, whose sums are far from normal
RELATIVE_RIDGE = 1e-4  # of each variance; exceeds the rounding errors of a float32 covariance
MAX_MONOMIAL = 1e3  # prevents inf · 0 far from a centre
MAX_ENLARGED_ENTRIES = 2**24  # features times cells; bounds the time of a refinement
E_VALUE_REGION_COUNT = 4
"""Only the most significant regions enter the e-value. Omitting terms can only lower it."""


def _compute_monomials(offsets_PDC: Tensor) -> Tensor:
    """Return 1, u and the distinct products u_i·u_j, scaled so that rotations keep the norm."""
    scaled_PDC = math.sqrt(2) * offsets_PDC
    monomials = [torch.ones_like(offsets_PDC[:, :1]), offsets_PDC, offsets_PDC.square()]
    monomials += [
        offsets_PDC[:, :axis] * scaled_PDC[:, axis, None] for axis in range(1, offsets_PDC.shape[1])
    ]
    return torch.cat(monomials, dim=1).clamp_(-MAX_MONOMIAL, MAX_MONOMIAL)


def _whiten_features(features_PFC: Tensor, variances_C: Tensor) -> tuple[Tensor, Tensor]:
    """Return (A + V)^(-1/2) times the features, and log det(1 + A⁻¹V) / 2 of each region."""
    covariance = ((features_PFC * variances_C) @ features_PFC.mT).double()
    precision = covariance / solve_prior_variance(features_PFC.shape[1])
    ridges_PF = RIDGE + RELATIVE_RIDGE * covariance.diagonal(dim1=1, dim2=2)
    precision.diagonal(dim1=1, dim2=2).add_(ridges_PF)
    cholesky = torch.linalg.cholesky(precision + covariance)
    penalties_P = cholesky.diagonal(dim1=1, dim2=2).log().sum(1) - precision.logdet() / 2
    identity = torch.eye(cholesky.shape[1], dtype=cholesky.dtype, device=cholesky.device)
    inverse = torch.linalg.solve_triangular(cholesky, identity, upper=False)
    return inverse.to(features_PFC.dtype) @ features_PFC, penalties_P


def _match_chi_square(features_PFC: Tensor, variances_C: Tensor) -> tuple[float, float]:
    """Return ν and u for which the sum of all squared residuals is about u times a χ² of ν."""
    scaled_FC = features_PFC.flatten(0, 1) * variances_C.sqrt()
    trace = float(scaled_FC.square().sum()) + 1e-12
    sample_FC = hardshrink(scaled_FC[:, :MAX_GRAM_CELLS], 1e-6)  # denormal numbers are slow
    gram_CC = compute_product(sample_FC.T, sample_FC)
    off_diagonal = float(gram_CC.fill_diagonal_(0).square_().sum())
    trace_of_square = off_diagonal * (scaled_FC.shape[1] / len(gram_CC)) ** 2
    trace_of_square += float(scaled_FC.square().sum(0).square().sum()) + 1e-24
    return trace**2 / trace_of_square, trace_of_square / trace


class LocalQuadraticStatistic(SubStatistic):
    """Under a wide kernel, the log-density ratio is a polynomial of degree 2."""

    prior_weight = 0.7

    def __init__(
        self,
        geometry: RowGeometry,
        label_distribution: LabelDistribution,
        centre_count: int = CENTRE_COUNT,
    ) -> None:
        self.geometry = geometry
        self.cells, self.label_distribution = geometry.cells, label_distribution
        rate = label_distribution.rate
        centroids_CD = self.cells.move_to_centroids(geometry.points_ND).points_CD
        centres_PD = geometry.points_ND[:centre_count]
        self.region_count = len(centres_PD)
        variances_C = self.cells.counts_C * rate * (1 - rate)
        offsets_PDC = centroids_CD.T.contiguous() - centres_PD[..., None]
        squared_PC = compute_squared_distances(centres_PD, centroids_CD)

        features, penalties = [], []
        for width in geometry.candidates.widths_W[WIDTH_INDICES].tolist():
            kernels_P1C = evaluate_gaussian(squared_PC, width)[:, None]
            features_PFC = _compute_monomials(offsets_PDC / width) * kernels_P1C
            whitened_PFC, penalties_P = _whiten_features(features_PFC, variances_C)
            features.append(whitened_PFC)
            penalties.append(penalties_P)
        self.features = QuantizedMatrix.from_matrix(torch.cat(features).flatten(0, 1))
        self.penalties_P = torch.cat(penalties)
        self.degrees_of_freedom, self.variance_unit = _match_chi_square(features[-1], variances_C)
        self.expected_F1 = self.features.compute_product(rate * self.cells.counts_C[:, None])

    @classmethod
    def from_features(cls, features: PooledFeatures) -> Self | None:
        if features.geometry is None or features.ranked_rows is not None:
            return None
        return cls(features.geometry, features.label_distribution)

    def enlarge_sample(self, factor: int, rng: np.random.Generator) -> Self | None:
        factor = min(factor, MAX_ENLARGED_ENTRIES // self.features.integers.numel())
        if factor <= 1:
            return None
        return type(self)(self.geometry, self.label_distribution, factor * CENTRE_COUNT)

    def compute_sums(self, labels: LabelBatch) -> Tensor:
        return labels.get_sums(self.cells.count_labels)

    def _compute_residuals(self, counts_CT: CountMatrix) -> Tensor:
        integers_FC, step_F1 = self.features
        sums_FT = sum_features(integers_FC, counts_CT, step_F1.dtype)
        return sums_FT.mul_(step_F1).sub_(self.expected_F1)

    def compute_log_ratio(self, sums: Tensor) -> Tensor:
        return self.score_residuals_(self._compute_residuals(sums))

    def score_residuals_(self, residuals_FT: Tensor) -> Tensor:
        """Return log Λ of each toy from the residuals of the features, which it overwrites."""
        squares_PT = residuals_FT.square_().unflatten(0, (len(self.penalties_P), -1)).sum(1)
        log_ratios_PT = squares_PT / 2 - self.penalties_P[:, None].to(squares_PT.dtype)
        single_T = log_ratios_PT.logsumexp(0) - math.log(len(log_ratios_PT))
        chi_square_T = squares_PT[-self.region_count :].sum(0) / self.variance_unit
        joint_T = compute_normal_log_ratio(chi_square_T, self.degrees_of_freedom)
        return combine_log_ratios([(1 - JOINT_SHARE, single_T), (JOINT_SHARE, joint_T)])

    def sum_weighted_features(self, values_NV: Tensor) -> FeatureSums:
        return FeatureSums(
            sum_feature_powers(self.features.integers, self.cells.sum_by_cell(values_NV)),
            lambda residuals_FT: self.score_residuals_(residuals_FT * self.features.step),
            is_count=False,
        )

    def compute_log_e_value(self, sums: Tensor) -> Tensor:
        shape = len(self.penalties_P), -1
        residuals_PF = self._compute_residuals(sums).view(shape)
        regions = residuals_PF.square().sum(1).topk(min(E_VALUE_REGION_COUNT, shape[0])).indices
        integers_PFC, steps_PF1 = (field.unflatten(0, shape)[regions] for field in self.features)
        features_PFC = integers_PFC * steps_PF1.double()
        log_e_values_P = compute_quadratic_e_values(
            residuals_PF[regions],
            (features_PFC * self.cells.counts_C) @ features_PFC.mT,
            solve_prior_variance(residuals_PF.shape[1]),
            len(self.cells.cell_index_N),
            self.label_distribution,
        )
        return log_e_values_P.logsumexp(0) - math.log(shape[0])
