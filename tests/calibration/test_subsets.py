import math

import numpy as np
import pytest
from scipy.stats import chisquare, hypergeom

from sparker.calibration.subsets import sample_subsets
from sparker.calibration.weights import sample_thinning_mask


@pytest.mark.parametrize(("row_count", "size"), [(6, 3), (7, 1), (7, 5)])
def test_sample_subsets_few_rows_are_uniform_over_all_subsets(rng, row_count, size):
    mask = sample_subsets(row_count, np.full(40_000, size), rng)
    subset_codes = 2 ** np.arange(row_count) @ mask
    counts = np.unique(subset_codes, return_counts=True)[1]
    assert len(counts) == math.comb(row_count, size)
    assert chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("size", [12, 130, 500])
def test_sample_subsets_many_rows_have_hypergeometric_counts(rng, size):
    mask = sample_subsets(600, np.full(20_000, size), rng)
    assert (mask.sum(0) == size).all()
    assert chisquare(mask.sum(1)).pvalue > 1e-3
    assert mask[:200].sum(0).var() == pytest.approx(hypergeom(600, size, 200).var(), rel=0.04)


def test_sample_thinning_mask_yields_the_weighted_distribution(rng):
    values = rng.random(40_000)
    mask = sample_thinning_mask(weights=values, rng=rng)
    assert values[mask].mean() == pytest.approx(2 / 3, abs=0.005)
