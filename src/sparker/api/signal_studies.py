"""The public functions for a given signal: the test's expected reach, and an upper limit."""

import inspect
from dataclasses import fields, replace
from typing import Any, NamedTuple

from sparker.api.detection import detect
from sparker.core.config import Settings, TrainerSettings
from sparker.core.config.tasks import LimitTask, SensitivityTask, Task
from sparker.core.errors import InputError
from sparker.core.memory_limits import convert_allocation_errors
from sparker.core.progress import track_progress
from sparker.data.metadata import SampleMetadata
from sparker.data.signal import (
    SignalMetadata,
    SignalSamples,
    admit_with_signal,
    attach_embedded_signal,
    list_inspected_options,
)
from sparker.inference.signal_results import Sensitivity, UpperLimit
from sparker.models.registry import parse_statistic_config

TRAINER_OPTIONS = ("device", "precision")
"""The keywords of `detect` that the command has under `trainer`."""


@convert_allocation_errors()
def estimate_upper_limit(
    reference: Any,
    inspected: Any,
    signal: Any,
    *,
    confidence: float = LimitTask.confidence,
    **options: Any,
) -> UpperLimit:
    """Return the CLs upper limit on the mean number of `signal` rows in the inspected sample.

    Args:
        reference: As for `detect`.
        inspected: As for `detect`.
        signal: Examples of the signal, in the same form. A few hundred are usually enough.
        confidence: The confidence level of the limit.
        **options: The keywords of `detect` that describe the samples, except `condition_on`;
            `seed`; and `signal_weights`, `signal_groups` and `signal_variations`, which describe
            the signal as `reference_weights`, `reference_groups` and `variations` do the reference.

    Raises:
        InputError: The data or an argument is invalid, or an argument has no effect on a limit.
    """
    task = LimitTask(confidence=confidence)
    arguments = _parse_options("estimate_upper_limit", task, options)
    if options.get("encoder") is None and arguments.settings.trainer != TrainerSettings():
        raise InputError("device has no effect on a limit without an encoder. Drop device=.")
    samples = _read_samples(reference, inspected, signal, arguments)
    from sparker.inference.upper_limit import compute_upper_limit

    return compute_upper_limit(samples, arguments.settings, task.confidence)


@convert_allocation_errors()
def estimate_sensitivity(
    reference: Any,
    inspected: Any = None,
    signal: Any = None,
    *,
    power: float = SensitivityTask.power,
    alpha: float = SensitivityTask.alpha,
    trials: int = SensitivityTask.trials,
    splits: int | None = SensitivityTask.splits,
    confidence: float = SensitivityTask.confidence,
    **options: Any,
) -> Sensitivity:
    """Return the number of `signal` rows at which `detect` gives p ≤ `alpha` with `power`.

    Args:
        reference: As for `detect`.
        inspected: As for `detect`. If it is None, the simulated inspected samples have `expected`
            rows, or a tenth as many as the reference.
        signal: Examples of the signal. Their count limits the number that is injected.
        power: The target fraction of samples with p ≤ `alpha`.
        alpha: The level of the test.
        trials: The number of steps of the search.
        splits: The number of tests in each step. None selects 24 if they can share toys, else 3.
        confidence: The confidence level of the result's `interval`.
        **options: The keywords of `detect`, except `pool`, `condition_on` and `row_dependence`;
            and `signal_weights` and `signal_groups`.

    Raises:
        InputError: The data or an argument is invalid, or an argument has no effect.
    """
    task = SensitivityTask(
        trials=trials, alpha=alpha, confidence=confidence, power=power, splits=splits
    )
    arguments = _parse_options("estimate_sensitivity", task, options)
    samples, settings = _read_samples(reference, inspected, signal, arguments), arguments.settings
    from sparker.data.pseudo_samples import PseudoSamples
    from sparker.inference.engine import Engine
    from sparker.inference.sensitivity import SensitivitySearch
    from sparker.inference.trials import draw_trial_seeds

    seeds = draw_trial_seeds(settings, task)
    search = SensitivitySearch(Engine(settings), PseudoSamples(samples, settings.expected), task)
    trial_iterator = track_progress(search.iterate_trials(seeds, []), len(seeds), "trials")
    return search.fit_sensitivity(list(trial_iterator))


class _Arguments(NamedTuple):
    settings: Settings
    metadata: SampleMetadata
    signal_metadata: SignalMetadata
    columns: Any
    encoder: Any


def _parse_options(function_name: str, task: Task, options: dict[str, Any]) -> _Arguments:
    """Accept the keywords that the command accepts with `task`, with the defaults of `detect`."""
    parameters = inspect.signature(detect).parameters.values()
    defaults = {
        entry.name: entry.default for entry in parameters if entry.kind == entry.KEYWORD_ONLY
    }
    defaults |= vars(SignalMetadata())
    for name, value in options.items():
        if name not in defaults:
            raise TypeError(f"{function_name}() got an unexpected keyword argument {name!r}")
        key = f"trainer.{name}" if name in TRAINER_OPTIONS else name
        if key not in task.accepted_keys and value is not None:
            raise InputError(f"{name} is not supported by {function_name}. Drop {name}=.")
    values = defaults | {name: value for name, value in options.items() if value is not None}
    values["model"] = parse_statistic_config(values["model"])
    values["trainer"] = TrainerSettings(str(values["device"]), values["precision"])

    def build_options(options_class: Any) -> Any:
        return options_class(**{field.name: values[field.name] for field in fields(options_class)})

    return _Arguments(
        build_options(Settings),
        build_options(SampleMetadata),
        build_options(SignalMetadata),
        values["columns"],
        values["encoder"],
    )


def _read_samples(
    reference: Any, inspected: Any, signal: Any, arguments: _Arguments
) -> SignalSamples:
    settings, metadata, signal_metadata, columns, encoder = arguments
    if signal is None:
        raise InputError("signal is missing. Add signal=, with examples of the signal.")
    if encoder is None:
        return admit_with_signal(reference, inspected, signal, columns, metadata, signal_metadata)
    from sparker.encoders.item_encoder import encode_sample_pair

    def embed_pair(second: Any, pair_metadata: SampleMetadata) -> Any:
        data = reference, second
        return encode_sample_pair(data, columns, None, pair_metadata, encoder, settings.trainer)[0]

    if inspected is None:
        return attach_embedded_signal(None, embed_pair(signal, metadata), signal_metadata)
    reference_metadata = replace(metadata, **dict.fromkeys(list_inspected_options(metadata)))
    pairs = embed_pair(inspected, metadata), embed_pair(signal, reference_metadata)
    return attach_embedded_signal(*pairs, signal_metadata)
