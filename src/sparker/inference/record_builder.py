"""Builds the record of a finished test. Its details are computed on first use."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from sparker.core.torch_state import use_default_torch_state
from sparker.inference.described_samples import DescribedSamples
from sparker.inference.description import (
    add_descriptions,
    describe_findings,
    locate_angles,
    rank_columns,
    rank_columns_of_finding,
    score_pool,
)
from sparker.inference.diagnostics import compute_diagnostics, describe_anneal
from sparker.inference.outcome import HypothesisOutcome
from sparker.inference.record import Explanation, ResultRecord, ScoreHistograms, StoredDetails
from sparker.inference.row_selection import can_select_rows, compute_q_values
from sparker.inference.scoring import ScorerFitter
from sparker.inference.yields import estimate_yields
from sparker.models.components import HINT_LEVEL, ComponentSummary, describe_components
from sparker.models.views.scorer import ViewScorer, rank_views
from sparker.models.views.statistic import ViewStatistic

if TYPE_CHECKING:
    from sparker.inference.engine import Engine

SCORE_BIN_COUNT, SCORE_MARGIN = 20, 0.005
TOYS_PER_SCORED_TOY, LARGE_POOL_ENTRIES = 100, 2**20
MAX_SCORED_TOY_COUNT, LARGE_POOL_TOY_COUNT = 9, 4
"""A fit costs as much as many toys of the test, so few toys are fitted for the score figure."""


@use_default_torch_state()
def build_record(
    outcome: HypothesisOutcome, engine: "Engine", settings: dict[str, Any]
) -> ResultRecord:
    """Collect the fields of the record, and copy the inputs of its details."""
    calibration, samples = outcome.calibration, outcome.hypothesis.samples
    if isinstance(statistic := outcome.statistic, ViewStatistic):
        log_ratios = statistic.score_views(outcome.hypothesis.tested_pool.labels)
        settings = settings | {"views": rank_views(statistic.layout.views, log_ratios)}
    details = LazyDetails(outcome, engine, is_conditional=bool(settings["condition_on"]))
    pool = details.samples.pool
    weights = None if pool.weights is None else pool.split_by_sample(pool.weights)[1]
    return ResultRecord(
        p_value=calibration.p_value,
        toys=calibration.toy_count,
        n_reference=len(samples.reference),
        n_inspected=len(samples.inspected),
        statistics=calibration.combined_statistics,
        untested_columns=samples.untested_columns,
        inspected_weights=weights if weights is not None and np.ptp(weights) else None,
        sources=samples.sources,
        settings=settings,
        schema=samples.schema,
        details=details,
    )


class LazyDetails:
    """Computes each of the `ResultDetails` on first use, from private copies of the rows."""

    def __init__(self, outcome: HypothesisOutcome, engine: "Engine", is_conditional: bool) -> None:
        hypothesis, samples = outcome.hypothesis, outcome.hypothesis.samples
        self.calibration, self.is_finding = outcome.calibration, outcome.p_value <= HINT_LEVEL
        self.samples = DescribedSamples.from_hypothesis(hypothesis)
        self.fitter = ScorerFitter(engine, outcome)
        self.is_selectable = can_select_rows(self.samples) and not is_conditional
        findings = hypothesis.findings if self.is_finding else ()
        self.notes = [*findings, *samples.notes, *hypothesis.notes]
        if self.is_finding and (samples.build_previews or samples.predict_class_names):
            self._read_items(outcome)

    def _read_items(self, outcome: HypothesisOutcome) -> None:
        """Compute the diagnostics now: their previews read files and lists that may change."""
        source, samples = outcome.hypothesis.samples, self.samples
        self.samples = replace(
            samples,
            build_previews=source.build_previews,
            predict_class_names=source.predict_class_names,
        )
        vars(self)["diagnostics"] = self._compute_diagnostics()
        self.samples = samples

    def __reduce__(self) -> tuple[Callable[..., StoredDetails], tuple[Any, ...]]:
        """Pickle and copy the computed details, without the rows and the statistic."""
        stored = StoredDetails.from_details(self)
        return StoredDetails, tuple(getattr(stored, field.name) for field in fields(stored))

    @cached_property
    def explanation(self) -> Explanation:
        """The scores and the components."""
        explanation, _ = self._fit
        self.fitter.release_statistic()
        return explanation

    @cached_property
    def diagnostics(self) -> dict[str, Any]:
        """The data that the report shows of a finding and of an anneal."""
        diagnostics = self._compute_diagnostics()
        self.fitter.release_statistic()
        return diagnostics

    @cached_property
    @use_default_torch_state()
    def score_histograms(self) -> ScoreHistograms:
        """The histograms of the scores of some toys, each under its own fit."""
        scores = self._fit[0].scores
        edges = np.linspace(
            scores.min() - SCORE_MARGIN, scores.max() + SCORE_MARGIN, 1 + SCORE_BIN_COUNT
        )
        is_large = self.fitter.pool.rows.size > LARGE_POOL_ENTRIES
        max_count = LARGE_POOL_TOY_COUNT if is_large else MAX_SCORED_TOY_COUNT
        if self.fitter.engine.statistic_class.has_slow_toys:  # one fit may take as long as a batch
            max_count = 1
        toy_count = min(max_count, max(1, self.calibration.toy_count // TOYS_PER_SCORED_TOY))
        toy_scores = self.fitter.score_toys(toy_count)
        self.fitter.release_statistic()
        counts = [np.histogram(toy.clip(edges[0], edges[-1]), edges)[0] for toy in toy_scores]
        scale = len(scores) / self.fitter.pool.labels.sum()  # toys have only the tested rows
        return ScoreHistograms(edges, scale * np.reshape(counts, (-1, SCORE_BIN_COUNT)))

    @cached_property
    @use_default_torch_state()
    def q_values(self) -> np.ndarray | None:
        """The smallest FDR at which each inspected row is selected: 1 without a finding."""
        if not self.is_selectable:
            return None
        if not self.is_finding:
            return np.ones(self.samples.pool.labels.sum())
        pool, fitter = self.samples.pool, self.fitter
        indices = pool.split_by_sample(np.arange(len(pool.rows)))[1]
        return compute_q_values(fitter.pool, pool.rows[indices], fitter.seed, fitter.fit_ranking)

    @cached_property
    @use_default_torch_state()
    def _fit(self) -> tuple[Explanation, ComponentSummary]:
        pool, schema = self.samples.pool, self.samples.schema
        scorer = self.fitter.fit_observed()
        reference, inspected = samples = self.samples.split_samples()
        scorer = scorer.add_value_limits(reference.rows, inspected.rows)
        summary = describe_components(pool, score_pool(pool, scorer), scorer.log_ratios.tolist())
        summary, effect_size = estimate_yields(self.samples, scorer, summary)
        texts = describe_findings(schema, samples, scorer, summary)
        summary = locate_angles(schema, add_descriptions(summary, texts))
        if self.is_finding:
            ranking = rank_columns_of_finding(schema, samples, summary, texts)
        else:
            ranking = rank_columns(schema, inspected, reference, {})
        notes = list(self.notes)
        if isinstance(scorer, ViewScorer):
            notes.append(scorer.describe_views())
        if self.fitter.is_fallback:
            name = self.fitter.engine.settings.model.name
            notes.append(f"Only p is from model={name}; the scores are from model=default.")
        explanation = Explanation(
            scores=summary.scores[1],
            reference_scores=summary.scores[0],
            membership=summary.membership[1],
            components=summary.components,
            scorer=scorer,
            ranked_columns=ranking,
            effect_size=effect_size if self.is_finding else None,
            notes=notes,
        )
        return explanation, summary

    @use_default_torch_state()
    def _compute_diagnostics(self) -> dict[str, Any]:
        explanation, summary = self._fit
        scorer = explanation.scorer
        diagnostics = compute_diagnostics(self.samples, scorer, summary) if self.is_finding else {}
        return diagnostics | describe_anneal(scorer, summary, self.calibration)
