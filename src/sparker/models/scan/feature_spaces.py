"""The coordinate systems in which the default statistic measures distances."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from sparker.core.runtime import Runtime
from sparker.models.ops.transforms import FeatureTransform

MAX_QUADRATIC_COLUMNS = 6
"""With more columns a local quadratic has too many coefficients, and a mean shift replaces it."""
MIN_RANK_SPACE_COLUMNS = 32
"""From this many columns on, distances between whitened ranks separate clusters best."""


@dataclass(frozen=True)
class FeatureSpaces:
    """Kernels are defined in the first of `transforms`; isolation is measured in each of them."""

    standard: FeatureTransform
    transforms: list[FeatureTransform]
    ranked: FeatureTransform | None
    """The space of the mean shift, with more than `MAX_QUADRATIC_COLUMNS` columns."""

    @classmethod
    def fit_spaces(
        cls, rows: np.ndarray, runtime: Runtime, column_choices: Sequence[np.ndarray] = ()
    ) -> tuple[Self, Tensor]:
        """Fit the transforms on rows in random order. Also return the standardised rows."""
        standard = FeatureTransform.fit_standardisation(rows, runtime.device, column_choices)
        standard_ND = standard(rows, runtime.dtype)
        column_count = standard_ND.shape[1]
        if column_count == 1:
            return cls(standard, [standard], None), standard_ND
        whitened = standard.fit_whitening(standard_ND)
        if column_count <= MAX_QUADRATIC_COLUMNS:
            return cls(standard, [whitened, standard], None), standard_ND
        ranked = standard.fit_rank_whitening(standard_ND)
        if column_count < MIN_RANK_SPACE_COLUMNS:
            return cls(standard, [whitened, standard], ranked), standard_ND
        return cls(standard, [ranked, whitened], ranked), standard_ND

    def transform_rows(self, standard_ND: Tensor) -> tuple[list[Tensor], Tensor]:
        """Return the points under each of `transforms`, and those for the mean shift."""
        points = [transform.transform_standardised(standard_ND) for transform in self.transforms]
        if self.ranked is None or self.ranked is self.transforms[0]:
            return points, points[0]
        return points, self.ranked.transform_standardised(standard_ND)
