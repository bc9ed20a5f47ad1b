"""Faults in tables are detected, named, and ranked first."""

import re

import numpy as np
import pandas as pd
import pytest

import sparker

FAULTY_ROWS = slice(0, 11)  # labels, so 12 rows


def change_unit(rows):
    rows.loc[FAULTY_ROWS, "distance"] = (rows["distance"] * 1.61**2).round(2)


def break_sum(rows):
    rows.loc[FAULTY_ROWS, "total"] += 1


def fill_default(rows):
    rows.loc[FAULTY_ROWS, "age"] = 41.25


def add_category(rows):
    rows.loc[FAULTY_ROWS, "zone"] = "G"


def combine_categories(rows):
    rows.loc[:59, ["zone", "day"]] = ["A", "Fri"]


@pytest.mark.parametrize(
    ("add_fault", "pattern", "column"),
    [
        (
            change_unit,
            r"distance is about 2\.\d+ times its usual value given the other",
            "distance",
        ),
        (break_sum, r"total.*: 12 rows, 0\.0 expected", None),
        (fill_default, r"^age = 41\.25: 12 rows, 0\.0 expected", "age"),
        (add_category, r"^zone = 'G': 12 rows, 0\.0 expected", "zone"),
        (combine_categories, r"^zone = 'A' and day = 'Fri': \d\d rows", "zone"),
    ],
)
def test_detect_fault_is_named_and_leads_the_scores(
    draw_trips, tmp_path, add_fault, pattern, column
):
    reference, inspected = draw_trips(1600), draw_trips(400)
    add_fault(inspected)
    result = sparker.detect(reference, inspected, toys=99)
    assert result.p_value <= 0.01
    assert re.search(pattern, result.components[0].description)
    assert result.components[0].description in str(result)
    assert (result.scores[:12] >= np.sort(result.scores)[-12]).sum() >= 10
    assert column in (None, result.column_ranking["column"][0])

    loaded = sparker.load(result.save(tmp_path))
    assert str(loaded) == str(result)
    pd.testing.assert_frame_equal(loaded.column_ranking, result.column_ranking)
    np.testing.assert_allclose(loaded.score(inspected[:20]), result.scores[:20], atol=1e-9)


def test_detect_tip_with_cash_names_both_columns(draw_trips):
    reference, inspected = draw_trips(1600), draw_trips(400)
    inspected.loc[inspected.index[inspected["payment"] == "card"][:21], "payment"] = "cash"
    result = sparker.detect(reference, inspected, toys=99)
    assert result.components[0].description.startswith("payment = 'cash' and tip > 0: 21 rows")
    assert set(result.column_ranking["column"][:2]) == {"payment", "tip"}


def test_detect_missing_column_is_the_only_finding(draw_trips):
    result = sparker.detect(draw_trips(800), draw_trips(200).assign(age=np.nan), toys=99)
    assert result.components[0].description.startswith("age is missing in every row")
    assert str(result).count("(component") == 1


def test_detect_two_faults_are_two_findings(draw_trips):
    reference, inspected = draw_trips(1600), draw_trips(400)
    add_category(inspected)
    inspected.loc[20:34, "age"] = 41.25
    result = sparker.detect(reference, inspected, toys=99)
    subjects = {entry.description.split(":")[0] for entry in result.components[:2]}
    assert subjects == {"age = 41.25", "zone = 'G'"}
    assert result.column_ranking["component"][:2].tolist() == [0, 1]


def test_detect_cluster_beside_a_fault_keeps_its_kernel(rng):
    reference, inspected = (
        pd.DataFrame(rng.normal(size=(count, 4)), columns=list("abcd")) for count in (2000, 500)
    )
    inspected.loc[:59, "a"] = 0.25
    inspected.loc[100:129] = rng.normal(-0.5, 0.1, (30, 4))
    result = sparker.detect(reference, inspected, toys=99)
    assert result.components[0].description.startswith("a = 0.25")
    assert not result.components[1].description
    assert (result.membership[100:130] == 1).mean() > 0.6


def test_detect_whole_column_higher_is_stated_in_percent(rng):
    def draw_rows(row_count, factor):
        height = rng.normal(100, 10, row_count)
        return pd.DataFrame(
            {
                "a": height,
                "b": factor * height + rng.normal(0, 4, row_count),
                "c": height + rng.normal(0, 1, row_count),
            }
        )

    result = sparker.detect(draw_rows(1600, 1), draw_rows(400, 1.02), toys=99)
    assert re.match(
        r"b is higher than in the reference, by .* \((1\.[5-9]|2\.[0-4])%\)",
        result.components[0].description,
    )


@pytest.mark.parametrize("column_count", [7, 20])
def test_detect_changed_correlation_names_the_pair(rng, column_count):
    reference, inspected = np.split(rng.normal(size=(2000, column_count)), [1600])
    inspected[:, 3] = 0.4 * inspected[:, 1] + np.sqrt(1 - 0.4**2) * inspected[:, 3]
    result = sparker.detect(reference, inspected, toys=99)
    assert result.p_value <= 0.01
    assert result.components[0].description.startswith("The correlation of column 1 and column 3")


def test_column_ranking_without_a_finding_lists_every_column(draw_trips):
    reference = draw_trips(400)
    ranking = sparker.detect(reference, draw_trips(100), toys=9).column_ranking
    assert sorted(ranking["column"]) == sorted(reference)
    assert ranking["distance"].is_monotonic_decreasing
    assert ranking["component"].isna().all()


def test_report_names_in_a_finding_are_escaped(draw_trips, tmp_path):
    reference, inspected = (
        draw_trips(count).rename(columns={"zone": "<i>"}) for count in (400, 100)
    )
    inspected.loc[FAULTY_ROWS, "<i>"] = "<script>"
    page = sparker.detect(reference, inspected, toys=99).report(tmp_path / "a.html").read_text()
    assert "Columns, most relevant first" in page and "&lt;script&gt;" in page
    assert "<script>" not in page and "<i>" not in page
