"""`task=rows`: the fraction of signal rows that score above a cross-fitted threshold."""

from dataclasses import replace

import numpy as np
from scipy.stats import t as student_t

from sparker.calibration.pooling import PooledSample
from sparker.cli.tasks.context import JobContext
from sparker.cli.tasks.journal import TrialJournal
from sparker.core.config.tasks import RowsTask
from sparker.core.errors import InputError
from sparker.data.sample_pair import SamplePair
from sparker.inference.engine import Engine


def run_task(job: JobContext, task: RowsTask) -> list[str]:
    """Measure the true- and false-positive rates over `task.trials` new pairs of samples."""
    journal, engine = TrialJournal(job, task), job.build_engine()
    if not job.data.repeatable:
        raise InputError("task=rows needs samples with a known signal. Choose an experiment=.")
    reference_count = len(journal.samples.reference)
    if task.alpha * reference_count < task.folds:
        raise InputError(
            f"{reference_count} reference rows are too few for a threshold at task.alpha="
            f"{task.alpha:g} in each of task.folds={task.folds} folds. Lower task.folds."
        )

    def count_flagged_rows(seed: int) -> list[int]:
        samples = job.data.samples(seed)
        is_flagged = _classify_inspected_rows(engine, samples, seed, task)
        is_signal = samples.untested_columns["signal"] > 0
        masks = is_flagged & is_signal, is_signal, is_flagged & ~is_signal, ~is_signal
        return [int(mask.sum()) for mask in masks]

    trials = journal.run_trials(lambda seeds: map(count_flagged_rows, seeds), _summarise_trials)
    true_positives, signal_counts, false_positives, background_counts = np.array(trials).T
    true_rate, lower, upper = _estimate_rate(true_positives, signal_counts, task.confidence)
    false_rate = false_positives.sum() / max(1, background_counts.sum())
    rates = {"true_positive_rate": true_rate, "false_positive_rate": false_rate}
    path_line = journal.save_summary(rates | {"interval": [lower, upper], "trials": trials})
    rate_line = (
        f"Flagged {true_rate:.3f} of signal rows ({lower:.3f} to {upper:.3f}), "
        f"{false_rate:.3f} of background rows."
    )
    job.tracker.log_metrics(rates)
    return [rate_line, path_line]


def _summarise_trials(trials: list[list[int]]) -> dict[str, float]:
    true_positive_count, signal_count, _, _ = np.sum(trials, axis=0)
    return {"trials/true_positive_rate": true_positive_count / max(1, signal_count)}


def _classify_inspected_rows(
    engine: Engine, samples: SamplePair, seed: int, task: RowsTask
) -> np.ndarray:
    """Return the mask of flagged inspected rows.

    Each fold is scored by a fit to the other folds. Its threshold is the quantile 1 - `task.alpha`
    of the scores of its reference rows.
    """
    pool = PooledSample.from_samples(
        samples.reference,
        samples.inspected,
        engine.settings.expected,
        seed,
        layout=samples.schema.layout,
    )
    is_flagged = np.zeros(len(pool.rows), dtype=bool)
    for fold in range(task.folds):
        in_fold = np.arange(len(pool.rows)) % task.folds == fold
        training_pool = replace(pool, rows=pool.rows[~in_fold], labels=pool.labels[~in_fold])
        scorer, is_fallback = engine.fit_scorer(training_pool, seed)
        if is_fallback:
            raise InputError(
                f"model={engine.settings.model.name} does not score rows in several views. "
                "Give one encoder, without layers."
            )
        scores = scorer(pool.rows[in_fold]).score
        threshold = np.quantile(scores[~pool.labels[in_fold]], 1 - task.alpha, method="higher")
        is_flagged[in_fold] = scores > threshold
    return pool.split_by_sample(is_flagged)[1]


def _estimate_rate(
    flagged_counts: np.ndarray, row_counts: np.ndarray, confidence: float
) -> tuple[float, float, float]:
    """Return the pooled rate and its interval, from the counts of each trial.

    The rows of a trial share one fit, so the standard error comes from the variance between trials.
    """
    trial_count, total_row_count = len(row_counts), max(1, row_counts.sum())
    rate = flagged_counts.sum() / total_row_count
    residuals = flagged_counts - rate * row_counts
    standard_error = residuals.std(ddof=1) * trial_count**0.5 / total_row_count
    margin = standard_error * student_t.ppf((1 + confidence) / 2, trial_count - 1)
    return rate, max(0.0, rate - margin), min(1.0, rate + margin)
