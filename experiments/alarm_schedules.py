"""Compare schedules of windows in a normal model, which needs no toys.

A test compares the mean of some batches of 200 rows with that of the reference, and its p-value is
multiplied by a trials factor. Each cell is the share of 4,000 streams of 100 batches that raise the
alarm, and the mean batch of the alarm, where a stream without one counts as 100.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import ndtr

from sparker.calibration.alarm_schedule import WINDOW_SHARE, compute_stride
from sparker.data.monitoring.memory import MAX_ROW_RATIO

STREAM_COUNT, BATCH_COUNT, BATCH_SIZE = 4000, 100, 200
ALARM, HORIZON, TRIALS_FACTOR = 0.05, 100, 100
INDICES = np.arange(BATCH_COUNT)
SCENARIOS = {
    "ramp to 0.2, 2,000 rows": (2000, 0.2 * INDICES / 99),
    "ramp to 0.2, 20,000 rows": (20_000, 0.2 * INDICES / 99),
    "step of 0.07, 20,000 rows": (20_000, 0.07 * (INDICES >= 30)),
    "step of 0.25, 2,000 rows": (2000, 0.25 * (INDICES >= 30)),
    "one batch at 0.4, 2,000 rows": (2000, 0.4 * (INDICES == 30)),
}
SCHEDULES: dict[str, tuple[float, tuple[int, ...], Callable[[int], int]]] = {
    "single batches": (0, (), compute_stride),
    "the default": (WINDOW_SHARE, (4, 16, 64), compute_stride),
    "a quarter for windows": (0.25, (4, 16, 64), compute_stride),
    "three quarters for windows": (0.75, (4, 16, 64), compute_stride),
    "disjoint windows": (WINDOW_SHARE, (4, 16, 64), lambda length: length),
    "powers of two": (WINDOW_SHARE, (2, 4, 8, 16, 32, 64), compute_stride),
    "after every batch": (WINDOW_SHARE, (4, 16, 64), lambda length: 1),
}
"""The windows' share of the alarm, their lengths, and the stride of each length."""


def simulate_alarms(schedule: str, reference_count: int, shifts: np.ndarray) -> np.ndarray:
    """Return the batch count at each stream's first alarm, or infinity."""
    window_share, lengths, get_stride = SCHEDULES[schedule]
    rng = np.random.default_rng(0)
    means = shifts + rng.normal(size=(STREAM_COUNT, BATCH_COUNT)) / BATCH_SIZE**0.5
    means -= rng.normal(size=(STREAM_COUNT, 1)) / reference_count**0.5
    tests = [(1, 1, 1 - window_share)]
    tests += [(length, get_stride(length), window_share / len(lengths)) for length in lengths]
    used = ALARM * np.arange(BATCH_COUNT + 1) / (HORIZON + np.arange(BATCH_COUNT + 1))
    delays = np.full(STREAM_COUNT, np.inf)
    for length, stride, share in tests:
        for stop in range(stride, BATCH_COUNT + 1, stride):
            count = min(length, stop, MAX_ROW_RATIO * reference_count // BATCH_SIZE)
            error = np.sqrt(1 / reference_count + 1 / (count * BATCH_SIZE))
            p_values = 2 * TRIALS_FACTOR * ndtr(-abs(means[:, stop - count : stop].mean(1)) / error)
            is_alarm = p_values <= share * (used[stop] - used[stop - stride])
            delays[is_alarm] = np.minimum(delays[is_alarm], stop)
    return delays


if __name__ == "__main__":
    print(" | ".join(["schedule", *SCENARIOS]))
    for name in SCHEDULES:
        all_delays = (simulate_alarms(name, *scenario) for scenario in SCENARIOS.values())
        cells = (f"{np.isfinite(d).mean():.2f}, {d.clip(max=100).mean():.1f}" for d in all_delays)
        print(" | ".join([name, *cells]))
