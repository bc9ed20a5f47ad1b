import numpy as np
import pytest
from scipy.optimize import approx_fprime, brentq
from scipy.stats import poisson

from sparker.calibration.binned_likelihood import BinnedLikelihood, Template
from sparker.calibration.cls import compute_cls_limits
from sparker.calibration.score_bins import (
    MIN_EFFECTIVE_COUNT,
    ScoredRows,
    estimate_design_effect,
    select_edges,
)


def compute_limits(background, signal, counts, reference_counts, uncertainty, confidence=0.95):
    background, signal = np.array(background, float), np.array(signal, float)
    no_variations = np.zeros((0, 2, len(signal)))
    likelihood = BinnedLikelihood(
        Template(background / background.sum(), np.array(reference_counts, float), no_variations),
        Template(signal, 1e6 * signal, no_variations),
        background.sum(),
        uncertainty,
    )
    data = likelihood.build_measurements(np.array(counts, float))
    return compute_cls_limits(likelihood, data, confidence, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("background", "count", "confidence"),
    [(0.001, 0, 0.95), (3, 0, 0.95), (3, 3, 0.9), (3, 10, 0.95), (100, 90, 0.95), (100, 400, 0.99)],
)
def test_cls_limit_one_known_bin_equals_poisson_formula(background, count, confidence):
    def compute_margin(signal):
        return (
            poisson.cdf(count, background + signal) / poisson.cdf(count, background)
            - 1
            + confidence
        )

    limits = compute_limits([background], [1], [count], [1e6], 0, confidence)
    assert limits.observed == pytest.approx(brentq(compute_margin, 0, 1000), rel=0.02)


def test_cls_limit_large_deficit_excludes_no_small_signal():
    limits = compute_limits([100], [1], [30], [1e6], 0)
    assert 3 < limits.observed < limits.expected[0]


def test_cls_limit_free_total_and_finite_reference_agrees_with_pyhf():
    """The expected values are pyhf 0.7.6's asymptotic limits for the same model."""
    limits = compute_limits(
        [1000, 100, 20], [0.1, 0.3, 0.6], [1010, 95, 25], [5000, 500, 100], None
    )
    assert limits.observed == pytest.approx(23.6, rel=0.03)
    assert limits.expected == pytest.approx([9.3, 12.7, 18.0, 26.1, 36.6], rel=0.08)


def test_cls_limit_uncertain_total_adds_in_quadrature():
    limits = compute_limits([10_000], [1], [10_000], [1e6], 0.02)
    assert limits.expected[2] == pytest.approx(1.96 * np.hypot(100, 200), rel=0.04)


@pytest.mark.parametrize("shifts", [(0.3, -0.6), (1.7, -2.2)])
def test_template_jacobians_equal_finite_differences(rng, shifts):
    template = Template(rng.dirichlet(np.ones(4)), np.ones(4), rng.normal(0, 0.2, (2, 2, 4)))
    point = np.append(rng.normal(0, 0.3, 4), shifts)
    numeric = approx_fprime(point, lambda x: template.compute_fractions(x[:4], x[4:])[0])
    analytic = np.hstack(template.compute_fractions(point[:4], point[4:])[1:])
    np.testing.assert_allclose(analytic, numeric, atol=1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_select_edges_tied_scores_and_signed_weights_fill_every_lower_bin(seed):
    rng = np.random.default_rng(seed)
    weights = rng.lognormal(0, 1, 500) * rng.choice([1, -1], 500, p=[0.85, 0.15])
    reference = ScoredRows(rng.normal(size=500).round(seed % 3), weights)
    signal = ScoredRows(rng.normal(seed / 4, 1, 100).round(seed % 3), np.ones(100))
    edges = select_edges(reference, signal)
    totals, variances = reference.sum_weights(edges), reference.sum_weights(edges, 2)
    is_filled = (totals > 0) & (totals**2 >= MIN_EFFECTIVE_COUNT * variances)
    assert len(edges) > 0 and (np.diff(edges) > 0).all()
    assert is_filled[:-1].all() and (is_filled[-1] or variances[-1] == 0)


def test_design_effect_groups_of_identical_rows_equals_group_size(rng):
    sample = ScoredRows(np.repeat(rng.normal(size=50), 4), np.ones(200), np.arange(200) // 4)
    assert estimate_design_effect(sample, np.zeros(1), np.array([-1.0, 1.0])) == 4
