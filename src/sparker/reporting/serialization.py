"""Writes and reads the files of a result: JSON, CSV, arrays and the report. Nothing is pickled."""

import json
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sparker.core.atomic_io import restore_interrupted_write, write_files_atomically
from sparker.core.errors import InputError
from sparker.data.io.files import READ_ERRORS
from sparker.inference.record import Explanation, ResultRecord, ScoreHistograms, StoredDetails
from sparker.models.components import EffectSize
from sparker.reporting import saved_keys
from sparker.reporting.migrations import RESULT_FORMAT_VERSION, Arrays, JsonObject, migrate_result
from sparker.reporting.saved_scorers import deserialize_scorer, serialize_scorer
from sparker.reporting.scores_csv import write_scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT_VERSION = RESULT_FORMAT_VERSION
FILES = ("arrays.npz", "scores.csv", "report.html", "figures.pdf", "result.json")
"""In the order of writing: result.json is last, and marks the result as complete."""
ARRAYS, SCORES, REPORT, FIGURES, METADATA = FILES


def write_json(content: JsonObject, path: Path) -> None:
    """Write strict JSON. NumPy scalars and arrays become numbers and lists."""
    text = json.dumps(content, indent=2, allow_nan=False, default=lambda value: value.tolist())
    path.write_text(text + "\n", encoding="utf-8")


def write_result(
    result: ResultRecord, figures: "dict[str, Figure]", directory: Path, overwrite: bool
) -> Path:
    """Write all of `FILES` to `directory` atomically, and return it."""
    arrays: dict[str, Any] = _serialize_arrays(result)
    writers = {
        ARRAYS: lambda path: np.savez(path, **arrays),
        SCORES: lambda path: write_scores(result, path),
        REPORT: lambda path: path.write_bytes(_render_report(result, figures, path.suffix)),
        FIGURES: lambda path: path.write_bytes(_render_report(result, figures, path.suffix)),
        METADATA: lambda path: write_json(_serialize_metadata(result), path),
    }
    write_files_atomically(directory, writers, overwrite)
    return directory


def write_report(
    result: ResultRecord, figures: "dict[str, Figure]", path: Path, overwrite: bool
) -> Path:
    """Write only the report. An existing file with identical content needs no `overwrite`."""
    content = _render_report(result, figures, path.suffix)
    has_same_size = path.is_file() and path.stat().st_size == len(content)
    if not (has_same_size and path.read_bytes() == content):
        writers = {path.name: lambda staged_path: staged_path.write_bytes(content)}
        write_files_atomically(path.parent, writers, overwrite)
    return path


def read_result(directory: Path) -> ResultRecord:
    """Read a result in the current format or an older one."""
    metadata_path = directory / METADATA
    if not metadata_path.is_file():
        restore_interrupted_write(directory)  # a process may have been killed while overwriting
    if not metadata_path.is_file():
        raise InputError(
            f"{directory} contains no {METADATA}. Pass the output directory of a finished test."
        )
    try:
        metadata = json.loads(metadata_path.read_text(encoding="utf-8"))
        if (version := metadata["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{metadata_path} has format_version {version}, but this release reads only "
                f"versions up to {FORMAT_VERSION}. Upgrade sparker."
            )
        with (directory / ARRAYS).open("rb") as file:
            arrays = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
        return _deserialize_record(*migrate_result(metadata, arrays))
    except InputError:
        raise
    except (*READ_ERRORS, KeyError, TypeError) as error:
        raise InputError(
            f"{directory} contains a damaged or incomplete result ({type(error).__name__}: "
            f"{str(error)[:100]}). Restore {METADATA} and {ARRAYS}, or run the test again."
        ) from None


def _render_report(result: ResultRecord, figures: "dict[str, Figure]", suffix: str) -> bytes:
    from sparker.reporting.html import render_html, render_pdf

    if suffix.lower() == ".pdf":
        return render_pdf(figures)
    return render_html(result, figures).encode(errors="replace")


def _serialize_metadata(result: ResultRecord) -> JsonObject:
    saved = saved_keys.get_saved_values(result, saved_keys.RECORD_KEYS)
    saved["components"] = list(map(saved_keys.serialize_component, saved["components"]))
    saved["layout"] = saved_keys.serialize_schema(saved["layout"])
    saved["aside"] = list(saved["aside"])  # the names; the values are in arrays.npz
    saved["effect_size"] = result.effect_size and result.effect_size._asdict()
    return {"format_version": FORMAT_VERSION} | saved


def _serialize_arrays(result: ResultRecord) -> Arrays:
    arrays = saved_keys.get_saved_values(result, saved_keys.RECORD_ARRAY_KEYS)
    if histograms := result.details.score_histograms:
        arrays |= saved_keys.get_saved_values(histograms, saved_keys.SCORE_HISTOGRAM_KEYS)
    optional_arrays = {
        saved_keys.Q_VALUES_KEY: result.details.q_values,
        saved_keys.INSPECTED_WEIGHTS_KEY: result.inspected_weights,
    }
    arrays |= {key: values for key, values in optional_arrays.items() if values is not None}
    arrays |= serialize_scorer(result.scorer)
    arrays[saved_keys.DIAGNOSTICS_KEY] = _encode_json_array(result.diagnostics)
    for index, values in enumerate(result.untested_columns.values()):
        if values.dtype == object:  # a string dtype would pad every value to the longest
            key = saved_keys.UNTESTED_JSON_KEY.format(index=index)
            arrays[key] = _encode_json_array(list(values))
        else:
            arrays[saved_keys.UNTESTED_ARRAY_KEY.format(index=index)] = values
    return arrays


def _deserialize_record(metadata: JsonObject, arrays: Arrays) -> ResultRecord:
    saved = metadata | {
        "components": list(map(saved_keys.deserialize_component, metadata["components"])),
        "layout": saved_keys.deserialize_schema(metadata["layout"]),
        "effect_size": metadata["effect_size"] and EffectSize(**metadata["effect_size"]),
        "aside": {
            name: _read_untested_column(arrays, index)
            for index, name in enumerate(metadata["aside"])
        },
    }
    values = saved_keys.get_field_values(saved, saved_keys.RECORD_KEYS)
    values |= saved_keys.get_field_values(arrays, saved_keys.RECORD_ARRAY_KEYS)
    values["scorer"] = deserialize_scorer(arrays)
    values["inspected_weights"] = arrays.get(saved_keys.INSPECTED_WEIGHTS_KEY)
    values["details"] = StoredDetails(
        Explanation(**_select_fields(Explanation, values)),
        _decode_json_array(arrays[saved_keys.DIAGNOSTICS_KEY]),
        _read_score_histograms(arrays),
        arrays.get(saved_keys.Q_VALUES_KEY),
    )
    return ResultRecord(**_select_fields(ResultRecord, values))


def _select_fields(dataclass_type: Any, values: dict[str, Any]) -> dict[str, Any]:
    """Omit the properties, such as z, which are saved only for other programs to read."""
    return {field.name: values[field.name] for field in fields(dataclass_type)}


def _read_score_histograms(arrays: Arrays) -> ScoreHistograms | None:
    keys = saved_keys.SCORE_HISTOGRAM_KEYS
    if keys["edges"] not in arrays:
        return None
    return ScoreHistograms(**saved_keys.get_field_values(arrays, keys))


def _read_untested_column(arrays: Arrays, index: int) -> np.ndarray:
    if (key := saved_keys.UNTESTED_ARRAY_KEY.format(index=index)) in arrays:
        return arrays[key]
    values = _decode_json_array(arrays[saved_keys.UNTESTED_JSON_KEY.format(index=index)])
    return np.array(values, dtype=object)


def _encode_json_array(content: Any) -> np.ndarray:
    return np.frombuffer(json.dumps(content).encode(), np.uint8)


def _decode_json_array(array: np.ndarray) -> Any:
    return json.loads(array.tobytes())
