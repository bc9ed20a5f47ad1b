"""Draw as many toys as a small threshold needs, but only while the threshold can be reached."""

import math
from collections.abc import Callable
from typing import Protocol, TypeVar

from sparker.calibration.sequential import PILOT_TOY_COUNT
from sparker.core.config.checks import MAX_TOYS

MAX_ALARM_RANK = 2
"""In the last stage, p reaches the threshold if the observed statistic has at most this rank."""
COUNTED_SHARE = 0.9
"""The share of a threshold that counting toys uses. The rest is for the e-value bound."""
STAGE_RATIO = 8


class HasPValue(Protocol):
    """The outcome of a test."""

    @property
    def p_value(self) -> float: ...


Outcome = TypeVar("Outcome", bound=HasPValue)


def list_stage_sizes(min_toy_count: int, threshold: float) -> list[int]:
    """Return the increasing toy counts, from `min_toy_count` to one that resolves `threshold`.

    >>> list_stage_sizes(999, 1e-4), list_stage_sizes(19, 1e-3), list_stage_sizes(999, 0.01)
    ([999, 2777, 22223], [19, 999, 2223], [999])
    """
    final_count = math.ceil(MAX_ALARM_RANK / (COUNTED_SHARE * threshold)) if threshold else 0
    final_count = min(MAX_TOYS, final_count)
    if final_count <= min_toy_count:
        return [min_toy_count]
    sizes = [min_toy_count]
    for size in (PILOT_TOY_COUNT, final_count // STAGE_RATIO**2, final_count // STAGE_RATIO):
        if 2 * sizes[-1] <= size <= final_count / 2:
            sizes.append(size)
    return [*sizes, final_count]


def run_escalating_test(
    run_test: Callable[[int], Outcome], min_toy_count: int, threshold: float
) -> Outcome:
    """Call `run_test` with more and more toys. P(p ≤ threshold) is at most `threshold`.

    A stage ends the test if too many toys reach the observed statistic. It also ends the test if
    its p is a bound within the part of `threshold` that the last stage's discrete p leaves unused.
    """
    *early_counts, final_count = list_stage_sizes(min_toy_count, threshold)
    unused_threshold = threshold % (1 / (1 + final_count))
    for toy_count in early_counts:
        outcome = run_test(toy_count)
        if not unused_threshold < outcome.p_value <= MAX_ALARM_RANK / (1 + toy_count):
            return outcome
    return run_test(final_count)
