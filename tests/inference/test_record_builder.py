import copy
import gc
import pickle
import weakref
from dataclasses import replace

import numpy as np
import pytest

import sparker
from sparker.core.config import Settings
from sparker.data.gate import admit
from sparker.inference.engine import Engine
from sparker.inference.record import StoredDetails
from sparker.models.scan.statistic import MixtureStatistic


@pytest.fixture
def samples(rng):
    inspected = np.concatenate([rng.normal(1, 0.05, (30, 2)), rng.normal(size=(100, 2))])
    return rng.normal(size=(400, 2)), inspected


def assert_equal_details(first, second):
    first, second = (StoredDetails.from_details(result.details) for result in (first, second))
    np.testing.assert_array_equal(first.explanation.scores, second.explanation.scores)
    np.testing.assert_array_equal(first.q_values, second.q_values)
    np.testing.assert_equal(first.score_histograms, second.score_histograms)
    assert first.diagnostics == second.diagnostics


def test_detect_p_value_fits_no_scorer(samples, monkeypatch):
    monkeypatch.delattr(MixtureStatistic, "fit_scorer")
    monkeypatch.delattr(sparker.Statistic, "fit_scorer")
    result = sparker.detect(*samples, toys=19)
    assert (
        repr(result).endswith("toys=19)") and result.p_value <= 0.05 and result.n_inspected == 130
    )


@pytest.mark.parametrize("option", ["default", "mmd", "paper", "weights", "variations"])
def test_details_after_changes_to_the_input_and_another_test_are_the_same(samples, rng, option):
    options = {
        "default": {},
        "mmd": {"model": "mmd"},
        "paper": {"model": {"name": "paper", "steps": 20}},
        "weights": {"reference_weights": rng.uniform(0.5, 1.5, 400)},
        "variations": {"variations": {"scale": (1.02 * samples[0], 0.98 * samples[0])}},
    }[option]
    result = sparker.detect(*samples, toys=19, **options)
    expected = pickle.loads(pickle.dumps(sparker.detect(*samples, toys=19, **options)))
    for rows in samples:
        rows[:] = 0
    assert_equal_details(result, expected)


def test_deepcopy_result_keeps_its_details(samples):
    result = sparker.detect(*samples, toys=19)
    assert_equal_details(copy.deepcopy(result), result)


@pytest.mark.parametrize("action", ["read_scores", "run_another_test"])
def test_record_releases_the_statistic_and_the_input(samples, action):
    engine, reference = Engine(Settings(toys=19)), samples[0].copy()
    outcome = engine.test_samples(admit(reference, samples[1]), 0)
    references = [weakref.ref(outcome.statistic), weakref.ref(reference)]
    record = engine.build_record(outcome)
    del outcome, reference
    if action == "read_scores":
        assert len(record.scores) == 130
    else:
        engine.run_test(admit(*samples))
    gc.collect(1)
    assert [target() for target in references] == [None, None]


def test_score_histograms_discovery_lies_above_the_toys(cluster_result):
    edges, toy_counts = cluster_result.details.score_histograms
    np.testing.assert_array_equal(toy_counts.sum(1), cluster_result.n_inspected)
    assert (cluster_result.scores > edges[-5]).sum() > 3 * toy_counts[:, -4:].sum(1).max() + 20


def test_record_weighted_pool_is_described_by_its_weights(samples, rng):
    """Rows with opposite weights cancel, so the description must not change."""
    engine, (reference, inspected) = Engine(Settings(toys=19)), samples
    outcome = engine.test_samples(admit(reference, inspected), 0)
    expected = engine.build_record(outcome)

    added = np.repeat(rng.normal(1, 0.05, (100, 2)), 2, axis=0)
    pair = admit(np.concatenate([reference, added]), inspected)
    hypothesis = replace(outcome.hypothesis, samples=pair)
    weights = np.concatenate([np.full(400, 1.5), np.tile([0.15, -0.15], 100), np.ones(130)])
    pool = hypothesis.tested_pool
    vars(hypothesis)["described_pool"] = replace(pool, weights=weights[pool.order])
    record = engine.build_record(outcome._replace(hypothesis=hypothesis, scorer=expected.scorer))

    component, expected_component = record.components[0], expected.components[0]
    assert component.expected == pytest.approx(expected_component.expected, abs=0.5)
    assert component.signal_yield == pytest.approx(expected_component.signal_yield, abs=2)
    distances = [entry["distance"] for entry in expected.ranked_columns]
    assert [entry["distance"] for entry in record.ranked_columns] == pytest.approx(
        distances, abs=0.02
    )
    assert record.details.q_values is None
