"""The p-value from the weighted null: for unequal weights, and for systematic variations."""

from dataclasses import replace
from typing import Any

from sparker.calibration.null_distributions import WeightedNull
from sparker.calibration.sequential import run_sequential_test
from sparker.core.runtime import Runtime
from sparker.core.seeds import Stream, create_generator, draw_seed
from sparker.data.sample_pair import SamplePair
from sparker.data.weighted_rows import WeightedRows
from sparker.inference.hypotheses import Hypothesis
from sparker.inference.outcome import HypothesisOutcome
from sparker.inference.weighting import list_weights
from sparker.models.templates.smearing import Smearing
from sparker.models.templates.statistic import TemplateStatistic
from sparker.models.views.weighted import build_weighted_statistic


def test_with_weights(
    hypothesis: Hypothesis, toy_count: int, config: Any, runtime: Runtime
) -> HypothesisOutcome:
    """Test a hypothesis whose rows have unequal weights. `config` is that of the default."""
    pool, seed = hypothesis.tested_pool, hypothesis.seed
    statistic = build_weighted_statistic(pool, seed, config, runtime)
    null = WeightedNull(statistic, pool, seed, statistic.compute_observed())
    return HypothesisOutcome(run_sequential_test(null, toy_count), hypothesis, statistic)


def test_with_templates(
    hypothesis: Hypothesis, toy_count: int, config: Any, runtime: Runtime
) -> HypothesisOutcome:
    """Test a hypothesis whose reference has variations. `config` is that of the default."""
    samples, seed, smeared = hypothesis.samples, hypothesis.seed, hypothesis
    statistic = _build_statistic(hypothesis, config, runtime)
    if statistic.morph.has_sharp_features:
        smeared = replace(hypothesis, samples=_add_smearing(samples, seed))
        statistic = _build_statistic(smeared, config, runtime)
    observed_11, shifts_K = statistic.fit_observed()
    null = WeightedNull(statistic, smeared.tested_pool, seed, observed_11)
    outcome = HypothesisOutcome(run_sequential_test(null, toy_count), hypothesis, statistic)
    shifts = zip(samples.variations, shifts_K, strict=True)
    fitted = ", ".join(f"{name} {shift:+.1f} σ" for name, shift in shifts)
    return outcome.add_note(f"The systematic shifts that fit best: {fitted}.")


def _build_statistic(hypothesis: Hypothesis, config: Any, runtime: Runtime) -> TemplateStatistic:
    samples, pool = hypothesis.samples, hypothesis.tested_pool
    sides = [samples, *(side for pair in samples.variations.values() for side in pair)]
    references = [WeightedRows(side.reference, list_weights(side)[0]) for side in sides]
    if balance := hypothesis.balance:
        factors = [balance.reference_factors, *balance.varied_factors]
        references = [
            WeightedRows(rows, weights * factor)
            for (rows, weights), factor in zip(references, factors, strict=True)
        ]
    return TemplateStatistic(pool, hypothesis.seed, config, runtime, references)


def _add_smearing(samples: SamplePair, seed: int) -> SamplePair:
    sources = [[side.reference for side in pair] for pair in samples.variations.values()]
    smearing, rng = Smearing(samples.reference, sources), create_generator(seed, Stream.TEMPLATES)
    reference_seed, inspected_seed = draw_seed(rng), draw_seed(rng)
    nominal = smearing.add_noise(samples.reference, reference_seed)

    def transform_side(side: SamplePair) -> SamplePair:
        if side.reference is samples.reference:
            return replace(side, reference=nominal)
        return replace(side, reference=smearing.add_noise(side.reference, reference_seed))

    return replace(
        samples,
        reference=nominal,
        inspected=smearing.add_noise(samples.inspected, inspected_seed),
        variations={
            name: tuple(map(transform_side, pair)) for name, pair in samples.variations.items()
        },
    )
