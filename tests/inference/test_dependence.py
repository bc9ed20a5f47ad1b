"""Weights, groups and systematic uncertainties."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import sparker
from sparker.core.config import Settings
from sparker.data.gate import admit
from sparker.data.metadata import SampleMetadata
from sparker.inference.engine import Engine

ALPHA = 0.1


def count_rejections(draw_samples, trial_count, *, use_metadata=True, **settings):
    """Count the trials with p <= ALPHA. `draw_samples` returns two samples and their metadata."""
    engine = Engine(Settings(toys=19, **settings))
    rejection_count = 0
    for seed in range(trial_count):
        reference, inspected, metadata = draw_samples(np.random.default_rng([2027, seed]))
        samples = admit(reference, inspected, None, metadata if use_metadata else None)
        rejection_count += engine.test_samples(samples, seed).p_value <= ALPHA
    return rejection_count


def draw_weighted(rng, signal_count=0):
    """Draw a reference of width 1.3, with importance weights for the inspected width of 1."""
    reference = rng.normal(0, 1.3, (1200, 2))
    weights = np.exp(-(reference**2).sum(1) * (1 - 1 / 1.3**2) / 2)
    inspected = np.vstack([rng.normal(size=(200, 2)), rng.normal(1, 0.1, (signal_count, 2))])
    return reference, inspected, SampleMetadata(reference_weights=weights)


def draw_grouped(rng, signal_count=0, size_ranges=((5, 6), (5, 6))):
    """Draw groups of nearly identical rows, with sizes from one range for each sample."""
    reference_centres = rng.normal(size=(200, 2))
    inspected_centres = np.vstack([rng.normal(size=(50, 2)), rng.normal(1, 0.1, (signal_count, 2))])
    samples, groups = [], []
    for centres, size_range in zip(
        (reference_centres, inspected_centres), size_ranges, strict=True
    ):
        indices = np.arange(len(centres)).repeat(rng.integers(*size_range, len(centres)))
        samples.append(rng.normal(centres[indices], 0.05))
        groups.append(indices)
    return *samples, SampleMetadata(reference_groups=groups[0], inspected_groups=1000 + groups[1])


@pytest.mark.parametrize(
    "draw_samples",
    [draw_weighted, draw_grouped, partial(draw_grouped, size_ranges=((1, 5), (3, 13)))],
    ids=["weights", "equal groups", "unequal groups"],
)
def test_engine_with_metadata_has_no_false_alarms_and_finds_signal(draw_samples):
    assert count_rejections(draw_samples, 5, use_metadata=False, row_dependence="none") >= 4
    assert count_rejections(draw_samples, 50) <= binom.isf(1e-3, 50, ALPHA)
    assert count_rejections(partial(draw_samples, signal_count=30), 5) == 5


@pytest.mark.parametrize(("scale_shift", "offset_shift"), [(1, 0), (-0.5, 0), (1, -1.5)])
def test_engine_shift_within_variations_is_not_rejected(scale_shift, offset_shift):
    def draw_samples(rng):
        reference = rng.normal(size=(3000, 2))
        inspected = rng.normal([0, 0.3 * offset_shift], [1 + 0.2 * scale_shift, 1], (1000, 2))
        variations = {
            "scale": (reference * [1.2, 1], reference * [0.8, 1]),
            "offset": [rng.normal([0, offset], 1, (3000, 2)) for offset in (0.3, -0.3)],
        }
        return reference, inspected, SampleMetadata(variations=variations)

    assert count_rejections(draw_samples, 4, use_metadata=False) >= 2
    assert count_rejections(draw_samples, 12) <= binom.isf(1e-3, 12, ALPHA)


def test_detect_difference_beyond_variations_is_found(rng):
    reference = rng.normal(size=4000)
    options = {"variations": {"offset": (reference + 0.1, reference - 0.1)}, "toys": 99}
    assert sparker.detect(reference, rng.normal(0.6, 1, 1000), **options).p_value <= 0.01
    inspected = np.append(rng.normal(0.1, 1, 1000), rng.normal(2, 0.03, 40))
    result = sparker.detect(reference, inspected, **options)
    assert result.p_value <= 0.01
    assert result.components[0].centre[0] == pytest.approx(2, abs=0.05)
    assert "offset +" in str(result)


def test_detect_excess_within_expected_uncertainty_is_not_rejected(rng):
    samples = rng.normal(size=4000), rng.normal(size=1200)
    detect = partial(sparker.detect, *samples, expected=1000, toys=99)
    assert detect().p_value <= 0.01
    assert detect(expected_uncertainty=10).p_value <= 0.01
    assert detect(expected_uncertainty=150).p_value > 0.05


def test_command_metadata_from_columns_matches_detect_with_arrays(run_cli, rng):
    reference = pd.DataFrame({"x": rng.normal(size=400), "w": rng.random(400)})
    reference["event"] = np.arange(400) // 2
    events = [f"e{index // 2}" for index in range(80)]
    inspected = pd.DataFrame({"event": events, "x": rng.normal(size=80)})
    reference.to_csv("reference.csv", index=False)
    inspected.to_csv("inspected.csv", index=False)
    reference.assign(x=reference.x + 0.1).to_csv("up.csv", index=False)
    reference.assign(x=reference.x - 0.1).to_csv("down.csv", index=False)
    run_cli(
        "reference=reference.csv",
        "inspected=inspected.csv",
        "toys=99",
        "reference_weights=w",
        "reference_groups=event",
        "inspected_groups=event",
        "variations={x: [up.csv, down.csv]}",
        "output=out",
    )
    result = sparker.detect(
        reference.x.to_numpy(),
        inspected.x.to_numpy(),
        toys=99,
        reference_weights=reference.w * 7,
        reference_groups=reference.event,
        inspected_groups=inspected.event.tolist(),
        variations={"x": (reference.x.to_numpy() + 0.1, reference.x.to_numpy() - 0.1)},
    )
    saved = sparker.load("out")
    assert (saved.columns, saved.n_reference, saved.p_value) == (["x"], 400, result.p_value)
    assert saved.untested_columns["event"].tolist() == inspected.event.tolist()


def test_detect_equal_weights_match_no_weights(cluster_samples, cluster_result):
    result = sparker.detect(*cluster_samples, toys=199, reference_weights=np.full(1500, 0.3))
    np.testing.assert_array_equal(result.statistics, cluster_result.statistics)


def test_detect_rows_excluded_from_p_value_are_scored(rng):
    result = sparker.detect(
        rng.normal(size=200), rng.normal(size=90), inspected_groups=np.arange(90) // 3, toys=19
    )
    assert len(result.scores) == 90
    assert "60 rows were excluded" in str(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference_weights": np.r_[np.ones(49), -1], "model": "mmd"}, "negative .*model=mmd"),
        ({"reference_weights": -np.ones(50)}, "sum to -50"),
        ({"reference_weights": np.r_[np.ones(49), np.nan]}, r"row 49 .* missing"),
        ({"reference_weights": np.zeros(50)}, "sum to 0"),
        ({"reference_weights": np.ones(49)}, "each of the 50 rows"),
        ({"reference_weights": np.r_[np.ones(49), 1e9]}, "so uneven"),
        ({"reference_weights": "weight"}, "no column 'weight'"),
        ({"reference_weights": "y"}, "Name it in inspected_weights"),
        ({"reference_groups": np.arange(50), "inspected_groups": np.arange(20.0)}, "in both"),
        ({"inspected_groups": ["a"] * 19 + [None]}, r"row 19 .* missing"),
        (
            {"inspected_groups": np.arange(20), "pool": np.zeros((99, 2))},
            "groups.*pool|pool.*groups",
        ),
        ({"variations": {"scale": np.zeros((2, 2))}}, r"\[up, down\]"),
        ({"variations": {"scale": (np.zeros((9, 3)),) * 2}}, "scale up has 3 columns"),
        ({"inspected_groups": np.arange(20) // 2, "expected": 20}, "Remove expected"),
        ({"inspected_weights": np.arange(20), "expected": 20}, "expected .* inspected_weights"),
        ({"condition_on": "x", "expected": 20}, "expected .* condition_on"),
        ({"condition_on": "z"}, "'z', but reference has no such column"),
        ({"condition_on": ["x", "Y"]}, "nothing is left"),
        ({"periodic_columns": ["x"]}, "map each name to its period"),
        ({"periodic_columns": {"z": 1}}, "periodic_columns names 'z'"),
        ({"periodic_columns": {"x": 0}}, "periodic_columns.x"),
        ({"expected_uncertainty": 5}, "needs expected"),
        ({"expected": 2000, "expected_uncertainty": 0.1}, "give 200"),
    ],
)
def test_detect_invalid_metadata_raises(rng, options, message):
    samples = (pd.DataFrame(rng.random((size, 2)), columns=["x", "y"]) for size in (50, 20))
    with pytest.raises(sparker.InputError, match=message):
        sparker.detect(*samples, toys=9, **options)
