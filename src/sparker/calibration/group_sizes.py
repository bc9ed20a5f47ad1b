"""Subsample groups so that each can be exchanged with groups of its size in the other sample."""

import numpy as np

MIN_STRATUM_SIZE = 32
"""Groups of one size form a stratum. A smaller stratum has too few permutations."""
IMBALANCE_LEVEL = 1e-3


def match_group_sizes(groups: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    """Return a mask of the rows to keep in each sample, given each row's group index.

    Rare sizes are reduced to common ones without using the labels, which keeps the test exact even
    if a group's values depend on its size. Only if the samples differ in their group sizes are
    these matched by quantile, which assumes that the values do not depend on the size.

    >>> pairs, fives = np.arange(80) // 2, np.arange(100) // 5
    >>> [int(mask.sum()) for mask in match_group_sizes([pairs, fives], np.random.default_rng(0))]
    [80, 40]
    """
    row_counts = [np.bincount(indices) for indices in groups]
    sizes = [counts[counts > 0] for counts in row_counts]
    target_sizes = np.split(_merge_rare_sizes(np.concatenate(sizes), rng), [len(sizes[0])])
    if _is_imbalanced(*target_sizes):
        target_sizes = _match_quantiles(sizes, rng)
    masks = []
    for indices, counts, targets in zip(groups, row_counts, target_sizes, strict=True):
        counts[counts > 0] = targets
        masks.append(rank_within_groups(indices, rng) < counts[indices])
    return masks


def _merge_rare_sizes(sizes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    stratum_size = max(1, min(MIN_STRATUM_SIZE, len(sizes) // 2))
    if np.unique(sizes, return_counts=True)[1].min() >= stratum_size:
        return sizes
    strata = _assign_quantile_bins(sizes, len(sizes) // stratum_size, rng)
    return _compute_bin_minima(sizes, strata)[strata]


def _is_imbalanced(reference: np.ndarray, inspected: np.ndarray) -> bool:
    """Return whether any size is significantly more common in one sample."""
    sizes, totals = np.unique(np.concatenate([reference, inspected]), return_counts=True)
    if len(sizes) == 1:
        return False
    from scipy.stats import hypergeom

    observed = np.bincount(np.searchsorted(sizes, inspected), minlength=len(sizes))
    null = hypergeom(totals.sum(), len(inspected), totals)
    p_value = np.minimum(null.cdf(observed), null.sf(observed - 1)).min()
    is_disjoint = np.isin(observed / totals, (0, 1)).all()
    return bool(is_disjoint or 2 * len(sizes) * p_value < IMBALANCE_LEVEL)


def _match_quantiles(sizes: list[np.ndarray], rng: np.random.Generator) -> list[np.ndarray]:
    bin_count = min(map(len, sizes))
    bins = [_assign_quantile_bins(values, bin_count, rng) for values in sizes]
    minima = np.minimum(*map(_compute_bin_minima, sizes, bins))
    return [minima[indices] for indices in bins]


def _assign_quantile_bins(sizes: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    bins = np.empty(len(sizes), np.intp)
    bins[np.lexsort((rng.random(len(sizes)), sizes))] = np.arange(len(sizes)) * count // len(sizes)
    return bins


def _compute_bin_minima(sizes: np.ndarray, bins: np.ndarray) -> np.ndarray:
    minima = np.full(bins.max() + 1, sizes.max())
    np.minimum.at(minima, bins, sizes)
    return minima


def rank_within_groups(groups: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return each row's rank within its group, from 0, in a random order."""
    shuffled = rng.permutation(len(groups))
    order = shuffled[np.argsort(groups[shuffled], kind="stable")]
    counts = np.bincount(groups)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - (counts.cumsum() - counts)[groups[order]]
    return ranks
