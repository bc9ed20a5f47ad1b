from dataclasses import replace

import pytest

from sparker.reporting.summary import format_assumptions, format_significance, format_verdict


def replace_settings(result, **settings):
    return replace(result, settings=result.settings | settings)


@pytest.mark.parametrize(
    ("p_value", "toy_count", "settings", "expected"),
    [
        (0.01, 99, {}, "Found: "),
        (0.05, 99, {}, "A hint, but no discovery: "),
        (0.06, 99, {}, "No discovery: "),
        (0.1, 9, {}, "No discovery is possible with toys=9."),
        (0.5, 99, {"alternative_p_value": 0.01, "block_length": 50}, "Undecided: "),
        (0.01, 99, {"alternative_p_value": 0.5}, "Found, but only if the rows are independent"),
        (0.03, 99, {"alternative_p_value": 0.5}, "A hint, but only if the rows are independent"),
    ],
)
def test_format_verdict_starts_with_documented_words(
    cluster_result, p_value, toy_count, settings, expected
):
    result = replace(replace_settings(cluster_result, **settings), p_value=p_value, toys=toy_count)
    assert format_verdict(result).startswith(expected)


def test_format_significance_only_smallest_p_is_a_bound(cluster_result):
    assert format_significance(replace(cluster_result, p_value=0.001, toys=999)) == (
        "p ≤ 0.001, Z ≥ 3.09: beyond all 999 toys. With toys=49999, Z can reach 4.1."
    )
    assert format_significance(replace(cluster_result, p_value=0.002, toys=999)) == (
        "p = 0.002, Z = 2.88, from 999 toys."
    )


def test_format_assumptions_names_groups_variations_and_weights(cluster_result):
    result = replace_settings(
        cluster_result, grouped=True, weighted=True, variations=["scale"], expected_uncertainty=5
    )
    assert format_assumptions(result) == (
        "Groups of rows are independent. Both samples were recorded and processed identically, "
        "except for shifts of up to two standard deviations in scale, the expected total. "
        "The weights are correct."
    )
