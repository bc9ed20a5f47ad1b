"""The normal prior on the mean of nearly normal sums."""

import math
from functools import lru_cache

from torch import Tensor

from sparker.models.ops.binomial import TARGET_LOG_RATIO


@lru_cache(maxsize=64)
def solve_prior_variance(degrees_of_freedom: float) -> float:
    """Return the prior variance s, in units of the null variance, of a just detectable signal.

    It solves ν · (s - log(1 + s)) / 2 = TARGET_LOG_RATIO, the expected log-likelihood ratio.
    """
    from scipy.optimize import brentq

    target = 2 * TARGET_LOG_RATIO / degrees_of_freedom
    return brentq(lambda variance: variance - math.log1p(variance) - target, 0, 2 * target + 3)


def compute_normal_log_ratio(chi_square: Tensor, degrees_of_freedom: float) -> Tensor:
    """Return (s / (1 + s) · χ² - ν · log(1 + s)) / 2, the log-likelihood ratio under the prior."""
    variance = solve_prior_variance(degrees_of_freedom)
    return (chi_square * variance / (1 + variance) - degrees_of_freedom * math.log1p(variance)) / 2
