import numpy as np
import pytest

import sparker


def test_detect_cluster_is_the_first_component_in_input_units(cluster_result):
    first = cluster_result.components[0]
    assert cluster_result.p_value <= 0.01
    np.testing.assert_allclose((first.centre - [0.5, 450, -2.997]) / [1, 100, 0.01], 0, atol=0.05)
    np.testing.assert_allclose(first.width / [1, 100, 0.01], 0.08, atol=0.04)
    assert first.seen - first.expected == pytest.approx(40, abs=8)
    assert first.seen == (cluster_result.membership == 0).sum()
    assert [component.clear for component in cluster_result.components[:2]] == [True, False]
    assert (np.argsort(-cluster_result.scores)[:40] >= 400).sum() >= 35


@pytest.mark.parametrize(("column_count", "width"), [(2, 0.03), (16, 0.4), (128, 0.5)])
def test_detect_three_clusters_give_three_components(rng, column_count, width):
    clusters = [
        rng.normal(rng.normal(size=column_count), width, (30, column_count)) for _ in range(3)
    ]
    inspected = np.concatenate([*clusters, rng.normal(size=(400, column_count))])
    result = sparker.detect(rng.normal(size=(1500, column_count)), inspected, toys=19)
    assert sorted(np.median(result.membership[:90].reshape(3, 30), axis=1)) == [0, 1, 2]
    assert (np.argsort(-result.scores)[:90] < 90).sum() >= 80


def test_detect_outliers_give_one_component(rng):
    inspected = np.concatenate([rng.normal(0, 4, (8, 12)), rng.normal(size=(300, 12))])
    result = sparker.detect(rng.normal(size=(1500, 12)), inspected, toys=199)
    assert result.p_value <= 0.01
    assert sorted(np.argsort(-result.scores)[:8]) == list(range(8))
    assert (result.membership[:8] == 0).all()


def test_detect_empty_region_gives_a_deficit(rng):
    inspected = rng.normal(size=(1500, 2))
    inspected = inspected[np.hypot(*(inspected - 0.5).T) > 0.4]
    result = sparker.detect(rng.normal(size=(3000, 2)), inspected, toys=199)
    assert result.p_value <= 0.01
    assert result.components[0].kind == "deficit"
    assert not result.components[1].clear
    np.testing.assert_allclose(result.components[0].centre, 0.5, atol=0.15)


@pytest.mark.parametrize("column_count", [1, 2, 8, 64])
def test_detect_disjoint_sample_has_high_scores(rng, column_count):
    reference, inspected = (
        rng.normal(size=(600, column_count)),
        rng.normal(100, size=(100, column_count)),
    )
    assert np.median(sparker.detect(reference, inspected, toys=19).scores) > 0.9
