"""`task=test`: test one pair of samples."""

import numpy as np
from scipy.stats import mannwhitneyu

from sparker.api.result import Result
from sparker.cli.tasks.context import JobContext
from sparker.cli.tracking.sinks import Table
from sparker.cli.tracking.tracker import Tracker
from sparker.core import distributed
from sparker.core.config.tasks import Task
from sparker.reporting.html import get_rendered_png
from sparker.reporting.serialization import FILES, REPORT
from sparker.reporting.summary import format_summary

METRIC_NAMES = ("p_value", "z", "toys", "n_reference", "n_inspected")
TOP_ROW_COUNT = 20


def run_task(job: JobContext, task: Task) -> list[str]:
    """Run the test and save the result. Ranks above zero only contribute embeddings and toys."""
    if not distributed.is_rank_zero():
        job.data.setup("predict")
        samples = job.data.samples(job.settings.seed)
        job.build_engine(job.data.get_row_sampler()).test_samples(samples, job.settings.seed)
        return []
    samples, fingerprint = job.start_task(task, FILES)
    engine = job.build_engine(job.data.get_row_sampler(), uses_trainer=True)
    result = Result.from_record(engine.run_test(samples))
    result.settings.update(job.description)
    if fingerprint:
        result.settings["fingerprint"] = fingerprint
    result.save(job.output_directory, overwrite=job.overwrite)
    _log_result(job.tracker, result)
    job.tracker.log_file(job.output_directory / REPORT)
    return [*format_summary(result), f"Report: {job.output_directory / REPORT}"]


def _log_result(tracker: Tracker, result: Result) -> None:
    metrics = {name: getattr(result, name) for name in METRIC_NAMES}
    tracker.log_metrics(metrics | _compute_truth_metrics(result))
    for name, figure in result.figures.items():
        tracker.log_figure(name, get_rendered_png(figure))
    rows = np.argsort(-result.scores, kind="stable")[:TOP_ROW_COUNT]
    columns = {"row": rows, "score": result.scores[rows], "component": result.membership[rows]}
    for name, values in result.untested_columns.items():
        is_numeric = values.dtype.kind in "biuf"
        columns.setdefault(name, values[rows] if is_numeric else values[rows].astype(str))
    body = zip(*(values.tolist() for values in columns.values()), strict=True)
    tracker.log_table("top_rows", Table(list(columns), list(map(list, body))))


def _compute_truth_metrics(result: Result) -> dict[str, float]:
    """Return the ROC-AUC of the scores if the untested column `signal` holds both 0 and 1."""
    truth = result.untested_columns.get("signal")
    if truth is None or set(truth.tolist()) != {0, 1}:
        return {}
    signal_scores, background_scores = result.scores[truth == 1], result.scores[truth == 0]
    pair_count = len(signal_scores) * len(background_scores)
    return {"roc_auc": mannwhitneyu(signal_scores, background_scores).statistic / pair_count}
