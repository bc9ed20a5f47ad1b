"""Compare views with single backbones: ``python experiments/views.py DATA_DIRECTORY PART...``.

A part is a key of CASES or of PARTS. Each prints its row and saves it in results/views.json.
"""

import json
import sys
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import sparker
from sparker.calibration.power import estimate_power
from sparker.calibration.sensitivity import Staircase, Trial
from sparker.core.config import Settings
from sparker.data.applications.cifar5m import Cifar5m
from sparker.data.gate import admit
from sparker.data.items import SubsetReader
from sparker.data.sample_pair import SamplePair
from sparker.inference.engine import Engine
from sparker.inference.trials import compute_split_p_values, iterate_p_values

RESULT_PATH = Path(__file__).parent / "results" / "views.json"
FIRST_SEED, TRIAL_COUNT, SPLIT_COUNT, TOY_COUNT = 7000, 8, 56, 199
ALPHA, POWER, CONFIDENCE = 0.05, 0.5, 0.95
VERSE_COUNT, SIGNAL_LINE_COUNTS = 4000, {"pinocchio": 800, "ariosto": 800, "longfellow": 200}
REAL_IMAGE_COUNT = 1000
"""The texts and CIFAR-10 are subsampled once, to limit the time for embedding."""
Row = dict[str, Any]


class Encoders(NamedTuple):
    """A preset of several views, and the view that is each single backbone's usual output."""

    preset: str
    other_backbone: str
    single_views: dict[str, str]


IMAGES = Encoders(
    "image_views", "resnet18", {"clip": "image_views.layer12", "resnet18": "resnet18"}
)
TEXT = Encoders("text_views", "minilm", {"mbert": "text_views.layer12", "minilm": "minilm"})
CASES = {  # the overrides, the encoders, and the range of the signal rows
    "hybrids": ("experiment=butterflies data.anomaly=hybrid", IMAGES, (35, 100)),
    "cifar_all": ("experiment=cifar5m data.anomaly=all", IMAGES, (40, 120)),
    "pinocchio": ("experiment=dante data.anomaly=pinocchio", TEXT, (40, 100)),
    "ariosto": ("experiment=dante data.anomaly=ariosto", TEXT, (130, 300)),
    "phyllis": ("experiment=butterflies", IMAGES, (14, 32)),
    "striped": ("experiment=imagenet_textures", IMAGES, (4, 12)),
    "frogs": ("experiment=cifar5m", IMAGES, (16, 40)),
    "ships": (
        "experiment=cifar5m data.anomaly=ship data.among=real "
        "data.reference=500 data.background=350",
        IMAGES,
        (9, 36),
    ),
    "longfellow": ("experiment=dante", TEXT, (3, 12)),
}


def prepare_datamodule(data_directory: str, *overrides: str) -> Any:
    """Build and set up the command's datamodule."""
    datamodule: Any = sparker.build_datamodule(f"datasets={data_directory}", *overrides)
    datamodule.setup("predict")
    data = datamodule.data
    if data.anomaly in SIGNAL_LINE_COUNTS:
        data.background_items = subsample_items(data.background_items, VERSE_COUNT)
        data.signal_items = subsample_items(data.signal_items, SIGNAL_LINE_COUNTS[data.anomaly])
    if isinstance(data, Cifar5m):
        for reader in (data.background_items, data.signal_items):
            if isinstance(reader, SubsetReader):  # of the real images
                kept = subsample_items(reader.reader, REAL_IMAGE_COUNT)
                reader.indices = np.intersect1d(reader.indices, kept.indices)
    return datamodule


def subsample_items(reader: Any, item_count: int) -> SubsetReader:
    """Return a fixed random subset."""
    indices = np.random.default_rng(0).permutation(len(reader))[:item_count]
    return SubsetReader(reader, np.sort(indices))


def select_views(samples: SamplePair, prefix: str) -> SamplePair:
    """Keep the columns of the views whose names start with `prefix`."""
    names = [name for name in samples.schema.names if name.startswith(f"view:{prefix}")]
    frames = (
        pd.DataFrame(rows, columns=samples.schema.names)[names]
        for rows in (samples.reference, samples.inspected)
    )
    return replace(admit(*frames, names), untested_columns=samples.untested_columns)


def measure_sensitivity(data_directory: str, case: str) -> Row:
    """Estimate the signal rows for 50% power, with the same samples for every encoder."""
    overrides, encoders, row_range = CASES[case]
    encoder_list = f"encoder=[{encoders.preset},{encoders.other_backbone}]"
    datamodule = prepare_datamodule(data_directory, *overrides.split(), encoder_list)
    engine = Engine(Settings(toys=TOY_COUNT))
    prefixes = {"views": encoders.preset} | encoders.single_views
    trials: dict[str, list[Trial]] = {name: [] for name in prefixes}
    row_counts = np.geomspace(*row_range, TRIAL_COUNT).round().astype(int).tolist()
    for seed, row_count in enumerate(row_counts, FIRST_SEED):
        samples = datamodule.draw_with_signal(seed, row_count)
        for name, prefix in prefixes.items():
            selected = select_views(samples, prefix)
            p_values = np.array(compute_split_p_values(engine, selected, seed, SPLIT_COUNT))
            trials[name].append(Trial(row_count, row_count, float(np.mean(p_values <= ALPHA))))
    staircase = Staircase(row_range[0], 4 * row_range[1], POWER, ALPHA)
    return {
        name: asdict(staircase.fit_row_count(results, CONFIDENCE))
        | {"powers": [round(trial.power, 2) for trial in results]}
        for name, results in trials.items()
    }


def count_discoveries(data_directory: str) -> Row:
    """Test 20 splits of ``experiment=butterflies`` with the default settings."""
    datamodule = prepare_datamodule(data_directory, "experiment=butterflies")
    trials = ((datamodule.samples(seed), seed) for seed in range(FIRST_SEED, FIRST_SEED + 20))
    p_values = list(iterate_p_values(Engine(Settings()), trials))
    return {"found": sum(p_value <= 0.01 for p_value in p_values), "p_values": p_values}


def measure_false_alarms(data_directory: str, has_weights: bool = False) -> Row:
    """Test signal-free samples of 120 and 80 butterflies, with two backbones."""
    sizes = "data.reference=120", "data.background=80", "data.signal=0"
    overrides = "experiment=butterflies", "encoder=[image_views,resnet18]", *sizes
    datamodule = prepare_datamodule(data_directory, *overrides)

    def draw_samples(seed: int) -> SamplePair:
        samples = datamodule.samples(seed)
        weights = np.random.default_rng(seed).lognormal(0, 0.7, len(samples.reference))
        return replace(samples, weights=weights) if has_weights else samples

    seeds = range(FIRST_SEED, FIRST_SEED + (100 if has_weights else 300))
    trials = ((draw_samples(seed), seed) for seed in seeds)
    p_values = list(iterate_p_values(Engine(Settings(toys=99)), trials))
    return {
        str(level): asdict(estimate_power(p_values, level, CONFIDENCE))
        for level in (0.01, 0.05, 0.5)
    }


PARTS = {
    "butterflies": count_discoveries,
    "false_alarms": measure_false_alarms,
    "weighted_false_alarms": partial(measure_false_alarms, has_weights=True),
}


def main(arguments: list[str]) -> None:
    """Run the named parts on the data sets in the directory `arguments[0]`."""
    if len(arguments) < 2 or not set(arguments[1:]) <= {*CASES, *PARTS}:
        sys.exit(f"Usage: views.py DATA_DIRECTORY PART..., with parts {', '.join(CASES | PARTS)}.")
    directory, *names = arguments
    for name in names:
        row = PARTS[name](directory) if name in PARTS else measure_sensitivity(directory, name)
        print(name, json.dumps(row), flush=True)
        rows = json.loads(RESULT_PATH.read_text()) if RESULT_PATH.exists() else {}
        lines = (f'"{key}": {json.dumps(value)}' for key, value in (rows | {name: row}).items())
        RESULT_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
