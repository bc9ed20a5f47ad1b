"""Fit scorers after the test, on its statistic or on an identical one that is built again."""

import copy
import threading
import weakref
from collections import deque
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from sparker.calibration.pooling import PooledSample, sample_labels
from sparker.core.progress import track_progress
from sparker.core.seeds import Stream, create_generator
from sparker.core.torch_state import use_default_torch_state
from sparker.inference.outcome import HypothesisOutcome
from sparker.models.components import RowScorer
from sparker.models.scan.explanation import fit_ranking
from sparker.models.scan.statistic import MixtureStatistic
from sparker.models.statistic import Statistic
from sparker.models.views.statistic import MixtureViews, build_default_statistic

if TYPE_CHECKING:
    from sparker.inference.engine import Engine

StatisticType = TypeVar("StatisticType", bound=Statistic)


_FITTERS: "deque[weakref.ref[ScorerFitter]]" = deque()
"""The fitters that may still hold a statistic, oldest first."""
_FITTERS_LOCK = threading.Lock()


def release_earlier_statistics() -> None:
    """Free the statistics of earlier results, which are many times larger than their rows.

    The newest one is kept if releasing it needs a fit: a loop may be about to discard its result.
    """
    with _FITTERS_LOCK:
        references = list(_FITTERS)
        _FITTERS.clear()
    for reference in references:
        if fitter := reference():
            if fitter.has_correction and reference is references[-1]:
                _FITTERS.append(reference)
            else:
                fitter.release_statistic()


class ScorerFitter:
    """Fits the observed labels, toys and other pools."""

    def __init__(self, engine: "Engine", outcome: HypothesisOutcome) -> None:
        hypothesis = outcome.hypothesis
        self.pool, self.seed = hypothesis.tested_pool, hypothesis.seed
        self.engine = copy.copy(engine)
        self.engine.settings = replace(engine.settings, model=copy.copy(engine.settings.model))
        self.engine.row_sampler = None  # it holds a copy of the rows
        self.is_fallback = False
        """The statistic has no scorer, so the default's is used. Known after the first fit."""
        self._scorer, self._statistic = outcome.scorer, outcome.statistic
        if self._statistic is not None:
            self._statistic.config = copy.copy(self._statistic.config)
        self.has_correction = bool(hypothesis.samples.variations) or self.pool.weights is not None
        """The statistic is fitted to the observed labels, and cannot be built from the pool."""
        if hypothesis.samples.variations:  # this fit reads the caller's arrays
            self.release_statistic()
        elif self._statistic is not None:
            _FITTERS.append(weakref.ref(self))

    def release_statistic(self) -> None:
        """Free the statistic's memory. A later fit builds it again."""
        if self.has_correction:
            self.fit_observed()
        self._statistic = None

    @use_default_torch_state()
    def fit_observed(self) -> RowScorer:
        """Return the scorer of the observed labels."""
        if self._scorer is None:
            self._scorer = self._fit_labels(self.pool.labels, is_observed=True)
            if self.has_correction:
                self._statistic = None
        return self._scorer

    def score_toys(self, toy_count: int) -> list[np.ndarray]:
        """Fit each toy's labels, and return the scores of its inspected rows."""
        self.fit_observed()
        rng = create_generator(self.seed, Stream.SCORE_TOYS)
        scores = []
        for _ in track_progress(range(toy_count), toy_count, "toy scores"):
            labels = sample_labels(self.pool, rng, 1)[:, 0]
            if labels.any() and not labels.all():
                scorer = self._fit_labels(labels, is_observed=False)
                scores.append(scorer(self.pool.rows[labels]).score)
        return scores

    def fit_ranking(self, pool: PooledSample) -> RowScorer:
        """Fit a scorer to another pool, with the default statistic whatever the model is."""
        statistic = _detach_tracking(self._build_default(pool))
        if isinstance(statistic, MixtureViews):
            return statistic.fit_scorer(pool.labels)
        return fit_ranking(statistic, statistic.wrap_labels(pool.labels[:, None]))

    def _fit_labels(self, labels: np.ndarray, is_observed: bool) -> RowScorer:
        statistic = self._statistic
        if statistic is None:
            build_statistic = self.engine.build_statistic
            statistic = (
                self._build_default(self.pool)
                if self.is_fallback
                else build_statistic(self.pool, self.seed)
            )
        self._statistic = statistic
        scorer = (statistic if is_observed else _detach_tracking(statistic)).fit_scorer(labels)
        if scorer is not None:
            return scorer
        self.is_fallback, self._statistic = True, None
        return self._fit_labels(labels, is_observed)

    def _build_default(self, pool: PooledSample) -> MixtureStatistic | MixtureViews:
        return build_default_statistic(pool, self.seed, self.engine.runtime)


def _detach_tracking(statistic: StatisticType) -> StatisticType:
    """Return a shallow copy whose fits are neither logged nor checkpointed."""
    detached = copy.copy(statistic)
    detached.runtime = replace(statistic.runtime, fit_runner=None, checkpoints=None)
    return detached
