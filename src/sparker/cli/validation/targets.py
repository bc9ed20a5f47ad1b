"""Check `data`, `encoder`, `logger` and `callbacks` against the classes that receive them."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

from sparker.cli.config import FILES_TARGET
from sparker.cli.encoder_lists import COMBINED_TARGET
from sparker.cli.imports import import_lightning, update_import_path
from sparker.cli.validation.job_config import JobConfig
from sparker.cli.validation.schema import create_unknown_key_error
from sparker.cli.validation.usage import Restriction
from sparker.core.config.tasks import COLUMN_KEYS
from sparker.core.errors import InputError
from sparker.core.worker import Worker

INSTANTIATE_KEYS = ("_target_", "_args_", "_convert_", "_recursive_")
TABLE_KEYS = ("columns", "pool", "variations", *COLUMN_KEYS)
KEYWORD_RECIPIENTS = {
    FILES_TARGET: "sparker.data.metadata.SampleMetadata",
    "pytorch_lightning.loggers.TensorBoardLogger": "torch.utils.tensorboard.SummaryWriter",
    "pytorch_lightning.loggers.WandbLogger": "wandb.init",
}
"""Where these constructors pass their **kwargs."""
COOPERATIVE_MODULES = ("sparker.", "torch.nn.")
"""The classes of these modules pass their **kwargs to a base class."""


class TargetInfo(NamedTuple):
    """What validation needs to know about a `_target_`."""

    parameters: list[str] | None = None
    """None if it accepts any keyword, or if it cannot be imported."""
    embeds_items: bool = False
    """It is an encoder of images or text, and reads no table."""


def validate_targets(jobs: list[JobConfig]) -> None:
    """Raise InputError for an unknown constructor argument, or a table's key without a table."""
    jobs = [job for job in jobs if _has_custom_arguments(job) or _find_table_keys(job)]
    targets = {_get_target(job, group) for job in jobs for group in _list_nodes(job)} - {""}
    if not targets:
        return
    target_info = _run_outside_sweep_parent(partial(_load_target_infos, targets), jobs[0].is_sweep)
    for job in jobs:
        for group, node in _list_nodes(job).items():
            info = target_info.get(_get_target(job, group), TargetInfo())
            _validate_arguments(group, node, info)
            if group.partition(".")[0] == "encoder":
                _validate_table_keys(job, info)


def _list_nodes(job: JobConfig) -> dict[str, Any]:
    """Return the nodes that have a target, with a list of encoders replaced by its members."""
    nodes = dict(job.target_nodes)
    if _get_target(job, "encoder") != COMBINED_TARGET:
        return nodes
    for name, node in nodes.pop("encoder").items():
        if isinstance(node, dict):
            nodes[f"encoder.{name}"] = node
        elif name not in ("_target_", "layers"):
            raise InputError(
                f"encoder.{name} is not a key of a list of encoders. Write encoder.NAME.{name}."
            )
    return nodes


def _get_target(job: JobConfig, group: str) -> str:
    return str(job.get_value(f"{group}._target_") or "")


def _has_custom_arguments(job: JobConfig) -> bool:
    """The packaged config files match their constructors, and inspection takes seconds."""
    return (
        bool(job.get_directories(packaged=False))
        or any(override.is_add() or override.is_force_add() for override in job.overrides)
        or any(key.endswith("._target_") for key in job.overridden_keys)
    )


def _find_table_keys(job: JobConfig) -> list[str]:
    """Return the keys that need tables, if the user's files may be images or text instead."""
    if job.reads_files and (job.has_encoder or _has_image_directory(job)):
        return [key for key in job.explicit_keys if job.get_canonical_key(key) in TABLE_KEYS]
    return []


def _has_image_directory(job: JobConfig) -> bool:
    from sparker.data.io.readers import is_image_directory

    return is_image_directory(job.get_value("data.reference"))


def _validate_arguments(group: str, node: dict[str, Any], target: TargetInfo) -> None:
    if target.parameters is None:
        return
    for name in node:
        key = f"{group}.{name}"
        if name not in (*target.parameters, *INSTANTIATE_KEYS):
            raise create_unknown_key_error(key, target.parameters)


def _validate_table_keys(job: JobConfig, encoder: TargetInfo) -> None:
    keys = _find_table_keys(job)
    if keys and (encoder.embeds_items or _has_image_directory(job)):
        raise Restriction(keys, "on images or lines of text", "Give tables").create_error(keys[0])


def _run_outside_sweep_parent(
    function: Callable[[], dict[str, TargetInfo]], is_sweep: bool
) -> dict[str, TargetInfo]:
    if not is_sweep or "torch" in sys.modules:
        return function()
    worker = Worker()
    try:
        return worker.run_function(function)
    finally:
        worker.stop_process()


def _load_target_infos(targets: set[str]) -> dict[str, TargetInfo]:
    import_lightning()
    update_import_path(targets)
    return {target: _load_target_info(target) for target in targets}


def _load_target_info(target: str) -> TargetInfo:
    from sparker.data.items import Modality
    from sparker.encoders.base import Encoder

    try:
        factory = resolve_name(target)
        parameters = _get_parameters(factory, KEYWORD_RECIPIENTS.get(target))
    except Exception:  # a user's module may raise anything on import; the job reports it
        return TargetInfo()
    if inspect.isclass(factory) and issubclass(factory, Encoder):
        return TargetInfo(parameters, Modality.ROWS not in getattr(factory, "modalities", Modality))
    return TargetInfo(parameters, getattr(factory, "takes_text", False) is True)


def _get_parameters(factory: Any, recipient: str | None) -> list[str] | None:
    """Return the keywords that a class or function accepts, or None if it accepts any."""
    if not inspect.isclass(factory):
        names, has_kwargs = _read_signature(factory)
        return None if has_kwargs else names
    keywords: list[str] = []
    for base in (base for base in factory.__mro__[:-1] if "__init__" in vars(base)):
        names, has_kwargs = _read_signature(vars(base)["__init__"])
        keywords += names[1:]  # without self
        if not has_kwargs:
            break
        if recipient:
            return list(dict.fromkeys(keywords + _read_signature(resolve_name(recipient))[0]))
        if not base.__module__.startswith(COOPERATIVE_MODULES):
            return None
    return keywords


def _read_signature(function: Callable[..., Any]) -> tuple[list[str], bool]:
    """Return the named parameters, and whether there is a **kwargs."""
    parameters = inspect.signature(function).parameters.values()
    variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    names = [parameter.name for parameter in parameters if parameter.kind not in variadic]
    return names, any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)
