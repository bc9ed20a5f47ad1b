"""The base class of the applications: a random split of background items, plus signal items."""

from pathlib import Path

import numpy as np

from sparker.core.config import validate_integer
from sparker.core.errors import InputError
from sparker.core.seeds import Stream, create_generator
from sparker.data.items import ItemDataset, ItemReader, ItemsModule
from sparker.data.sample_pair import MIN_ROWS

MAX_TRAINING_ITEM_COUNT = 20_000
"""The maximum number of items per class on which an encoder is trained."""


def split_for_training(reader: ItemReader, training_fraction: float) -> list[np.ndarray]:
    """Return the indices of the leading items, which train the encoder, and of the test items."""
    training_count = min(MAX_TRAINING_ITEM_COUNT, int(training_fraction * len(reader)))
    return np.split(np.arange(len(reader)), [training_count])


class Application(ItemsModule):
    """Draws items without replacement, so that without a signal the samples are exchangeable.

    Args:
        root: The directory of the data set.
        reference: The number of reference items.
        background: The number of background items in the inspected sample.
        signal: The number of signal items in the inspected sample.
        anomaly: The class of the signal items.
    """

    repeatable = True
    is_random_draw = True

    def __init__(
        self, root: str, reference: int, background: int, signal: int, anomaly: str
    ) -> None:
        super().__init__()
        self.root = Path(str(root)).expanduser()
        self.reference = reference
        self.background = background
        self.signal = signal
        self.anomaly = anomaly

    def populations(self) -> tuple[ItemReader, ItemReader]:
        """Return a reader of all background items and a reader of all signal items."""
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        validate_integer("data.reference", self.reference, MIN_ROWS)
        validate_integer("data.signal", self.signal, 0)
        validate_integer("data.background", self.background, max(0, MIN_ROWS - self.signal))
        self.notes = []
        self.background_items, self.signal_items = self.populations()
        if stage == "fit":  # pretraining draws no samples
            return
        self._validate_item_count(
            self.background_items,
            self.reference + self.background,
            "background",
            "data.reference or data.background",
        )
        self._validate_item_count(self.signal_items, self.signal, self.anomaly, "data.signal")

    def get_signal_range(self) -> tuple[float, int]:
        max_count = min(len(self.signal_items), max(self.signal, self.background))
        return max(1, self.signal), max_count

    def draw_items(self, seed: int) -> tuple[ItemDataset, ItemDataset]:
        return self.draw_items_with_signal(seed, self.signal)

    def draw_items_with_signal(
        self, seed: int, signal_count: int
    ) -> tuple[ItemDataset, ItemDataset]:
        rng = create_generator(seed, Stream.DATA)
        drawn_count = self.reference + self.background
        drawn_indices = rng.choice(len(self.background_items), drawn_count, replace=False)
        reference_indices = np.sort(drawn_indices[: self.reference])
        background_indices = np.sort(drawn_indices[self.reference :])
        signal_indices = np.sort(rng.choice(len(self.signal_items), signal_count, replace=False))
        is_signal = np.repeat(np.array([0, 1], np.int8), [self.background, signal_count])
        reference = ItemDataset(str(self.root), [(self.background_items, reference_indices)])
        inspected = ItemDataset(
            f"{self.root} with {signal_count} of {self.anomaly}",
            [(self.background_items, background_indices), (self.signal_items, signal_indices)],
            row_order=rng.permutation(len(is_signal)),
            truth_columns={"signal": is_signal},
        )
        return reference, inspected

    def create_missing_data_error(self, missing_name: str, instruction: str) -> InputError:
        """Return the error for a missing file or directory, with the `instruction` to get it."""
        return InputError(
            f"{self.root} has no {missing_name}. {instruction}, or set data.root to its location."
        )

    def find_directory(self, *names: str) -> Path | None:
        """Return the first of the directories `names` that exists under `root`."""
        paths = (self.root / name for name in names)
        return next((path for path in paths if path.is_dir()), None)

    def _validate_item_count(
        self, reader: ItemReader, requested_count: int, class_name: str, config_keys: str
    ) -> None:
        if len(reader) < requested_count:
            raise InputError(
                f"{self.root} has {len(reader):,} {class_name} {self.kind} to test, and "
                f"{requested_count:,} are requested. Add data, or lower {config_keys}."
            )
