import inspect
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import sparker
from sparker.inference.limit_histograms import match_folds
from sparker.models.discriminant import FoldedRows

FAST_SEARCH = {"trials": 4, "splits": 1, "toys": 19}


def draw_table(rng, row_count, mean=0.0, width=1.0):
    return pd.DataFrame(rng.normal(mean, width, (row_count, 2)), columns=["pt", "eta"])


@pytest.fixture
def tables(rng):
    """A reference, a signal-free inspected sample, and a broad signal."""
    return draw_table(rng, 1500), draw_table(rng, 400), draw_table(rng, 300, 1)


def write_tables(tables):
    roles = "reference", "inspected", "signal"
    for role, table in zip(roles, tables, strict=True):
        table.to_parquet(f"{role}.parquet", index=False)
    return [f"{role}={role}.parquet" for role in roles]


def test_upper_limit_injected_rows_are_fitted_and_covered(rng, tables):
    reference, background, _ = tables
    inspected = pd.concat([background, draw_table(rng, 60, 1, 0.1)]).sample(frac=1, random_state=0)
    limit = sparker.estimate_upper_limit(reference, inspected, draw_table(rng, 300, 1, 0.1))
    assert limit.fitted_rows == pytest.approx(60, abs=10)
    assert limit.expected_95[1] < 60 < limit.rows < 90
    assert sum(limit.bins["inspected"]) == 460


def test_upper_limit_signal_of_a_new_category_is_three_rows(tables):
    reference, inspected, signal = (table.assign(kind="a") for table in tables)
    variations = {"scale": [reference.assign(pt=reference.pt * factor) for factor in (1.1, 0.9)]}
    signal = signal.assign(kind="b", unrelated=1)
    limit = sparker.estimate_upper_limit(reference, inspected, signal, variations=variations)
    assert limit.rows == pytest.approx(3, abs=0.1)


def test_upper_limit_signal_equal_to_background_is_bounded_by_the_total(rng, tables):
    samples = *tables[:2], draw_table(rng, 1500)
    assert sparker.estimate_upper_limit(*samples).rows > 300
    assert sparker.estimate_upper_limit(*samples, expected=400).rows == pytest.approx(41, abs=8)
    limit = sparker.estimate_upper_limit(*samples, expected=400, expected_uncertainty=30)
    assert limit.rows == pytest.approx(70, abs=12)


def test_upper_limit_negative_weights_cancel_a_peak_of_the_reference(rng, tables):
    reference, background, _ = tables
    peaks = [draw_table(rng, count, 1, 0.1) for count in (300, 60, 300)]
    limit = sparker.estimate_upper_limit(
        pd.concat([reference, peaks[0], peaks[0]]),
        pd.concat([background, peaks[1]]),
        peaks[2],
        reference_weights=np.repeat([1, 0.1, -0.1], [1500, 300, 300]),
        row_dependence="none",
    )
    assert limit.fitted_rows == pytest.approx(60, abs=10)


def test_upper_limit_signal_weight_column_selects_the_shape_and_gives_the_strength(rng, tables):
    reference, inspected, broad = tables
    signal = pd.concat([broad.assign(w=0.0), draw_table(rng, 100, 8).assign(w=0.3)])
    limit = sparker.estimate_upper_limit(
        reference.assign(w=2.0), inspected, signal, reference_weights="w"
    )
    assert (limit.rows, limit.signal_strength) == pytest.approx((3, 0.1), rel=0.05)


def test_upper_limit_rows_repeated_in_groups_give_a_proportional_limit(tables):
    repeated = [
        pd.concat([table.assign(event=10_000 * index + table.index)] * 4)
        for index, table in enumerate(tables)
    ]
    limit = sparker.estimate_upper_limit(
        *repeated, reference_groups="event", inspected_groups="event"
    )
    single_rows = sparker.estimate_upper_limit(*tables).expected_rows
    assert limit.expected_rows == pytest.approx(4 * single_rows, rel=0.2)


def test_upper_limit_shifted_sample_is_fitted_by_its_variation_or_else_flagged(rng):
    reference, inspected = draw_table(rng, 4000), draw_table(rng, 2000) + np.array([0, 0.4])
    samples = reference, inspected, draw_table(rng, 200, 1, 0.1)
    variations = {"offset": [reference + np.array([0, shift]) for shift in (0.3, -0.3)]}
    limit = sparker.estimate_upper_limit(*samples, variations=variations)
    assert limit.shifts["offset"] == pytest.approx(0.4 / 0.3, abs=0.4)
    assert limit.notes == []
    assert "do not describe" in sparker.estimate_upper_limit(*samples).notes[0]


def test_upper_limit_signal_variation_into_the_bulk_weakens_the_limit(rng, tables):
    signal = draw_table(rng, 200, 2.5, 0.3)
    nominal = sparker.estimate_upper_limit(*tables[:2], signal)
    variations = {"offset": (signal + 1, signal - 1)}
    varied = sparker.estimate_upper_limit(*tables[:2], signal, signal_variations=variations)
    assert varied.expected_rows > 1.5 * nominal.expected_rows


def test_upper_limit_random_walks_count_blocks_as_groups(rng, tables):
    series = draw_table(rng, 4020).rolling(20).sum().dropna() / 20**0.5
    samples = series[:3000], series[3000:], tables[2]
    limit = sparker.estimate_upper_limit(*samples)
    independent = sparker.estimate_upper_limit(*samples, row_dependence="none")
    assert "serially dependent" in limit.notes[0]
    assert limit.expected_rows > 2 * independent.expected_rows


def test_upper_limit_copied_examples_do_not_tighten_the_limit(tables):
    examples = tables[2][:20]
    single, copied = (
        sparker.estimate_upper_limit(*tables[:2], pd.concat([examples] * count))
        for count in (1, 20)
    )
    assert copied.expected_rows > 0.75 * single.expected_rows


def test_upper_limit_examples_taken_from_the_reference_are_not_excluded(tables):
    assert sparker.estimate_upper_limit(*tables[:2], tables[0]).expected_rows > 300


def test_match_folds_selected_and_shifted_events_keep_their_folds(rng):
    nominal = FoldedRows(rng.normal(size=(200, 2)), np.ones(200), rng.integers(3, size=200))
    indices = rng.permutation(200)[:150]
    shifted = FoldedRows(nominal.rows[indices] * [1.1, 1], np.ones(150), np.zeros(150, int))
    assert match_folds(shifted, nominal).folds.tolist() == nominal.folds[indices].tolist()


def test_upper_limit_encoder_embeds_the_signal(tables, monkeypatch, tmp_path):
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path)
    reference, inspected = (table[:100] for table in tables[:2])
    signal = tables[2][:50].assign(eta=-9.0)
    limit = sparker.estimate_upper_limit(reference, inspected, signal, encoder=torch.nn.Tanh())
    assert limit.bins["inspected"][-1] < 5 and limit.rows < 8


def test_limit_command_equals_function_and_sweep_tabulates_it(run_cli, tables):
    weighted = [table.assign(w=1 + table.index % 3) for table in tables]
    weighted[1] = tables[1]
    keys = *write_tables(weighted), "reference_weights=w", "query=pt > -2", "task=limit"
    limit = sparker.estimate_upper_limit(*weighted, reference_weights="w", query="pt > -2")
    assert "Upper limit" in run_cli("-m", *keys, "task.confidence=0.95,0.9", "output=out")
    saved = json.loads(Path("out/0/limit.json").read_text())
    assert (saved["rows"], saved["bins"]) == (limit.rows, asdict(limit)["bins"])
    assert json.loads(Path("out/1/limit.json").read_text())["rows"] < limit.rows
    assert f"| {limit.rows:.0f} |" in Path("out/table/table.md").read_text()


@pytest.mark.parametrize("options", [{}, {"expected": 100, "expected_uncertainty": 10}])
def test_sensitivity_command_equals_function(run_cli, tables, options):
    tables = tables[0][:300], tables[1][:100], tables[2]
    sensitivity = sparker.estimate_sensitivity(*tables, **FAST_SEARCH, **options)
    keys = [f"{key}={value}" for key, value in options.items()]
    keys += ["task=sensitivity", "task.trials=4", "task.splits=1", "toys=19", "output=out"]
    assert str(sensitivity) in run_cli(*write_tables(tables), *keys)
    saved = json.loads(Path("out/sensitivity.json").read_text())
    assert saved["trials"] == list(map(list, sensitivity.trials))


def test_sensitivity_weights_groups_and_variations_without_inspected_finds_cluster(rng, tables):
    reference = tables[0][:600].assign(w=rng.uniform(0.5, 1.5, 600), event=np.arange(600) // 2)
    sensitivity = sparker.estimate_sensitivity(
        reference,
        signal=draw_table(rng, 100, 3, 0.1),
        reference_weights="w",
        reference_groups="event",
        variations={"scale": [reference.assign(pt=reference.pt * k) for k in (1.02, 0.98)]},
        **FAST_SEARCH,
    )
    assert 1 < sensitivity.rows < 25


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (sparker.estimate_upper_limit, {"toys": 99}, "toys is not supported"),
        (sparker.estimate_upper_limit, {"model": "mmd"}, "model is not supported"),
        (sparker.estimate_upper_limit, {"device": "cuda"}, "device has no effect"),
        (sparker.estimate_upper_limit, {"confidence": 95}, "confidence=95"),
        (sparker.estimate_upper_limit, {"inspected": None}, "needs an inspected"),
        (sparker.estimate_upper_limit, {"signal_groups": np.arange(300) % 2}, "2 independent"),
        (sparker.estimate_upper_limit, {"signal": pd.DataFrame({"pt": range(9)})}, "'eta'"),
        (sparker.estimate_sensitivity, {"row_dependence": "none"}, "is not supported"),
        (sparker.estimate_sensitivity, {"condition_on": "pt"}, "is not supported"),
        (sparker.estimate_upper_limit, {"condition_on": "pt"}, "is not supported"),
        (sparker.estimate_sensitivity, {"pool": np.ones((9, 2))}, "pool is not supported"),
        (sparker.estimate_sensitivity, {"signal_groups": np.arange(300)}, "has no effect"),
        (sparker.estimate_sensitivity, {"inspected": None, "inspected_groups": "a"}, "no effect"),
        (sparker.estimate_sensitivity, {"signal": None}, "signal is missing"),
        (sparker.estimate_sensitivity, {"toys": 9}, "toys=9 cannot give"),
    ],
)
def test_signal_study_invalid_argument_raises_input_error(tables, function, options, message):
    arguments = dict(zip(inspect.signature(function).parameters, tables, strict=False))
    with pytest.raises(sparker.InputError, match=message):
        function(**arguments | options)
