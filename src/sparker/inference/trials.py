"""p-values of many pairs of samples, for studies of power and sensitivity."""

from collections.abc import Iterable, Iterator

import numpy as np

from sparker.calibration.null_distributions import PermutationNull, ResampledNull
from sparker.calibration.pooling import PooledSample, sample_labels
from sparker.calibration.pvalues import compute_p_value
from sparker.core.config import Settings
from sparker.core.config.tasks import PowerTask
from sparker.core.errors import InputError
from sparker.core.seeds import Stream, create_generator, draw_seed
from sparker.core.torch_state import use_default_torch_state
from sparker.data.sample_pair import SamplePair
from sparker.inference.engine import Engine


def draw_trial_seeds(settings: Settings, task: PowerTask) -> list[int]:
    """Return the seed of each trial. Raise InputError if no trial could reach `task.alpha`."""
    if "toys" in task.accepted_keys and task.alpha * (1 + settings.toys) < 1:
        raise InputError(
            f"toys={settings.toys} cannot give p ≤ task.alpha={task.alpha:g}. Use more toys."
        )
    rng = create_generator(settings.seed, Stream.TRIALS)
    return [draw_seed(rng) for _ in range(task.trials)]


def iterate_p_values(
    engine: Engine, trials: Iterable[tuple[SamplePair, int]], fresh_toys: np.ndarray | None = None
) -> Iterator[float]:
    """Test each pair of samples with its seed, against `fresh_toys` or else newly drawn toys."""
    if fresh_toys is None:
        return (engine.test_samples(samples, seed).p_value for samples, seed in trials)
    pools = ((_build_pool(engine, samples, seed), seed) for samples, seed in trials)
    tables = (np.vstack([observed, fresh_toys]) for observed in engine.evaluate_pools(pools))
    return (compute_p_value(table).p_value for table in tables)


@use_default_torch_state()
def sample_fresh_toys(engine: Engine, samples: SamplePair) -> np.ndarray:
    """Return the statistic of new signal-free pairs with the sizes of `samples`."""
    assert engine.row_sampler is not None
    settings = engine.settings
    pool = _build_pool(engine, samples, settings.seed)
    null = ResampledNull(
        engine.evaluate_pools, engine.row_sampler, pool, settings.expected, settings.seed
    )
    return np.concatenate(list(null.sample_statistics(settings.toys, -np.inf)))


@use_default_torch_state()
def compute_split_p_values(
    engine: Engine, samples: SamplePair, seed: int, split_count: int
) -> list[float]:
    """Return p for `split_count` random splits in which the signal rows stay inspected.

    Each split is as likely as the observed one. All share one statistic and one set of toys.
    The rows must be exchangeable.
    """
    pool = _build_pool(engine, samples, seed)
    is_signal = pool.expand_inspected_mask(samples.untested_columns["signal"] > 0)
    splits_NT = sample_labels(pool, create_generator(seed, Stream.SPLITS), split_count, is_signal)
    statistic = engine.build_statistic(pool, seed)
    null = PermutationNull(statistic, pool, seed)
    table = null.evaluate_with_toys(splits_NT, engine.settings.toys)
    splits, toys = np.split(table, [split_count])
    return [compute_p_value(np.vstack([observed, toys])).p_value for observed in splits]


def _build_pool(engine: Engine, samples: SamplePair, seed: int) -> PooledSample:
    return PooledSample.from_samples(
        samples.reference,
        samples.inspected,
        engine.settings.expected,
        seed,
        layout=samples.schema.layout,
    )
