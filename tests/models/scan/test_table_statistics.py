"""The sub-statistics for tables: their formulas, their invariances, and their use in a monitor."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.linear_model import Ridge

import sparker
from sparker.calibration.pooling import PooledSample
from sparker.core.config import Settings
from sparker.core.table_layout import TableLayout
from sparker.inference.engine import Engine
from sparker.models.ops import histogram
from sparker.models.scan import regression
from sparker.models.scan.isolation import IsolationStatistic
from sparker.models.scan.residual_outliers import ResidualOutlierStatistic
from sparker.models.scan.row_sets import compute_rank_weights, select_sets
from sparker.models.scan.table_features import TableBlock, TableModel


def test_regression_residuals_equal_those_of_a_ridge_fit_on_the_other_columns(rng, monkeypatch):
    monkeypatch.setattr(regression, "MAX_EXPANDED_COLUMNS", 0)
    rows = rng.normal(size=(500, 4)) @ rng.normal(size=(4, 4))
    model = TableModel.fit_rows(rows, TableLayout.from_numeric_count(4), torch.device("cpu"))
    values = TableBlock(model, rows).values
    others = np.c_[values.standard_JN[1:].T, values.normal_scores_JN[1:].T, np.ones(500)]
    target = values.standard_JN[0].numpy()
    ridge = Ridge(regression.RIDGE, fit_intercept=False).fit(others, target)
    residuals = model.regression.compute_standard_residuals(values, 0)
    np.testing.assert_allclose(residuals, target - ridge.predict(others), atol=1e-4)


def test_set_counter_equals_the_dense_product(rng, monkeypatch):
    monkeypatch.setattr(histogram, "SET_CHUNK_ROWS", 64)
    is_member, labels = rng.random((30, 500)) < 0.03, rng.random((500, 7)) < 0.3
    sets, rows = np.nonzero(is_member)
    counter = histogram.SetCounter(rows, sets, 30, torch.device("cpu"))
    np.testing.assert_array_equal(counter(torch.from_numpy(labels)), is_member.astype(int) @ labels)


def test_rank_weights_and_selection_treat_ties_alike():
    values = np.array([3.0, 2.0, 2.0, 1.0])
    weights = compute_rank_weights(values)
    assert weights[0] > weights[1] == weights[2] > weights[3]
    assert select_sets(values, np.ones(4, int), 2, 100).tolist() == [0]


def test_detect_table_units_and_column_order_change_nothing(draw_trips):
    samples = [draw_trips(count) for count in (800, 200)]
    changed = [
        rows.assign(age=rows["age"] * 8 - 64, fare=rows["fare"] / 1024).iloc[:, ::-1]
        for rows in samples
    ]
    before, after = (sparker.detect(*pair, toys=99).statistics for pair in (samples, changed))
    assert np.quantile(abs(after - before), 0.95) < 0.03  # rounding may reorder equal priors


def test_detect_signal_free_tables_give_uniform_p_values(draw_trips):
    p_values = [sparker.detect(draw_trips(240), draw_trips(60), toys=19).p_value for _ in range(60)]
    assert np.mean(np.array(p_values) <= 0.1) <= 0.22
    assert 0.4 < np.mean(p_values) < 0.65


def test_detect_indicator_columns_do_not_mask_a_numeric_cluster(rng, draw_trips):
    reference, inspected = (
        draw_trips(count)[["zone"]].assign(
            **{name: rng.normal(size=count) for name in "xyz"},
            **{name: rng.integers(40, size=count).astype(str) + "a" for name in "uv"},
        )
        for count in (1600, 400)
    )
    inspected.loc[:19, ["x", "y", "z"]] = rng.normal(0.5, 0.1, (20, 3))
    result = sparker.detect(reference, inspected, toys=99)
    assert result.p_value <= 0.01
    assert (np.argsort(-result.scores)[:20] < 20).sum() >= 15


def test_detect_only_categories_finds_a_changed_association(draw_trips):
    reference, inspected = (draw_trips(count)[["zone", "day", "payment"]] for count in (1600, 400))
    inspected.loc[inspected["zone"] == "A", "day"] = "Mon"
    result = sparker.detect(reference, inspected, toys=99)
    assert result.components[0].description.startswith("zone = 'A' and day = 'Mon'")


def test_detect_new_class_in_sparse_counts_leads_the_scores(rng):
    rows, classes = load_digits(return_X_y=True)
    reference, background = np.split(rng.permutation(rows[classes != 4]), [1300])
    inspected = np.vstack([rng.permutation(rows[classes == 4])[:12], background])
    result = sparker.detect(reference, inspected, toys=99)
    assert result.p_value <= 0.02
    assert (np.argsort(-result.scores)[:6] < 12).sum() >= 4


@pytest.mark.parametrize("columns", [slice(5), slice(None)], ids=["numeric", "mixed"])
def test_monitor_broken_sum_in_few_rows_is_detected(draw_trips, columns):
    monitor = sparker.Monitor(draw_trips(3000).iloc[:, columns], toys=99)
    batch = draw_trips(300).iloc[:, columns].copy()
    assert monitor.test(batch).p_value > 0.05
    batch.loc[:5, "total"] += 1
    assert monitor.test(batch).p_value <= 0.01


def test_monitor_discrete_related_columns_alarm_at_the_level(rng):
    def draw_rows(row_count):
        counts = rng.poisson(0.8, (row_count, 8)).astype(float)
        return np.c_[counts, counts[:, 0] + counts[:, 1]]

    monitors = [sparker.Monitor(draw_rows(1500), toys=39) for _ in range(10)]
    p_values = [monitor.test(draw_rows(20)).p_value for monitor in monitors for _ in range(10)]
    assert np.mean(np.array(p_values) <= 0.1) <= 0.2


def test_detect_values_that_differ_by_rounding_errors_are_one_point_mass(rng):
    reference, inspected = np.split(rng.integers(40, size=(2000, 3)), [1500])
    assert sparker.detect(reference * 0.1, inspected / 10, toys=99).p_value > 0.05


@pytest.mark.parametrize("is_rounded", [False, True])
def test_prior_weights_heavy_tails_favour_residuals_only_in_rounded_data(rng, is_rounded):
    momenta = rng.pareto(3, (2000, 1)) + 0.1 * rng.standard_t(2, (2000, 3))
    pool = PooledSample.from_samples(*np.split(momenta.round(2 if is_rounded else 12), 2), None, 0)
    mixture = Engine(Settings()).build_statistic(pool, 0).mixture
    member_classes = ResidualOutlierStatistic, IsolationStatistic
    weights = [mixture.find_member(member_class).prior_weight for member_class in member_classes]
    assert weights == pytest.approx([4, 0.4] if is_rounded else [0.5, 1.45])
