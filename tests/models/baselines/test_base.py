"""Properties that every baseline must have, including one that a user registers."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

import sparker
from sparker.calibration.pooling import sample_labels
from sparker.core.config import Settings
from sparker.data.gate import admit
from sparker.inference.engine import Engine
from sparker.inference.trials import iterate_p_values
from sparker.models.registry import REGISTRY, parse_statistic_config

BASELINE_NAMES = [name for name in REGISTRY if name not in ("default", "paper")]
OUTLIER_DETECTOR_NAMES = "knn_distance", "som_error", "ecod", "isolation_forest"
all_baselines = pytest.mark.parametrize("name", BASELINE_NAMES)


def get_small_model(name):
    """Shrink the tree ensembles, whose default sizes dominate the time of small tests."""
    settings = {"isolation_forest": {"trees": 10}, "boosted_trees": {"trees": 2, "folds": 2}}
    return {"name": name} | settings.get(name, {})


@all_baselines
def test_baseline_large_shift_is_detected_and_result_reloads(rng, name, tmp_path):
    reference, inspected = rng.normal(size=(300, 3)), rng.normal(0.5, 2, (100, 3))
    model = get_small_model(name) if name == "boosted_trees" else name
    result = sparker.detect(reference, inspected, model=model, toys=39)
    assert result.p_value == 0.025
    assert bool(result.components) == (name not in OUTLIER_DETECTOR_NAMES)
    loaded = sparker.load(result.save(tmp_path))
    np.testing.assert_allclose(loaded.score(inspected[:7]), result.scores[:7], rtol=1e-6)


@all_baselines
def test_baseline_batched_with_other_toys_gives_same_values(rng, build_case, name):
    case = build_case(name)
    labels = np.c_[sample_labels(case.pool, rng, 5), case.pool.labels]
    values = case.statistic.compute_values(labels)
    np.testing.assert_allclose(values[-1], case.values, rtol=0.02, atol=0.1)


@all_baselines
def test_baseline_tied_null_rows_keep_false_positive_rate(name):
    trial_count, level = 30, 0.2
    engine = Engine(Settings(toys=19, model=parse_statistic_config(get_small_model(name))))
    trials = []
    for seed in range(trial_count):
        rows = np.random.default_rng(seed).poisson(1, (90, 2))
        trials.append((admit(rows[:60], rows[60:]), seed))
    rejection_count = sum(p_value <= level for p_value in iterate_p_values(engine, trials))
    assert rejection_count <= stats.binom.isf(1e-3, trial_count, level)


@all_baselines
@pytest.mark.parametrize(
    ("reference_count", "inspected_count", "column_count"), [(5, 5, 1), (200, 5, 40), (6, 200, 2)]
)
def test_baseline_tiny_sample_gives_finite_label_dependent_values(
    rng, name, reference_count, inspected_count, column_count
):
    reference = rng.normal(size=(reference_count, column_count))
    inspected = rng.normal(size=(inspected_count, column_count))
    result = sparker.detect(reference, inspected, model=get_small_model(name), toys=9, expected=3)
    assert np.isfinite(result.statistics).all()
    assert np.ptp(result.statistics) > 0
    assert result.scores.shape == (inspected_count,)
    assert np.isfinite(result.scores).all()


@all_baselines
@pytest.mark.parametrize(
    ("reference_count", "inspected_count", "column_count"), [(5, 5, 1), (200, 5, 40), (6, 200, 2)]
)
def test_baseline_identical_rows_give_no_finding(
    name, reference_count, inspected_count, column_count
):
    reference = np.zeros((reference_count, column_count))
    inspected = np.zeros((inspected_count, column_count))
    result = sparker.detect(reference, inspected, model=get_small_model(name), toys=99)
    if name in ("knn_test", "knn_distance", "classifier"):  # jitter or rounding breaks the ties
        assert result.p_value > 0.01
    else:
        assert result.p_value == 1


@pytest.fixture
def moment_baseline():
    """Register ``model=moment`` for the duration of one test."""

    @dataclass
    class MomentConfig(sparker.StatisticConfig):
        name: str = "moment"
        order: int = 1

    @sparker.register_statistic(MomentConfig)
    class Moment(sparker.BaselineStatistic):
        def compute_columns(self, labels_NT):
            powers = self.points**self.config.order
            return (labels_NT.T.to(powers) @ (powers - powers.mean(0))).abs()

    yield
    del REGISTRY["moment"]


@pytest.mark.usefixtures("moment_baseline")
def test_register_statistic_custom_baseline_runs_in_detect_with_its_config(rng, tmp_path):
    # The means are equal, so only the second moment can detect the difference.
    reference, inspected = rng.normal(size=(300, 2)), rng.normal(0, 2, (100, 2))
    samples = reference - reference.mean(0), inspected - inspected.mean(0)
    first_moment = sparker.detect(*samples, model="moment", toys=99)
    second_moment = sparker.detect(*samples, model={"name": "moment", "order": 2}, toys=99)
    assert first_moment.p_value > 0.5
    assert second_moment.p_value == 0.01

    loaded = sparker.load(second_moment.save(tmp_path))
    assert loaded.settings["model"] == {"name": "moment", "order": 2}
    np.testing.assert_allclose(loaded.score(samples[1]), second_moment.scores, rtol=1e-6)
    with pytest.raises(sparker.InputError, match="'degree'"):
        sparker.detect(*samples, model={"name": "moment", "degree": 2})
