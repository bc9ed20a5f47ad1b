"""Computes a result record from two validated samples, for both the API and the command."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from sparker.calibration.buckets import create_permutation_null, has_independent_rows
from sparker.calibration.null_distributions import ResampledNull
from sparker.calibration.pooling import PooledSample, RowSampler
from sparker.calibration.pvalues import Calibration, apply_e_value_bound
from sparker.calibration.sequential import PILOT_TOY_COUNT, run_sequential_test
from sparker.core import distributed
from sparker.core.config import MixtureConfig, Settings
from sparker.core.config.losses import describe_loss
from sparker.core.errors import InputError
from sparker.core.runtime import Runtime
from sparker.core.torch_state import use_default_torch_state
from sparker.data.sample_pair import SamplePair
from sparker.data.tabular.identifiers import ColumnRole
from sparker.data.tabular.notes import describe_ambiguity
from sparker.inference.hypotheses import Hypotheses, Hypothesis, build_hypotheses
from sparker.inference.outcome import HypothesisOutcome
from sparker.inference.record import ResultRecord
from sparker.inference.record_builder import build_record
from sparker.inference.scoring import release_earlier_statistics
from sparker.inference.systematics import test_with_templates, test_with_weights
from sparker.models.components import DISCOVERY_LEVEL, HINT_LEVEL, RowScorer
from sparker.models.registry import load_statistic_class
from sparker.models.statistic import Statistic
from sparker.models.views.statistic import build_default_statistic, build_pool_statistic

MAX_BORDERLINE_P_VALUE = 0.15


def _run_permutations(statistic: Statistic, pool: PooledSample, toy_count: int) -> Calibration:
    """Calibrate the statistic, and then its refinement if the p-value is small.

    The result is valid at any level α. Below `MAX_BORDERLINE_P_VALUE`, p ≤ α requires that of the
    refinement; above it, that of the first statistic. With few toys, their own noise dominates.
    """
    calibration = run_sequential_test(
        create_permutation_null(statistic, pool, statistic.seed), toy_count
    )
    if toy_count < PILOT_TOY_COUNT or calibration.p_value > MAX_BORDERLINE_P_VALUE:
        return calibration
    refinement = statistic.build_refinement(float(calibration.combined_statistics[0]))
    if refinement is None:
        return calibration
    return run_sequential_test(create_permutation_null(refinement, pool, statistic.seed), toy_count)


class Engine:
    """Runs tests with fixed settings. With a `row_sampler`, toys are new rows, not new labels."""

    def __init__(
        self,
        settings: Settings,
        row_sampler: RowSampler | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        self.settings, self.row_sampler = settings, row_sampler
        self.runtime = runtime or Runtime.from_settings(settings.trainer)
        self.statistic_class = load_statistic_class(settings.model.name)
        if row_sampler is not None and settings.expected_uncertainty:
            raise InputError(
                f"expected_uncertainty={settings.expected_uncertainty:g} cannot be combined with "
                "fresh toys. Remove it, or remove pool or data.fresh_toys."
            )

    def run_test(self, samples: SamplePair) -> ResultRecord:
        """Test one pair of samples, and score its rows."""
        release_earlier_statistics()
        return self.build_record(self.test_samples(samples, self.settings.seed))

    def build_statistic(self, pool: PooledSample, seed: int) -> Statistic:
        """Build the selected statistic on pooled rows."""
        config = self.settings.model
        return build_pool_statistic(self.statistic_class, pool, seed, config, self.runtime)

    def evaluate_pools(self, pools: Iterable[tuple[PooledSample, int]]) -> Iterator[np.ndarray]:
        """Yield the statistic of each pool's observed labels, given the pools and their seeds."""
        return self.statistic_class.evaluate_pools(pools, self.settings.model, self.runtime)

    @use_default_torch_state()
    def test_samples(self, samples: SamplePair, seed: int) -> HypothesisOutcome:
        """Compute the p-value. Raise InputError if an ambiguous column determines the verdict."""
        ambiguous = samples.ambiguous_columns
        has_weights = ColumnRole.AMBIGUOUS_WEIGHT in ambiguous.values()
        if samples.drop_ambiguous_columns and self.row_sampler is None and not has_weights:
            hypotheses = build_hypotheses(samples.drop_ambiguous_columns(), self.settings, seed)
            outcome = self.test_hypotheses(hypotheses)
            if outcome.p_value <= DISCOVERY_LEVEL:
                return outcome.add_note(
                    f"Not tested, as the other columns differ: {describe_ambiguity(ambiguous)}"
                )

        outcome = self.test_hypotheses(build_hypotheses(samples, self.settings, seed))
        smallest_p_value = min(outcome.p_value, outcome.alternative_p_value or 1)
        level = max(DISCOVERY_LEVEL, 1 / (1 + self.settings.toys))  # the smallest attainable p
        if ambiguous and smallest_p_value <= level:
            sources = " and ".join(samples.sources[role] for role in ("reference", "inspected"))
            raise InputError(
                f"An ambiguous column determines whether {sources} differ. "
                f"{describe_ambiguity(ambiguous)}"
            )
        return outcome

    @use_default_torch_state()
    def test_hypotheses(self, hypotheses: Hypotheses) -> HypothesisOutcome:
        """Test the primary hypothesis, and the alternative if it may change the verdict."""
        scorer = self._fit_scorer_early(hypotheses.primary)
        outcome = self._test_hypothesis(hypotheses.primary, self.settings.toys)
        return self.compare_alternative(outcome._replace(scorer=scorer), hypotheses.alternative)

    def _fit_scorer_early(self, hypothesis: Hypothesis) -> RowScorer | None:
        """Run the fit that a tracker shows before slow toys, unless other processes would wait."""
        is_useful = self.runtime.fit_runner and self.statistic_class.has_slow_toys
        if not is_useful or hypothesis.samples.variations or distributed.get_world_size() > 1:
            return None
        return self.fit_scorer(hypothesis.tested_pool, hypothesis.seed)[0]

    @use_default_torch_state()
    def compare_alternative(
        self, outcome: HypothesisOutcome, alternative: Hypothesis | None
    ) -> HypothesisOutcome:
        """Record the alternative's p-value if only single rows, not blocks, give a finding."""
        p_value, uses_blocks = outcome.p_value, bool(outcome.hypothesis.block_length)
        is_conclusive = p_value <= DISCOVERY_LEVEL if uses_blocks else p_value > HINT_LEVEL
        if alternative is None or is_conclusive:
            return outcome
        engine = Engine(self.settings)  # without fresh toys, which have no order
        toy_count = min(self.settings.toys, PILOT_TOY_COUNT)
        alternative_p_value = engine._test_hypothesis(alternative, toy_count).p_value
        row_p_value = alternative_p_value if uses_blocks else p_value
        block_p_value = p_value if uses_blocks else alternative_p_value
        if any(row_p_value <= level < block_p_value for level in (DISCOVERY_LEVEL, HINT_LEVEL)):
            return outcome._replace(alternative_p_value=alternative_p_value)
        return outcome

    def _test_hypothesis(self, hypothesis: Hypothesis, toy_count: int) -> HypothesisOutcome:
        if not hypothesis.samples.variations:
            return self._test_nominal(hypothesis, toy_count)
        config = self.settings.model
        if config.name == MixtureConfig.name:
            return test_with_templates(hypothesis, toy_count, config, self.runtime)
        # Only the default can be morphed, so it must confirm another statistic's finding.
        morphed = test_with_templates(hypothesis, toy_count, MixtureConfig(), self.runtime)
        nominal = self._test_nominal(hypothesis, toy_count)
        larger = max(morphed, nominal, key=lambda outcome: outcome.p_value)
        note = (
            f"p is the larger of two p-values: that of model={config.name} on the nominal "
            "reference, and that of model=default with the variations."
        )
        return morphed._replace(calibration=larger.calibration).add_note(note)

    def _test_nominal(self, hypothesis: Hypothesis, toy_count: int) -> HypothesisOutcome:
        pool, seed = hypothesis.tested_pool, hypothesis.seed
        if pool.weights is not None:
            return test_with_weights(hypothesis, toy_count, self.settings.model, self.runtime)
        if self.row_sampler is None:
            statistic = self.build_statistic(pool, seed)
            calibration = _run_permutations(statistic, pool, toy_count)
            is_weighted = hypothesis.samples.has_weights or hypothesis.samples.covariates
            is_approximate = is_weighted or self.settings.expected_uncertainty
            if has_independent_rows(pool) and not is_approximate:
                compute_log_e_value = partial(statistic.compute_log_e_value, pool.labels)
                calibration = apply_e_value_bound(calibration, compute_log_e_value)
            return HypothesisOutcome(calibration, hypothesis, statistic)
        if hypothesis.block_length:
            raise InputError(
                f"The rows of {hypothesis.samples.sources['reference']} are serially dependent, "
                "and toys from a pool are not. Remove pool, or set row_dependence=none."
            )
        expected = hypothesis.tested_expected
        null = ResampledNull(self.evaluate_pools, self.row_sampler, pool, expected, seed)
        return HypothesisOutcome(run_sequential_test(null, toy_count), hypothesis, None)

    def fit_scorer(
        self, pool: PooledSample, seed: int, statistic: Statistic | None = None
    ) -> tuple[RowScorer, bool]:
        """Fit the observed labels. Also return whether the default statistic was the fallback."""
        statistic = statistic or self.build_statistic(pool, seed)
        if (scorer := statistic.fit_scorer(pool.labels)) is not None:
            return scorer, False
        default = build_default_statistic(pool, seed, self.runtime)
        return default.fit_scorer(pool.labels), True

    def build_record(self, outcome: HypothesisOutcome) -> ResultRecord:
        """Return the record. Its scores and components are fitted on first use."""
        settings = self._describe_settings() | self._describe_calibration(outcome)
        return build_record(outcome, self, settings)

    def _describe_settings(self) -> dict[str, Any]:
        settings = asdict(self.settings)
        if callable(loss := settings["model"].get("loss")):
            settings["model"]["loss"] = describe_loss(loss)
        return settings

    def _name_calibration(self, hypothesis: Hypothesis) -> str:
        if hypothesis.weights or hypothesis.samples.variations:
            return "weighted"
        return "fresh" if self.row_sampler else "relabelled"

    def _describe_calibration(self, outcome: HypothesisOutcome) -> dict[str, Any]:
        hypothesis, samples = outcome.hypothesis, outcome.hypothesis.samples
        return {
            "calibration": self._name_calibration(hypothesis),
            "weighted": samples.has_weights,
            "condition_on": samples.covariates.names if samples.covariates else [],
            "grouped": samples.groups is not None,
            "variations": list(samples.variations),
            "rate": hypothesis.described_pool.label_distribution.rate,
            "block_length": hypothesis.block_length,
            "alternative_p_value": outcome.alternative_p_value,
        } | ({"items": samples.item_settings} if samples.item_settings else {})
