"""Measure small p-values, weights, groups and systematic uncertainties.

``python experiments/discovery.py PART...`` prints each part's rows and saves them in results/.
The parts are the keys of PARTS.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import sparker
from sparker.calibration.power import estimate_power
from sparker.core.config import Settings
from sparker.data.gate import admit
from sparker.data.metadata import SampleMetadata
from sparker.data.sample_pair import SamplePair
from sparker.inference.engine import Engine
from sparker.inference.trials import iterate_p_values

RESULTS_DIRECTORY = Path(__file__).parent / "results"
SEED = 2027
Row = dict[str, Any]
PairSampler = Callable[[np.random.Generator], SamplePair]


def summarise_alarms(trial_p_values: list[float], alpha: float = 0.05) -> list[float]:
    """Return the fraction of p <= alpha, the bounds of its 95% interval, and the trial count."""
    rate = estimate_power(trial_p_values, alpha, 0.95)
    return [round(value, 4) for value in (rate.power, *rate.interval, rate.trials)]


def compute_p_values(
    draw_pair: PairSampler, trial_count: int, toys: int = 39, **settings: Any
) -> list[float]:
    """Test `trial_count` independent sample pairs. `settings` are fields of `Settings`."""
    trials = ((draw_pair(np.random.default_rng([SEED, seed])), seed) for seed in range(trial_count))
    return list(iterate_p_values(Engine(Settings(toys=toys, **settings)), trials))


def time_call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[float, Any]:
    """Return the seconds of one call, and its return value."""
    start = time.perf_counter()
    value = function(*args, **kwargs)
    return time.perf_counter() - start, value


def time_large_toy_count() -> Iterator[Row]:
    """Time 49,999 toys against 999 on 3,000 x 64, with and without a cluster of 25 rows."""
    for seed in range(3):
        rng = np.random.default_rng([SEED, seed])
        reference, background = np.split(rng.normal(size=(3000, 64)), [2500])
        cluster = rng.normal(rng.normal(size=64) * 0.7, 0.7, (25, 64))
        with_signal = np.vstack([background[25:], cluster])
        sparker.detect(reference[:200], background[:50])  # warm-up
        for name, inspected in (("signal", with_signal), ("none", background)):
            default_seconds, _ = time_call(sparker.detect, reference, inspected)
            seconds, result = time_call(sparker.detect, reference, inspected, toys=49_999)
            ratio = round(seconds / default_seconds, 1)
            yield {"signal": name, "seconds": round(seconds, 1), "ratio": ratio, "z": result.z}


def measure_sequential_false_alarms(trial_count: int = 2000) -> Iterator[Row]:
    """Measure the false-alarm rate with early stopping and up to 49,999 toys."""

    def draw_pair(rng: np.random.Generator) -> SamplePair:
        reference, inspected = np.split(rng.normal(size=(120, 2)), [90])
        return admit(reference, inspected)

    null_p_values = compute_p_values(draw_pair, trial_count, 49_999)
    yield {str(alpha): summarise_alarms(null_p_values, alpha) for alpha in (0.05, 0.01, 0.002)}


def measure_cluster_recovery(trial_count: int = 10) -> Iterator[Row]:
    """Add three clusters of 30 rows to 1,000 background rows, and test against 5,000."""
    for column_count, width in ((3, 0.08), (10, 0.25), (64, 0.5)):
        min_top_counts, recovered_count = [], 0
        for seed in range(trial_count):
            rng = np.random.default_rng([SEED, column_count, seed])
            centres = rng.normal(size=(3, column_count)) * np.sqrt(1 - width**2)
            clusters = rng.normal(np.repeat(centres, 30, axis=0), width)
            inspected = np.vstack([clusters, rng.normal(size=(1000, column_count))])
            result = sparker.detect(rng.normal(size=(5000, column_count)), inspected, toys=99)

            top_indices = np.argsort(-result.scores)[:90]
            top_counts = np.bincount(top_indices[top_indices < 90] // 30, minlength=3)
            min_top_counts.append(int(top_counts.min()))
            component_indices = np.median(result.membership[:90].reshape(3, 30), axis=1)
            recovered_count += set(component_indices) == {0, 1, 2}
        yield {
            "columns": column_count,
            "three_components": recovered_count,
            "min_in_top_90": min_top_counts,
        }


def draw_weighted_pair(
    rng: np.random.Generator, has_metadata: bool = True, signal: int = 0
) -> SamplePair:
    """Draw a reference of width 1.3, with importance weights for the inspected width of 1."""
    reference = rng.normal(0, 1.3, (1200, 2))
    weights = np.exp(-(reference**2).sum(1) * (1 - 1 / 1.3**2) / 2)
    inspected = np.vstack([rng.normal(size=(200, 2)), rng.normal(1, 0.1, (signal, 2))])
    return admit(reference, inspected, None, SampleMetadata(weights if has_metadata else None))


def draw_grouped_pair(
    rng: np.random.Generator, has_metadata: bool = True, signal: int = 0, uneven: bool = False
) -> SamplePair:
    """Draw groups of 5 nearly equal rows; if `uneven`, of 1 to 4 (reference) and 3 to 12 rows."""

    def draw_rows(centres: np.ndarray, min_size: int, max_size: int) -> list[np.ndarray]:
        sizes = rng.integers(min_size, max_size + 1, len(centres)) if uneven else 5
        groups = np.repeat(np.arange(len(centres)), sizes)
        return [rng.normal(centres[groups], 0.05), groups]

    reference, reference_groups = draw_rows(rng.normal(size=(200, 2)), 1, 4)
    inspected_centres = rng.normal(size=(50 + signal, 2))
    inspected_centres[:signal] = rng.normal(1, 0.1, (signal, 2))
    inspected, inspected_groups = draw_rows(inspected_centres, 3, 12)
    metadata = SampleMetadata(None, reference_groups, 1000 + inspected_groups)
    return admit(reference, inspected, None, metadata if has_metadata else None)


def measure_weights_and_groups(trial_count: int = 1000) -> Iterator[Row]:
    """Measure false alarms with and without the weights or groups, and the power with them."""
    cases: dict[str, Callable[..., SamplePair]] = {
        "weights": draw_weighted_pair,
        "groups": draw_grouped_pair,
        "uneven groups": partial(draw_grouped_pair, uneven=True),
    }
    for name, draw_pair in cases.items():
        without_metadata = partial(draw_pair, has_metadata=False)
        ignored = compute_p_values(without_metadata, trial_count // 10, row_dependence="none")
        yield {
            "case": name,
            "ignored": summarise_alarms(ignored),
            "given": summarise_alarms(compute_p_values(draw_pair, trial_count)),
            "signal": summarise_alarms(
                compute_p_values(partial(draw_pair, signal=30), trial_count // 10)
            ),
        }


def draw_shifted_pair(
    rng: np.random.Generator,
    scale_shift: float,
    total_shift: float,
    signal_count: int,
    has_variations: bool = False,
) -> SamplePair:
    """Draw the 1D benchmark with shifts in σ, which is 8% of the scale and 10% of the total."""
    reference = rng.exponential(size=20_000)
    background_count = rng.poisson(2000 * (1 + 0.1 * total_shift))
    background = rng.exponential(1 + 0.08 * scale_shift, background_count)
    inspected = np.append(background, rng.normal(6.4, 0.16, rng.poisson(signal_count)))
    variations = {"scale": (reference * 1.08, reference * 0.92)} if has_variations else None
    return admit(reference, inspected, None, SampleMetadata(variations=variations))


def measure_systematics(trial_count: int = 200) -> Iterator[Row]:
    """Measure alarms with and without the uncertainties, under shifts and with the tail signal."""
    for scale_shift, total_shift, signal_count in ((1, 0, 0), (0, 1, 0), (-1.5, -1, 0), (0, 0, 10)):
        draw_pair = partial(
            draw_shifted_pair,
            scale_shift=scale_shift,
            total_shift=total_shift,
            signal_count=signal_count,
        )
        ignored_trial_count = trial_count if signal_count else trial_count // 5
        ignored = compute_p_values(draw_pair, ignored_trial_count, 199, expected=2000)
        with_variations = partial(draw_pair, has_variations=True)
        given = compute_p_values(
            with_variations, trial_count, 199, expected=2000, expected_uncertainty=200
        )
        yield {
            "scale": scale_shift,
            "total": total_shift,
            "signal": signal_count,
            "ignored": summarise_alarms(ignored),
            "given": summarise_alarms(given),
        }


PARTS: dict[str, Callable[[], Iterator[Row]]] = {
    "counting": time_large_toy_count,
    "stopping": measure_sequential_false_alarms,
    "several": measure_cluster_recovery,
    "dependence": measure_weights_and_groups,
    "systematics": measure_systematics,
}


def main(part_names: list[str]) -> None:
    """Run the named parts."""
    if not part_names or not set(part_names) <= set(PARTS):
        sys.exit(f"Usage: discovery.py PART..., with parts {', '.join(PARTS)}.")
    for name in part_names:
        lines = []
        for line in map(json.dumps, PARTS[name]()):
            print(line, flush=True)
            lines.append(line)
        (RESULTS_DIRECTORY / f"{name}.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main(sys.argv[1:])
