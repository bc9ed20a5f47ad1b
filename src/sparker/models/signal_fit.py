"""Estimate how many rows of one sample are an excess over the other sample.

The *on* sample has the excess, and the *off* sample predicts its background: τ on-rows for each
off-row. Errors refer to the number of signal rows in this sample, not to its expectation.

Array shapes in names: N pooled rows, B bins.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import gammainc, xlogy

MIN_BIN_SIZE, SIGNAL_BIN_COUNT, BIN_GROWTH = 3, 10, 0.2
"""Bins have a tenth of the component's rows, or else a fifth of the rows of all earlier bins."""
MIN_BIN_COUNT = 6
SHAPE_RANGE = (0.4, 1e4)
"""Of the gamma distribution. A Gaussian cluster in D dimensions has the shape D / 2."""
MAX_OVERLAP = 0.5
"""A signal that shares more of its distribution with the background has no identifiable yield."""
MIN_BACKGROUND_ROWS = 0.5
"""The error assumes at least this many off-rows under the signal."""


class SignalEstimate(NamedTuple):
    """The number of excess on-rows."""

    row_count: float
    variance: float
    background_ratio: float
    """τ, after the signal has been subtracted from the on sample."""
    probabilities_N: np.ndarray | None = None
    """After a fit, the probability that an on-row at each position is signal."""


@dataclass(frozen=True)
class OnOffSample:
    """The weights of the pooled rows in each sample, which are 0 for the other sample's rows."""

    on_N: np.ndarray
    off_N: np.ndarray
    fixed_ratio: float | None
    """τ, if it is known. Otherwise the background is normalised to the rows that are not signal."""
    groups_N: np.ndarray | None = None

    def exclude_rows(self, mask_N: np.ndarray) -> Self:
        """Return the sample with a weight of 0 at `mask_N`."""
        return replace(self, on_N=self.on_N * ~mask_N, off_N=self.off_N * ~mask_N)

    def compute_ratio(self, signal_count: float = 0) -> float:
        """Return τ, if `signal_count` of the on-rows are signal."""
        return self.fixed_ratio or (self.on_N.sum() - signal_count) / self.off_N.sum()

    def compute_row_variances(self, emphasis_N: np.ndarray) -> tuple[float, float]:
        """Return Σ w² / Σ w of the on-rows and of the off-rows, weighted by `emphasis_N`.

        One average row is added to each sum, so that an empty region has the sample's value.
        """

        def compute_variance(weights_N: np.ndarray) -> float:
            squares_N = weights_N**2
            total = max(0, weights_N @ emphasis_N)
            return (squares_N @ emphasis_N + squares_N.sum() / weights_N.sum()) / (total + 1)

        return compute_variance(self.on_N), compute_variance(self.off_N)

    def compute_design_effect(self, values_N: np.ndarray) -> float:
        """Return the factor by which groups increase the variance of a sum of `values_N`."""
        if self.groups_N is None:
            return 1
        weights_N = self.on_N + self.off_N
        if self.fixed_ratio is None:
            values_N = values_N - weights_N @ values_N / weights_N.sum()
        terms_N = weights_N * values_N
        group_sums = np.bincount(self.groups_N, terms_N)
        return max(1, group_sums @ group_sums / (terms_N @ terms_N + 1e-300))

    def compute_local_z(self, mask_N: np.ndarray) -> float:
        """Return the significance of the excess in a region, as if it had been fixed in advance.

        It is the root of the likelihood ratio of Li and Ma (1983), for effective row counts.
        """
        on_variance, off_variance = self.compute_row_variances(mask_N)
        table = np.array(
            [
                [self.on_N @ mask, self.off_N @ mask] / np.array([on_variance, off_variance])
                for mask in ([mask_N] if self.fixed_ratio else [mask_N, ~mask_N])
            ]
        ).clip(min=0)
        odds = self.compute_ratio() * off_variance / on_variance
        expected = table.sum(1, keepdims=True) * np.array([odds, 1]) / (1 + odds)
        deviance = 2 * (xlogy(table, table) - xlogy(table, expected)).sum()
        return math.sqrt(max(0, deviance) / self.compute_design_effect(mask_N))


def count_signal(sample: OnOffSample, mask_N: np.ndarray, is_local: bool) -> SignalEstimate:
    """Subtract the background from the on-rows in a region.

    If the signal `is_local`, the background is normalised to the rows outside the region.
    """
    on_count, off_count = sample.on_N @ mask_N, sample.off_N @ mask_N
    off_share = np.clip(off_count / sample.off_N.sum(), 0, 1) if sample.fixed_ratio is None else 0
    is_local &= off_share <= MAX_OVERLAP
    gain = 1 / (1 - off_share) if is_local else 1
    signal_count = gain * (on_count - sample.compute_ratio() * off_count)
    ratio = max(0, sample.compute_ratio(signal_count if is_local else 0))
    on_variance, off_variance = sample.compute_row_variances(mask_N)
    # Negative weights can cancel the sum, whose variance `off_variance` then holds in full.
    min_off_count = 1 if (sample.off_N * mask_N < 0).any() else MIN_BACKGROUND_ROWS
    variance = max(off_count, min_off_count) * ratio * (on_variance + ratio * off_variance)
    variance *= gain**2 * (1 - off_share) * sample.compute_design_effect(mask_N)
    return SignalEstimate(float(signal_count), float(variance), ratio)


def fit_signal(
    sample: OnOffSample, distances_N: np.ndarray, is_member_N: np.ndarray
) -> SignalEstimate | None:
    """Fit the histogram of a distance from the signal. Return None if it has too few values.

    The signal has a gamma distribution, as the squared distance from the centre of a Gaussian
    cluster has. The background of each bin is a nuisance parameter. The fit thereby includes the
    signal's tails, which lie outside the members of its component.
    """
    edges = _choose_edges(distances_N[(sample.on_N + sample.off_N) != 0], int(is_member_N.sum()))
    on_distances = distances_N[is_member_N & (sample.on_N > 0)]
    if len(edges) < MIN_BIN_COUNT or not on_distances.any():
        return None
    likelihood = OnOffLikelihood(sample, edges, edges.searchsorted(distances_N))
    start_count = count_signal(sample, is_member_N, is_local=True).row_count
    shape = on_distances.mean() ** 2 / (on_distances.var() + 1e-300)
    start = max(1, start_count), on_distances.mean(), np.clip(shape, *SHAPE_RANGE)
    return likelihood.estimate_signal(likelihood.fit_parameters(np.log(start)))


def _choose_edges(distances: np.ndarray, member_count: int) -> np.ndarray:
    """Return the positive edges between bins. Equal distances are in the same bin."""
    min_size = max(MIN_BIN_SIZE, member_count // SIGNAL_BIN_COUNT)
    ranks = [min_size]
    while ranks[-1] < len(distances) - min_size:
        growth = int(BIN_GROWTH * min(ranks[-1], len(distances) / 2))
        ranks.append(ranks[-1] + max(min_size, growth))
    ordered, indices = np.sort(distances), np.array(ranks[:-1], int)
    edges = np.unique((ordered[indices - 1] + ordered[indices]) / 2)
    return edges[edges > 0]


class OnOffLikelihood:
    """The on/off likelihood. Its parameters are the logarithms of the yield, mean and shape."""

    def __init__(self, sample: OnOffSample, edges: np.ndarray, bins_N: np.ndarray) -> None:
        self.sample, self.edges, self.bins_N = sample, edges, bins_N
        self.on_B, self.off_B = (
            np.bincount(bins_N, weights_N, len(edges) + 1).clip(min=0)
            for weights_N in (sample.on_N, sample.off_N)
        )
        self.on_variance, self.off_variance = sample.compute_row_variances(np.zeros(len(bins_N)))
        self.on_total, self.off_total = self.on_B.sum(), self.off_B.sum()

    def fit_parameters(self, start: np.ndarray) -> np.ndarray:
        """Maximise the profile likelihood."""
        from scipy.optimize import minimize

        bounds = [(-3, math.log(self.on_total)), (start[1] - 3, start[1] + 3), np.log(SHAPE_RANGE)]
        return minimize(self._compute_loss, start, method="SLSQP", bounds=bounds).x

    def estimate_signal(self, parameters: np.ndarray) -> SignalEstimate:
        """Return the yield or, if it is not identifiable, the excess where the signal dominates."""
        signal_B, off_B, ratio = self._predict_counts(parameters)
        signal_count = float(signal_B.sum())
        shares_B, off_shares_B = signal_B / signal_count, off_B / off_B.sum()
        if np.minimum(shares_B, off_shares_B).sum() > MAX_OVERLAP and not self.sample.fixed_ratio:
            return count_signal(self.sample, (shares_B > off_shares_B)[self.bins_N], is_local=False)

        off_B = off_B + MIN_BACKGROUND_ROWS * shares_B
        influence_B = self._compute_influence(parameters, signal_B, off_B, ratio)
        influence_N = influence_B[self.bins_N]
        on_variance, off_variance = self.sample.compute_row_variances(influence_N**2)
        variance = on_variance * signal_B @ (influence_B - 1) ** 2
        variance += ratio * (on_variance + ratio * off_variance) * off_B @ influence_B**2
        variance *= self.sample.compute_design_effect(influence_N)
        probabilities_B = signal_B / (signal_B + ratio * off_B + 1e-300)
        return SignalEstimate(signal_count, float(variance), ratio, probabilities_B[self.bins_N])

    def _predict_signal(self, parameters: np.ndarray) -> np.ndarray:
        signal_count, mean, shape = np.exp(parameters)
        cdf = gammainc(shape, self.edges * (shape / mean))
        return signal_count * np.diff(cdf, prepend=0, append=1).clip(min=0)

    def _predict_counts(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Return the signal, the most likely expected off-counts given that signal, and τ."""
        signal_B = self._predict_signal(parameters)
        background_count = max(self.on_total - signal_B.sum(), MIN_BACKGROUND_ROWS)
        ratio = self.sample.fixed_ratio or background_count / self.off_total
        on_B, off_B = self.on_B / self.on_variance, self.off_B / self.off_variance
        slope = ratio / self.on_variance + 1 / self.off_variance
        linear_B = ratio * (on_B + off_B) - slope * signal_B
        root_B = np.sqrt(linear_B**2 + 4 * slope * ratio * off_B * signal_B)
        return signal_B, (linear_B + root_B) / (2 * slope * ratio), ratio

    def _compute_loss(self, parameters: np.ndarray) -> float:
        """Return the Poisson deviance of the effective counts, per row of the on sample's root."""
        signal_B, off_B, ratio = self._predict_counts(parameters)
        loss = _compute_deviance(self.on_B, signal_B + ratio * off_B) / self.on_variance
        loss += _compute_deviance(self.off_B, off_B) / self.off_variance
        return loss / math.sqrt(self.on_total)

    def _compute_influence(
        self, parameters: np.ndarray, signal_B: np.ndarray, off_B: np.ndarray, ratio: float
    ) -> np.ndarray:
        """Return the change of the fitted yield for one more on-row in each bin."""
        step = 1e-4
        shifted_3B = np.array([self._predict_signal(parameters + row) for row in step * np.eye(3)])
        jacobian_3B = (shifted_3B - signal_B) / step
        off_shares_B = off_B / off_B.sum() * (self.sample.fixed_ratio is None)
        jacobian_3B[0] -= signal_B.sum() * off_shares_B
        variances_B = self.on_variance * (signal_B + ratio * off_B)
        errors_B = np.sqrt(variances_B + self.off_variance * ratio**2 * off_B + 1e-9)
        influence_B = signal_B.sum() * np.linalg.pinv((jacobian_3B / errors_B).T)[0] / errors_B
        return influence_B - influence_B @ off_shares_B


def _compute_deviance(counts: np.ndarray, means: np.ndarray) -> float:
    return float((means - counts + xlogy(counts, (counts + 1e-12) / (means + 1e-12))).sum())
