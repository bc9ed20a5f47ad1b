"""False-alarm rates on the distributions of experiments/validity.py, with few samples each."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom

import sparker
from sparker.core.config import Settings
from sparker.core.seeds import draw_seed
from sparker.data.gate import admit
from sparker.inference.engine import Engine
from sparker.inference.trials import iterate_p_values
from sparker.models.registry import parse_statistic_config

CASES = runpy.run_path(str(Path(__file__).parents[2] / "experiments" / "validity.py"))["CASES"]


def assert_valid_p_values(p_values):
    p_values = np.array(list(p_values))
    for level in (0.05, 0.2, 0.5):
        assert (p_values <= level).sum() <= binom.isf(1e-3, len(p_values), level)
    # The upper bounds alone would also accept a test that never rejects.
    assert (p_values <= 0.5).sum() >= binom.ppf(1e-3, len(p_values), 0.5)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("model", [{"name": "default"}, {"name": "paper", "steps": 10}], ids=str)
def test_permutation_toys_without_signal_give_valid_p_values(case, model):
    rng = np.random.default_rng([1, list(CASES).index(case)])
    expected = 80 if "expected" in case else None

    def draw_trial():
        row_counts = 240, rng.poisson(expected) if expected else 80
        return admit(*(CASES[case](rng, row_count) for row_count in row_counts)), draw_seed(rng)

    engine = Engine(Settings(toys=39, expected=expected, model=parse_statistic_config(model)))
    trial_count = 30 if (case, model["name"]) == ("256D", "paper") else 80  # the slowest case
    assert_valid_p_values(iterate_p_values(engine, (draw_trial() for _ in range(trial_count))))


@pytest.mark.parametrize("pool_type", ["function", "array"])
def test_fresh_toys_without_signal_give_valid_p_values(pool_type):
    def draw_rows(rng, row_count):
        return rng.exponential(size=row_count)

    p_values = []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        pool = draw_rows if pool_type == "function" else draw_rows(rng, 200)
        samples = draw_rows(rng, 100), draw_rows(rng, rng.poisson(30))
        p_values.append(sparker.detect(*samples, expected=30, pool=pool, toys=9, seed=seed).p_value)
    assert_valid_p_values(p_values)
