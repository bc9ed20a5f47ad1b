"""Validation must reject every config key that a real run does not read.

Each scenario runs once on a few rows, while attribute reads on the settings and on the datamodule
are recorded. Validation then sees each key of the config as if the user had set it.
"""

import re
import sys
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path

import hydra
import numpy as np
import pytest
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import open_dict

from sparker.cli import job as job_module
from sparker.cli import main
from sparker.cli.tracking.tracker import Tracker
from sparker.cli.training import TrainerFitRunner
from sparker.cli.validation.job_config import SELECTOR_KEYS, JobConfig
from sparker.cli.validation.usage import find_unused_keys
from sparker.core.config import (
    EmbeddingSettings,
    Settings,
    StatisticConfig,
    TrainerSettings,
)
from sparker.core.config.tasks import TASKS, PowerTask, RowsTask, TableSettings, Task
from sparker.data.injection import SignalInjection
from sparker.data.items import ItemsModule
from sparker.data.metadata import SampleMetadata
from sparker.data.module import SamplesModule
from sparker.data.signal import SignalMetadata
from sparker.encoders.base import Encoder
from sparker.models.registry import get_config_classes

SECTION_BY_CLASS = {
    Settings: "",
    TrainerSettings: "trainer.",
    EmbeddingSettings: "embedding.",
    TableSettings: "table.",
    StatisticConfig: "model.",
    Task: "task.",
    SamplesModule: "data.",
    ItemsModule: "data.",
    SampleMetadata: "data.",
    SignalMetadata: "",
    Encoder: "encoder.",
}
NON_READING_FUNCTIONS = {"__post_init__", "build_settings"}
"""They check or copy a value. Library code, such as dataclasses.asdict, does not count either."""
ALWAYS_ACCEPTED = {"output", "overwrite", "embedding.cache", "plugins", "task.name"}

FILES = "reference=a.npy inspected=b.npy"
SIZES = "data.reference=120 data.background=40"
MIXTURE = f"experiment=mixture {SIZES} data.signal=5"
WAVES = "experiment=gravitational_waves encoder=resnet1d_small encoder.steps=2"
WAVE_SIZES = "data.reference=15 data.background=8 data.signal=3"
POWER = "task=power task.trials=1 toys=1 task.alpha=0.5"
ROWS = "task=rows task.trials=2 task.folds=2"
SENSITIVITY = "task=sensitivity task.trials=4 task.splits=1 toys=19"
FAST_MODELS = {"paper": "model=paper model.steps=4", "classifier": "model=classifier model.steps=2"}
SCENARIOS = [
    f"{FILES} toys=9",
    f"{FILES} signal=b.npy {SENSITIVITY}",
    f"{FILES} signal=b.npy task=limit",
    f"{MIXTURE} {SENSITIVITY} model=energy",
    f"{MIXTURE} {POWER} data.fresh_toys=true",
    *(
        f"{MIXTURE} {POWER} {FAST_MODELS.get(name, f'model={name}')}"
        for name in get_config_classes()
    ),
    f"experiment=planted {SIZES} {POWER} model=energy",
    f"{MIXTURE} {ROWS}",
    f"{MIXTURE} {ROWS} {FAST_MODELS['paper']}",
    f"{MIXTURE} {ROWS} model=knn_distance",
    f"{MIXTURE} task=surface",
    f"{WAVES} {WAVE_SIZES} {POWER} model=energy",
    f"{WAVES} task=pretrain",
    "task=collect",
    f"{FILES} task=monitor toys=9",
]


@pytest.fixture(autouse=True)
def _write_data(tmp_path, monkeypatch, rng):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sparker.cli.tasks.density_ratio.STEP_COUNT", 1)
    monkeypatch.setattr("sparker.cli.tasks.density_ratio.PIXELS_PER_AXIS", 4)
    np.save("a", rng.normal(size=(120, 2)))
    np.save("b", rng.normal(size=(30, 2)))
    root = Path("data/gravitational_waves")
    root.mkdir(parents=True)
    np.savez(root / "background.npz", data=rng.normal(size=(60, 2, 200)))
    for name in ("bbh", "sglf"):
        np.save(root / f"{name}_for_challenge.npy", rng.normal(size=(12, 2, 200)))


def compose_config(arguments):
    main.register_plugins()
    arguments = [*arguments, "output=out", "embedding.cache=cache"]
    with hydra.initialize_config_dir(str(main.CONFIG_DIRECTORY), version_base="1.3"):
        return hydra.compose("config", arguments, return_hydra_config=True)


def record_attribute_reads(monkeypatch, traced_class, section, read_keys):
    def get_attribute(self, name):
        caller = sys._getframe(1)
        is_package_code = caller.f_globals["__name__"].startswith("sparker.")
        function_names = caller.f_code.co_qualname.split(".")
        if is_package_code and NON_READING_FUNCTIONS.isdisjoint(function_names):
            read_keys.add(section + name)
        return object.__getattribute__(self, name)

    monkeypatch.setattr(traced_class, "__getattribute__", get_attribute, raising=False)


def record_call(monkeypatch, owner, name, keys, read_keys):
    function = getattr(owner, name)

    def record_and_call(*arguments, **keywords):
        read_keys.update(keys)
        return function(*arguments, **keywords)

    monkeypatch.setattr(owner, name, record_and_call)


def record_read_keys(monkeypatch, config):
    """Run the job, and return the keys that it read."""
    read_keys = set()
    with monkeypatch.context() as patch:
        for traced_class, section in SECTION_BY_CLASS.items():
            record_attribute_reads(patch, traced_class, section, read_keys)
        record_call(patch, SignalInjection, "setup", ["signal"], read_keys)
        record_call(
            patch, job_module, "build_datamodule", ["data._target_", "encoder._target_"], read_keys
        )
        logger_keys = [f"logger.{name}" for name in config.logger]
        record_call(patch, Tracker, "log_metrics", logger_keys, read_keys)
        record_call(patch, TrainerFitRunner, "__call__", ["callbacks"], read_keys)
        if config.task.name == "collect":
            Path("out/0").mkdir(parents=True)
            Path("out/0/result.json").write_text('{"p_value": 0.5, "settings": {}}')
        job_module.run_command(config, Path("out"), job_module.JobOrigin([]))
    return read_keys


def is_read(job, key, read_keys):
    """A top-level key is also read through each constructor argument that refers to it."""
    if key == "model.name":  # it stands for the choice of the model
        return any(name.startswith("model.") for name in read_keys)
    links = (name for name, value in job.values.items() if f"${{{key}}}" in str(value))
    return key in read_keys or any(name in read_keys for name in links)


def is_rejected(job, key):
    """Return whether validation rejects the key, had the user set it."""
    name = SELECTOR_KEYS.get(key, key)
    vars(job)["explicit_keys"] = [name]
    return name in find_unused_keys(job)


def find_ignored_keys(monkeypatch, scenario):
    arguments = scenario.split()
    config = compose_config(arguments)
    job = JobConfig(deepcopy(config), OverridesParser.create().parse_overrides(arguments), False)
    assert find_unused_keys(job) == {}
    with open_dict(config):
        del config["hydra"]
    read_keys = record_read_keys(monkeypatch, config)
    return [
        key
        for key in job.values
        if key not in ALWAYS_ACCEPTED
        and not is_read(job, key, read_keys)
        and not is_rejected(job, key)
    ]


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda text: text.replace(SIZES, "")[:99])
def test_config_every_key_is_read_or_rejected(monkeypatch, scenario):
    harmless_keys = ["seed"] if scenario == "task=collect" else []
    harmless_keys += ["fail_on_discovery"] if "task=monitor" in scenario else []  # read by main
    assert find_ignored_keys(monkeypatch, scenario) == harmless_keys


def test_scenarios_every_task_is_covered():
    names = {name for scenario in SCENARIOS for name in re.findall(r"task=(\w+)", scenario)}
    assert names | {Task.name} == {task.name for task in TASKS}


def test_key_trace_unread_field_is_reported(monkeypatch):
    @dataclass
    class ExtendedPowerTask(PowerTask):
        unread: int = 1

    store = ConfigStore.instance()
    main.register_plugins()
    monkeypatch.setitem(store.repo, "task", dict(store.repo["task"]))
    store.store("extended", ExtendedPowerTask, group="task")
    scenario = f"{MIXTURE} {POWER} model=energy".replace("task=power", "task=extended")
    assert find_ignored_keys(monkeypatch, scenario) == ["task.unread"]


def test_key_trace_wrongly_accepted_key_is_reported(monkeypatch):
    monkeypatch.setattr(RowsTask, "accepted_keys", (*RowsTask.accepted_keys, "row_dependence"))
    assert find_ignored_keys(monkeypatch, f"{MIXTURE} {ROWS} model=ecod") == ["row_dependence"]
