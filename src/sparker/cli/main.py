"""The entry point of the `sparker` command, and its hooks into Hydra."""

import io
import os
import sys
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.experimental.callback import Callback
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from typing_extensions import override

from sparker.cli import job
from sparker.cli.config import register_schemas
from sparker.cli.encoder_lists import register_encoder_lists
from sparker.cli.errors import USER_ERRORS, format_error, is_launcher_error
from sparker.cli.plugins import find_plugin_names, import_plugins
from sparker.cli.sweeps import status
from sparker.cli.tracking.configs import expand_logger_list
from sparker.cli.validation import validate_jobs, validate_overrides
from sparker.core.config.tasks import FILE_KEYS, WEIGHT_AND_GROUP_KEYS
from sparker.core.errors import InputError
from sparker.core.memory_limits import convert_allocation_errors
from sparker.core.paths import CONFIG_DIRECTORY

PATH_KEYS = (
    *FILE_KEYS,
    *WEIGHT_AND_GROUP_KEYS,
    *("signal_weights", "signal_groups"),
    *("output", "datasets", "data.root", "embedding.cache", "encoder.checkpoint"),
)
MULTIRUN_ARGUMENTS = {"-m", "--multirun", "hydra.mode=MULTIRUN"}


def quote_path(argument: str, is_sweep: bool) -> str:
    """Quote a path or a query for Hydra. In a sweep, commas split a path that names no file.

    >>> print(quote_path("reference=run (2),a=b.csv", is_sweep=False))
    reference='run (2),a=b.csv'
    >>> print(quote_path("inspected=a b.csv,c.csv", is_sweep=True))
    inspected='a b.csv','c.csv'
    """
    key, _, value = argument.partition("=")
    if key not in (*PATH_KEYS, "query") or value in ("", "null") or value[0] == value[-1] in "'\"":
        return argument
    if (
        key in ("reference", "inspected")
        and value[0] + value[-1] == "[]"
        and not os.path.lexists(value)
    ):
        return argument
    is_split = is_sweep and key != "query" and not os.path.lexists(value)
    paths = value.split(",") if is_split else [value]
    if key == "output":  # Hydra derives hydra.sweep.dir from it, and does not expand ~
        paths = list(map(os.path.expanduser, paths))
    return f"{key}=" + ",".join(QuotedString(path, Quote.single).with_quotes() for path in paths)


class ExperimentsSearchPath(SearchPathPlugin):
    """Adds the directory `experiments`, with the groups `table` and `case`."""

    @override
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        search_path.append("sparker", f"file://{CONFIG_DIRECTORY.parent / 'experiments'}")


class ValidationCallback(Callback):
    """Exits before Hydra writes any output if a key would have no effect."""

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        try:
            validate_jobs(config)
        except USER_ERRORS as error:
            # Hydra converts any exception but SystemExit to a warning.
            sys.exit(f"sparker: {format_error(error)}")

    on_multirun_start = on_run_start


class SweepCallback(Callback):
    """Records a sweep's directories, so that `main` can summarise it even if the launcher fails."""

    started_sweeps: ClassVar[list[tuple[Path, Path, Any]]] = []
    """The values of `output`, `hydra.sweep.dir` and `logger`."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        sweep_directory = Path(config.hydra.sweep.dir)
        logger_node = None
        with suppress(OmegaConfBaseException):  # its values may depend on the job
            logger_node = config.logger and OmegaConf.to_container(config.logger, resolve=True)
        with suppress(InputError):  # Hydra reports an unwritable directory next
            status.start_sweep(sweep_directory)
            self.started_sweeps.append(
                (Path(config.output).expanduser(), sweep_directory, logger_node)
            )


@hydra.main(config_path=str(CONFIG_DIRECTORY), config_name="config", version_base="1.3")
def run_job(config: DictConfig) -> None:
    """Run one job. Job n of a sweep writes to the subdirectory n of `output`."""
    output_directory, hydra_config = Path(config.output).expanduser(), HydraConfig.get()
    with chdir(hydra_config.runtime.cwd):  # Hydra or a launcher may have changed the directory
        if hydra_config.mode == RunMode.MULTIRUN:
            _launch_sweep_job(config, output_directory)
            return
        try:
            origin = job.JobOrigin(list(hydra_config.overrides.task))
            with convert_allocation_errors():
                job.run_command(config, output_directory, origin)
        except InputError as error:
            sys.exit(f"sparker: {error}")  # Hydra would print a second line for an exception
        if config.fail_on_discovery and (
            exit_code := job.get_verdict_exit_code(config.task.name, output_directory)
        ):
            sys.exit(exit_code)


def _launch_sweep_job(config: DictConfig, output_directory: Path) -> None:
    hydra_config = HydraConfig.get()
    with suppress(OmegaConfBaseException):  # the job raises it again, and is recorded as failed
        OmegaConf.resolve(config)  # the worker process has none of Hydra's resolvers
    job_number, overrides = hydra_config.job.num, list(hydra_config.overrides.task)
    sweep_directory = Path(hydra_config.sweep.dir)
    origin = job.JobOrigin(overrides, sweep_directory.name)
    thread_count = 1 if hydra_config.runtime.choices["hydra/launcher"] == "joblib" else None
    job_directory = output_directory / str(job_number)
    function = partial(_run_sweep_job, config, job_directory, origin, thread_count)
    # A program that has imported torch and then calls main() runs the jobs in its own process.
    # A plugin may import torch too, and that must not disable the isolation.
    use_worker = "torch" not in sys.modules or bool(config.plugins)
    status.run_job(job_number, overrides, function, sweep_directory, use_worker)


def _run_sweep_job(
    config: DictConfig, job_directory: Path, origin: job.JobOrigin, thread_count: int | None
) -> None:
    _configure_stdout()
    if thread_count:
        import torch

        torch.set_num_threads(thread_count)  # rounding is then independent of the worker count
    job.run_command(config, job_directory, origin)


def register_plugins() -> None:
    """Register the structured configs and the search path of `experiments` with Hydra."""
    register_schemas()
    Plugins.instance().register(ExperimentsSearchPath)


def main() -> None:
    """Run the command. On a user error or a failed job, exit with one line for each."""
    is_sweep = not MULTIRUN_ARGUMENTS.isdisjoint(sys.argv)
    expanded = (part for argument in sys.argv[1:] for part in expand_logger_list(argument))
    sys.argv[1:] = [quote_path(register_encoder_lists(argument), is_sweep) for argument in expanded]
    _configure_stdout()
    show_traceback = os.environ.get("HYDRA_FULL_ERROR") == "1"
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises errors instead of printing them
    SweepCallback.started_sweeps.clear()
    messages = []
    try:
        arguments = get_args_parser().parse_args()
        validate_overrides(arguments.overrides)
        import_plugins(find_plugin_names(arguments))
        register_plugins()
        run_job()
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        if show_traceback or not (isinstance(error, USER_ERRORS) or is_launcher_error(error)):
            raise
        messages.append(format_error(error))
    for sweep in SweepCallback.started_sweeps:
        messages += status.summarise_sweep(*sweep)
    if messages:
        sys.exit("\n".join(f"sparker: {message}" for message in messages))


def _configure_stdout() -> None:
    """Replace characters that the terminal's encoding lacks, instead of raising an error."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
