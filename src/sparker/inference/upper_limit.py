"""The upper limit on the number of rows of a given signal, for both the API and the command."""

from scipy.stats import chi2

from sparker.calibration.binned_likelihood import Fit
from sparker.calibration.cls import compute_cls_limits
from sparker.core.config import Settings
from sparker.core.errors import InputError
from sparker.core.seeds import Stream, create_generator
from sparker.data.signal import SignalSamples
from sparker.inference.limit_histograms import LimitHistograms, build_histograms
from sparker.inference.signal_results import UpperLimit

POOR_FIT_LEVEL = 1e-3


def compute_upper_limit(
    samples: SignalSamples, settings: Settings, confidence: float
) -> UpperLimit:
    """Return the observed and the expected CLs limit."""
    if not samples.has_inspected:
        raise InputError("A limit needs an inspected sample. Add inspected=.")
    histograms = build_histograms(samples, settings, create_generator(settings.seed, Stream.MODEL))
    likelihood, counts = histograms.likelihood, histograms.inspected_counts
    rng = create_generator(settings.seed, Stream.TOYS)
    limits = compute_cls_limits(likelihood, likelihood.build_measurements(counts), confidence, rng)
    fit, weights = limits.best_fit, samples.signal.weights
    minus_two, minus_one, median, plus_one, plus_two = limits.expected
    return UpperLimit(
        rows=limits.observed,
        expected_rows=median,
        expected_68=(minus_one, plus_one),
        expected_95=(minus_two, plus_two),
        confidence=confidence,
        fitted_rows=float(fit.signal_count),
        signal_strength=None if weights is None else limits.observed / float(weights.sum()),
        shifts=dict(
            zip(histograms.variation_names, likelihood.get_shifts(fit).tolist(), strict=True)
        ),
        bins={
            "inspected": counts.tolist(),
            "background": likelihood.predict_background(fit).tolist(),
            "signal_fraction": likelihood.signal.fractions_B.tolist(),
        },
        notes=[*samples.notes, *histograms.notes, *_describe_poor_fit(histograms, fit)],
    )


def _describe_poor_fit(histograms: LimitHistograms, fit: Fit) -> list[str]:
    if chi2.sf(fit.deviance, len(histograms.inspected_counts)) > POOR_FIT_LEVEL:
        return []
    return [
        f"The reference and this signal do not describe the inspected rows: the deviance is "
        f"{fit.deviance:.0f} in {len(histograms.inspected_counts)} bins. The limit assumes that "
        "they do. Run the test to locate the difference."
    ]
