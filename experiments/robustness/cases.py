"""Generators of samples as users bring them. Each returns the arguments of `sparker.detect`."""

import os
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from scipy.signal import lfilter

DATA_DIRECTORY = Path(os.environ.get("SPARKER_DATA", "data"))
DIMUON_COLUMNS = ["pt1", "pt2", "eta1", "eta2", "delta_phi"]
DIMUON_SOURCES = ("scale", "pt1", "pt2", "eta", "phi", "endcap")

Arguments = dict[str, Any]
Case = Callable[[np.random.Generator], Arguments]


def split_rows(rows: Any, reference_count: int) -> Arguments:
    """Use the first rows as the reference, and inspect the rest."""
    return {"reference": rows[:reference_count], "inspected": rows[reference_count:]}


def simulate_autoregression(
    rng: np.random.Generator, row_count: int, column_count: int, coefficient: float
) -> np.ndarray:
    """Return a stationary AR(1) series of unit variance."""
    noise = rng.normal(size=(row_count + 1000, column_count)) * np.sqrt(1 - coefficient**2)
    return lfilter([1], [1, -coefficient], noise, axis=0)[1000:]


def draw_autoregression(
    rng: np.random.Generator, coefficient: float, column_count: int = 2, shift: float = 0
) -> Arguments:
    """Consecutive parts of one series."""
    rows = simulate_autoregression(rng, 5000, column_count, coefficient)
    rows[4000:] += shift
    return split_rows(rows, 4000)


def draw_one_dependent_column(rng: np.random.Generator) -> Arguments:
    """One AR(1) column among 15 independent ones."""
    rows = np.hstack([rng.normal(size=(2500, 15)), simulate_autoregression(rng, 2500, 1, 0.9)])
    return split_rows(rows, 2000)


def draw_volatility_clusters(rng: np.random.Generator) -> Arguments:
    """Uncorrelated values whose variance follows an AR(1) series."""
    scales = np.exp(0.7 * simulate_autoregression(rng, 5000, 1, 0.97))
    return split_rows(rng.normal(size=(5000, 2)) * scales, 4000)


def draw_slow_drift(rng: np.random.Generator) -> Arguments:
    """White noise plus a slow component with a tenth of its variance."""
    drift = simulate_autoregression(rng, 5000, 2, 0.98) * np.sqrt(0.1)
    return split_rows(rng.normal(size=(5000, 2)) + drift, 4000)


def draw_markov_categories(rng: np.random.Generator) -> Arguments:
    """A state that lasts 20 rows on average."""
    states = rng.choice(["idle", "busy", "down", "boot"], 1000).repeat(rng.geometric(0.05, 1000))
    return split_rows(pd.DataFrame({"state": states[:5000], "x": rng.normal(size=5000)}), 4000)


def draw_dependent_inspected(rng: np.random.Generator) -> Arguments:
    """Independent simulated rows against a measured series."""
    inspected = simulate_autoregression(rng, 1000, 2, 0.9)
    return {"reference": rng.normal(size=(4000, 2)), "inspected": inspected}


def draw_random_walk(rng: np.random.Generator) -> Arguments:
    """A series with no stationary distribution."""
    return split_rows(rng.normal(size=(2500, 2)).cumsum(0), 2000)


@cache
def read_strain() -> np.ndarray:
    """Read 32 s of raw strain from both LIGO detectors."""
    columns = []
    for path in sorted((DATA_DIRECTORY / "gravitational_waves").glob("*.hdf5")):
        with h5py.File(path) as file:
            columns.append(file["strain/Strain"][:])
    return np.stack(columns, axis=1)


def draw_strain(rng: np.random.Generator) -> Arguments:
    """A random stretch of 5,000 to 40,000 strain samples."""
    strain, row_count = read_strain(), int(5000 * 8 ** rng.random())
    start = rng.integers(len(strain) - row_count)
    return split_rows(strain[start : start + row_count], row_count * 4 // 5)


def draw_shared_rows(rng: np.random.Generator, shared_count: int) -> Arguments:
    """The reference holds `shared_count` of the 500 inspected rows."""
    rows = rng.normal(size=(2500 - shared_count, 16))
    return {"reference": rows[:2000], "inspected": rows[-500:]}


def draw_copies(rng: np.random.Generator, mean_count: float, zero_share: float = 0) -> Arguments:
    """Each record has a geometric number of copies. Some records may be all zeros."""
    samples = {}
    for role, count in (("reference", 600), ("inspected", 150)):
        records = rng.normal(size=(count, 8)) * (rng.random((count, 1)) >= zero_share)
        samples[role] = rng.permutation(records.repeat(rng.geometric(1 / mean_count, count), 0))
    return samples


def draw_rounded(rng: np.random.Generator, pattern: str) -> Arguments:
    """The inspected sample went through a text format."""
    rows = np.c_[rng.normal(size=2400), rng.integers(0, 3, 2400) / 3, np.full(2400, 1 / 7)]
    rows[2000:] = np.char.mod(pattern, rows[2000:]).astype(float)
    return split_rows(rows, 2000)


def draw_informative_group_sizes(rng: np.random.Generator) -> Arguments:
    """Group sizes have a long tail, and a group's values depend on its size."""
    arguments = {}
    for role, count, first_index in (("reference", 400, 0), ("inspected", 100, 1000)):
        sizes = rng.geometric(0.25, count)
        groups = np.arange(count).repeat(sizes)
        centres = rng.normal(size=(count, 2)) * 0.3 + np.log(sizes)[:, None]
        arguments |= {
            role: rng.normal(centres[groups], 0.05),
            f"{role}_groups": groups + first_index,
        }
    return arguments


def draw_many_categories(rng: np.random.Generator) -> Arguments:
    """A column of 300 categories with Zipf frequencies."""
    frequencies = 1 / np.arange(1, 301)
    codes = rng.choice([f"S{i:03}" for i in range(300)], 2500, p=frequencies / frequencies.sum())
    return split_rows(pd.DataFrame({"store": codes, "x": rng.normal(size=2500)}), 2000)


def draw_weight_variation(rng: np.random.Generator, shift: float) -> Arguments:
    """The variation tilts the weights of the reference."""
    reference = rng.normal(size=(4000, 2))
    weights = tuple(np.exp(sign * 0.15 * reference[:, 0]) for sign in (1, -1))
    inspected = rng.normal([0.15 * shift, 0], 1, (1000, 2))
    return {"reference": reference, "inspected": inspected, "variations": {"tilt": weights}}


def draw_narrow_peak(rng: np.random.Generator, shift: float, width: float) -> Arguments:
    """A peak of this width holds 30% of the rows, and one σ moves all rows by 0.1."""

    def draw_rows(count: int, offset: float) -> np.ndarray:
        is_peak = rng.random(count) < 0.3
        return np.where(is_peak, rng.normal(2, width, count), rng.exponential(2, count)) + offset

    variations = {"offset": (draw_rows(20_000, 0.1), draw_rows(20_000, -0.1))}
    samples = {"reference": draw_rows(20_000, 0), "inspected": draw_rows(5000, 0.1 * shift)}
    return samples | {"variations": variations}


def draw_thin_ridge(rng: np.random.Generator, shift: float) -> Arguments:
    """Two columns agree to 0.02, and one σ moves the second by 0.05."""

    def draw_rows(count: int) -> np.ndarray:
        return rng.normal(size=(count, 1)) + rng.normal(0, 0.02, (count, 2))

    reference, step = draw_rows(8000), np.array([0, 0.05])
    samples = {"reference": reference, "inspected": draw_rows(2000) + shift * step}
    return samples | {"variations": {"offset": (reference + step, reference - step)}}


def draw_offsets(
    rng: np.random.Generator,
    column_count: int,
    is_paired: bool,
    signal_count: int = 0,
    max_shift: float = 2,
) -> Arguments:
    """Six sources each move normal rows along a random direction, by a uniform shift within 2σ."""
    directions = rng.normal(size=(6, column_count))
    directions *= 0.15 / np.linalg.norm(directions, axis=1, keepdims=True)
    reference = rng.normal(size=(4000, column_count))
    variations = {
        f"offset {index}": tuple(
            (reference if is_paired else rng.normal(size=reference.shape)) + sign * direction
            for sign in (1, -1)
        )
        for index, direction in enumerate(directions)
    }
    inspected = (
        rng.normal(size=(1000, column_count)) + rng.uniform(-max_shift, max_shift, 6) @ directions
    )
    inspected[:signal_count] = rng.normal(0.8, 0.1, (signal_count, column_count))
    return {"reference": reference, "inspected": inspected, "variations": variations}


@cache
def read_dimuon_events(name: str) -> pd.DataFrame:
    """Read the events of one directory of the di-muon benchmark."""
    frames = []
    for path in sorted((DATA_DIRECTORY / "dimuon" / f"DiLepton_{name}").glob("*.h5")):
        with h5py.File(path) as file:
            frames.append(pd.DataFrame({key: file[key][:].astype(float) for key in file}))
    return pd.concat([frame for frame in frames if len(frame)]).query("mll > 52")


def distort_dimuon_events(events: pd.DataFrame, shifts: dict[str, float]) -> pd.DataFrame:
    """Apply systematic shifts, in standard deviations, and then the selection."""
    scale, first, second, eta, phi, endcap = (shifts.get(name, 0) for name in DIMUON_SOURCES)
    factors = [
        1 + 0.02 * scale + 0.01 * shift + 0.02 * endcap * (events[f"eta{muon}"].abs() > 1.2)
        for muon, shift in ((1, first), (2, second))
    ]
    events = events.assign(
        pt1=events.pt1 * factors[0],
        pt2=events.pt2 * factors[1],
        eta1=events.eta1 * (1 + 0.01 * eta),
        eta2=events.eta2 * (1 + 0.01 * eta),
        delta_phi=events.delta_phi + 0.005 * phi,
        mll=events.mll * np.sqrt(factors[0] * factors[1]),
    )
    return events[(events.mll >= 60) & (events.pt1 >= 20) & (events.pt2 >= 20)][DIMUON_COLUMNS]


def draw_dimuon(
    rng: np.random.Generator,
    shift: float | None,
    source_count: int = 1,
    is_paired: bool = True,
    signal_count: int = 0,
) -> Arguments:
    """Di-muon events. Every source is off by `shift`, or by a uniform draw within 2σ if None.

    The pool is small, so unpaired references are smaller: each has events of its own.
    """
    events = read_dimuon_events("SM").sample(frac=1, random_state=rng)
    sample_count = 1 if is_paired else 1 + 2 * source_count
    reference_count = min(60_000, int(len(events) / (sample_count + 0.25)))
    parts = (
        events[:reference_count]
        if is_paired
        else events[index * reference_count :][:reference_count]
        for index in range(1 + 2 * source_count)
    )
    names = DIMUON_SOURCES[:source_count]
    reference = distort_dimuon_events(next(parts), {})
    variations = {
        name: tuple(distort_dimuon_events(next(parts), {name: sign}) for sign in (1, -1))
        for name in names
    }
    shifts = {name: rng.uniform(-2, 2) if shift is None else shift for name in names}
    signal = read_dimuon_events("Zprime300").sample(signal_count, random_state=rng)
    observed = pd.concat([events[-(reference_count // 4) :], signal]).sample(
        frac=1, random_state=rng
    )
    inspected = distort_dimuon_events(observed, shifts)
    return {"reference": reference, "inspected": inspected, "variations": variations or None}
