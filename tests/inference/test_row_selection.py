import numpy as np
import pytest
from scipy.stats import false_discovery_control

import sparker
from sparker.calibration.pooling import PooledSample
from sparker.inference.row_selection import compute_q_values, convert_scores
from sparker.models.components import RowScores


class MemorizingScorer:
    """Overfits completely: it adds 1 to the score of each row that was labelled as inspected."""

    def __init__(self, pool):
        self.inspected_values = pool.rows[pool.labels, 0]

    def add_value_limits(self, reference, inspected):
        return self

    def __call__(self, rows):
        return RowScores(rows[:, 0] / 10 + np.isin(rows[:, 0], self.inspected_values), None, None)


def test_convert_scores_with_ties_matches_benjamini_hochberg(rng):
    scores, calibration_scores = rng.normal(1, 2, 80).round(1), rng.normal(size=200).round(1)
    p_values = (1 + (calibration_scores >= scores[:, None]).sum(1)) / 201
    q_values = convert_scores(scores, scores, calibration_scores)
    np.testing.assert_allclose(q_values, false_discovery_control(p_values))


@pytest.mark.parametrize("reference_mean", [0, -0.5])
def test_compute_q_values_overfitted_scorer_controls_the_fdr(rng, reference_mean):
    """The weights turn the reference into the standard normal background."""
    false_shares, recalls = [], []
    for seed in range(200):
        inspected = np.concatenate([rng.normal(3, size=(30, 1)), rng.normal(size=(100, 1))])
        reference = rng.normal(reference_mean, size=(2000, 1))
        pool = PooledSample.from_samples(reference, inspected, None, seed)
        if reference_mean:
            weights = np.where(pool.labels, 1, np.exp(-reference_mean * pool.rows[:, 0]))
            pool = PooledSample(**vars(pool) | {"weights": weights})
        is_signal = (
            np.flatnonzero(compute_q_values(pool, inspected, seed, MemorizingScorer) <= 0.2) < 30
        )
        false_shares.append((~is_signal).sum() / max(1, len(is_signal)))
        recalls.append(is_signal.sum() / 30)
    assert 0.1 < np.mean(false_shares) <= 0.2
    assert np.mean(recalls) > 0.8


def test_select_rows_cluster_is_selected_also_after_load(cluster_result, tmp_path):
    rows = cluster_result.select_rows(fdr=0.1)
    assert (rows >= 400).sum() >= 36
    assert (rows < 400).sum() <= 10
    assert set(rows) < set(cluster_result.select_rows(fdr=0.5))
    np.testing.assert_array_equal(sparker.load(cluster_result.save(tmp_path)).select_rows(), rows)


def test_select_rows_without_finding_is_empty(cluster_samples):
    result = sparker.detect(cluster_samples[0], cluster_samples[1][:400], toys=19)
    assert result.select_rows(fdr=0.9).tolist() == []


def test_select_rows_with_groups_raises(rng):
    groups = {"reference_groups": np.arange(100) // 2, "inspected_groups": np.arange(100, 140) // 2}
    result = sparker.detect(rng.normal(size=100), rng.normal(3, size=40), toys=19, **groups)
    with pytest.raises(sparker.InputError, match=r"with groups\. Rank the rows"):
        result.select_rows()


@pytest.mark.parametrize("fdr", [0, 1, 10, "0.1", None, np.nan])
def test_select_rows_invalid_fdr_raises(cluster_result, fdr):
    with pytest.raises(sparker.InputError, match="fdr="):
        cluster_result.select_rows(fdr=fdr)
