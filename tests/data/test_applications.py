import json
import os
import pickle
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import welch

from sparker import InputError
from sparker.core.config import EmbeddingSettings
from sparker.core.runtime import Runtime
from sparker.data.applications.butterflies import Butterflies
from sparker.data.applications.cifar5m import CLASSES, Cifar5m
from sparker.data.applications.dante import Dante
from sparker.data.applications.gravitational_waves import GravitationalWaves
from sparker.data.applications.jets import Jets
from sparker.encoders.base import Identity
from sparker.encoders.embedded import build_encoded_datamodule

SIZES = {"reference": 15, "background": 8, "signal": 3}
SIZE_OVERRIDES = [f"data.{key}={value}" for key, value in SIZES.items()]
POOLING_ENCODER = [
    "encoder=identity",
    "encoder._target_=torch.nn.AdaptiveAvgPool2d",
    "+encoder.output_size=1",
]
LENGTH_ENCODER_SOURCE = """
import torch

class LineLength(torch.nn.Module):
    def forward(self, lines):
        return torch.tensor([[len(line)] for line in lines])
"""
EXPERIMENTS = {
    "jets": ["encoder.steps=3"],
    "gravitational_waves": ["encoder.steps=3"],
    "butterflies": POOLING_ENCODER,
    "imagenet_textures": ["encoder=resnet18"],
    "cifar5m": POOLING_ENCODER,
    "dante": [
        "encoder=identity",
        "encoder._target_=line_length.LineLength",
        "data.anomaly=pinocchio",
    ],
}


def read_all_items(reader):
    return list(reader.read_items(np.arange(len(reader))))


def set_up_module(module_class, root, **settings):
    module = module_class(root=root, **SIZES | settings)
    module.setup("predict")
    return module


def collect_locations(items):
    return {(item.identity["file"], item.identity["entry"]) for item in items}


def collect_labels(reader):
    return {item.identity["label"] for item in read_all_items(reader)}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_experiment_small_data_set_writes_item_identities(run_cli, request, name):
    root = request.getfixturevalue(name)
    Path("line_length.py").write_text(LENGTH_ENCODER_SOURCE)
    overrides = f"data.root={root}", *SIZE_OVERRIDES, *EXPERIMENTS[name]
    run_cli(f"experiment={name}", *overrides, "toys=19", "output=out")
    scores = pd.read_csv("out/scores.csv")
    assert (len(scores), scores["signal"].sum()) == (11, 3)
    assert scores["file"].str.startswith(str(root)).all()
    assert not {*scores.query("signal == 1")["file"]} & {*scores.query("signal == 0")["file"]}
    assert json.loads(Path("out/result.json").read_text())["n_reference"] == 15


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_experiment_missing_data_names_download_url(run_cli, name):
    with pytest.raises(SystemExit, match=r"nowhere has no .*https://.*data\.root"):
        run_cli(f"experiment={name}", "data.root=nowhere")


def test_experiment_identity_encoder_tests_raw_pixels(run_cli, cifar5m):
    overrides = "experiment=cifar5m", f"data.root={cifar5m}", "encoder=identity"
    sizes = "data.reference=15", "data.background=0", "data.signal=8", "data.anomaly=all"
    run_cli(
        *overrides, *sizes, "task=power", "task.trials=1", "model=energy", "toys=99", "output=out"
    )
    (p_value,) = json.loads(Path("out/power.json").read_text())["p_values"]
    assert p_value <= 0.05


def test_samples_application_without_encoder_raises_input_error(cifar5m):
    module = set_up_module(Cifar5m, cifar5m, anomaly="all", among="generated")
    with pytest.raises(InputError, match="Cifar5m provides images, which need an encoder"):
        module.samples(0)


def test_embedded_items_requested_signal_count_flags_signal_rows(cifar5m, tmp_path):
    data = Cifar5m(root=cifar5m, anomaly="all", among="generated", **SIZES)
    settings = EmbeddingSettings(str(tmp_path / "cache"))
    runtime = Runtime(torch.device("cpu"), torch.float32)
    module = build_encoded_datamodule(data, Identity(), "", settings, runtime)
    module.setup("predict")
    assert module.get_signal_range() == (3, 8)
    samples = module.draw_with_signal(0, 6)
    is_signal = samples.untested_columns["signal"] == 1
    assert is_signal.sum() == 6
    assert samples.is_random_draw
    red_values = samples.inspected[is_signal, 0]
    np.testing.assert_array_equal(red_values, 200 + samples.untested_columns["entry"][is_signal])


def test_application_too_few_items_raises_input_error(cifar5m):
    with pytest.raises(InputError, match=r"40 background images.*108 are requested"):
        set_up_module(Cifar5m, cifar5m, anomaly="all", among="generated", reference=100)


@pytest.mark.parametrize("seed", range(3))
def test_jets_any_seed_uses_disjoint_items_and_trains_without_higgs(jets, seed):
    module = set_up_module(Jets, jets, anomaly="HToBB", files=1, training=0.4)
    classes = module.get_training_classes()
    assert list(classes) == ["ZJetsToNuNu", "TTBar", "TTBarLep"]
    reference, inspected = map(list, module.draw_items(seed))
    training_items = [item for reader in classes.values() for item in read_all_items(reader)]
    used_items = reference + inspected + training_items
    assert len(collect_locations(used_items)) == len(used_items) == 15 + 11 + 3 * 12
    for item in inspected:
        assert item.identity["mass"] == item.identity["entry"]
        assert item.identity["label"] + "_" in item.identity["file"]
        assert np.isfinite(item.content).all()


@pytest.mark.parametrize("noise", ["windows", "raw"])
def test_gravitational_waves_either_noise_is_normalised_and_held_out(gravitational_waves, noise):
    module = set_up_module(
        GravitationalWaves, gravitational_waves, anomaly="bbh", noise=noise, training=0.3
    )
    training = module.get_training_classes()
    tested = read_all_items(module.background_items)
    assert list(training) == ["noise", "sglf"]
    assert not collect_locations(read_all_items(training["noise"])) & collect_locations(tested)
    windows = np.stack([item.content for item in tested])
    np.testing.assert_allclose(windows.std(2), 1, rtol=1e-5)
    if noise == "raw":
        assert len(tested) + len(training["noise"]) == 573  # the segment with a gap is excluded
        frequency, density = welch(windows[:, 0].ravel(), 4096, nperseg=256)
        band = density[(frequency > 50) & (frequency < 1300)]
        assert band.max() / band.min() < 1.6  # whitening removes the 60 Hz line


@pytest.mark.parametrize(("table", "images"), [(None, "images"), ("ref_val.csv", "photos")])
def test_butterflies_either_table_reads_each_specimen_once(butterflies, table, images):
    module = set_up_module(Butterflies, butterflies, anomaly="hybrid", table=table, images=images)
    specimens = [item.identity["specimen"] for item in read_all_items(module.background_items)]
    assert len(set(specimens)) == len(specimens) == (30 if table is None else 31)
    assert len(module.signal_items) == 5


def test_cifar5m_real_background_excludes_signal_class(cifar5m):
    module = set_up_module(Cifar5m, cifar5m, anomaly="ship", among="real")
    assert collect_labels(module.signal_items) == {"ship"}
    assert collect_labels(module.background_items) == set(CLASSES) - {"ship"}
    assert (read_all_items(module.background_items)[1].content == [201, 1, 1]).all()


def test_cifar5m_two_parts_reads_images_across_files(cifar5m):
    module = set_up_module(Cifar5m, cifar5m, anomaly="all", among="generated")
    generated = module.background_items.read_items(np.array([3, 25]))
    expected = np.load(cifar5m / "part0.npz")["X"][3], np.load(cifar5m / "part1.npz")["X"][5]
    np.testing.assert_array_equal([item.content for item in generated], expected)


def test_cifar5m_pickle_with_callable_is_rejected(cifar5m):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(cifar5m / "ran"),)

    (cifar5m / "cifar-10-batches-py" / "test_batch").write_bytes(pickle.dumps(DirectoryCreator()))
    with pytest.raises(InputError, match=r"test_batch.*disallowed global"):
        set_up_module(Cifar5m, cifar5m, anomaly="all", among="generated")
    assert not (cifar5m / "ran").exists()


def test_cifar5m_truncated_or_object_batch_names_file(cifar5m):
    path = cifar5m / "cifar-10-batches-py" / "data_batch_1"
    content = path.read_bytes()
    object_batch = {b"data": np.zeros((1, 3072), object), b"labels": [0]}
    for corrupt_content in (
        b"",
        content[:40],
        content[:-9],
        pickle.dumps(object_batch, protocol=2),
    ):
        path.write_bytes(corrupt_content)
        with pytest.raises(InputError, match="data_batch_1 cannot be read"):
            set_up_module(Cifar5m, cifar5m, anomaly="all", among="generated")


def test_dante_gutenberg_text_yields_normalised_body(dante):
    module = set_up_module(Dante, dante, anomaly="pinocchio")
    verses, prose = read_all_items(module.background_items), read_all_items(module.signal_items)
    assert len(verses) == 41
    assert (verses[1].content, verses[1].identity["line"]) == ("tant'è amara che più a", 8)
    assert (prose[0].content, prose[0].identity["line"]) == ("non era un legno di lusso, ma un", 9)


@pytest.mark.parametrize(("book", "line_count"), [("ariosto", 5952), ("longfellow", 4720)])
def test_dante_real_books_have_known_verse_counts(real_data, book, line_count):
    module = set_up_module(Dante, real_data("dante"), anomaly=book)
    assert (len(module.background_items), len(module.signal_items)) == (14_233, line_count)


def test_raw_strain_real_data_peaks_at_gw150914(real_data):
    root = real_data("gravitational_waves")
    module = set_up_module(GravitationalWaves, root, anomaly="bbh", noise="raw", training=0.01)
    windows = read_all_items(module.background_items.reader)
    loudest = max(windows, key=lambda item: np.square(item.content).sum())
    assert loudest.identity["gps"] == pytest.approx(1126259462.42, abs=0.06)


@pytest.mark.parametrize(
    ("table", "counts"),
    [("butterfly_anomaly_train", (1991, 91)), ("ref_val", (843, 332)), ("ref_test", (1709, 641))],
)
def test_butterflies_real_challenge_tables_have_known_counts(real_data, tmp_path, table, counts):
    path = real_data("butterflies") / "hdr_challenge" / f"{table}.csv"
    for name in pd.read_csv(path)["filename"]:
        (tmp_path / name).touch()
    module = set_up_module(Butterflies, tmp_path, anomaly="hybrid", table=str(path), images=".")
    assert (len(module.background_items), len(module.signal_items)) == counts


def test_pretraining_later_runs_use_cache_or_checkpoint(run_cli, jets, monkeypatch):
    overrides = "experiment=jets", f"data.root={jets}", "encoder=particle_attention"
    printed = run_cli(*overrides, "task=pretrain", "encoder.steps=3", "output=trained")
    assert "ZJetsToNuNu, TTBar" in printed

    monkeypatch.delattr("sparker.encoders.pretrain.train_encoder")
    overrides = *overrides, *SIZE_OVERRIDES, "toys=19"
    run_cli(*overrides, "encoder.steps=3", "output=cached")
    run_cli(*overrides, "encoder.checkpoint=trained/encoder.pt", "output=loaded")
    pd.testing.assert_frame_equal(
        pd.read_csv("cached/scores.csv"), pd.read_csv("loaded/scores.csv")
    )
    with pytest.raises(SystemExit, match=r"encoder\.pt does not match"):
        run_cli(*overrides, "encoder.checkpoint=trained/encoder.pt", "encoder.depth=1")


def test_butterflies_separate_views_are_grouped_by_specimen(run_cli, butterflies):
    overrides = "experiment=butterflies", f"data.root={butterflies}", *POOLING_ENCODER
    run_cli(
        *overrides,
        *SIZE_OVERRIDES,
        "data.anomaly=hybrid",
        "data.views=apart",
        "toys=19",
        "output=out",
    )
    scores = pd.read_csv("out/scores.csv")
    assert scores.groupby("specimen")["file"].nunique().tolist() == [2] * 11
    assert scores["signal"].sum() == 6
    assert "Groups of rows are independent" in Path("out/report.html").read_text()


def test_jets_symlinked_directory_with_cycle_finds_each_file_once(jets, tmp_path):
    root = tmp_path / "links"
    root.mkdir()
    (root / "JetClass").symlink_to(jets)
    (jets / "cycle").symlink_to(root)
    assert len(set_up_module(Jets, root, anomaly="HToBB", files=9, training=0.4).signal_items) == 30


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, [24, 3, 3]), ({"qcd_ratio": 0.5}, [12, 24, 24])]
)
def test_jets_equal_file_sizes_follow_qcd_ratio(jets, settings, expected):
    module = set_up_module(Jets, jets, anomaly="HToBB", files=1, training=0.2, **settings)
    labels = [item.identity["label"] for item in read_all_items(module.background_items)]
    assert [labels.count(name) for name in module.get_training_classes()] == expected


@pytest.mark.parametrize(
    ("mask_name", "flag", "default_value", "is_excluded"),
    [
        ("simple/DQ", "DATA", 1, True),
        ("simple/DQ", "BURST_CAT2", 1, True),
        ("injections/Inj", "NO_CBC_HW_INJ", 1, True),
        ("injections/Inj", "NO_CW_HW_INJ", 1, False),
        ("injections/Inj", "HW_BURST", 0, True),
    ],
)
def test_raw_strain_flagged_second_excludes_its_segment(
    gravitational_waves, mask_name, flag, default_value, is_excluded
):
    for path in gravitational_waves.glob("*.hdf5"):
        mask = np.full(60, default_value, np.uint32)
        mask[5] ^= path.name.startswith("L")
        with h5py.File(path, "r+") as file:
            file["strain/Strain"][-100] = -1e-18  # fills the fixture's gap
            file[f"quality/{mask_name}mask"] = mask << 1
            file[f"quality/{mask_name}Shortnames"] = np.array(["OTHER", flag], "S")
    module = set_up_module(
        GravitationalWaves, gravitational_waves, anomaly="bbh", noise="raw", training=0.3
    )
    first_window = next(module.background_items.reader.read_items(np.array([0])))
    assert first_window.identity["gps"] == (1030 if is_excluded else 1002)
    assert len(module.notes) == is_excluded


def test_gravitational_waves_missing_file_names_codabench(tmp_path):
    with pytest.raises(InputError, match=r"codabench\.org/competitions/2626"):
        set_up_module(GravitationalWaves, tmp_path, anomaly="bbh", noise="windows", training=0.3)
