import numpy as np
import pandas as pd
import pytest
import torch

from sparker.data.gate import admit

LEVELS = np.array([0, 1 / 3, 2 / 3, 0.5, 100 / 7])


def build_text_rounder(pattern):
    return lambda values: np.array([float(pattern % value) for value in values])


ROUNDING_FUNCTIONS = {
    "%.6g": build_text_rounder("%.6g"),
    "%.15g": build_text_rounder("%.15g"),
    "%.4e": build_text_rounder("%.4e"),
    "%.2f": build_text_rounder("%.2f"),
    "float32": lambda values: values.astype(np.float32),
    "float32 as float64": lambda values: values.astype(np.float32).astype(np.float64),
    "float32 as text": lambda values: values.astype(np.float32).astype(str).astype(np.float64),
    "float16": lambda values: values.astype(np.float16),
    "bfloat16": lambda values: torch.tensor(values).bfloat16().double().numpy(),
}
COLUMN_GENERATORS = {
    "constant": lambda rng: np.full(400, 1 / 3),
    "discrete": lambda rng: rng.choice(LEVELS, 400),
    "sparse": lambda rng: np.where(rng.random(400) < 0.03, 2 / 3, 0),
    "continuous": lambda rng: rng.normal(size=400),
    "large": lambda rng: rng.choice(LEVELS[1:], 400) * 1e3,
}


@pytest.mark.parametrize("coarse_side", [0, 1])
@pytest.mark.parametrize("column", COLUMN_GENERATORS)
@pytest.mark.parametrize("number_format", ROUNDING_FUNCTIONS)
def test_admit_same_values_at_two_precisions_are_equal(rng, number_format, column, coarse_side):
    values = COLUMN_GENERATORS[column](rng)
    pair = [values, values]
    pair[coarse_side] = ROUNDING_FUNCTIONS[number_format](values)
    samples = admit(*pair, columns=[0])
    np.testing.assert_array_equal(samples.reference, samples.inspected)
    assert "coarser precision" in samples.notes[0]


def test_admit_float32_parquet_and_rounded_csv_are_equal(rng, tmp_path):
    frame = pd.DataFrame({"level": rng.choice(LEVELS, 300), "bytes": rng.integers(1e9, size=300)})
    frame.astype({"level": np.float32}).to_parquet(tmp_path / "a.parquet")
    frame.astype(float).to_csv(tmp_path / "b.csv", index=False, float_format="%.5g")
    samples = admit(tmp_path / "a.parquet", tmp_path / "b.csv")
    np.testing.assert_array_equal(samples.reference, samples.inspected)


def test_admit_rounding_ties_follow_the_coarse_sample(rng):
    values = rng.choice([0.125, 1.375, 2.625, 3.875, 4.125, 5.625, 6.375, 7.125], 200)
    samples = admit(values, np.floor(values * 100 + 0.5) / 100, columns=[0])
    np.testing.assert_array_equal(samples.reference, samples.inspected)


@pytest.mark.parametrize(
    "draw_pair",
    [
        lambda rng: (np.zeros(300), rng.random(300) * 0.4),
        lambda rng: (np.full(300, 5.0), np.full(300, 5.3)),
        lambda rng: (rng.normal(5, 0.1, 300), np.full(300, 5.0)),
        lambda rng: (rng.poisson(9, 300), np.r_[rng.poisson(9, 280), [9.0371234] * 20]),
        lambda rng: (rng.integers(0, 2, 300), rng.random(300)),
        lambda rng: (rng.choice([0.1, 0.5], 300), rng.choice([0.12, 0.5], 300)),
        lambda rng: (np.full(300, 148_000), np.full(300, 148_031)),
        lambda rng: (rng.normal(50, 9, 300).round(2), rng.normal(500, 90, 300).round(2)),
    ],
)
def test_admit_changed_values_are_not_rounded(rng, draw_pair):
    reference, inspected = draw_pair(rng)
    samples = admit(reference, inspected, columns=[0])
    np.testing.assert_array_equal(samples.reference[:, 0], reference)
    np.testing.assert_array_equal(samples.inspected[:, 0], inspected)
    assert not samples.notes
