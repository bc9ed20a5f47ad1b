"""The transform from input rows to the feature space of the kernels, fitted without labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from sparker.core.parallel import compute_extrema
from sparker.models.ops.chunking import map_rows
from sparker.models.ops.matmul import compute_product
from sparker.models.ops.ranks import RankTable, compute_exact_ranks
from sparker.models.ops.selection import sort_ascending

SUBSAMPLE_ENTRIES = 2**19
"""Parameters are estimated from the first rows, whose number this entry count limits."""
ASINH_SCALE = 8.0
"""In standard deviations. Beyond it, a standardised value grows logarithmically."""
QUANTILE_COUNT, QUANTILE_ROW_COUNT = 128, 1024


class Shrinkage(NamedTuple):
    """Whitening adds s = Σλ · (eigenvalue_fraction / D + rows_per_axis / N) to each eigenvalue λ.

    The second term regularises small samples: whitening as many axes as there are rows would make
    all rows equidistant.
    """

    eigenvalue_fraction: float
    rows_per_axis: float


LINEAR_SHRINKAGE, RANK_SHRINKAGE = Shrinkage(0.3, 2.0), Shrinkage(1.0, 8.0)


@dataclass(frozen=True)
class FeatureTransform:
    """Standardises each column, and optionally applies linear or rank whitening.

    Rank whitening maps a row to the unit vector of its whitened ranks. It appends the logarithm of
    the standardised row's norm, so that rows with very large or small norms remain separated.
    """

    is_varying: Tensor
    """The mask of the input columns that are used. None of them is constant."""
    centre: Tensor
    spread: Tensor
    quantiles: Tensor | None = None
    """The quantiles of each standardised column, for rank whitening."""
    rank_mean: Tensor | None = None
    whitening: Tensor | None = None
    log_norm_parameters: Tensor | None = None
    """The centre, the spread and the weight of the log-norm coordinate."""
    uses_rank_table: Tensor | None = None
    """True if ranks come from a `RankTable`. Results of formats 1 and 2 use exact ranks."""

    @classmethod
    def fit_standardisation(
        cls, rows: np.ndarray, device: torch.device, column_choices: Sequence[np.ndarray] = ()
    ) -> Self:
        """Estimate each column's centre and spread. `rows` must be in random order.

        Only the first of `column_choices` in which some column varies is used, if there is one.
        """
        is_varying = find_varying_columns(rows, 4 * float(np.finfo(np.float64).eps))
        for columns in column_choices:
            if is_varying[columns].any():
                is_varying &= np.isin(np.arange(len(is_varying)), columns)
                break
        is_varying[0] |= not is_varying.any()  # identical rows still need one coordinate
        sample = rows[: max(1024, SUBSAMPLE_ENTRIES // is_varying.sum()), is_varying]
        centre, spread = _estimate_centre_and_spread(
            torch.as_tensor(sample, device=device).double()
        )
        if not spread.all():  # a nearly constant column, whose range is used instead
            minima, maxima = compute_extrema(rows).astype(np.float64)[:, is_varying]
            half_range = maxima / 2 - minima / 2
            spread = spread.where(
                spread > 0, spread.new_tensor(np.where(half_range > 0, half_range / 4, 1))
            )
        return cls(torch.as_tensor(is_varying, device=device), centre, spread)

    def fit_whitening(self, standardised_ND: Tensor) -> Self:
        """Return a transform that also removes most linear correlation between columns."""
        sample = _select_subsample(standardised_ND)
        whitening = _compute_whitening(sample - sample.mean(0), sample, LINEAR_SHRINKAGE)
        return replace(self, whitening=whitening)

    def fit_rank_whitening(self, standardised_ND: Tensor) -> Self:
        """Return a transform that also applies rank whitening."""
        sample = _select_subsample(standardised_ND)
        quantiles = _compute_quantiles(sample[:QUANTILE_ROW_COUNT])
        table = RankTable(quantiles)
        ranks = map_rows(lambda rows: table(rows) / (2 * QUANTILE_COUNT), sample, sample.device)
        rank_mean = ranks.mean(0)
        ranks.sub_(rank_mean)
        whitening = _compute_whitening(ranks, sample, RANK_SHRINKAGE)
        # The log-norm gets the weight of one effective dimension of the unit vectors.
        directions = normalize(compute_product(ranks[:512], whitening))
        cosines = compute_product(directions, directions.T).fill_diagonal_(0)
        weight = cosines.square().mean().sqrt()
        centre, spread = _estimate_centre_and_spread(_compute_log_norms(sample))
        return replace(
            self,
            quantiles=quantiles,
            rank_mean=rank_mean,
            whitening=whitening,
            log_norm_parameters=torch.stack([centre[0], spread[0].clamp(min=1e-2), weight]),
            uses_rank_table=quantiles.new_ones((), dtype=torch.bool),
        )

    def __call__(self, rows: np.ndarray, dtype: torch.dtype) -> Tensor:
        """Map input rows to points."""

        def transform_chunk(chunk: np.ndarray) -> Tensor:
            return self.transform_standardised(self._standardise_rows(chunk).to(dtype))

        return map_rows(transform_chunk, rows, self.centre.device)

    def transform_standardised(self, standardised_ND: Tensor) -> Tensor:
        """Map standardised rows to points."""
        if self.whitening is None:
            return standardised_ND
        whitening = self.whitening.to(standardised_ND.dtype)
        whiten = compute_product if self.quantiles is None else self._apply_rank_whitening
        return map_rows(lambda rows: whiten(rows, whitening), standardised_ND, whitening.device)

    def invert_standardisation(self, standardised: Tensor) -> Tensor:
        """Return the values of the used columns, in the input's units."""
        return (standardised / ASINH_SCALE).sinh() * ASINH_SCALE * self.spread + self.centre

    def _standardise_rows(self, rows: np.ndarray) -> Tensor:
        if len(self.centre) != len(self.is_varying):
            rows = rows.compress(self.is_varying.numpy(force=True), axis=1)
        values = torch.tensor(rows, device=self.centre.device)
        # Standardise in float64. The cast to float32 removes the rounding errors that depend on
        # the input's units.
        return _apply_asinh(values.double().sub_(self.centre).div_(self.spread).float())

    @cached_property
    def _rank_function(self) -> Callable[[Tensor], Tensor]:
        quantiles = self.quantiles
        assert quantiles is not None
        if self.uses_rank_table:
            return RankTable(quantiles)
        return lambda values: compute_exact_ranks(values.float(), quantiles)

    def _apply_rank_whitening(self, standardised_ND: Tensor, whitening: Tensor) -> Tensor:
        assert self.rank_mean is not None and self.log_norm_parameters is not None
        ranks = self._rank_function(standardised_ND).float()
        ranks.div_(2 * QUANTILE_COUNT).sub_(self.rank_mean)
        directions = normalize(compute_product(ranks.to(standardised_ND.dtype), whitening))
        centre, spread, weight = self.log_norm_parameters
        log_norms = weight * _apply_asinh((_compute_log_norms(standardised_ND) - centre) / spread)
        return torch.cat([directions, log_norms], dim=1)


def find_varying_columns(rows: np.ndarray, tolerance: float = 0.0) -> np.ndarray:
    """Return the mask of the columns whose half range exceeds `tolerance` times their maximum.

    All rows are read only if the first rows do not show that for every column.
    """
    for probed_rows in (rows[:QUANTILE_ROW_COUNT], rows):
        minima, maxima = compute_extrema(probed_rows).astype(np.float64)
        if (is_varying := maxima / 2 - minima / 2 > tolerance * np.abs(maxima)).all():
            break
    return is_varying


def _estimate_centre_and_spread(sample: Tensor) -> tuple[Tensor, Tensor]:
    """Return each column's median, and its standard deviation winsorised at 1% on each side."""
    ordered = sort_ascending(sample.T)
    tail_count = max(1, len(sample) // 100)
    centre = ordered[:, len(sample) // 2]
    lower, upper = ordered[:, tail_count, None], ordered[:, -1 - tail_count, None]
    winsorised = ordered.clamp(lower, upper) - centre[:, None]
    # Dividing by the largest magnitude prevents overflow in the squares.
    scale = winsorised.abs().amax(1).clamp(min=torch.finfo(sample.dtype).tiny)
    return centre, (winsorised / scale[:, None]).std(1) * scale


def _apply_asinh(values: Tensor) -> Tensor:
    """Return c · asinh(x / c), which is near x for |x| < c = `ASINH_SCALE` and limits outliers."""
    scaled = (values.abs() / ASINH_SCALE).clamp_(max=1e15)
    return (scaled + (scaled.square() + 1).sqrt_()).log_().mul_(ASINH_SCALE).copysign_(values)


def _compute_log_norms(standardised_ND: Tensor) -> Tensor:
    return torch.linalg.vector_norm(standardised_ND, dim=1, keepdim=True).add(0.1).log()


def _select_subsample(standardised_ND: Tensor) -> Tensor:
    return standardised_ND[: max(4096, 4 * SUBSAMPLE_ENTRIES // standardised_ND.shape[1])].float()


def _compute_quantiles(sample_ND: Tensor) -> Tensor:
    """Return each column's quantiles at the levels (k + 1/2) / `QUANTILE_COUNT`: shape (D, K)."""
    odd_numbers = torch.arange(QUANTILE_COUNT, device=sample_ND.device) * 2 + 1
    return sort_ascending(sample_ND.T)[:, odd_numbers * len(sample_ND) // (2 * QUANTILE_COUNT)]


def _compute_whitening(centred_ND: Tensor, standardised_ND: Tensor, shrinkage: Shrinkage) -> Tensor:
    """Return the Cholesky whitening matrix of `centred_ND`, regularised by `shrinkage`.

    The Cholesky factor depends on the column order. The columns are therefore sorted by a hash of
    their values, so that the quantized points do not depend on the order of the input's columns.
    """
    row_count, column_count = centred_ND.shape
    hash_weights = torch.ones_like(standardised_ND[:256, 0]).cumsum(0).cos()
    order = (standardised_ND[:256].T @ hash_weights).argsort()
    covariance = compute_product(centred_ND.T, centred_ND)
    covariance = covariance.index_select(0, order).index_select(1, order) / row_count
    ridge = covariance.trace() * (
        shrinkage.eigenvalue_fraction / column_count + shrinkage.rows_per_axis / row_count
    )
    covariance.diagonal().add_(ridge.clamp(min=1e-9))
    factor = torch.linalg.cholesky(covariance)
    identity = covariance.zero_().fill_diagonal_(1)  # reuses the buffer
    inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
    return inverse.index_select(1, order.argsort()).T
