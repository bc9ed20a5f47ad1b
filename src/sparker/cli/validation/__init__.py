"""Reject a command in which a key would have no effect.

Nothing here may import torch into the parent process of a sweep: `sparker.cli.main` would then run
the jobs in that process, and not in an isolated worker.
"""

from hydra.core.global_hydra import GlobalHydra
from omegaconf import DictConfig

from sparker.cli.validation.job_config import compose_jobs
from sparker.cli.validation.overrides import validate_overrides
from sparker.cli.validation.schema import validate_schema
from sparker.cli.validation.sources import validate_sources
from sparker.cli.validation.targets import validate_targets
from sparker.cli.validation.usage import validate_hydra_usage, validate_plugins, validate_usage

__all__ = ["validate_jobs", "validate_overrides"]


def validate_jobs(config: DictConfig) -> None:
    """Raise InputError if a key of the run, or of a job of the sweep, is unknown or unread."""
    loader = GlobalHydra.instance().config_loader()
    validate_hydra_usage(config)
    jobs = []
    for job in compose_jobs(config, loader):
        validate_sources(job, loader)
        validate_schema(job)
        jobs.append(job)
    validate_plugins(jobs)
    validate_usage(jobs)
    validate_targets(jobs)
