"""One job of the command: build the datamodule, run the task, print and log the outcome."""

import inspect
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from hydra.utils import get_method, instantiate
from omegaconf import DictConfig, OmegaConf

from sparker.cli.config import EXAMPLE_TARGET, IDENTITY_TARGET, build_settings, is_example_run
from sparker.cli.imports import import_lightning, update_import_path
from sparker.cli.plugins import compute_plugin_digest, import_plugins, parse_plugin_names
from sparker.cli.tracking.configs import fill_logger_configs, format_run_name
from sparker.core import distributed
from sparker.core.config import EmbeddingSettings, MixtureConfig
from sparker.core.config.tasks import SIGNAL_METADATA_KEYS, CollectTask, Task

if TYPE_CHECKING:
    from sparker.data.module import SamplesModule

DISCOVERY_EXIT_CODE, UNDECIDED_EXIT_CODE = 3, 4


class JobOrigin(NamedTuple):
    """A job's overrides and, in a multirun, the name of its sweep."""

    overrides: list[str]
    sweep_name: str | None = None


def build_datamodule(config: DictConfig) -> "SamplesModule":
    """Build the datamodule and its encoder, without reading any data."""
    from sparker.data.injection import SignalInjection
    from sparker.data.signal import SignalMetadata

    nodes = [config.data, config.encoder, *config.encoder.values()]
    update_import_path(str(node.get("_target_")) for node in nodes if isinstance(node, DictConfig))
    if not config.signal:
        return _instantiate_datamodule(config)
    inspected_keys = [key for key in config.data if str(key).startswith("inspected_")]
    signal_keys = dict.fromkeys(inspected_keys if config.data.inspected else ())
    signal_module = _instantiate_datamodule(config, inspected=config.signal, **signal_keys)
    inspected_module = _instantiate_datamodule(config) if config.data.inspected else None
    options = instantiate({key: config[key] for key in SIGNAL_METADATA_KEYS}, _convert_="all")
    metadata = SignalMetadata(**options)
    return SignalInjection(signal_module, inspected_module, config.expected, metadata)


def run_command(config: DictConfig, output_directory: Path, origin: JobOrigin) -> None:
    """Run one job in `trainer.devices` processes per node."""
    trainer, task = build_settings(config).trainer, _build_task(config)
    if isinstance(task, CollectTask):  # it needs no datamodule
        print(*get_method(task.target)(output_directory).lines, sep="\n")
        return
    if is_example_run(config):
        config.data = {"_target_": EXAMPLE_TARGET, "columns": config.data.get("columns")}
        print("The built-in example. For your data: sparker reference=FILE inspected=FILE")
    run_task = partial(_run_task, config, output_directory, origin)
    if trainer.devices * trainer.num_nodes == 1:
        run_task()
        return
    import_lightning()
    from sparker.core.lightning import suppress_lightning_output
    from sparker.core.runtime import Runtime

    accelerator = Runtime.from_settings(trainer).device.type
    OmegaConf.resolve(config)  # the other processes have none of Hydra's resolvers
    with suppress_lightning_output():
        distributed.launch_processes(run_task, accelerator, trainer.devices, trainer.num_nodes)


def get_verdict_exit_code(task_name: str, output_directory: Path) -> int:
    """Return the exit code of `fail_on_discovery` for the saved result of a test or a monitor."""
    from sparker.cli.tasks.monitor_state import RunState
    from sparker.models.components import DISCOVERY_LEVEL
    from sparker.reporting.serialization import read_result

    if task_name == "monitor":
        return DISCOVERY_EXIT_CODE if RunState.read_file(output_directory).recent_alarms else 0
    result = read_result(output_directory)
    if result.p_value <= DISCOVERY_LEVEL:
        return DISCOVERY_EXIT_CODE
    alternative_p_value = result.settings["alternative_p_value"]
    is_undecided = alternative_p_value is not None and alternative_p_value <= DISCOVERY_LEVEL
    return UNDECIDED_EXIT_CODE if is_undecided else 0


def _build_task(config: DictConfig) -> Task:
    return cast(Task, OmegaConf.to_object(config.task))


def _instantiate_datamodule(config: DictConfig, **data_overrides: Any) -> "SamplesModule":
    from sparker.core.runtime import Runtime
    from sparker.data.io.readers import is_image_directory

    runtime = Runtime.from_settings(build_settings(config).trainer)
    data = instantiate(config.data, _convert_="all", **data_overrides)
    is_identity = config.encoder == {"_target_": IDENTITY_TARGET}
    reference = config.data.get("reference")
    if is_identity and not data.requires_encoder and not is_image_directory(reference):
        return data  # tables need none of the encoders' modules

    from sparker.encoders.cache_keys import serialize_config
    from sparker.encoders.embedded import build_encoded_datamodule

    encoder = instantiate(config.encoder, _convert_="all")
    encoder_yaml = serialize_config(
        cast(dict[str, Any], OmegaConf.to_container(config.encoder, resolve=True))
    )
    embedding = cast(EmbeddingSettings, OmegaConf.to_object(config.embedding))
    return build_encoded_datamodule(data, encoder, encoder_yaml, embedding, runtime)


def _run_task(config: DictConfig, output_directory: Path, origin: JobOrigin) -> None:
    """Run the task in this process, which may be a worker that has imported nothing yet."""
    import_lightning()
    from sparker.cli.tasks.context import JobAlreadyComplete, JobContext
    from sparker.cli.tracking.tracker import Tracker
    from sparker.cli.training import build_callbacks

    plugin_digests = tuple(map(compute_plugin_digest, _import_user_code(config)))
    settings, task = build_settings(config), _build_task(config)
    values = cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))
    values["output"] = str(output_directory)
    description = _describe_job(values, origin)
    logger_node = values.pop("logger") if distributed.is_rank_zero() else None
    shared_directory = output_directory.parent if origin.sweep_name else output_directory
    run_name = format_run_name(origin.overrides)
    loggers = fill_logger_configs(
        logger_node, output_directory, shared_directory, run_name, origin.sweep_name
    )
    callbacks = build_callbacks(values["callbacks"], output_directory)
    data = build_datamodule(config)
    with Tracker(loggers, values) as tracker:
        job = JobContext(
            data,
            settings,
            description,
            output_directory,
            config.overwrite,
            plugin_digests,
            tracker,
            callbacks,
        )
        try:
            lines = get_method(task.target)(job, task)
        except JobAlreadyComplete:
            print(f"Skipped, already complete: {output_directory}", flush=True)
            return
        if distributed.is_rank_zero():
            job.checkpoints.delete_states()
            print(*lines, sep="\n", flush=True)


def _import_user_code(config: DictConfig) -> list[ModuleType]:
    """Import the plugins and the module of a custom loss, on which the result depends."""
    modules = list(import_plugins(parse_plugin_names(config.plugins)))
    if isinstance(loss := config.model.get("loss"), DictConfig):
        from sparker.models.ensemble.losses import build_loss

        update_import_path([str(loss.get("_target_"))])
        build_loss(cast(MixtureConfig, build_settings(config).model).loss)
        modules += filter(None, [inspect.getmodule(resolve_name(loss._target_))])
    return modules


def _describe_job(values: dict[str, Any], origin: JobOrigin) -> dict[str, Any]:
    """Return what a result saves beside its settings. Removes the key `table` from `values`."""
    description = {key: values[key] for key in ("data", "encoder")}
    description |= {key: values[key] for key in ("signal", *SIGNAL_METADATA_KEYS) if values[key]}
    table_settings = values.pop("table")
    if plugin_names := parse_plugin_names(values["plugins"]):
        description["plugins"] = plugin_names
    if origin.sweep_name:
        overrides = dict(argument.partition("=")[::2] for argument in origin.overrides)
        description["sweep"] = {"overrides": overrides, "table": table_settings}
    return description
