import numpy as np
import pytest

import sparker


def test_yield_narrow_cluster_is_in_the_summary(cluster_result):
    component = cluster_result.components[0]
    low, high = component.yield_interval
    assert 36 < low < component.signal_yield < high < 44
    assert component.local_z > 8
    assert cluster_result.effect_size.share == pytest.approx(40 / 440, rel=0.1)
    assert f"local Z = {component.local_z:.1f}." in str(cluster_result)
    assert "Effect size: about 9" in str(cluster_result)


def test_yield_broad_cluster_includes_its_tails(rng):
    signal = rng.normal([2.5, 0, 0], 0.6, (600, 3))
    inspected = np.concatenate([signal, rng.normal(size=(1500, 3))])
    component = sparker.detect(rng.normal(size=(3000, 3)), inspected, toys=19).components[0]
    assert component.signal_yield == pytest.approx(600, rel=0.08)
    assert component.width.mean() == pytest.approx(0.6, rel=0.08)


def test_yield_deficit_is_the_negated_number_of_missing_rows(rng):
    inspected = rng.normal(size=(1500, 1))
    is_missing = abs(inspected[:, 0] - 0.5) < 0.2
    result = sparker.detect(rng.normal(size=(3000, 1)), inspected[~is_missing], toys=19)
    assert result.components[0].signal_yield == pytest.approx(-is_missing.sum(), rel=0.25)


def test_effect_size_tiny_shift_in_a_large_sample_is_tiny(rng):
    reference, inspected = rng.normal(size=(2, 40_000, 1))
    result = sparker.detect(reference, inspected + 0.05, toys=19)
    assert result.p_value <= 0.05
    assert result.effect_size.share == pytest.approx(0.02, abs=0.015)  # the total variation


def test_effect_size_without_finding_is_none(cluster_samples):
    assert sparker.detect(cluster_samples[0], cluster_samples[1][:400], toys=19).effect_size is None


def test_component_of_outliers_counts_the_reference_outliers(rng):
    reference = np.concatenate([rng.normal(0, 5, (12, 12)), rng.normal(size=(1188, 12))])
    inspected = np.concatenate([rng.normal(0, 5, (28, 12)), rng.normal(size=(272, 12))])
    component = sparker.detect(reference, inspected, toys=19).components[0]
    assert component.expected == pytest.approx(3, abs=1)
    assert component.signal_yield == pytest.approx(25, abs=2)


def test_component_on_the_seam_of_an_angle_has_its_circular_moments(rng, tmp_path):
    angles = np.append(rng.normal(0, 3, 60) % 360, rng.uniform(0, 360, 200))
    samples = {"phi": rng.uniform(0, 360, 1000)}, {"phi": rng.permutation(angles)}
    result = sparker.detect(*samples, periodic_columns={"phi": 360}, toys=19)
    result = sparker.load(result.save(tmp_path))
    assert result.score({"phi": [-1.0, 359.0]}).min() > 0.8
    assert abs(result.components[0].centre[0] - 180) > 178
    assert result.components[0].width[0] == pytest.approx(3, abs=1)
