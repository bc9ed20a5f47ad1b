"""The base class of every datamodule, and the datamodule of the user's own tables."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, ClassVar

import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset

from sparker.calibration.pooling import PooledSample, RowSampler
from sparker.calibration.weights import sample_thinning_mask
from sparker.core.config import Settings
from sparker.core.errors import InputError
from sparker.core.seeds import Stream, create_generator
from sparker.data.gate import admit
from sparker.data.metadata import SampleMetadata
from sparker.data.sample_pair import SamplePair
from sparker.data.toy_pool import prepare_row_sampler

ROW_BATCH_SIZE = 4096


class SamplesModule(pl.LightningDataModule):
    """Provides a reference and an inspected sample.

    The constructor only stores its arguments; `setup` validates them and reads the data.
    """

    repeatable = False
    """Whether each seed draws new samples, which a power estimate requires."""
    requires_encoder: ClassVar[bool] = False
    """Whether the samples consist of items, such as images, that must be embedded first."""
    seed = 0
    """The seed of the samples that the dataloaders provide."""
    expected: float | None = None
    """The expected number of inspected rows in a `Trainer`'s fit; None is the actual number."""

    def __init__(self) -> None:
        super().__init__()
        self.curves: dict[str, list[float]] = {}
        """Metrics that `setup` recorded at each step, by name, for the logger."""

    def samples(self, seed: int) -> SamplePair:
        """Return the two samples for `seed`."""
        raise NotImplementedError

    def draw_with_signal(self, seed: int, signal_count: int) -> SamplePair:
        """Return samples with `signal_count` signal rows, flagged in the column `signal`."""
        raise NotImplementedError

    def get_signal_range(self) -> tuple[float, int]:
        """Return the initial and the maximum `signal_count` of a sensitivity search."""
        raise InputError(
            "These samples have no known signal. Add signal=FILE, with examples of one."
        )

    def get_row_sampler(self) -> RowSampler | None:
        """Return the sampler of background rows for toys, or None for permutation toys."""
        return None

    def build_training_pool(self) -> tuple[SamplePair, PooledSample]:
        """Return the samples and their shuffled pool. A weighted reference is sampled by weight."""
        samples = self.samples(self.seed)
        reference = samples.reference
        if samples.weights is not None:
            if samples.weights.min() < 0:
                raise InputError(
                    "A Trainer's fit cannot use negative reference_weights. Use detect."
                )
            rng = create_generator(self.seed, Stream.THINNING)
            reference = reference[sample_thinning_mask(samples.weights, rng, None)]
        pool = PooledSample.from_samples(
            reference, samples.inspected, self.expected, self.seed, layout=samples.schema.layout
        )
        return samples, pool

    def train_dataloader(self) -> "RepeatedBatch":
        """Return the pooled rows and labels as one batch, once for each of the module's steps."""
        _, pool = self.build_training_pool()
        module = self.trainer and self.trainer.lightning_module
        batch = torch.from_numpy(pool.rows), torch.from_numpy(pool.labels)
        return RepeatedBatch(batch, getattr(module, "step_count", 1))

    def predict_dataloader(self) -> DataLoader:
        """Return the inspected rows in input order."""
        rows = torch.tensor(self.samples(self.seed).inspected)
        return DataLoader(TensorDataset(rows), batch_size=ROW_BATCH_SIZE)


@dataclass
class RepeatedBatch:
    """A loader of `count` equal batches. Lightning may resume it, because it has no position."""

    batch: Any
    count: int

    def __iter__(self) -> Iterator[Any]:
        return repeat(self.batch, self.count)

    def __len__(self) -> int:
        return self.count

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Accept the empty state."""


class Files(SamplesModule):
    """The user's two tables.

    Args:
        reference: The path of the reference table.
        inspected: The path of the inspected table.
        columns: The columns to test; None selects them automatically.
        pool: The path of a table of background rows, from which toys are drawn.
        metadata: The fields of `SampleMetadata`.
    """

    def __init__(
        self, reference: Any, inspected: Any, columns: Any = None, pool: Any = None, **metadata: Any
    ) -> None:
        super().__init__()
        self.reference = reference
        self.inspected = inspected
        self.columns = columns
        self.pool = pool
        self.metadata = SampleMetadata(**metadata)

    def setup(self, stage: str) -> None:
        for role, path in {"reference": self.reference, "inspected": self.inspected}.items():
            if path is None:
                raise InputError(f"A test needs two samples. Add {role}=FILE.")
        self._samples = admit(self.reference, self.inspected, self.columns, self.metadata)

    def samples(self, seed: int) -> SamplePair:
        return self._samples

    def get_row_sampler(self) -> RowSampler | None:
        return prepare_row_sampler(self.pool, self._samples)


class ArrayDataModule(Files):
    """Two samples for a `Trainer`: arrays, tensors, data frames or paths.

    The other arguments are those of `sparker.detect` that affect a fit.
    """

    def __init__(
        self,
        reference: Any,
        inspected: Any,
        *,
        seed: int = Settings.seed,
        expected: float | None = None,
        columns: Any = None,
        exclude_columns: Any = None,
        categorical_columns: Any = None,
        missing_values: Any = None,
        query: str | None = None,
        periodic_columns: Any = None,
        reference_weights: Any = None,
    ) -> None:
        super().__init__(
            reference,
            inspected,
            columns,
            reference_weights=reference_weights,
            exclude_columns=exclude_columns,
            categorical_columns=categorical_columns,
            missing_values=missing_values,
            query=query,
            periodic_columns=periodic_columns,
        )
        settings = Settings(seed=seed, expected=expected)
        self.seed, self.expected = settings.seed, settings.expected
