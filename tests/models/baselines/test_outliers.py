import numpy as np


def test_ecod_pooled_scores_match_pyod(build_case):
    from pyod.models.ecod import ECOD

    statistic = build_case("ecod").statistic
    expected = ECOD().fit(statistic.points.numpy()).decision_scores_
    np.testing.assert_allclose(statistic.fit_outlier_score()(statistic.points), expected, rtol=1e-6)
