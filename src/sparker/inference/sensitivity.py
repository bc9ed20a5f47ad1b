"""The expected reach of the test, for both the API and the command."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Protocol

import numpy as np

from sparker.calibration.sensitivity import Staircase, Trial
from sparker.core.config.tasks import SensitivityTask
from sparker.core.seeds import Stream, create_generator, draw_seed
from sparker.data.pseudo_samples import has_exchangeable_rows
from sparker.data.sample_pair import SamplePair
from sparker.inference.engine import Engine
from sparker.inference.signal_results import Sensitivity
from sparker.inference.trials import compute_split_p_values

SHARED_SPLIT_COUNT, SEPARATE_SPLIT_COUNT = 24, 3
"""The default of `task.splits` if the splits of a trial share their toys, and if they cannot."""
TAIL_TOY_COUNT = 10
"""A separate test draws only so many toys that this number of them is beyond `task.alpha`."""


class SignalSource(Protocol):
    """The part of a datamodule that injects a signal."""

    def get_signal_range(self) -> tuple[float, int]: ...

    def draw_with_signal(self, seed: int, signal_count: int) -> SamplePair: ...


class SensitivitySearch:
    """A staircase search over the number of injected rows."""

    def __init__(self, engine: Engine, source: SignalSource, task: SensitivityTask) -> None:
        self.engine, self.source, self.task = engine, source, task
        self.staircase = Staircase(*source.get_signal_range(), task.power, task.alpha)

    def iterate_trials(self, seeds: Sequence[int], finished: Sequence[Trial]) -> Iterator[Trial]:
        """Continue after the `finished` trials, with one trial for each seed."""
        trials = list(finished)
        for seed in seeds:
            if (requested_count := self.staircase.select_next_row_count(trials)) is None:
                return
            trials.append(self._run_trial(seed, requested_count))
            yield trials[-1]

    def fit_sensitivity(self, trials: list[Trial]) -> Sensitivity:
        """Fit the power curve to all trials."""
        task = self.task
        return Sensitivity(
            **asdict(self.staircase.fit_row_count(trials, task.confidence)),
            most=self.staircase.max_row_count,
            trials=trials,
            power=task.power,
            alpha=task.alpha,
            confidence=task.confidence,
        )

    def _run_trial(self, seed: int, requested_count: int) -> Trial:
        samples = self.source.draw_with_signal(seed, requested_count)
        if has_exchangeable_rows(samples) and not self.engine.settings.expected_uncertainty:
            split_count = self.task.splits or SHARED_SPLIT_COUNT
            p_values = compute_split_p_values(self.engine, samples, seed, split_count)
            injected_count = _count_signal_rows(samples)
        else:
            p_values, injected_count = self._test_separately(seed, requested_count)
        power = float(np.mean(np.array(p_values) <= self.task.alpha))
        return Trial(requested_count, injected_count, power)

    def _test_separately(self, seed: int, requested_count: int) -> tuple[list[float], int]:
        """Return the p-values of independent draws, and their mean number of signal rows."""
        settings, rng = self.engine.settings, create_generator(seed, Stream.TRIALS)
        toy_count = min(settings.toys, math.ceil(TAIL_TOY_COUNT / self.task.alpha) - 1)
        engine = Engine(replace(settings, toys=toy_count), runtime=self.engine.runtime)
        p_values, injected_counts = [], []
        for _ in range(self.task.splits or SEPARATE_SPLIT_COUNT):
            split_seed = draw_seed(rng)
            samples = self.source.draw_with_signal(split_seed, requested_count)
            p_values.append(engine.test_samples(samples, split_seed).p_value)
            injected_counts.append(_count_signal_rows(samples))
        return p_values, round(np.mean(injected_counts))


def _count_signal_rows(samples: SamplePair) -> int:
    return int(samples.untested_columns["signal"].sum())
