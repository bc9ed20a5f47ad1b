import numpy as np
import pandas as pd
import pytest

from sparker import InputError
from sparker.data.gate import admit
from sparker.data.toy_pool import prepare_row_sampler

LEVELS = [first + second for first in "abcdefghijklm" for second in "opqrstuvwxyz"]


def draw_table(rng, row_count):
    """Draw one categorical column with more levels than get an indicator."""
    frequencies = 1 / np.arange(1, len(LEVELS) + 1)
    levels = rng.choice(LEVELS, row_count, p=frequencies / frequencies.sum())
    return pd.DataFrame({"colour": levels})


@pytest.mark.parametrize("is_function", [False, True])
def test_prepare_row_sampler_toy_is_encoded_from_its_rows(rng, is_function):
    samples = admit(draw_table(rng, 200), draw_table(rng, 50))
    pool = draw_table if is_function else draw_table(rng, 2000)
    toy = prepare_row_sampler(pool, samples)(rng, 250)
    indicators = toy[:, :-1]  # the last feature is the rank of a rare level
    assert indicators.sum(1).tolist() == [1] * 250, "each row has exactly one category"
    assert indicators.any(0).all(), "each category occurs in the toy"


def test_prepare_row_sampler_wrong_row_count_raises_input_error(rng):
    samples = admit(rng.normal(size=20), rng.normal(size=10))
    sample_toy = prepare_row_sampler(lambda rng, row_count: rng.normal(size=7), samples)
    with pytest.raises(InputError, match="returned 7 rows, but 30 were requested"):
        sample_toy(rng, 30)


def test_prepare_row_sampler_float32_pool_does_not_round_the_samples(rng):
    samples = admit(rng.normal(size=20), rng.normal(size=10))
    sample_toy = prepare_row_sampler(rng.normal(size=30).astype(np.float32), samples)
    assert np.isin(samples.reference, sample_toy(rng, 60)).all()
