"""Conversions between the built-in scorers and saved arrays. See `saved_keys` for the tables."""

import json
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from sparker.core.table_layout import TableLayout
from sparker.core.torch_state import use_default_torch_state
from sparker.models.baselines.scorer import OutlierScorer
from sparker.models.components import RowScorer
from sparker.models.ensemble.ensemble import Ensemble
from sparker.models.ensemble.scorer import EnsembleScorer
from sparker.models.ops.transforms import FeatureTransform
from sparker.models.registry import parse_statistic_config
from sparker.models.scan.findings import Condition, FeatureFinding, Finding, RuleFinding
from sparker.models.scan.regression import ColumnRegression
from sparker.models.scan.table_features import FeatureFamily, TableModel
from sparker.models.scan.table_scorer import TableScorer
from sparker.models.scan.table_transform import TableTransform
from sparker.reporting.migrations import Arrays, JsonObject
from sparker.reporting.saved_keys import KeyTable, get_field_values, get_saved_values

TRANSFORM_KEYS = {
    "is_varying": "scale.varying",
    "centre": "scale.centre",
    "spread": "scale.spread",
    "quantiles": "scale.knots",
    "rank_mean": "scale.rank_mean",
    "whitening": "scale.whitening",
    "log_norm_parameters": "scale.length",
    "uses_rank_table": "scale.tabled",
}
ENSEMBLE_KEYS = {
    "centres": "kernels.centres",
    "amplitudes": "kernels.amplitudes",
    "widths": "kernels.widths",
    "squared_distance_offsets": "kernels.plateaus",
}
ENSEMBLE_SCORER_KEYS = {
    "component_M": "kernels.component",
    "log_ratios": "kernels.evidence",
    "losses": "kernels.losses",
}
VALUE_LIMITS_KEY = "value_limits"
SOFTMAX_KEY = "kernels.softmax"
OUTLIER_REFERENCE_KEY = "detector.reference"
OUTLIER_CONFIG_KEY = "detector.recipe"
LAYOUT_KEYS = {
    "numeric_J": "table.numeric",
    "missing_J": "table.missing",
    "indicators_L": "table.indicators",
    "groups_L": "table.groups",
    "ranks": "table.ranks",
}
TABLE_TRANSFORM_KEYS = {
    "centre_J1": "table.centre",
    "spread_J1": "table.spread",
    "quantiles_JQ": "table.quantiles",
    "levels_JQ": "table.levels",
}
REGRESSION_KEYS = {
    "residual_map_RP": "regression.residual_map",
    "log_scale_map_UP": "regression.log_scale_map",
    "scale_U1": "regression.scale",
    "level_mean_L1": "regression.level_mean",
    "level_deviation_L1": "regression.level_deviation",
}
TABLE_SCORER_KEYS = {
    "amplitudes": "findings.amplitudes",
    "finding_log_ratios": "findings.log_ratios",
}
FINDINGS_KEY = "findings.json"


def serialize_scorer(scorer: RowScorer) -> Arrays:
    """Return the arrays of a built-in scorer. A scorer of any other class is not saved."""
    if isinstance(scorer, EnsembleScorer):
        return _serialize_ensemble_scorer(scorer)
    if isinstance(scorer, TableScorer):
        return _serialize_table_scorer(scorer)
    if isinstance(scorer, OutlierScorer):
        config = json.dumps(
            [asdict(scorer.config), scorer.seed], default=lambda value: value.item()
        )
        return {OUTLIER_REFERENCE_KEY: scorer.reference, OUTLIER_CONFIG_KEY: np.array(config)}
    return {}


@use_default_torch_state()
def deserialize_scorer(arrays: Arrays) -> RowScorer:
    """Invert `serialize_scorer`. The scorer is on the CPU."""
    if FINDINGS_KEY in arrays:
        return _deserialize_table_scorer(arrays)
    if OUTLIER_CONFIG_KEY not in arrays:
        return _deserialize_ensemble_scorer(arrays)
    config, seed = json.loads(arrays[OUTLIER_CONFIG_KEY].item())
    return OutlierScorer(arrays[OUTLIER_REFERENCE_KEY], parse_statistic_config(config), seed)


def _serialize_ensemble_scorer(scorer: EnsembleScorer) -> Arrays:
    tensors = (
        get_saved_values(scorer.transform, TRANSFORM_KEYS)
        | get_saved_values(scorer.ensemble, ENSEMBLE_KEYS)
        | get_saved_values(scorer, ENSEMBLE_SCORER_KEYS)
    )
    arrays = {key: value.numpy(force=True) for key, value in tensors.items() if value is not None}
    if scorer.value_limits is not None:
        arrays[VALUE_LIMITS_KEY] = scorer.value_limits
    arrays[SOFTMAX_KEY] = np.array(scorer.ensemble.softmax)
    return arrays


def _deserialize_ensemble_scorer(arrays: Arrays) -> EnsembleScorer:
    def load_tensor(key: str) -> Any:
        return torch.from_numpy(arrays[key])

    ensemble = Ensemble(
        load_tensor("kernels.centres"),
        load_tensor("kernels.widths"),
        load_tensor("kernels.plateaus") if "kernels.plateaus" in arrays else None,
        bool(arrays[SOFTMAX_KEY]),
    )
    ensemble.amplitudes.copy_(load_tensor("kernels.amplitudes"))
    return EnsembleScorer(
        FeatureTransform(**_load_tensors(arrays, TRANSFORM_KEYS)),
        ensemble,
        value_limits=arrays.get(VALUE_LIMITS_KEY),
        **_load_tensors(arrays, ENSEMBLE_SCORER_KEYS),
    )


def _serialize_table_scorer(scorer: TableScorer) -> Arrays:
    model = scorer.model
    tensors = get_saved_values(model.transform, TABLE_TRANSFORM_KEYS)
    if model.regression:
        tensors |= get_saved_values(model.regression, REGRESSION_KEYS)
    return (
        _serialize_ensemble_scorer(scorer.ensemble_scorer)
        | {key: tensor.numpy(force=True) for key, tensor in tensors.items()}
        | get_saved_values(model.layout, LAYOUT_KEYS)
        | get_saved_values(scorer, TABLE_SCORER_KEYS)
        | {FINDINGS_KEY: np.array(json.dumps(list(map(_serialize_finding, scorer.findings))))}
    )


def _deserialize_table_scorer(arrays: Arrays) -> TableScorer:
    layout = TableLayout(**get_field_values(arrays, LAYOUT_KEYS))
    transform = TableTransform(layout, **_load_tensors(arrays, TABLE_TRANSFORM_KEYS))
    regression_tensors = _load_tensors(arrays, REGRESSION_KEYS)
    regression = ColumnRegression(**regression_tensors) if regression_tensors else None
    return TableScorer(
        TableModel(transform, regression),
        list(map(_deserialize_finding, json.loads(arrays[FINDINGS_KEY].item()))),
        ensemble_scorer=_deserialize_ensemble_scorer(arrays),
        **get_field_values(arrays, TABLE_SCORER_KEYS),
    )


def _serialize_finding(finding: Finding) -> JsonObject:
    if isinstance(finding, RuleFinding):
        return {"conditions": finding.conditions}
    return {"family": finding.family, "index": finding.index, "threshold": finding.threshold}


def _deserialize_finding(saved: JsonObject) -> Finding:
    if "conditions" in saved:
        return RuleFinding(tuple(Condition(*fields) for fields in saved["conditions"]))
    return FeatureFinding(FeatureFamily(saved["family"]), saved["index"], saved["threshold"])


def _load_tensors(arrays: Arrays, keys: KeyTable) -> dict[str, Any]:
    """Omit absent keys: a field that is None is not saved."""
    return {name: torch.from_numpy(arrays[key]) for name, key in keys.items() if key in arrays}
