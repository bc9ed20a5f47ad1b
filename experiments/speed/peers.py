"""Each peer library's permutation test, by its fastest documented call. Runs in `.peers`."""

import numpy as np
import torch
from timing import TOY_COUNT, generate_samples, measure_median_seconds


def run_pted(reference: np.ndarray, inspected: np.ndarray) -> None:
    """Run the energy test on tensors."""
    from pted import pted

    pted(torch.from_numpy(reference), torch.from_numpy(inspected), permutations=TOY_COUNT)


def run_hyppo(reference: np.ndarray, inspected: np.ndarray) -> None:
    """Run the energy test with permutations; `auto=False` disables the approximation."""
    from hyppo.ksample import Energy

    Energy().test(reference, inspected, reps=TOY_COUNT, workers=-1, auto=False)


def run_frouros(reference: np.ndarray, inspected: np.ndarray) -> None:
    """Run the MMD test."""
    from frouros.callbacks import PermutationTestDistanceBased
    from frouros.detectors.data_drift import MMD

    permutation_test = PermutationTestDistanceBased(num_permutations=TOY_COUNT, num_jobs=-1)
    detector = MMD(callbacks=[permutation_test])
    detector.fit(X=reference)
    detector.compare(X=inspected)


def run_torchdrift(reference: np.ndarray, inspected: np.ndarray) -> None:
    """Run the MMD test."""
    from torchdrift.detectors.mmd import kernel_mmd

    kernel_mmd(torch.from_numpy(reference), torch.from_numpy(inspected), n_perm=TOY_COUNT)


def run_alibi_detect(reference: np.ndarray, inspected: np.ndarray) -> None:
    """Run the MMD test."""
    from alibi_detect.cd import MMDDrift

    MMDDrift(reference, backend="pytorch", n_permutations=TOY_COUNT).predict(inspected)


PEERS = {
    "pted": run_pted,
    "hyppo": run_hyppo,
    "frouros": run_frouros,
    "torchdrift": run_torchdrift,
    "alibi_detect": run_alibi_detect,
}


def time_peer(
    name: str, row_count: int, column_count: int, min_run_count: int = 1
) -> dict[str, float]:
    """Time the test of `PEERS[name]` on signal-free samples."""
    samples = generate_samples(row_count, column_count)
    return {"seconds": measure_median_seconds(lambda: PEERS[name](*samples), min_run_count)}
