"""The per-column tests and the boosted trees."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import sparker
from sparker.data.gate import admit
from sparker.models.baselines.tables import ColumnTest, decode_variables


def test_column_test_agrees_with_scipy(rng):
    labels = np.arange(500) < 100
    values, codes = rng.normal(0.2 * labels), rng.integers(4, size=500)
    distance = stats.ks_2samp(values[labels], values[~labels]).statistic
    table = [np.bincount(codes[labels]), np.bincount(codes[~labels])]
    assert ColumnTest.from_values(values, True).compute_p_values(
        labels[:, None], 0.2
    ) == pytest.approx([special.kolmogorov(distance * 80**0.5)])
    assert ColumnTest.from_values(codes, False).compute_p_values(
        labels[:, None], 0.2
    ) == pytest.approx([stats.chi2_contingency(table).pvalue])


def test_decode_variables_restores_missing_numbers_and_categories():
    frame = pd.DataFrame({"x": [1.5, np.nan, 3.5] * 4, "colour": ["red", "blue", "red"] * 4})
    samples = admit(frame, frame)
    numeric, categorical = decode_variables(samples.reference, samples.schema.layout)
    np.testing.assert_array_equal(numeric[:, 0], frame["x"])
    assert categorical[0, -1] == categorical[2, -1] != categorical[1, -1]


@pytest.mark.parametrize(("model", "is_detected"), [("boosted_trees", True), ("per_column", False)])
def test_detect_changed_interaction_needs_the_trees(rng, model, is_detected):
    reference, inspected = (
        pd.DataFrame({"x": rng.normal(size=count), "colour": rng.choice(["red", "blue"], count)})
        for count in (600, 300)
    )
    inspected["colour"] = np.where(inspected["x"].abs() < 0.67, "red", "blue")
    assert (
        sparker.detect(reference, inspected, model=model, toys=19).p_value <= 0.05
    ) == is_detected
