"""Converts the content of files in older formats to the current format.

All other code handles only the current format. Every key here is a saved key, not a field name.

======  ==========================================================================================
result  added
======  ==========================================================================================
2       diagnostics; settings for weights, groups and variations
3       column names and encodings in the schema; table-based ranks
4       rare categories, missing-value markers, value limits; settings for serial dependence;
        findings in tables, their descriptions, and the column ranking; the query
5       yields and local significances, the effect size, q-values, the toys' score histograms,
        the weights of the inspected rows, periodic columns and `condition_on`
======  ==========================================================================================
"""

from typing import Any

import numpy as np

RESULT_FORMAT_VERSION = 5

JsonObject = dict[str, Any]
Arrays = dict[str, np.ndarray]


def migrate_result(metadata: JsonObject, arrays: Arrays) -> tuple[JsonObject, Arrays]:
    """Return the content of result.json and arrays.npz in the current format.

    Each absent key is added whatever the older version is, because a result that an older release
    loaded and saved again has that release's version but lacks the keys of its original format.
    """
    if metadata["format_version"] >= RESULT_FORMAT_VERSION:
        return metadata, arrays
    component_defaults = dict.fromkeys(["signal_yield", "yield_interval", "local_z"])
    component_defaults |= {"description": ""}
    migrated = metadata | {
        "format_version": RESULT_FORMAT_VERSION,
        "layout": migrate_schema({"names": metadata["columns"]} | metadata["layout"]),
        "settings": _migrate_settings(metadata),
        "components": [component_defaults | entry for entry in metadata["components"]],
        "column_ranking": metadata.get("column_ranking", []),
        "effect_size": None,
    }
    default_arrays: Arrays = {"details.json": np.frombuffer(b"{}", np.uint8)}
    if "scale.knots" in arrays:
        default_arrays["scale.tabled"] = np.array(False)  # the fit used exact ranks
    return migrated, default_arrays | arrays


def migrate_schema(schema: JsonObject) -> JsonObject:
    encoding_defaults: JsonObject = {"rare_levels": [], "period": None, "origin": 0.0}
    encodings = [encoding_defaults | encoding for encoding in schema.get("codes", ())]
    return {"missing_values": [], "query": None, "periods": {}} | schema | {"codes": encodings}


def _migrate_settings(metadata: JsonObject) -> JsonObject:
    """Add the settings that describe how the older release calibrated the test."""
    settings = metadata["settings"]
    inspected_count = settings["expected"] or metadata["n_inspected"]
    defaults = {
        "expected_uncertainty": None,
        "row_dependence": "none",
        "weighted": False,
        "condition_on": [],
        "grouped": False,
        "variations": [],
        "rate": inspected_count / (inspected_count + metadata["n_reference"]),
        "block_length": None,
        "alternative_p_value": None,
    }
    return defaults | settings
