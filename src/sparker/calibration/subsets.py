"""Samples many uniformly random subsets of the same rows at once.

Array shapes in names: N rows, T toys.
"""

import numpy as np

UNDERSAMPLING_MARGIN = 2.0
"""The Bernoulli pass aims this many standard deviations below the requested size."""
UINT8_MAX = 255


def sample_subsets(row_count: int, sizes_T: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a (row_count, T) mask in which column t has `sizes_T[t]` true entries.

    A Bernoulli pass with one random byte per entry selects slightly too few rows, and rejection
    sampling adds the rest. Both are symmetric in the rows, so each subset is uniformly distributed.

    >>> sample_subsets(1000, np.array([0, 3, 400, 1000]), np.random.default_rng(0)).sum(0).tolist()
    [0, 3, 400, 1000]
    """
    toy_count = len(sizes_T)
    if not row_count or not toy_count:
        return np.zeros((row_count, toy_count), bool)
    if sizes_T.mean() > row_count / 2:
        complement_NT = sample_subsets(row_count, row_count - sizes_T, rng)
        return np.logical_not(complement_NT, out=complement_NT)

    entry_count = row_count * toy_count
    random_bytes = rng.bit_generator.random_raw((entry_count + 7) // 8).view(np.uint8)
    bytes_NT = random_bytes[:entry_count].reshape(row_count, toy_count)
    target_sizes_T = sizes_T - UNDERSAMPLING_MARGIN * np.sqrt(sizes_T)
    thresholds_T = (256 * target_sizes_T / row_count).clip(0, UINT8_MAX).astype(np.uint8)
    mask_NT = np.less(bytes_NT, thresholds_T, out=bytes_NT).view(bool)

    missing_counts_T = sizes_T - _count_true_entries(mask_NT)
    is_too_large_T = missing_counts_T < 0
    mask_NT[:, is_too_large_T] = False
    missing_counts_T[is_too_large_T] = sizes_T[is_too_large_T]
    flat_mask = mask_NT.reshape(-1)
    while len(columns := np.repeat(np.arange(toy_count), missing_counts_T)):
        indices = rng.integers(row_count, size=len(columns)) * toy_count + columns
        indices = np.sort(indices[~flat_mask[indices]])
        indices = indices[np.diff(indices, prepend=-1) > 0]  # drops repeated indices
        flat_mask[indices] = True
        missing_counts_T -= np.bincount(indices % toy_count, minlength=toy_count)
    return mask_NT


def _count_true_entries(mask_NT: np.ndarray) -> np.ndarray:
    """Return the column sums. Chunks of 255 rows are summed in uint8, which is faster."""
    chunked_count = len(mask_NT) // UINT8_MAX * UINT8_MAX
    chunks = mask_NT[:chunked_count].view(np.uint8).reshape(-1, UINT8_MAX, mask_NT.shape[1])
    return chunks.sum(1, dtype=np.uint8).sum(0, dtype=np.int64) + mask_NT[chunked_count:].sum(0)
