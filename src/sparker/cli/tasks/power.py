"""`task=power`: the rejection rate over independent pairs of samples."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np

from sparker.calibration.power import estimate_power
from sparker.cli.tasks.context import JobContext
from sparker.cli.tasks.fingerprint import compute_fingerprint
from sparker.cli.tasks.journal import TrialJournal
from sparker.core.atomic_io import lock_path, write_files_atomically
from sparker.core.config.tasks import PowerTask
from sparker.core.errors import InputError
from sparker.data.sample_pair import SamplePair
from sparker.inference.engine import Engine
from sparker.inference.trials import iterate_p_values, sample_fresh_toys

SIGNAL_KEYS = ("anomaly", "signal")
"""The keys of `data` on which the null distribution does not depend."""


def run_task(job: JobContext, task: PowerTask) -> list[str]:
    """Test `task.trials` new pairs of samples, and save the power and every p-value."""
    if not job.data.repeatable:
        raise InputError(
            "task=power needs a new pair of samples for each trial, but the data are fixed. "
            "Choose an experiment=, such as exponential."
        )
    journal = TrialJournal(job, task)
    engine = job.build_engine(job.data.get_row_sampler())

    def run_trials(seeds: list[int]) -> Iterator[float]:
        needs_toys = engine.row_sampler and seeds
        toys = _load_or_sample_toys(job, engine, journal.samples) if needs_toys else None
        trials = ((job.data.samples(seed), seed) for seed in seeds)
        yield from iterate_p_values(engine, trials, toys)

    def summarise_trials(p_values: list[float]) -> dict[str, float]:
        running_power = sum(p_value <= task.alpha for p_value in p_values) / len(p_values)
        return {"trials/p_value": p_values[-1], "trials/power": running_power}

    p_values = journal.run_trials(run_trials, summarise_trials)
    estimate = estimate_power(p_values, task.alpha, task.confidence)
    path_line = journal.save_summary(asdict(estimate) | {"p_values": p_values})
    lower, upper = estimate.interval
    power_line = (
        f"Power {estimate.power:.3f} ({task.confidence:.0%} Clopper-Pearson interval {lower:.3f} "
        f"to {upper:.3f}): {estimate.alarms} of {estimate.trials} samples had p ≤ {task.alpha:g}."
    )
    job.tracker.log_metrics({"power": estimate.power, "power_low": lower, "power_high": upper})
    return [power_line, path_line]


def _load_or_sample_toys(job: JobContext, engine: Engine, samples: SamplePair) -> np.ndarray:
    """Return the fresh toys. Jobs of a sweep that differ only in `SIGNAL_KEYS` share one file."""
    if not job.in_sweep or job.settings.expected is None:
        return sample_fresh_toys(engine, samples)
    data_config = {
        key: value for key, value in job.description["data"].items() if key not in SIGNAL_KEYS
    }
    settings = asdict(job.settings), data_config, job.description["encoder"]
    reference_only = replace(samples, inspected=samples.inspected[:0])
    fingerprint = compute_fingerprint(reference_only, settings, job.plugin_digests)
    path = job.output_directory.parent / "toys" / f"{fingerprint}.npy"
    with lock_path(path):
        with suppress(OSError, ValueError, EOFError):  # the file is missing or corrupt
            return np.load(path)
        toys = sample_fresh_toys(engine, samples)
        writers = {path.name: lambda staged_path: np.save(staged_path, toys)}
        write_files_atomically(path.parent, writers, overwrite=True)
        return toys
