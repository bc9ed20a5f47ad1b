"""The weighted null: unequal and negative weights, and conditional tests."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import sparker
from sparker.calibration.balancing import compute_balance
from sparker.calibration.pooling import PooledSample
from sparker.calibration.weights import compute_effective_size, sample_roulette_weights
from sparker.core.config import MixtureConfig, Settings, TrainerSettings
from sparker.core.runtime import Runtime
from sparker.data.gate import admit
from sparker.data.metadata import SampleMetadata
from sparker.inference.engine import Engine
from sparker.inference.hypotheses import build_hypotheses
from sparker.models.scan.statistic import MixtureStatistic
from sparker.models.weighted.statistic import WeightedStatistic


def compute_p_value(reference, inspected, **metadata):
    samples = admit(reference, inspected, None, SampleMetadata(**metadata))
    return Engine(Settings(toys=99)).test_samples(samples, 0).p_value


def draw_importance_sample(rng, row_count):
    """Draw rows around x = -1, with log-normal weights that move them to a standard normal."""
    rows = rng.normal([-1, 0], size=(row_count, 2))
    return rows, np.exp(rows[:, 0])


def draw_signed_sample(rng, row_count):
    """Draw a standard normal and a cluster, which 15% of rows with negative weights cancel."""
    rows, weights = rng.normal(size=(row_count, 2)), np.ones(row_count)
    count = int(0.15 * row_count)
    rows[: 2 * count] = rng.normal(1, 0.5, (2 * count, 2))
    weights[:count] = -1
    order = rng.permutation(row_count)
    return rows[order], weights[order]


def draw_pileup_sample(rng, row_count, mean, signal_count=0):
    pileup = rng.normal(mean, 1, row_count)
    energy, angle = rng.normal(0.8 * pileup), rng.normal(0, np.exp(0.2 * pileup))
    energy[:signal_count], angle[:signal_count] = rng.normal(
        [[-0.3], [1.5]], 0.1, (2, signal_count)
    )
    frame = pd.DataFrame({"pileup": pileup, "energy": energy, "angle": angle})
    return frame.sample(frac=1, random_state=0, ignore_index=True)


@pytest.mark.parametrize(("column_count", "expected"), [(1, None), (3, 90.0), (9, None)])
def test_weighted_statistic_equal_weights_match_labels(rng, column_count, expected):
    rows = rng.normal(size=(400, column_count)).round(1)
    rows[:8] = 0.5
    pool = PooledSample.from_samples(rows[100:], rows[:100], expected, 0)
    runtime = Runtime.from_settings(TrainerSettings())
    default = MixtureStatistic.from_pool(pool, 0, MixtureConfig(), runtime)
    weighted = WeightedStatistic(default, replace(pool, weights=np.ones(400)))
    unweighted = default.compute_values(pool.labels[:, None])
    assert all(
        member.sum_weighted_features(torch.ones(400, 2)) for member in default.mixture.members
    )
    assert weighted.compute_observed() == pytest.approx(unweighted, abs=0.1)


@pytest.mark.parametrize("draw_reference", [draw_importance_sample, draw_signed_sample])
def test_weighted_null_correct_weights_remove_difference(rng, draw_reference):
    p_values = []
    for _ in range(8):
        reference, weights = draw_reference(rng, 700)
        inspected = rng.normal(size=(200, 2))
        p_values.append(compute_p_value(reference, inspected, reference_weights=weights))
    assert sorted(p_values)[1] > 0.05
    assert compute_p_value(reference, inspected) <= 0.01
    assert compute_p_value(inspected, reference, inspected_weights=weights) > 0.05


def test_detect_log_normal_weights_locate_cluster(rng):
    reference, weights = rng.normal(size=(6000, 2)), rng.lognormal(0, 1.5, 6000)
    inspected = np.vstack([rng.normal(size=(300, 2)), rng.normal([1, -1], 0.08, (25, 2))])
    result = sparker.detect(reference, inspected, reference_weights=weights, toys=199)
    assert (result.p_value, result.settings["calibration"]) == (0.005, "weighted")
    assert result.components[0].centre == pytest.approx([1, -1], abs=0.15)
    assert len(result.reference_scores) == 6000


def test_detect_weights_of_zero_and_one_keep_exact_test(cluster_samples):
    weights = np.arange(1500) % 3 > 0
    result = sparker.detect(*cluster_samples, reference_weights=weights, toys=19)
    assert result.settings["calibration"] == "relabelled"


def test_build_hypotheses_counter_events_are_summed(rng):
    rows = rng.normal(size=(300, 2))
    metadata = SampleMetadata(reference_weights=np.repeat([3.0, -1.0], 300))
    samples = admit(np.vstack([rows, rows]), rng.normal(size=(100, 2)), None, metadata)
    hypothesis = build_hypotheses(samples, Settings(), 0).primary
    assert len(hypothesis.tested_samples[0]) == 300
    assert hypothesis.weights is None


@pytest.mark.parametrize("seed", range(3))
def test_sample_roulette_weights_preserve_sum_and_effective_size(seed):
    rng = np.random.default_rng(seed)
    weights = rng.lognormal(0, 1.5, 50_000) * rng.choice([-1, 1], 50_000, p=[0.1, 0.9])
    sampled = sample_roulette_weights(weights, rng)
    assert sampled.sum() == pytest.approx(weights.sum(), rel=0.02)
    assert compute_effective_size(sampled) > 0.87 * compute_effective_size(weights)
    assert np.count_nonzero(sampled) < 25_000


@pytest.mark.parametrize("seed", range(3))
def test_compute_balance_equalises_means_and_categories(seed):
    rng = np.random.default_rng(seed)
    samples = [
        np.column_stack([rng.normal(mean, 1, (size, 3)), rng.random(size) < 0.3 + mean / 2])
        for size, mean in ((1500, 0), (400, 0.6))
    ]
    balance = compute_balance(samples, [3], [np.ones(1500), np.ones(400)], rng)
    means = [np.average(rows, 0, factors) for rows, factors in zip(samples, balance, strict=False)]
    assert means[0] == pytest.approx(means[1], abs=0.01)


def test_conditional_null_shifted_covariate_is_no_finding(rng):
    pairs = [(draw_pileup_sample(rng, 800, 0), draw_pileup_sample(rng, 300, 0.8)) for _ in range(8)]
    p_values = [compute_p_value(*pair, condition_on="pileup") for pair in pairs]
    assert sorted(p_values)[1] > 0.05
    assert compute_p_value(*pairs[0]) <= 0.01
    assert compute_p_value(*pairs[0], condition_on="pileup", exclude_columns="pileup") > 0.05


def test_detect_conditional_reports_signal_and_missing_overlap(rng):
    inspected = draw_pileup_sample(rng, 400, 0.8, signal_count=50)
    inspected.loc[::40, ["pileup", "energy"]] = rng.normal(20, 0.1, (10, 2))
    result = sparker.detect(
        draw_pileup_sample(rng, 1500, 0), inspected, condition_on="pileup", toys=199
    )
    assert result.p_value <= 0.005
    assert result.components[0].centre[1:] == pytest.approx([-0.3, 1.5], abs=0.2)
    assert any(
        "inspected rows were not tested" in note and " to 20" in note for note in result.notes
    )


def test_detect_conditional_rows_sorted_by_category_are_independent(rng):
    def draw_runs(counts):
        offsets = np.repeat([0, 3, -2], counts)
        return pd.DataFrame({"run": np.repeat(["A", "B", "C"], counts), "x": rng.normal(offsets)})

    reference, inspected = draw_runs([500, 200, 100]), draw_runs([50, 100, 200])
    result = sparker.detect(reference, inspected, condition_on="run", toys=99)
    assert result.p_value > 0.05
    assert result.settings["block_length"] is result.settings["alternative_p_value"] is None


def test_detect_conditional_without_overlap_raises(rng):
    samples = draw_pileup_sample(rng, 200, 0), draw_pileup_sample(rng, 200, 30)
    with pytest.raises(sparker.InputError, match="do not overlap in pileup"):
        sparker.detect(*samples, condition_on="pileup")


def test_command_weights_covariates_and_variations_match_api(rng, run_cli, tmp_path):
    reference = draw_pileup_sample(rng, 900, 0).assign(w=rng.normal(1, 0.8, 900))
    inspected = draw_pileup_sample(rng, 300, 0.8).assign(w=rng.uniform(0.5, 1, 300))
    up, down = (reference.assign(angle=reference.angle * scale) for scale in (1.1, 0.9))
    for name, frame in {"a": reference, "b": inspected, "up": up, "down": down}.items():
        frame.to_parquet(tmp_path / f"{name}.parquet")
    options = {
        "reference_weights": "w",
        "inspected_weights": "w",
        "condition_on": "pileup",
        "toys": 99,
    }
    run_cli(
        *("reference=a.parquet", "inspected=b.parquet", "output=out", "periodic_columns={angle:9}"),
        "variations={scale:[up.parquet,down.parquet]}",
        *(f"{key}={value}" for key, value in options.items()),
    )
    result = sparker.detect(
        reference,
        inspected,
        variations={"scale": (up, down)},
        periodic_columns={"angle": 9},
        **options,
    )
    assert (
        json.loads((tmp_path / "out/result.json").read_text())["p_value"] == result.p_value > 0.05
    )


def test_monitor_conditional_survives_save_and_ignores_covariate(rng, tmp_path):
    monitor = sparker.Monitor(draw_pileup_sample(rng, 1200, 0), condition_on="Pileup", toys=99)
    loaded = sparker.Monitor.load(monitor.save(tmp_path / "monitor.npz"))
    assert loaded.test(draw_pileup_sample(rng, 250, 0.8)).p_value > 0.05
    check = loaded.test(draw_pileup_sample(rng, 250, 0.8, signal_count=50))
    assert check.p_value == 0.01 and check.result.settings["condition_on"] == ["pileup"]
