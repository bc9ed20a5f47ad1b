import numpy as np
import pytest

from sparker.models.signal_fit import OnOffSample, count_signal, fit_signal


def sample_distances(rng, signal_count, width, weight_spread=0.0):
    """Return a sample in 3D, and its squared distances from the signal's centre."""
    centre = np.array([2.0, 0, 0])
    points = np.concatenate(
        [rng.normal(centre, width, (signal_count, 3)), rng.normal(size=(2500, 3))]
    )
    is_on = np.arange(len(points)) < signal_count + 500
    off_weights = rng.lognormal(0, weight_spread, len(points)) * ~is_on
    sample = OnOffSample(is_on * 1.0, off_weights * 2000 / off_weights.sum(), None)
    return sample, np.square(points - centre).sum(1)


@pytest.mark.parametrize(("width", "weight_spread"), [(0.25, 0), (0.6, 0), (0.6, 1)])
def test_fit_signal_gaussian_cluster_is_unbiased_and_covered(rng, width, weight_spread):
    pulls, row_counts = [], []
    for _ in range(120):
        sample, distances = sample_distances(rng, 120, width, weight_spread)
        estimate = fit_signal(sample, distances, distances < 4 * width**2)
        row_counts.append(estimate.row_count)
        pulls.append((estimate.row_count - 120) / estimate.variance**0.5)
    assert np.mean(row_counts) == pytest.approx(120, rel=0.08)
    assert 0.5 <= np.mean(np.abs(pulls) <= 1) <= 0.82


def test_count_signal_normalises_the_background_outside_the_region():
    is_on = np.arange(1200) < 200
    is_inside = np.isin(np.arange(1200), [*range(110), *range(200, 300)])
    estimate = count_signal(OnOffSample(is_on * 1.0, ~is_on * 1.0, None), is_inside, is_local=True)
    assert estimate.row_count == pytest.approx(100)  # and 10 of the 100 background rows


def test_compute_local_z_known_ratio_matches_li_and_ma():
    is_on = np.arange(130) < 30
    expected = np.sqrt(2 * (30 * np.log(11 * 30 / 130) + 100 * np.log(1.1 * 100 / 130)))
    sample = OnOffSample(is_on * 1.0, ~is_on * 1.0, 0.1)
    assert sample.compute_local_z(np.ones(130, bool)) == pytest.approx(expected)


def test_compute_local_z_groups_of_copies_count_once(rng):
    is_on = np.arange(500) < 100
    is_inside = rng.random(500) < np.where(is_on, 0.3, 0.1)
    expected = OnOffSample(is_on * 1.0, ~is_on * 1.0, None).compute_local_z(is_inside)
    groups = np.repeat(np.arange(500), 4)
    copies = OnOffSample(is_on[groups] * 1.0, ~is_on[groups] * 1.0, None, groups)
    assert copies.compute_local_z(is_inside[groups]) == pytest.approx(expected)


def test_count_signal_cancelling_weights_keep_their_variance():
    is_on, mask = np.arange(200) < 100, np.isin(np.arange(200), [*range(20), 100, 101])
    off_weights = np.where(is_on, 0.0, 1.0)
    off_weights[100:102] = 5, -5
    estimate = count_signal(OnOffSample(is_on * 1.0, off_weights, 1.0, None), mask, is_local=False)
    assert estimate.row_count == 20 and estimate.variance >= 5**2 + 5**2
