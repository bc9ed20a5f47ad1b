"""Pins the keys of format 5. A change to a key here needs a new format version and a migration."""

import json
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sparker
from sparker.core.table_layout import TableLayout
from sparker.data.tabular.encoding import ColumnEncoding
from sparker.data.tabular.schema import ColumnSchema
from sparker.inference.record import StoredDetails
from sparker.models.ops.transforms import FeatureTransform
from sparker.models.scan.regression import ColumnRegression
from sparker.reporting import saved_keys, saved_scorers

FORMAT_4_DIRECTORY = Path(__file__).parents[1] / "saved" / "format_4" / "rare_categories"


@pytest.fixture(scope="module")
def saved_directory(tmp_path_factory):
    """A saved finding that has every optional key."""
    rng = np.random.default_rng(0)
    reference, inspected = (
        pd.DataFrame(rng.normal(size=(row_count, 2)))
        .add_prefix("x")
        .assign(colour=rng.choice(["red", "blue"], row_count))
        for row_count in (400, 100)
    )
    inspected.loc[:49, "colour"] = "green"
    inspected = inspected.assign(name="text", flag=1)
    result = sparker.detect(reference, inspected, columns=list(reference), toys=19)
    scorer = sparker.load(FORMAT_4_DIRECTORY).scorer  # it has ranks and value limits
    details = StoredDetails.from_details(result.details)
    details = replace(details, explanation=replace(details.explanation, scorer=scorer))
    result = replace(result, details=details, inspected_weights=np.linspace(0.5, 1.5, 100))
    return result.save(tmp_path_factory.mktemp("result"))


def test_result_json_has_pinned_keys(saved_directory):
    metadata = json.loads((saved_directory / "result.json").read_text())
    assert metadata["format_version"] == 5
    assert " ".join(metadata) == (
        "format_version p_value z toys n_reference n_inspected seed columns components notes "
        "sources settings layout aside column_ranking effect_size"
    )
    assert (
        " ".join(metadata["components"][0]) == "kind centre width seen expected clear description "
        "signal_yield yield_interval local_z"
    )
    assert " ".join(metadata["effect_size"]) == "share low high"
    assert (
        " ".join(metadata["layout"])
        == "names positions width named codes missing_values query periods"
    )
    assert (
        " ".join(metadata["layout"]["codes"][0])
        == "column missing fill levels other rare_levels period origin"
    )
    assert " ".join(metadata["settings"]) == (
        "seed toys expected model trainer expected_uncertainty row_dependence calibration "
        "weighted condition_on grouped variations rate block_length alternative_p_value"
    )


def test_arrays_npz_has_pinned_keys(saved_directory):
    with np.load(saved_directory / "arrays.npz") as arrays:
        assert " ".join(arrays) == (
            "scores reference_scores membership statistics "
            "toy_scores.edges toy_scores.counts q_values inspected_weights "
            "scale.varying scale.centre scale.spread scale.knots scale.rank_mean scale.whitening "
            "scale.length scale.tabled "
            "kernels.centres kernels.amplitudes kernels.widths kernels.plateaus kernels.component "
            "kernels.evidence kernels.losses value_limits kernels.softmax "
            "details.json aside.0.json aside.1"
        )


def test_diagnostics_has_pinned_keys(saved_directory):
    with np.load(saved_directory / "arrays.npz") as arrays:
        diagnostics = json.loads(arrays["details.json"].tobytes())
    component = diagnostics["components"][0]
    assert " ".join(diagnostics) == "components plotted"
    assert " ".join(diagnostics["plotted"]) == "rows plane"
    assert " ".join(component) == "index columns roles rows labels"
    assert " ".join(component["columns"][0]) == "index distance shares inside reference"
    assert " ".join(component["rows"][0][0]) == "row values"


def test_serialize_scorer_outlier_baseline_has_pinned_keys(cluster_samples):
    scorer = sparker.detect(*cluster_samples, model="ecod", toys=9).scorer
    assert " ".join(saved_scorers.serialize_scorer(scorer)) == "detector.reference detector.recipe"


@pytest.mark.parametrize(
    ("dataclass_type", "keys"),
    [
        (ColumnSchema, saved_keys.SCHEMA_KEYS),
        (ColumnEncoding, saved_keys.ENCODING_KEYS),
        (FeatureTransform, saved_scorers.TRANSFORM_KEYS),
        (TableLayout, saved_scorers.LAYOUT_KEYS),
        (ColumnRegression, saved_scorers.REGRESSION_KEYS),
        (sparker.Component, saved_keys.COMPONENT_KEYS),
    ],
)
def test_key_table_lists_every_field(dataclass_type, keys):
    # Only a scorer of tables saves its layout, and a table has no views.
    assert {field.name for field in fields(dataclass_type)} - {"views"} <= set(keys)
