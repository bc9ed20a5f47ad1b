"""Measure the applications: ``python experiments/applications.py DATA_DIRECTORY PART...``.

The parts are the keys of PARTS. Each prints its rows and saves them in results/.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import hydra
import numpy as np
import torch
from omegaconf import DictConfig

import sparker
from sparker.calibration.power import estimate_power
from sparker.cli.job import build_datamodule, run_command
from sparker.cli.main import CONFIG_DIRECTORY, register_plugins
from sparker.core.config import Settings
from sparker.data.sample_pair import SamplePair
from sparker.encoders.embedder import has_fast_bfloat16
from sparker.inference.engine import Engine
from sparker.inference.trials import iterate_p_values

RESULTS_DIRECTORY = Path(__file__).parent / "results"
EXPERIMENTS = (
    "jets",
    "gravitational_waves",
    "butterflies",
    "imagenet_textures",
    "cifar5m",
    "dante",
)
SENSITIVITY_CASES = [  # the experiment, the overrides that select its signal, and the encoders
    ("jets", "data.anomaly=HToBB", ("particle_set", "particle_attention")),
    ("gravitational_waves", "data.anomaly=bbh", ("resnet1d", "resnet1d_small")),
    ("butterflies", "data.anomaly=phyllis", ("clip", "dinov2")),
    ("imagenet_textures", "data.anomaly=striped", ("resnet18", "clip")),
    ("cifar5m", "data.anomaly=frog", ("resnet18", "clip")),
    ("cifar5m", "data.anomaly=ship data.among=real data.reference=1500", ("resnet18", "clip")),
    ("dante", "data.anomaly=longfellow", ("mbert", "minilm")),
    ("dante", "data.anomaly=ariosto data.signal=200", ("mbert",)),
]
EMBEDDING_CASES = [  # the overrides that select the items, and the encoders
    (
        "experiment=imagenet_textures data.reference=360 data.background=140 data.signal=12",
        ("resnet18", "resnet50", "clip", "dinov2"),
    ),
    ("experiment=dante", ("minilm", "mbert")),
]
FIRST_SEED = 5000
Row = dict[str, Any]


def compose_config(data_directory: str, *overrides: str) -> DictConfig:
    """Return the config that the command composes from these overrides."""
    register_plugins()
    with hydra.initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
        return hydra.compose("config", [f"datasets={data_directory}", "logger=none", *overrides])


def prepare_datamodule(data_directory: str, *overrides: str) -> Any:
    """Build and set up the datamodule and its encoder, as the command does."""
    datamodule = build_datamodule(compose_config(data_directory, *overrides))
    datamodule.setup("predict")
    return datamodule


def time_commands(data_directory: str) -> Iterator[Row]:
    """Time each experiment's command with an empty embedding cache, and then with a full one."""
    for experiment in EXPERIMENTS:
        row: Row = {"experiment": experiment}
        with tempfile.TemporaryDirectory() as directory:
            for cache_state in ("cold", "warm"):
                overrides = [
                    f"experiment={experiment}",
                    f"data.root={data_directory}/{experiment}",
                    f"output={directory}/{cache_state}",
                    f"embedding.cache={directory}",
                ]
                command = [sys.executable, "-m", "sparker", *overrides]
                start = time.perf_counter()
                subprocess.run(command, check=True, capture_output=True)
                row[f"{cache_state}_seconds"] = round(time.perf_counter() - start)
            row["p_value"] = sparker.load(f"{directory}/warm").p_value
        yield row


def measure_alarm_rates(data_directory: str) -> Iterator[Row]:
    """Count p <= 0.01 in 10 splits with the default signal, and p <= 0.05 in 100 without one."""
    for experiment in EXPERIMENTS:
        datamodule = prepare_datamodule(data_directory, f"experiment={experiment}")
        discovery_count, top_signal_counts = 0, []
        for seed in range(FIRST_SEED, FIRST_SEED + 10):
            result = Engine(Settings(seed=seed)).run_test(datamodule.samples(seed))
            discovery_count += result.p_value <= 0.01
            top_indices = np.argsort(-result.scores)[:20]
            top_signal_counts.append(int(result.untested_columns["signal"][top_indices].sum()))

        null_seeds = range(FIRST_SEED + 100, FIRST_SEED + 200)
        null_trials = ((datamodule.draw_with_signal(seed, 0), seed) for seed in null_seeds)
        null_p_values = list(iterate_p_values(Engine(Settings(toys=39)), null_trials))
        yield {
            "experiment": experiment,
            "found": discovery_count,
            "true_in_top_20": top_signal_counts,
            "false_alarms": asdict(estimate_power(null_p_values, 0.05, 0.95)),
        }


def measure_sensitivity(data_directory: str) -> Iterator[Row]:
    """Estimate the number of signal rows for 50% power in each of SENSITIVITY_CASES."""
    task_overrides = "task=sensitivity", "task.trials=10", "toys=99", f"seed={FIRST_SEED}"
    for experiment, signal, encoders in SENSITIVITY_CASES:
        for encoder in encoders:
            overrides = f"experiment={experiment}", f"encoder={encoder}", *signal.split()
            config = compose_config(data_directory, *overrides, *task_overrides)
            with tempfile.TemporaryDirectory() as output_directory:
                run_command(config, Path(output_directory), None)
                estimate = json.loads(Path(output_directory, "sensitivity.json").read_text())
            yield {
                "experiment": experiment,
                "signal": signal,
                "encoder": encoder,
                "rows": estimate["rows"],
                "interval": estimate["interval"],
                "max_rows": estimate["most"],
            }


def compare_embedding_precisions(data_directory: str) -> Iterator[Row]:
    """Compare the speed, the embeddings and the test result of float32 and bfloat16."""
    for item_overrides, encoders in EMBEDDING_CASES:
        for encoder in encoders:
            overrides = [*item_overrides.split(), f"encoder={encoder}"]
            row: Row = {"encoder": encoder}
            sample_pairs = []
            for precision in ("32", "auto"):
                samples, row[precision] = time_embedding(data_directory, overrides, precision)
                sample_pairs.append(samples)

            engine = Engine(Settings(seed=FIRST_SEED))
            results = [engine.run_test(samples) for samples in sample_pairs]
            top_indices = [set(np.argsort(-result.scores)[:10]) for result in results]
            float32_rows, bfloat16_rows = (torch.tensor(pair.reference) for pair in sample_pairs)
            cosines = torch.cosine_similarity(float32_rows, bfloat16_rows)
            yield row | {
                "min_cosine": round(float(cosines.min()), 4),
                "p_values": [result.p_value for result in results],
                "top_10_shared": len(top_indices[0] & top_indices[1]),
            }


def time_embedding(
    data_directory: str, overrides: list[str], precision: str
) -> tuple[SamplePair, Row]:
    """Embed one split with an empty cache. Return the samples, and the speed from file to cache."""
    with tempfile.TemporaryDirectory() as cache_directory:
        settings = f"embedding.precision={precision}", f"embedding.cache={cache_directory}"
        datamodule = prepare_datamodule(data_directory, *overrides, *settings)
        backbone_seconds = time_backbone(datamodule, precision)
        start = time.perf_counter()
        samples = datamodule.samples(FIRST_SEED)
        total_seconds = time.perf_counter() - start
    item_count = len(samples.reference) + len(samples.inspected)
    return samples, {
        "per_second": round(item_count / total_seconds),
        "backbone_speed_ratio": round(backbone_seconds / total_seconds, 2),
    }


@torch.no_grad()
def time_backbone(datamodule: Any, precision: str) -> float:
    """Return the seconds of the encoder's forward passes on batches that are already collated."""
    encoder = datamodule.encoder
    items = [item for dataset in datamodule.data.draw_items(FIRST_SEED) for item in dataset]
    items.sort(key=lambda item: len(item.content))  # as the embedder does, to minimise padding
    inputs = [encoder.prepare_item(item) for item in items]
    batches = [
        encoder.collate_items(inputs[offset : offset + encoder.batch_size])
        for offset in range(0, len(inputs), encoder.batch_size)
    ]
    can_use_bfloat16 = encoder.supports_bfloat16 and has_fast_bfloat16(torch.device("cpu"))
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == "auto" and can_use_bfloat16):
        encoder(batches[0])  # warm-up
        start = time.perf_counter()
        for batch in batches:
            encoder(batch)
    return time.perf_counter() - start


PARTS = {
    "runs": time_commands,
    "alarms": measure_alarm_rates,
    "sensitivity": measure_sensitivity,
    "embedding": compare_embedding_precisions,
}


def main(arguments: list[str]) -> None:
    """Run the named parts on the data sets in the directory `arguments[0]`."""
    if len(arguments) < 2 or not set(arguments[1:]) <= set(PARTS):
        sys.exit(f"Usage: applications.py DATA_DIRECTORY PART..., with parts {', '.join(PARTS)}.")
    data_directory, *part_names = arguments
    for name in part_names:
        rows = []
        for row in PARTS[name](data_directory):
            print(json.dumps(row), flush=True)
            rows.append(row)
        path = RESULTS_DIRECTORY / f"applications_{name}.json"
        path.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
