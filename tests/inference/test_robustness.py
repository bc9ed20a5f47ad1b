"""False-alarm rates on the cases of experiments/robustness, with few samples each."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom

import sparker

CASES = runpy.run_path(str(Path(__file__).parents[2] / "experiments" / "robustness" / "cases.py"))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("draw_autoregression", [0.9]),
        ("draw_one_dependent_column", []),
        ("draw_volatility_clusters", []),
        ("draw_markov_categories", []),
        ("draw_dependent_inspected", []),
        ("draw_shared_rows", [500]),
        ("draw_copies", [3, 0.2]),
        ("draw_rounded", ["%.2f"]),
        ("draw_informative_group_sizes", []),
        ("draw_weight_variation", [2]),
        ("draw_thin_ridge", [2]),
        ("draw_offsets", [3, False]),
    ],
)
def test_detect_signal_free_samples_rarely_alarm(name, arguments):
    trials = (CASES[name](np.random.default_rng([7, seed]), *arguments) for seed in range(8))
    p_values = np.array([sparker.detect(**keywords, toys=19).p_value for keywords in trials])
    assert (p_values <= 0.05).sum() <= binom.isf(1e-3, len(p_values), 0.05)
