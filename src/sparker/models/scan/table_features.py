"""The column-wise features of the rows, which the sub-statistics for tables share.

Array shapes in names: N rows, J numeric columns, F features.
"""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from sparker.core.table_layout import TableLayout
from sparker.models.ops.chunking import get_elementwise_chunk_size, map_chunks
from sparker.models.ops.factored import LabelMatrix, sum_features
from sparker.models.ops.matmul import INT8_MAX
from sparker.models.ops.transforms import find_varying_columns
from sparker.models.scan.regression import ColumnRegression, Residuals
from sparker.models.scan.table_transform import TableTransform, TableValues

MAX_NUMERIC_COLUMNS = 128
"""More are an embedding, whose single columns mean little. They are left to the kernels."""
FIT_ROW_COUNT = 8192
MAX_NORMAL_SCORE, MAX_RESIDUAL, MAX_PRODUCT = 3.0, 1.0, 6.0
"""The features of a change in all rows are clipped to these, so that outliers add no noise."""


class FeatureFamily(StrEnum):
    """The values are saved with a result."""

    RESIDUAL = "residual"
    """The numeric residuals, then the categorical ones."""
    SHIFT = "shift"
    """The normal scores, then the numeric residuals if there is a regression."""
    PRODUCT = "product"
    """The products of two normal scores, in the order of `list_column_pairs`."""


def list_column_pairs(column_count: int) -> np.ndarray:
    """Return the pairs i ≤ j of numeric columns, shape (2, F)."""
    return np.array(np.triu_indices(column_count))


@dataclass(frozen=True)
class TableModel:
    """The label-free maps from rows to their features."""

    transform: TableTransform
    regression: ColumnRegression | None

    @classmethod
    def fit_rows(cls, rows: np.ndarray, layout: TableLayout, device: torch.device) -> Self:
        """Fit the maps on the first of some rows that are in random order."""
        if layout.variable_count:
            layout = layout.select_columns(find_varying_columns(rows))
        if len(layout.numeric_J) > MAX_NUMERIC_COLUMNS:
            layout = replace(layout, numeric_J=layout.numeric_J[:0], missing_J=layout.missing_J[:0])
        transform = TableTransform.fit_rows(rows[:FIT_ROW_COUNT], layout, device)
        return cls(transform, ColumnRegression.fit_values(transform(rows[:FIT_ROW_COUNT]), layout))

    @property
    def layout(self) -> TableLayout:
        """The columns that have features."""
        return self.transform.layout


@dataclass(frozen=True, eq=False)
class QuantizedFeatures:
    """Features in [-1, 1] as int8, with the sums of their first two powers."""

    values_FN: Tensor
    moments_2F: Tensor

    def __call__(self, labels_NT: LabelMatrix) -> Tensor:
        return sum_features(self.values_FN, labels_NT, torch.float32)


@dataclass(frozen=True, eq=False)
class TableBlock:
    """Some rows, and their features on demand. A monitor keeps the block of its reference."""

    model: TableModel
    rows: np.ndarray
    dtype: torch.dtype = torch.float32
    _leading_residuals: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    _quantized_features: dict[FeatureFamily, QuantizedFeatures] = field(default_factory=dict)

    @cached_property
    def values(self) -> TableValues:
        """The transformed columns."""
        return self.model.transform(self.rows)

    @cached_property
    def residuals(self) -> Residuals:
        """The residuals. The model must have a regression."""
        assert self.model.regression is not None
        return self.model.regression.compute_residuals(self.values, self.model.layout, self.dtype)

    def compute_features(self, family: FeatureFamily, rows: slice = slice(None)) -> Tensor:
        """Return one family's features, (F, N). Only those of `RESIDUAL` exceed ±1."""
        if family == FeatureFamily.RESIDUAL:
            return torch.cat([residuals[:, rows] for residuals in self.residuals])
        scores_JN = self.values.normal_scores_JN[:, rows]
        if family == FeatureFamily.PRODUCT:
            first_F, second_F = list_column_pairs(len(scores_JN)).tolist()
            return scores_JN[first_F].mul_(scores_JN[second_F]).div_(MAX_PRODUCT).clamp_(-1, 1)
        features = [scores_JN / MAX_NORMAL_SCORE]
        if self.model.regression:
            features.append(self.residuals.numeric_UN[:, rows] / MAX_RESIDUAL)
        return torch.cat(features).clamp_(-1, 1)

    def compute_feature(self, family: FeatureFamily, index: int) -> np.ndarray:
        """Return one feature of all rows, as float64."""

        def select_chunk(rows: slice) -> Tensor:
            return self.compute_features(family, rows)[index]

        feature_N = map_chunks(select_chunk, len(self.rows), self._get_chunk_size(family))
        return feature_N.double().numpy(force=True)

    def _get_chunk_size(self, family: FeatureFamily) -> int:
        features_F1 = self.compute_features(family, slice(1))
        return get_elementwise_chunk_size(len(features_F1), features_F1.device)

    def get_leading_residuals(self, count: int) -> tuple[Tensor, Tensor]:
        """Return the largest residuals, then the largest negated numeric ones, and their rows."""
        if count not in self._leading_residuals:
            numeric_UN, categorical_GN = self.residuals
            rankings = [numeric_UN, categorical_GN, -numeric_UN]
            leading = (values.topk(min(count, len(self.rows))) for values in rankings)
            values_VK, rows_VK = map(torch.cat, zip(*leading, strict=True))
            self._leading_residuals[count] = values_VK, rows_VK
        return self._leading_residuals[count]

    def get_quantized_features(self, family: FeatureFamily) -> QuantizedFeatures:
        """Return the features of `SHIFT` or `PRODUCT`, which are computed once."""
        if family not in self._quantized_features:
            self._quantized_features[family] = self._quantize_features(family)
        return self._quantized_features[family]

    def _quantize_features(self, family: FeatureFamily) -> QuantizedFeatures:
        moments = []

        def quantize_chunk(rows: slice) -> Tensor:
            values_FN = self.compute_features(family, rows).mul_(INT8_MAX).round_()
            moments.append(torch.stack([values_FN.sum(1), values_FN.square().sum(1)]).double())
            return values_FN.to(torch.int8).T

        values_NF = map_chunks(quantize_chunk, len(self.rows), self._get_chunk_size(family))
        return QuantizedFeatures(values_NF.T.contiguous(), torch.stack(moments).sum(0))
