"""The key under which each field is saved, and conversions between objects and saved values.

Each table maps a field name to its saved key. To rename a field, change the left side of its
entry. The right sides and their order define the file format: changing one needs a new format
version and a step in `sparker.reporting.migrations`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sparker.data.tabular.encoding import ColumnEncoding
from sparker.data.tabular.schema import ColumnSchema
from sparker.models.components import Component
from sparker.reporting.migrations import JsonObject

KeyTable = Mapping[str, str]

# result.json
RECORD_KEYS = {
    "p_value": "p_value",
    "z": "z",
    "toys": "toys",
    "n_reference": "n_reference",
    "n_inspected": "n_inspected",
    "seed": "seed",
    "columns": "columns",
    "components": "components",
    "notes": "notes",
    "sources": "sources",
    "settings": "settings",
    "schema": "layout",
    "untested_columns": "aside",
    "ranked_columns": "column_ranking",
    "effect_size": "effect_size",
}
COMPONENT_KEYS = {
    "kind": "kind",
    "centre": "centre",
    "width": "width",
    "seen": "seen",
    "expected": "expected",
    "clear": "clear",
    "description": "description",
    "signal_yield": "signal_yield",
    "yield_interval": "yield_interval",
    "local_z": "local_z",
}
SCHEMA_KEYS = {
    "names": "names",
    "positions": "positions",
    "content_column_count": "width",
    "has_names": "named",
    "encodings": "codes",
    "missing_values": "missing_values",
    "query": "query",
    "periods": "periods",
}
ENCODING_KEYS = {
    "column": "column",
    "has_missing": "missing",
    "fill_value": "fill",
    "levels": "levels",
    "has_other": "other",
    "rare_levels": "rare_levels",
    "period": "period",
    "origin": "origin",
}

# arrays.npz
RECORD_ARRAY_KEYS = {
    "scores": "scores",
    "reference_scores": "reference_scores",
    "membership": "membership",
    "statistics": "statistics",
}
SCORE_HISTOGRAM_KEYS = {"edges": "toy_scores.edges", "toy_counts": "toy_scores.counts"}
Q_VALUES_KEY = "q_values"
INSPECTED_WEIGHTS_KEY = "inspected_weights"
DIAGNOSTICS_KEY = "details.json"
UNTESTED_ARRAY_KEY = "aside.{index}"
UNTESTED_JSON_KEY = "aside.{index}.json"


def get_saved_values(instance: object, keys: KeyTable) -> dict[str, Any]:
    """Return the attributes of `instance` that `keys` lists, by saved key."""
    return {key: getattr(instance, field_name) for field_name, key in keys.items()}


def get_field_values(saved: Mapping[str, Any], keys: KeyTable) -> dict[str, Any]:
    """Return the saved values that `keys` lists, by field name."""
    return {field_name: saved[key] for field_name, key in keys.items()}


def serialize_component(component: Component) -> JsonObject:
    """Return an entry of the list `components` in result.json."""
    return get_saved_values(component, COMPONENT_KEYS)


def deserialize_component(saved: JsonObject) -> Component:
    """Invert `serialize_component`."""
    arrays = {key: np.array(saved[key]) for key in ("centre", "width")}
    values = get_field_values(saved | arrays, COMPONENT_KEYS)
    del values["kind"]  # a property
    values["yield_interval"] = values["yield_interval"] and tuple(values["yield_interval"])
    return Component(**values)


def serialize_schema(schema: ColumnSchema) -> JsonObject:
    """Return the schema as it is saved in a result and in a monitor."""
    saved = get_saved_values(schema, SCHEMA_KEYS)
    saved["codes"] = [get_saved_values(encoding, ENCODING_KEYS) for encoding in saved["codes"]]
    return saved


def deserialize_schema(saved: JsonObject) -> ColumnSchema:
    """Invert `serialize_schema`."""
    encodings = [
        ColumnEncoding(**get_field_values(encoding, ENCODING_KEYS)) for encoding in saved["codes"]
    ]
    return ColumnSchema(**get_field_values(saved | {"codes": encodings}, SCHEMA_KEYS))
