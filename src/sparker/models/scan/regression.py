"""Predict each column from all other columns, by additive ridge regressions.

Each number is expanded to its standardised value, its normal score and hat functions of its
quantile level, and each category to indicators. For this matrix Z and Θ = (ZᵀZ + λ)⁻¹, the
residuals of one variable's block B given all other variables are Z Θ[:, B] Θ[B, B]⁻¹. A second
regression predicts the log-magnitude of each numeric residual, by which that is then divided.

Array shapes in names: J numeric columns, L indicators, G categorical variables, P basis functions,
U = 2J numeric targets (standardised values, then normal scores), R = U + L targets.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sparker.core.table_layout import TableLayout
from sparker.models.ops.chunking import BLOCK_ENTRIES, map_chunks
from sparker.models.ops.matmul import compute_product
from sparker.models.scan.table_transform import TableValues

HAT_COUNT = 7
RIDGE = 0.3  # rows
MIN_ROWS_PER_FUNCTION = 2
MAX_BASIS_SIZE, MAX_EXPANDED_COLUMNS = 768, 40
"""The cost is cubic in the basis size. The hat functions are dropped first, then the regression."""
SCALE_QUANTILE = 0.9
"""The unit of a residual is this quantile of its magnitude."""
MIN_SCALE = 3e-3  # standard deviations; hides the rounding errors of an exact relation
MAGNITUDE_OFFSET = 0.1  # units; keeps the logarithm of a small residual finite
MAX_LOG_SCALE = 2.0
MIN_LEVEL_SQUARES = 0.1
"""Added to a category's sum of squared deviations, which is 0 if its rows are predicted exactly."""
NORMAL_UNIT = 1.645  # the unit of a normal residual, in standard deviations


class Residuals(NamedTuple):
    """The deviations of some rows from their predictions. Those of missing numbers are 0."""

    numeric_UN: Tensor
    """In the unit that the other columns predict for the row."""
    categorical_GN: Tensor
    """Positive if the row's category is predicted less firmly than in other rows that have it."""


@dataclass(frozen=True)
class ColumnRegression:
    """All tensors are float64."""

    residual_map_RP: Tensor
    log_scale_map_UP: Tensor
    """Maps Z to the log-magnitude of each numeric residual, relative to its mean."""
    scale_U1: Tensor
    level_mean_L1: Tensor
    """The mean residual of each indicator, over the rows in which it is 1."""
    level_deviation_L1: Tensor

    @classmethod
    def fit_values(cls, values: TableValues, layout: TableLayout) -> Self | None:
        """Return None if there is one variable, or if there are too many for the rows."""
        variables_P = _select_basis(layout, values.row_count)
        if variables_P is None:
            return None
        numeric_count, level_count = 2 * len(layout.numeric_J), len(layout.indicators_L)
        basis_PN = _expand_basis(values, len(variables_P), torch.float64)
        gram_PP = basis_PN @ basis_PN.T
        gram_PP.diagonal().add_(RIDGE)
        precision_PP = torch.cholesky_inverse(torch.linalg.cholesky(gram_PP))
        is_same_PP = gram_PP.new_tensor(variables_P[:, None] == variables_P)
        map_PP = torch.cholesky_solve(
            precision_PP, torch.linalg.cholesky(precision_PP * is_same_PP)
        )
        map_RP = map_PP[: numeric_count + level_count]
        numeric_UN, levels_LN = (map_RP @ basis_PN).split([numeric_count, level_count])
        numeric_UN *= values.is_present_JN.repeat(2, 1)

        magnitudes_UN = numeric_UN.abs().div_(_compute_scale(numeric_UN))
        logs_UN = magnitudes_UN.add_(MAGNITUDE_OFFSET).log_()
        log_scale_map_UP = (logs_UN - logs_UN.mean(1, keepdim=True)) @ basis_PN.T @ precision_PP
        # This refits the coefficients without the target's own block.
        log_scale_map_UP -= (log_scale_map_UP * is_same_PP[:numeric_count]) @ map_PP
        scale_U1 = _compute_scale(_divide_by_scale_(numeric_UN, log_scale_map_UP @ basis_PN))
        return cls(map_RP, log_scale_map_UP, scale_U1, *_fit_levels(levels_LN, values))

    def compute_residuals(
        self, values: TableValues, layout: TableLayout, dtype: torch.dtype
    ) -> Residuals:
        """Return the residuals of any rows."""
        maps = torch.cat([self.log_scale_map_UP, self.residual_map_RP]).to(dtype)
        numeric_count, basis_size = self.log_scale_map_UP.shape
        groups_L = torch.as_tensor(layout.groups_L, device=maps.device)

        def predict_chunk(chunk: slice) -> Tensor:
            rows = values.select_rows(chunk)
            outputs = compute_product(maps, _expand_basis(rows, basis_size, dtype))
            log_scales, numeric, levels = outputs.tensor_split([numeric_count, 2 * numeric_count])
            _divide_by_scale_(numeric, log_scales).div_(self.scale_U1.to(dtype))
            numeric *= rows.is_present_JN.repeat(2, 1)
            levels.sub_(self.level_mean_L1.to(dtype)).div_(self.level_deviation_L1.to(dtype))
            categorical = levels.new_zeros(layout.group_count, rows.row_count)
            categorical.index_add_(0, groups_L, levels.mul_(rows.indicators_LN))
            return torch.cat([numeric, categorical]).T

        residuals = map_chunks(predict_chunk, values.row_count, BLOCK_ENTRIES // basis_size).T
        return Residuals(*residuals.contiguous().tensor_split([numeric_count]))

    def compute_standard_residuals(self, values: TableValues, numeric_index: int) -> Tensor:
        """Return the residuals of one numeric column in its standard deviations, (N,)."""
        coefficients_P = self.residual_map_RP[numeric_index]
        return coefficients_P @ _expand_basis(values, len(coefficients_P), torch.float64)

    def attribute_residual(
        self, index: int, values: TableValues, typical_values: TableValues, layout: TableLayout
    ) -> np.ndarray:
        """Return each variable's mean contribution to one residual, relative to typical rows.

        `index` counts the numeric residuals and then the categorical ones.
        """
        numeric_count, basis_size = self.log_scale_map_UP.shape
        basis_PN = _expand_basis(values, basis_size, torch.float64)
        basis_PN -= _expand_basis(typical_values, basis_size, torch.float64).mean(1, keepdim=True)
        coefficients_PN = self.residual_map_RP[index, :, None]
        if index >= numeric_count:  # each row has the coefficients of its own category
            levels = np.flatnonzero(layout.groups_L == index - numeric_count).tolist()
            level_map = self.residual_map_RP[numeric_count:][levels]
            coefficients_PN = level_map.T @ values.indicators_LN[levels].double()
        has_hats = basis_size > len(self.residual_map_RP) + 1
        contributions_P = (coefficients_PN * basis_PN).mean(1).numpy(force=True)
        return np.bincount(_list_basis_variables(layout, HAT_COUNT * has_hats), contributions_P)[
            :-1
        ]


def _list_basis_variables(layout: TableLayout, hat_count: int) -> np.ndarray:
    """Return the variable of each basis function: numeric columns, categories, then a constant."""
    numeric_J, constant = np.arange(len(layout.numeric_J)), layout.variable_count
    targets = [numeric_J, numeric_J, len(numeric_J) + layout.groups_L]
    return np.concatenate([*targets, numeric_J.repeat(hat_count), [constant]])


def _select_basis(layout: TableLayout, row_count: int) -> np.ndarray | None:
    """Return the variables of the largest basis within the limits, or None."""
    if layout.variable_count < 2:
        return None
    for hat_count in (HAT_COUNT * (len(layout.numeric_J) <= MAX_EXPANDED_COLUMNS), 0):
        variables_P = _list_basis_variables(layout, hat_count)
        if len(variables_P) <= min(MAX_BASIS_SIZE, row_count // MIN_ROWS_PER_FUNCTION):
            return variables_P
    return None


def _expand_basis(values: TableValues, basis_size: int, dtype: torch.dtype) -> Tensor:
    """Return Z, (P, N): the targets first, then any hat functions by column, then a constant."""
    levels_JN = values.levels_JN
    blocks = [values.standard_JN, values.normal_scores_JN, values.indicators_LN]
    if basis_size > sum(map(len, blocks)) + 1:
        peaks_H1 = torch.arange(HAT_COUNT, device=levels_JN.device)[:, None]
        distances_JHN = (levels_JN[:, None] * (HAT_COUNT - 1) - peaks_H1).abs_()
        blocks.append(distances_JHN.neg_().add_(1).clamp_(min=0).flatten(0, 1))
    return torch.cat([*blocks, levels_JN.new_ones(1, values.row_count)]).to(dtype)


def _compute_scale(residuals_UN: Tensor) -> Tensor:
    rank = max(1, int(SCALE_QUANTILE * residuals_UN.shape[1]))
    magnitudes_UN = residuals_UN.abs().numpy(force=True)
    magnitudes_UN.partition(rank, axis=1)
    return residuals_UN.new_tensor(magnitudes_UN[:, rank, None]) + MIN_SCALE


def _divide_by_scale_(residuals_UN: Tensor, log_scales_UN: Tensor) -> Tensor:
    return residuals_UN.div_(log_scales_UN.clamp_(-MAX_LOG_SCALE, MAX_LOG_SCALE).exp_())


def _fit_levels(residuals_LN: Tensor, values: TableValues) -> tuple[Tensor, Tensor]:
    """Return the mean and the unit of each indicator's residuals, in the rows where it is 1."""
    counts_L1 = values.indicators_LN.sum(1, keepdim=True)
    mean_L1 = (residuals_LN * values.indicators_LN).sum(1, keepdim=True) / counts_L1.clamp(min=1)
    squares_L1 = ((residuals_LN - mean_L1) * values.indicators_LN).square_().sum(1, keepdim=True)
    return mean_L1, NORMAL_UNIT * ((squares_L1 + MIN_LEVEL_SQUARES) / (counts_L1 + 1)).sqrt()
