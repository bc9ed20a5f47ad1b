"""The default's power without each of its sub-statistics, at about 50% power with all of them."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks import BENCHMARKS
from cases import iterate_table_cases
from hydra.utils import instantiate
from omegaconf import OmegaConf
from scipy.special import logsumexp
from sizes import INSTANCE
from summary import RESULTS_DIRECTORY, read_rows

from sparker.calibration.pooling import PooledSample, sample_labels
from sparker.core.config import Settings
from sparker.data.gate import admit
from sparker.data.sample_pair import SamplePair
from sparker.inference.engine import Engine

ROOT = Path(__file__).parents[2]
SEED, SPLIT_COUNT, TOY_COUNT = 2030, 24, 199
SIMULATED_DRAW_COUNT, BENCHMARK_DRAW_COUNT = 3, 40

Draw = tuple[SamplePair, np.ndarray]
"""The samples, and the mask of the inspected rows that must stay inspected in every split."""


def draw_tables() -> Iterator[Draw]:
    """Draw each case of the real tables at the size that the default needs."""
    sizes = read_rows("default")["size"]
    for index, case in enumerate(iterate_table_cases(INSTANCE)):
        size = round(sizes[case.table, case.fault])
        trial = case.draw_trial(np.random.default_rng([SEED, index]), size)
        yield admit(trial.reference, trial.inspected, list(trial.reference)), trial.is_faulty


def draw_simulations() -> Iterator[Draw]:
    """Draw each case of the suite that `data=planted` simulates."""
    for entry in json.loads((RESULTS_DIRECTORY / "suite.json").read_text()):
        case: Any = OmegaConf.load(ROOT / "experiments" / "case" / f"{entry['row']}.yaml")
        if entry["column"] != "default" or {"override /data": "planted"} not in case.defaults:
            continue
        config = OmegaConf.merge(OmegaConf.load(ROOT / "conf/data/planted.yaml"), case.data)
        data = instantiate(config, columns=None, _convert_="all")
        data.setup("test")
        for seed in range(SIMULATED_DRAW_COUNT):
            samples = data.draw_with_signal(SEED + seed, round(entry["rows"]))
            yield samples, samples.untested_columns["signal"] > 0


def draw_benchmarks() -> Iterator[Draw]:
    """Draw the benchmarks, which are not split again."""
    for draw_samples in BENCHMARKS.values():
        for seed in range(BENCHMARK_DRAW_COUNT):
            reference, inspected = draw_samples(np.random.default_rng([SEED, seed]))
            yield admit(reference, inspected), np.ones(len(inspected), bool)


def compute_power(log_ratios: Iterable[np.ndarray]) -> float:
    """Return the share of the splits with p ≤ 0.05, from the terms' weighted log-ratios."""
    splits, toys = np.split(logsumexp(list(log_ratios), axis=0), [SPLIT_COUNT])
    return float(np.mean(1 + (toys >= splits[:, None]).sum(1) <= 0.05 * (1 + TOY_COUNT)))


def score_members(samples: SamplePair, is_signal: np.ndarray) -> dict[str, np.ndarray]:
    """Return each sub-statistic's weighted log-ratio for the splits, and then for the toys."""
    rng, layout = np.random.default_rng(SEED), samples.schema.layout
    pool = PooledSample.from_samples(samples.reference, samples.inspected, None, 0, layout=layout)
    splits_NT = sample_labels(pool, rng, SPLIT_COUNT, pool.expand_inspected_mask(is_signal))
    statistic: Any = Engine(Settings()).build_statistic(pool, 0)
    labels = statistic.wrap_labels(np.hstack([splits_NT, sample_labels(pool, rng, TOY_COUNT)]))
    return {
        type(member).__name__: member.score_labels(labels).numpy() + np.log(member.prior_weight)
        for member in statistic.mixture.members
    }


def measure_ablation() -> Iterator[dict[str, Any]]:
    """Yield the mean power of each group of cases, and its change without each sub-statistic."""
    groups = {"tables": draw_tables, "simulations": draw_simulations, "benchmarks": draw_benchmarks}
    for group, iterate_draws in groups.items():
        powers, changes = [], defaultdict(float)
        for draw in iterate_draws():
            members = score_members(*draw)
            powers.append(compute_power(members.values()))
            for name in members:
                others = (values for other, values in members.items() if other != name)
                changes[name] += compute_power(others) - powers[-1]
        means = {name: round(total / len(powers), 3) for name, total in changes.items()}
        yield {"group": group, "draws": len(powers), "power": round(np.mean(powers), 3)} | means
