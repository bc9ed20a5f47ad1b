"""`task=sensitivity`: the number of signal rows at which the test reaches `task.power`."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from sparker.calibration.sensitivity import Trial
from sparker.cli.tasks.context import JobContext
from sparker.cli.tasks.journal import TrialJournal
from sparker.core.config.tasks import SensitivityTask
from sparker.inference.sensitivity import SensitivitySearch


def run_task(job: JobContext, task: SensitivityTask) -> list[str]:
    """Run a staircase search over the number of injected rows, and fit the power curve."""
    journal = TrialJournal(job, task)
    search = SensitivitySearch(job.build_engine(), job.data, task)

    def run_trials(seeds: list[int]) -> Iterator[Trial]:
        return search.iterate_trials(seeds, [Trial(*result) for result in journal.results])

    results = journal.run_trials(run_trials, _summarise_trials)
    sensitivity = search.fit_sensitivity([Trial(*result) for result in results])
    path_line = journal.save_summary(asdict(sensitivity))
    if sensitivity.rows is not None:
        job.tracker.log_metrics({"rows": sensitivity.rows})
    return [str(sensitivity), path_line]


def _summarise_trials(results: list[Any]) -> dict[str, float]:
    last_trial = Trial(*results[-1])
    return {"trials/rows": last_trial.rows, "trials/power": last_trial.power}
