"""Find identical rows that are copies of one record rather than coincidences.

Among independent rows, the members of a set of identical rows fall into the two samples at random.
Shared records put equally many into each sample, and copied records put all into one. Either
pattern invalidates a permutation test, so the surplus rows are removed.
"""

from dataclasses import dataclass, field

import numpy as np

from sparker.calibration.group_sizes import rank_within_groups
from sparker.core.progress import iterate_slices

SIGNIFICANCE_LEVEL = 1e-3
SCREENED_COLUMN_COUNT, HASHED_VALUE_COUNT = 8, 2**18
MIN_DISTINCT_COUNTS = (50, 20)
"""In the reference and the inspected sample. Fewer distinct rows are treated as discrete levels."""
MAX_MIXED_RATIO = 0.25
"""Copies are assumed if sets span both samples less often than this, relative to chance."""
MIN_REFERENCE_COPY_RATIO = 0.25
"""If the reference's rows repeat less often than this, relative to the inspected rows, the copies
are a finding."""
MIN_REPORTED_COPY_COUNT = 5


@dataclass(frozen=True)
class Deduplication:
    """The rows to keep in the reference and the inspected sample. None keeps all."""

    masks: list[np.ndarray] | None = None
    is_shared: np.ndarray | None = None
    """The reference rows that were removed as copies of inspected rows."""
    notes: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    """Notes that apply only if the samples are found to differ."""


def find_duplicates(
    reference: np.ndarray, inspected: np.ndarray, rng: np.random.Generator
) -> Deduplication:
    """Decide which identical rows to remove."""
    if (set_indices := assign_set_indices(reference, inspected)) is None:
        return Deduplication()
    set_count = max(indices.max() for indices in set_indices) + 1
    counts = np.array([np.bincount(indices, minlength=set_count) for indices in set_indices])
    if (counts[0] == counts[1]).all():
        return Deduplication(notes=[f"The two samples contain the same {len(reference):,} rows."])

    notes, shared_counts = [], _count_shared_rows(counts, rng)
    unshared_counts = counts - _allocate_removals(shared_counts, counts.sum(1), rng)
    if total := int(shared_counts.sum()):
        notes.append(f"{total:,} rows are in both samples. Each was counted in one of them only.")
    kept_counts = _count_records(unshared_counts)
    if (copy_counts := (unshared_counts - kept_counts).sum(1)).any():
        notes.append(
            f"Rows are duplicated: {copy_counts[0]:,} copies in the reference and "
            f"{copy_counts[1]:,} in the inspected sample were excluded from the p-value."
        )
    findings = _describe_inspected_copies(kept_counts)
    if not notes:
        return Deduplication(findings=findings)
    ranks = [rank_within_groups(indices, rng) for indices in set_indices]
    masks = [ranks[side] < kept_counts[side][set_indices[side]] for side in (0, 1)]
    return Deduplication(masks, ranks[0] >= unshared_counts[0][set_indices[0]], notes, findings)


def assign_set_indices(reference: np.ndarray, inspected: np.ndarray) -> list[np.ndarray] | None:
    """Return each row's index among the distinct rows of both samples, or None if none repeats."""
    step = -(-reference.shape[1] // SCREENED_COLUMN_COUNT)
    for column_step in dict.fromkeys((step, 1)):
        hashes = np.concatenate(
            [_hash_rows(rows[:, ::column_step]) for rows in (reference, inspected)]
        )
        if np.diff(np.sort(hashes)).all():
            return None
    return np.split(np.unique(hashes, return_inverse=True)[1], [len(reference)])


def _hash_rows(rows: np.ndarray) -> np.ndarray:
    multipliers = np.random.default_rng(0).integers(2**64, size=rows.shape[1], dtype=np.uint64) | 1
    hashes = np.empty(len(rows), np.uint64)
    for chunk in iterate_slices(len(rows), HASHED_VALUE_COUNT // rows.shape[1]):
        bits = np.add(rows[chunk], 0.0, dtype=np.float64).view(np.uint64)  # -0.0 becomes 0.0
        bits ^= bits >> 32  # the low bits of a round number are all 0
        bits *= multipliers
        bits ^= bits >> 29  # makes the sum nonlinear in the values
        hashes[chunk] = bits.sum(1)
    return hashes


def _count_shared_rows(counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return how many rows of each set are one record present in both samples."""
    overlap, is_balanced = counts.min(0), counts[0] == counts[1]
    has_no_coincidence = counts.max() == 1
    if not has_no_coincidence and not _has_excess_balance(counts):
        return np.zeros_like(overlap)
    shared_fraction = np.count_nonzero(overlap) / np.count_nonzero(counts[1])
    # An unbalanced set is a common value, whose rows are shared as often as other rows are.
    estimated = np.minimum(overlap, rng.binomial(counts[1], shared_fraction))
    return np.where(is_balanced, overlap, estimated)


def _has_excess_balance(counts: np.ndarray) -> bool:
    """Test whether too many sets of some size are split evenly between the samples."""
    totals, is_balanced = counts.sum(0), counts[0] == counts[1]
    if not len(sizes := np.unique(totals[is_balanced])):
        return False
    from scipy.special import bdtr, bdtrc

    rate, halves = counts[1].sum() / totals.sum(), sizes // 2
    probabilities = bdtr(halves, sizes, rate) - bdtr(halves - 1, sizes, rate)
    set_counts, observed = np.bincount(totals)[sizes], np.bincount(totals[is_balanced])[sizes]
    p_values = bdtrc(observed - 1, set_counts, probabilities)
    is_large = observed > 1.1 * set_counts * probabilities
    return bool((is_large & (p_values * len(sizes) < SIGNIFICANCE_LEVEL)).any())


def _allocate_removals(
    shared_counts: np.ndarray, sample_sizes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Remove shared rows from the larger sample until the sizes are equal, then from both."""
    if not (total := shared_counts.sum()):
        return np.zeros((2, len(shared_counts)), int)
    from_reference = np.clip((total + sample_sizes[0] - sample_sizes[1]) / 2, 0, total)
    is_from_reference = rng.random(len(shared_counts)) < from_reference / total
    return np.array([shared_counts * is_from_reference, shared_counts * ~is_from_reference])


def _count_records(counts: np.ndarray) -> np.ndarray:
    """Return how many independent records each set holds in each sample."""
    distinct_counts = np.count_nonzero(counts, axis=1)
    if not _has_copies(counts):
        factors = np.gcd.reduce(counts, axis=1)  # even discrete rows show a uniform factor
        has_factor = factors[0] > 1 and (distinct_counts >= 8).all() and (counts.std(1) > 0).all()
        is_uniformly_copied = has_factor and len(np.unique(counts[0])) >= 6
        return counts // factors[:, None] if is_uniformly_copied else counts
    is_mixed = counts.all(0)
    max_copy_count = counts[0][~is_mixed].max()
    is_excessive = counts[1] > max_copy_count * max(max_copy_count, 3)
    is_copy = ~is_mixed & ~is_excessive
    copy_counts = [side_counts[is_copy & (side_counts > 0)] for side_counts in counts]
    mean_copy_counts = np.array([values.mean() if len(values) else 1 for values in copy_counts])
    estimates = counts / mean_copy_counts[:, None]
    # Uneven numbers of copies add noise to an estimate, so its deviation is scaled back.
    pooled = np.concatenate(copy_counts)
    record_counts = np.where(is_copy, counts > 0, estimates).sum(1, keepdims=True)
    expected = estimates.sum(0) * record_counts / record_counts.sum()
    overdispersion = 1 + 1.5 * pooled.var() / pooled.mean() ** 2
    scaled = expected + (estimates - expected) / np.sqrt(overdispersion)
    kept_counts = np.where(is_mixed, scaled, np.where(is_copy, 1, estimates))
    return np.minimum(counts, np.maximum(1, kept_counts).round().astype(int))


def _has_copies(counts: np.ndarray) -> bool:
    """Test whether rows repeat in the reference, and too few sets span both samples."""
    distinct_counts = np.count_nonzero(counts, axis=1)
    if (distinct_counts < MIN_DISTINCT_COUNTS).any():
        return False
    repeated_counts = (counts > 1).sum(1)
    reference_fraction, inspected_fraction = repeated_counts / distinct_counts
    if repeated_counts[0] < 5 or reference_fraction < MIN_REFERENCE_COPY_RATIO * inspected_fraction:
        return False
    from scipy.special import pdtr

    totals, rate = counts.sum(0), counts[1].sum() / counts.sum()
    totals = totals[totals > 1]
    expected, observed = (1 - rate**totals - (1 - rate) ** totals).sum(), counts.all(0).sum()
    return observed < MAX_MIXED_RATIO * expected and pdtr(observed, expected) < SIGNIFICANCE_LEVEL


def _describe_inspected_copies(counts: np.ndarray) -> list[str]:
    """Describe identical rows that only the inspected sample has."""
    if np.count_nonzero(counts[0] == 1) < 0.5 * counts[0].sum():
        return []  # the data are discrete, so identical rows are expected
    repeats = np.maximum(0, counts - 1) * (counts[::-1] <= 1)
    repeat_fractions = repeats.sum(1) / counts.sum(1)
    if repeats[1].sum() < MIN_REPORTED_COPY_COUNT or repeat_fractions[1] < 4 * repeat_fractions[0]:
        return []
    sizes = counts[1][repeats[1] > 0]
    sets = f", in {len(sizes):,} sets of up to {sizes.max():,}" if len(sizes) > 1 else ""
    return [f"The inspected sample has {sizes.sum():,} identical rows{sets}, unlike the reference."]
