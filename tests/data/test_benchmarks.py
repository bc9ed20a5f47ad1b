import json
from pathlib import Path

import h5py
import numpy as np
import pytest

from sparker import InputError
from sparker.data.dimuon import DIRECTORY_NAMES, Dimuon
from sparker.data.synthetic import Exponential, Mixture

DIMUON_COLUMN_RANGES = {
    "pt1": (50, 90),
    "pt2": (10, 50),
    "eta1": (-3, 3),
    "eta2": (-3, 3),
    "delta_phi": (0, 6),
    "mll": (40, 120),
}


def set_up_module(module):
    module.setup("predict")
    return module


def select_signal_rows(samples):
    return samples.inspected[samples.untested_columns["signal"] == 1]


@pytest.mark.parametrize(
    ("anomaly", "expected_count", "expected_mean"),
    [("bulk", 90, 1.6), ("tail", 10, 6.4), ("extreme", 5, 9), ("excess", 90, 3)],
)
def test_exponential_each_anomaly_matches_paper(anomaly, expected_count, expected_mean):
    module = set_up_module(Exponential(100, 2000, anomaly))
    signals = [select_signal_rows(module.samples(seed)) for seed in range(100)]
    assert np.mean([len(rows) for rows in signals]) == pytest.approx(expected_count, rel=0.12)
    assert np.concatenate(signals).mean() == pytest.approx(expected_mean, rel=0.02)


@pytest.mark.parametrize(("anomaly", "width"), [("smearing", 2.2), ("squeezing", 1.8)])
def test_mixture_distortion_changes_one_width_of_one_component(anomaly, width):
    rows = select_signal_rows(set_up_module(Mixture(100, 100_000, anomaly)).samples(0))
    assert len(rows) == pytest.approx(25_000, rel=0.03)
    np.testing.assert_allclose([rows.mean(0), rows.std(0)], [[6, 6], [width, 2]], atol=0.04)


@pytest.fixture
def event_root(tmp_path, rng):
    """Di-muon files in the published layout, which includes empty and hidden files."""
    for name in DIRECTORY_NAMES.values():
        directory = tmp_path / name
        directory.mkdir()
        (directory / f"._{name}1.h5").write_text("resource fork")
        h5py.File(directory / f"{name}59.h5", "w").close()
        with h5py.File(directory / f"{name}1.h5", "w") as file:
            for column, (low, high) in DIMUON_COLUMN_RANGES.items():
                file[column] = rng.uniform(low, high, 2000).astype(np.float32)
    return tmp_path


@pytest.mark.parametrize("anomaly", Dimuon.shares)
def test_dimuon_each_anomaly_applies_cuts_and_excludes_mass(event_root, anomaly):
    samples = set_up_module(
        Dimuon(event_root, reference=300, background=200, anomaly=anomaly)
    ).samples(0)
    assert samples.schema.names == ["pt1", "pt2", "eta1", "eta2", "delta_phi"]
    assert samples.reference[:, 1].min() >= 20
    assert np.abs(samples.reference[:, 2:4]).max() < 2.4
    assert samples.untested_columns["mll"].min() >= 60
    assert not {*samples.reference[:, 0]} & {*samples.inspected[:, 0]}


def test_dimuon_missing_directory_names_download(event_root):
    with pytest.raises(InputError, match=r"Download DiLepton_SM.*data\.root"):
        set_up_module(Dimuon(event_root / "missing", reference=300, background=200, anomaly="eft"))


def test_dimuon_too_few_events_raises_input_error(event_root):
    with pytest.raises(InputError, match="are needed"):
        set_up_module(Dimuon(event_root, reference=3000, background=200, anomaly="eft")).samples(0)


@pytest.mark.parametrize("name", ["exponential", "mixture", "dimuon"])
@pytest.mark.parametrize("fresh_toys", [False, True])
def test_experiment_either_toy_type_saves_result(run_cli, event_root, name, fresh_toys):
    overrides = ["data.reference=300", "data.background=100", f"data.fresh_toys={fresh_toys}"]
    if name == "dimuon":
        overrides.append(f"data.root={event_root}")
    assert "9 toys" in run_cli(f"experiment={name}", *overrides, "toys=9", "output=out")
    assert json.loads(Path("out/result.json").read_text())["n_reference"] == 300
