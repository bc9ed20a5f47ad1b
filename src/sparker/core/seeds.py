"""Independent random streams from one seed. The global random state is never used."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    """The purpose of a stream. Seeded results depend on these values, so they must not change."""

    DATA = 1
    SHUFFLE = 2
    MODEL = 3
    TOYS = 4
    TRIALS = 5
    SPLITS = 6
    THINNING = 7
    GROUPS = 8
    DUPLICATES = 9
    TEMPLATES = 10
    REFINEMENT = 11
    STRATA = 20
    ROW_SELECTION = 31
    SCORE_TOYS = 32


def create_generator(seed: int, stream: Stream) -> np.random.Generator:
    """Return the generator of `stream`, which is also independent of ``default_rng(seed)``."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0x5BA2, int(stream))))


def draw_seed(rng: np.random.Generator) -> int:
    """Draw the seed of one toy or trial."""
    return int(rng.integers(2**63))
