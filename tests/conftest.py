import os
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sparker

DEFAULT_DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
DATA_DIRECTORY = Path(os.environ.get("SPARKER_DATA", DEFAULT_DATA_DIRECTORY))


@pytest.fixture
def rng():
    return np.random.default_rng(20)


@pytest.fixture(scope="session")
def cluster_samples():
    """A reference, and an inspected sample whose last 40 rows are a cluster inside the bulk."""
    rng = np.random.default_rng(21)
    scale, offset = np.array([1.0, 100.0, 0.01]), np.array([0.0, 500.0, -3.0])
    cluster = rng.normal([0.5, -0.5, 0.3], 0.08, (40, 3))
    inspected = np.concatenate([rng.normal(size=(400, 3)), cluster])
    reference = rng.normal(size=(1500, 3))
    return reference * scale + offset, inspected * scale + offset


@pytest.fixture(scope="session")
def cluster_result(cluster_samples):
    return sparker.detect(*cluster_samples, toys=199)


@pytest.fixture
def real_data():
    """A function that returns the directory of a real data set, or skips the test."""

    def get_directory(name):
        directory = DATA_DIRECTORY / name
        if not directory.is_dir():
            pytest.skip(f"{directory} does not exist: set SPARKER_DATA to the parent of {name}/")
        return directory

    return get_directory


@pytest.fixture
def dimuon_root(real_data):
    return real_data("dimuon")


@pytest.fixture
def write_images(rng):
    """A function that writes images of uniform noise in [brightness, brightness + 60)."""

    def write_noise_images(paths, brightness=80):
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            pixels = rng.integers(brightness, brightness + 60, (12, 16, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(path)

    return write_noise_images


@pytest.fixture
def run_cli(monkeypatch, tmp_path, capsys):
    """A function that runs the command in this process, in `tmp_path`, and returns its stdout."""
    from sparker.cli.main import main

    def run_command(*arguments):
        arguments = *arguments, f"embedding.cache={tmp_path / '.cache'}"
        monkeypatch.setattr(sys, "argv", ["sparker", *map(str, arguments)])
        monkeypatch.setenv("HYDRA_FULL_ERROR", "0")
        monkeypatch.setattr(sys, "path", list(sys.path))
        main()
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    return run_command
