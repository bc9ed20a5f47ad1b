import numpy as np
import pandas as pd
import pytest

import sparker
from sparker.calibration.pooling import PooledSample
from sparker.core.config import Settings
from sparker.core.table_layout import find_views, format_view_columns
from sparker.data.gate import admit
from sparker.inference.engine import Engine
from sparker.models.views.statistic import combine_views

WIDTHS = {"noise": 5, "signal": 3}


@pytest.fixture
def frames(rng):
    """The last 25 inspected rows are a cluster in the view `signal` only."""
    reference, inspected = rng.normal(size=(300, 8)), rng.normal(size=(125, 8))
    inspected[100:, 5:] = rng.normal(1.5, 0.1, (25, 3))
    return [
        pd.DataFrame(rows, columns=format_view_columns(WIDTHS)) for rows in (reference, inspected)
    ]


def test_find_views_only_complete_consecutive_views_are_found():
    names = format_view_columns(WIDTHS)
    assert find_views(names) == {"noise": slice(0, 5), "signal": slice(5, 8)}
    for other_names in (names[:5], names[1:], names[::-1], [*names, "x"], ["a[0]", "b[0]"]):
        assert find_views(other_names) == {}


def test_view_statistic_every_column_of_labels_combines_the_single_tests(frames, rng):
    samples, engine = admit(*frames), Engine(Settings())

    def build_statistic(columns, layout=None):
        rows = samples.reference[:, columns], samples.inspected[:, columns]
        return engine.build_statistic(PooledSample.from_samples(*rows, None, 0, None, layout), 0)

    statistic = build_statistic(slice(None), samples.schema.layout)
    labels_NT = statistic.sample_labels(8, rng)
    views = samples.schema.layout.views.values()
    singles = [build_statistic(columns).compute_values(labels_NT) for columns in views]
    expected = combine_views(np.hstack(singles))
    np.testing.assert_allclose(statistic.compute_values(labels_NT)[:, 0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    "model", ["default", "mmd", "knn_distance", {"name": "paper", "steps": 60, "kernels": 3}]
)
def test_detect_views_names_and_scores_the_view_with_the_signal(frames, model, rng):
    result = sparker.detect(*frames, model=model, toys=19)
    assert result.p_value <= 0.05 or model == "knn_distance"
    assert list(result.settings["views"]) == ["signal", "noise"]
    assert any("strongest in signal" in note for note in result.notes)
    assert result.scores[100:].mean() > result.scores[:100].mean()
    rows = frames[1].to_numpy(copy=True)
    rows[:, :5] = rng.permutation(rows[:, :5])
    np.testing.assert_allclose(result.score(rows), result.scores)


def test_detect_views_with_weights_and_groups_finds_the_signal(frames, rng):
    groups = {"reference_groups": np.arange(300) // 5, "inspected_groups": 99 + np.arange(125) // 5}
    for options in (groups, {"reference_weights": rng.uniform(0.5, 1, 300)}):
        result = sparker.detect(*frames, toys=99, **options)
        assert result.p_value <= 0.02
        assert next(iter(result.settings["views"])) == "signal"


def test_select_rows_views_select_the_cluster(frames):
    selected = sparker.detect(*frames, toys=99).select_rows(fdr=0.2)
    assert np.count_nonzero(selected >= 100) >= max(15, 0.6 * len(selected))
