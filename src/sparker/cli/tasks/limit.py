"""`task=limit`: an upper limit on the number of rows of a given signal."""

from dataclasses import asdict

from sparker.cli.tasks.context import JobContext
from sparker.core.atomic_io import write_files_atomically
from sparker.core.config.tasks import LimitTask
from sparker.core.errors import InputError
from sparker.data.injection import SignalInjection
from sparker.data.signal import SignalSamples
from sparker.inference.upper_limit import compute_upper_limit
from sparker.reporting.serialization import FORMAT_VERSION, write_json

SUMMARY_FILE = "limit.json"


def run_task(job: JobContext, task: LimitTask) -> list[str]:
    """Compute the observed and the expected limit, and save them."""
    if not isinstance(job.data, SignalInjection):
        raise InputError("task=limit needs reference=FILE, inspected=FILE and signal=FILE.")
    samples, fingerprint = job.start_task(task, [SUMMARY_FILE])
    assert isinstance(samples, SignalSamples)
    limit = compute_upper_limit(samples, job.settings, task.confidence)
    summary = {
        "format_version": FORMAT_VERSION,
        **asdict(limit),
        "sources": samples.sources | {"signal": samples.signal.sources["reference"]},
        "settings": asdict(job.settings) | {"task": asdict(task)} | job.description,
        "fingerprint": fingerprint,
    }
    writers = {SUMMARY_FILE: lambda path: write_json(summary, path)}
    write_files_atomically(job.output_directory, writers, job.overwrite)
    job.tracker.log_metrics({"rows": limit.rows, "expected_rows": limit.expected_rows})
    return [str(limit), f"Result: {job.output_directory / SUMMARY_FILE}"]
