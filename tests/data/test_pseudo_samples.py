import numpy as np
import pytest

from sparker.calibration.cell_resampling import cancel_negative_weights
from sparker.core.config import Settings
from sparker.data.metadata import SampleMetadata
from sparker.data.pseudo_samples import PseudoSamples
from sparker.data.signal import SignalMetadata, admit_with_signal
from sparker.inference.engine import Engine


def build_source(reference, inspected, signal, signal_weights=None, **metadata):
    options = SampleMetadata(**metadata), SignalMetadata(signal_weights)
    return PseudoSamples(admit_with_signal(reference, inspected, signal, None, *options), None)


@pytest.mark.parametrize("seed", range(5))
def test_cancel_negative_weights_preserves_the_distribution(seed):
    rng = np.random.default_rng(seed)
    rows = np.sort(rng.random(2000))[:, None]
    weights = np.where(rng.random(2000) < 0.4 * rows[:, 0], -1.0, 1.0)
    resampled = cancel_negative_weights(rows, weights)
    assert resampled.min() == 0 and resampled.sum() == weights.sum()
    assert np.abs((resampled - weights).cumsum()).max() < 0.02 * weights.sum()


def test_pseudo_samples_weighted_rows_follow_the_weights(rng):
    reference, signal = rng.normal(size=(1000, 1)), rng.normal(size=(200, 1))
    weights = 1 + 3.0 * (reference[:, 0] > 0)
    source = build_source(
        reference, reference[:500] + 9, signal, 1.0 * (signal[:, 0] > 0), reference_weights=weights
    )
    draws = np.array([source.draw_with_signal(seed, 10).inspected[:, 0] for seed in range(300)])
    fractions = (draws[:, :500] > 0).mean(1)
    fraction = np.average(reference[:, 0] > 0, weights=weights)
    assert fractions.mean() == pytest.approx(fraction, abs=0.005)
    assert all(len(set(draw)) == 510 for draw in draws)
    assert (draws[:, 500:] > 0).all()
    assert source.get_signal_range()[1] == (signal > 0).sum()


def test_pseudo_samples_uneven_weights_and_no_signal_are_not_rejected(rng):
    reference, inspected, signal = (rng.normal(size=(count, 3)) for count in (1000, 300, 10))
    source = build_source(reference, inspected, signal, reference_weights=rng.lognormal(0, 1, 1000))
    engine = Engine(Settings(toys=19))
    p_values = [engine.test_samples(source.draw_with_signal(k, 0), k).p_value for k in range(7)]
    assert np.median(p_values) >= 0.4


def test_pseudo_samples_groups_are_not_split_and_signal_gets_their_size(rng):
    groups = rng.permutation(300) // 3
    source = build_source(
        rng.normal(size=(100, 2))[groups],
        rng.normal(size=(60, 2)),
        rng.normal(size=(30, 2)),
        reference_groups=groups,
        inspected_groups=-1 - np.arange(60) // 3,
    )
    samples = source.draw_with_signal(0, 9)
    assert samples.groups[1].tolist() == (np.arange(69) // 3).tolist()
    assert np.ptp(samples.inspected[:60].reshape(20, 3, 2), axis=1).max() == 0
    assert samples.untested_columns["signal"].sum() == 9
