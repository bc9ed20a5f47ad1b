import numpy as np
import pytest

import sparker
from sparker.calibration.duplicates import assign_set_indices, find_duplicates


def count_kept_rows(reference, inspected, rng):
    duplicates = find_duplicates(reference, inspected, rng)
    return [int(mask.sum()) for mask in duplicates.masks] if duplicates.masks else None


@pytest.mark.parametrize("seed", range(5))
def test_assign_set_indices_agrees_with_numpy(seed):
    rows = np.random.default_rng(seed).integers(-1, 2, (3000, 11)) * 2.0**seed
    rows[::2] *= np.where(rows[::2] == 0, -1, 1)
    indices = np.concatenate(assign_set_indices(rows[:2000], rows[2000:]))
    expected = np.unique(rows + 0.0, axis=0, return_inverse=True)[1]
    assert len(set(zip(indices, expected, strict=True))) == len(set(indices)) == len(set(expected))


@pytest.mark.parametrize("seed", range(20))
def test_find_duplicates_coincidences_are_kept(seed):
    rng = np.random.default_rng(seed)
    rows = rng.poisson(rng.uniform(0.2, 20), (2500, rng.integers(1, 6))).astype(float)
    assert count_kept_rows(rows[:2000], rows[2000:] + seed % 2, rng) is None


def test_find_duplicates_shared_rows_are_removed_from_the_larger_sample(rng):
    rows = rng.normal(size=(2000, 3))
    assert count_kept_rows(rows, rows[-500:], rng) == [1500, 500]
    assert count_kept_rows(rows[:1800], rows[-500:], rng) == [1500, 500]
    kept_counts = count_kept_rows(rows[:1500], rows, rng)
    assert sum(kept_counts) == 2000 and abs(kept_counts[0] - kept_counts[1]) < 200


def test_find_duplicates_shared_rows_with_common_values_are_removed(rng):
    rows = rng.normal(size=(2000, 3)) * (rng.random((2000, 1)) < 0.7)
    assert count_kept_rows(rows, rows[-500:], rng) == [1500, 500]


def test_find_duplicates_shared_copies_count_once(rng):
    rows = rng.normal(size=(700, 3)).repeat(3, 0)
    assert count_kept_rows(rows, rows[-450:], rng) == [550, 150]


def test_find_duplicates_uniform_factor_in_discrete_rows_is_divided_out(rng):
    reference, inspected = (rng.poisson(2.0, (size, 2)).repeat(4, 0) for size in (600, 150))
    assert count_kept_rows(reference, inspected, rng) == [600, 150]


def test_detect_shared_rows_are_counted_and_their_signal_is_found(rng):
    history = rng.normal(size=(2000, 4))
    history[-25:] = rng.normal(1, 0.05, (25, 4))
    result = sparker.detect(history, history[-400:], toys=99)
    assert result.p_value <= 0.01 and result.n_inspected == 400
    assert "400 rows are in both samples" in str(result)
    assert (np.argsort(-result.scores)[:25] >= 375).mean() > 0.9


def test_detect_identical_samples_are_consistent(rng):
    rows = rng.normal(size=(300, 4))
    result = sparker.detect(rows, rows, toys=99)
    assert result.p_value > 0.5 and "the same 300 rows" in str(result)


@pytest.mark.parametrize("copy_count", [1, 3])
def test_detect_stuck_sensor_is_found_and_described(rng, copy_count):
    reference, inspected = (rng.normal(size=(size, 4)).repeat(copy_count, 0) for size in (900, 200))
    inspected[60 : 60 + 30 * copy_count] = inspected[60]
    result = sparker.detect(reference, inspected, toys=99)
    assert result.p_value <= 0.01
    assert "30 identical rows" in str(result)


def test_detect_copies_in_the_inspected_sample_only_are_found(rng):
    reference, inspected = rng.normal(size=(900, 8)), rng.normal(size=(99, 8)).repeat(4, 0)
    result = sparker.detect(reference, inspected, toys=99)
    assert result.p_value <= 0.01 and "396 identical rows" in str(result)
