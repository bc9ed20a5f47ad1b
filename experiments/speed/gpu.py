"""Compare a GPU's results with the CPU's, and time and profile it, in under five minutes.

    PYTHONPATH=src python experiments/speed/gpu.py [PART...]

It needs no Hydra, and compares with pted if that is importable. A failed part prints its traceback,
and the next one runs. With ``--device cpu --scale 0.02`` it checks itself without a GPU.
"""

import argparse
import cProfile
import importlib.util
import pstats
import sys
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from timing import TOY_COUNT, generate_samples, measure_median_seconds, time_call

import sparker
from sparker.calibration.pooling import PooledSample
from sparker.core.config import AnnealingConfig, Settings, TrainerSettings
from sparker.data.gate import admit
from sparker.inference.engine import Engine
from sparker.inference.outcome import HypothesisOutcome
from sparker.models.ensemble.acceleration import Acceleration

ANNEAL_TOY_COUNT, ANNEAL_STEP_COUNT, TIMED_STEP_COUNT = 400, 100_000, 2000
PROFILE_LINE_COUNT = 45


def compute_outcome(samples: tuple, device: str) -> HypothesisOutcome:
    """Validate the samples and compute the p-value, without scores."""
    return Engine(Settings(trainer=TrainerSettings(device))).test_samples(admit(*samples), 0)


def generate_table(row_count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Draw rounded numbers and categories. The last 20 rows break a sum."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.lognormal(size=(row_count, 9)).round(1), columns=list("abcdefghi"))
    table["i"] = table["a"] + table["b"] + 3 * (np.arange(row_count) >= row_count - 20)
    table["g"] *= rng.random(row_count) < 0.4
    table["zone"] = rng.choice(list("ABCDEF"), row_count)
    return table[: -row_count // 5], table[-row_count // 5 :].sample(frac=1, random_state=0)


def check_agreement(device: str, scale: float) -> None:
    """Print t, p and the toys' t on both devices, and the agreement of the rows' scores."""
    shapes = (2200, 1), (4400, 3), (22_000, 5), (2500, 16), (3000, 128)
    cases = {str(shape): generate_samples(*shape, has_cluster=True) for shape in shapes}
    for name, samples in (cases | {"table": generate_table(3000)}).items():
        outcomes = [compute_outcome(samples, name) for name in ("cpu", device)]
        pool = outcomes[0].hypothesis.tested_pool
        labels_NT = pool.label_distribution.sample_labels(
            len(pool.labels), 200, np.random.default_rng(0)
        )
        toys = [outcome.statistic.compute_values(labels_NT)[:, 0] for outcome in outcomes]
        scores = [sparker.detect(*samples, device=name).scores for name in ("cpu", device)]
        print(
            name,
            "| t:",
            *(f"{outcome.calibration.combined_statistics[0]:.3f}" for outcome in outcomes),
            "| p:",
            *(f"{outcome.p_value:.3g}" for outcome in outcomes),
            "| median t of own toys:",
            *(f"{np.median(outcome.calibration.combined_statistics):.2f}" for outcome in outcomes),
            f"| shared toys, max |difference|: {abs(toys[0] - toys[1]).max():.2g}",
            f"| correlation of the scores: {np.corrcoef(scores)[0, 1]:.4f}",
        )


def run_pted(samples: tuple[np.ndarray, np.ndarray], device: str) -> None:
    """Run the energy test. Like SparKer, it starts from arrays on the host."""
    from pted import pted

    pted(*(torch.as_tensor(rows, device=device) for rows in samples), permutations=TOY_COUNT)


def compare_with_pted(device: str, scale: float) -> None:
    """Print the milliseconds to the p-value and to the whole result."""
    for row_count, column_count in ((2500, 16), (int(12_000 * scale), 512)):
        samples = generate_samples(row_count, column_count)
        calls: dict[str, Callable[[], object]] = {
            "p-value": partial(compute_outcome, samples, device),
            "result": lambda samples=samples: sparker.detect(*samples, device=device).components,
        }
        if importlib.util.find_spec("pted"):
            calls["pted"] = partial(run_pted, samples, device)
        times = {name: round(1e3 * measure_median_seconds(call), 1) for name, call in calls.items()}
        print((row_count, column_count), "ms:", times)


def print_host_profile(function: Callable[[], object]) -> None:
    """Print the functions with the largest cumulative time on the host."""
    with cProfile.Profile() as profile:
        function()
    entries = sorted(pstats.Stats(profile).stats.items(), key=lambda entry: -entry[1][3])
    for (path, _, name), (_, call_count, _, seconds, _) in entries[:PROFILE_LINE_COUNT]:
        print(f"{1e3 * seconds:8.1f} ms {call_count:5} {path.rpartition('/')[2]}:{name[:40]}")


def profile_test(device: str, scale: float) -> None:
    """Print the launches, synchronisations and slowest kernels of one p-value."""
    run_test = partial(compute_outcome, generate_samples(int(12_000 * scale), 512), device)
    run_test()
    print_host_profile(run_test)
    with torch.profiler.profile() as profiler:
        run_test()
    events = profiler.key_averages()
    print({event.key: event.count for event in events if event.key.startswith("cu")})
    times = Counter({event.key: event.self_device_time_total for event in events})
    operators = [(key, time) for key, time in times.most_common() if key.startswith("aten::")]
    print("device ms:", round(sum(time for _, time in operators) / 1e3, 1))
    print({key: round(time / 1e3, 2) for key, time in operators[:12]})


def time_large_sample(device: str, scale: float) -> None:
    """Print the seconds for a million rows of 512 columns."""
    samples = generate_samples(int(1_000_000 * scale), 512)
    print("first p-value, s:", round(time_call(lambda: compute_outcome(samples, device)), 2))
    seconds = time_call(lambda: sparker.detect(*samples, device=device).components)
    print("whole result, s:", round(seconds, 2))
    print_host_profile(lambda: compute_outcome(samples, device))


def time_anneal(device: str, scale: float) -> None:
    """Time some steps of `model=paper`, and extrapolate to `ANNEAL_STEP_COUNT` steps."""
    pool = PooledSample.from_samples(*generate_samples(int(12_000 * scale), 512), None, 0)
    labels_NT = pool.label_distribution.sample_labels(
        len(pool.labels), ANNEAL_TOY_COUNT, np.random.default_rng(0)
    )
    step_count = int(TIMED_STEP_COUNT * scale)

    def build_statistic(steps: int) -> Any:
        settings = Settings(model=AnnealingConfig(steps=steps), trainer=TrainerSettings(device))
        return Engine(settings).build_statistic(pool, 0)

    selected = build_statistic(ANNEAL_STEP_COUNT).build_training(labels_NT).acceleration
    values = []
    for acceleration in (Acceleration(use_cuda_graph=device != "cpu"), selected):
        statistic = build_statistic(step_count)
        statistic.acceleration = acceleration
        first_seconds = time_call(lambda: statistic.compute_values(labels_NT))  # noqa: B023
        seconds = time_call(lambda: values.append(statistic.compute_values(labels_NT)))  # noqa: B023
        total = first_seconds - seconds + seconds * ANNEAL_STEP_COUNT / step_count
        print(
            asdict(acceleration),
            f"start-up {first_seconds - seconds:.1f} s,",
            f"{1e3 * seconds / step_count:.3f} ms a step,",
            f"extrapolated {total:.0f} s",
        )
    errors = abs(values[1] - values[0]) / values[0].std(0)
    print("median |difference| of t in null deviations:", np.median(errors, 0).round(4))


PARTS = {
    "agreement": check_agreement,
    "pted": compare_with_pted,
    "profile": profile_test,
    "large": time_large_sample,
    "anneal": time_anneal,
}


def main() -> None:
    """Run the named parts, or all of them. Exit with code 1 if any fails."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the large sizes")
    arguments, has_failed = parser.parse_args(), False
    is_cpu = arguments.device == "cpu"
    print("torch", torch.__version__, "cpu" if is_cpu else torch.cuda.get_device_name())
    for name in arguments.parts or PARTS:
        print(f"== {name}", flush=True)
        try:
            PARTS[name](arguments.device, arguments.scale)
        except Exception:
            traceback.print_exc(file=sys.stdout)
            has_failed = True
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
