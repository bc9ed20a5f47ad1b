"""Small data sets in the published formats. Each fixture returns the root of one experiment."""

import pickle

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pytest
import uproot

from sparker.data.applications.jets import PARTICLE_BRANCHES


@pytest.fixture
def jets(tmp_path, rng):
    """Five classes of 30 jets, whose mass equals their entry number."""
    directory = tmp_path / "jets" / "Pythia" / "val_5M"
    directory.mkdir(parents=True)
    for class_name in ("ZJetsToNuNu", "TTBar", "TTBarLep", "HToBB", "HToCC"):
        counts = rng.integers(3, 140, 30)
        branches = {
            f"part_{name}": ak.unflatten(rng.random(counts.sum(), np.float32), counts)
            for name in PARTICLE_BRANCHES
        }
        branches["part_d0err"] = branches["part_d0val"] = 0 * branches["part_d0err"]
        branches |= {"jet_pt": np.full(30, 600, "f4"), "jet_sdmass": np.arange(30, dtype="f4")}
        branch_types = {name: ak.Array(values).type.content for name, values in branches.items()}
        with uproot.recreate(directory / f"{class_name}_120.root") as file:
            file.mktree("tree", branch_types)
            file["tree"].extend(branches)
    return tmp_path / "jets"


@pytest.fixture
def gravitational_waves(tmp_path, rng):
    """The challenge's arrays, and two segments of raw strain, the second with a gap."""
    root = tmp_path / "waves"
    root.mkdir()
    np.savez_compressed(root / "background.npz", data=rng.normal(0, 3, (60, 2, 200)))
    for name in ("bbh", "sglf"):
        np.save(root / f"{name}_for_challenge.npy", rng.normal(size=(12, 2, 200)).astype("f4"))
    time = np.arange(60 * 4096) / 4096
    mains_line = 1e-19 * np.sin(2 * np.pi * 60 * time)
    for detector in ("H-H1", "L-L1"):
        strain = 1e-21 * rng.normal(size=len(time)) + mains_line - 1e-18
        strain[-100] = np.nan
        with h5py.File(root / f"{detector}_LOSC_4_V2-1000-60.hdf5", "w") as file:
            file["strain/Strain"] = strain
            file["strain/Strain"].attrs.update(Xstart=1000, Xspacing=1 / 4096)
    return root


@pytest.fixture
def butterflies(tmp_path, write_images):
    """36 specimens, of which 5 are hybrids, in the museum's and in the challenge's format."""
    root = tmp_path / "butterflies"
    statuses = ["", *["non-hybrid"] * 30, *["hybrid"] * 5]
    museum_rows = [
        (f"{index}_{view[0]}.jpg", index, view, "rosina", status)
        for index, status in enumerate(statuses)
        for view in ("dorsal", "ventral")
    ]
    museum_columns = ["filename", "specimen_id", "view", "subspecies", "hybrid_stat"]
    museum = pd.DataFrame(museum_rows, columns=museum_columns)
    write_images(root / "images" / name for name in museum["filename"])
    museum.to_csv(root / "labels.csv", index=False)

    specimen_indices = np.arange(40) % 36  # four specimens are listed twice
    challenge = pd.DataFrame({"CAMID": [f"CAM{index}" for index in specimen_indices]})
    challenge["hybrid_stat"] = (specimen_indices > 30).astype(int)
    challenge["filename"] = challenge["CAMID"] + ".JPG"
    write_images(root / "photos" / "sorted" / name for name in challenge["filename"])
    challenge.to_csv(root / "ref_val.csv", index=False)
    return root


@pytest.fixture
def imagenet_textures(tmp_path, write_images):
    root = tmp_path / "imagenet_textures"
    write_images(root / "train" / f"n0{i % 3}" / f"n0{i % 3}_{i}.JPEG" for i in range(30))
    write_images(root / "dtd" / "dtd" / "images" / "striped" / f"striped_{i}.jpg" for i in range(6))
    (root / "train" / "notes.txt").write_text("not an image")
    return root


@pytest.fixture
def cifar5m(tmp_path, rng):
    """40 generated images, and 40 real ones, of which image i has the colour (200 + i, i, i)."""
    root = tmp_path / "cifar"
    (root / "cifar-10-batches-py").mkdir(parents=True)
    for index, save_arrays in enumerate((np.savez, np.savez_compressed)):
        pixels = rng.integers(256, size=(20, 32, 32, 3), dtype=np.uint8)
        save_arrays(root / f"part{index}.npz", X=pixels, Y=np.arange(20) % 10)
    red_planes = np.repeat(np.uint8([200, 0, 0]), 1024)
    batch = {
        b"data": red_planes + np.arange(40, dtype=np.uint8)[:, None],
        b"labels": [index % 10 for index in range(40)],
    }
    (root / "cifar-10-batches-py" / "data_batch_1").write_bytes(pickle.dumps(batch, protocol=4))
    return root


@pytest.fixture
def dante(tmp_path):
    root = tmp_path / "dante"
    root.mkdir()
    verses = "\n".join(
        f"  «Tant’ è amara che {'poco ' * (i % 7)}più {chr(97 + i % 26)}»" for i in range(40)
    )
    commedia = (
        "INFERNO\n  Nel mezzo del cammin di nostra vita\n\n  Inferno • Canto II\n"
        f"{verses}\n  - - - - -\n  à = a grave"
    )
    pinocchio = (
        "— C'era una volta....\n\n[Illustrazione: non un\nverso.]\n\n"
        + "Non era un _legno_ di lusso, ma un semplice pezzo da catasta, di quelli\n" * 4
    )
    for name, body in {"pg1012": commedia, "52484-0": pinocchio}.items():
        text = f"Header\n*** START OF THE EBOOK ***\nProduced by A\n{body}\n"
        text += "*** END OF THE EBOOK ***\nLicence\n"
        (root / f"{name}.txt").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return root
