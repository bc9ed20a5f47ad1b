import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from sparker.models.baselines.nplm import HYPERPARAMETERS


def test_nplm_each_fit_matches_scikit_learn(build_case):
    case = build_case({"name": "nplm", "centres": 8}, reference_count=900, inspected_count=300)
    labels, reference_weight = case.pool.labels, 300 / 900
    for (level, strength), value in zip(HYPERPARAMETERS, case.values, strict=True):
        (width,) = case.statistic.compute_distance_quantiles([level])
        features = case.compute_nystroem_features(case.statistic.points.numpy(), width)
        regression = LogisticRegression(
            C=1 / (len(labels) * strength), fit_intercept=False, solver="newton-cholesky"
        )
        regression.fit(features, labels, np.where(labels, 1, reference_weight))
        logits = regression.decision_function(features)
        expected = 2 * (logits[labels].sum() - reference_weight * np.expm1(logits[~labels]).sum())
        assert value == pytest.approx(expected, rel=0.02)
