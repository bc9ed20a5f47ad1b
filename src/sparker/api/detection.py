"""The public functions. `detect` imports torch only after its input has been validated."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from sparker.api.result import Result
from sparker.core.config import MixtureConfig, Settings, StatisticConfig, TrainerSettings
from sparker.core.memory_limits import convert_allocation_errors
from sparker.data.gate import admit
from sparker.data.metadata import SampleMetadata
from sparker.data.sample_pair import SamplePair
from sparker.data.toy_pool import prepare_row_sampler
from sparker.models.registry import parse_statistic_config

if TYPE_CHECKING:
    from sparker.calibration.pooling import RowSampler


@convert_allocation_errors()
def detect(
    reference: Any,
    inspected: Any,
    *,
    seed: int = Settings.seed,
    toys: int = Settings.toys,
    expected: float | None = Settings.expected,
    expected_uncertainty: float | None = Settings.expected_uncertainty,
    columns: Sequence[Any] | str | None = None,
    exclude_columns: Sequence[Any] | str | None = None,
    categorical_columns: Sequence[Any] | str | None = None,
    missing_values: Sequence[Any] | str | None = None,
    query: str | None = None,
    periodic_columns: Mapping[Any, float] | None = None,
    condition_on: Sequence[Any] | str | None = None,
    row_dependence: str = Settings.row_dependence,
    reference_weights: Any = None,
    inspected_weights: Any = None,
    reference_groups: Any = None,
    inspected_groups: Any = None,
    variations: Mapping[str, Any] | None = None,
    pool: Any = None,
    encoder: Any = None,
    model: str | Mapping[str, Any] | StatisticConfig = MixtureConfig.name,
    device: Any = TrainerSettings.device,
    precision: int = TrainerSettings.precision,
) -> Result:
    """Test whether the inspected sample has a different distribution from the reference.

    Args:
        reference: Signal-free rows: an array, a tensor, a data frame, a path or a list of paths.
        inspected: The rows to test. Columns are matched by name if both samples have names.
        seed: The seed of the toys and of every other random draw.
        toys: The maximum number of signal-free toys; the smallest counted p is 1 / (1 + toys).
        expected: The expected number of inspected rows without a signal. If it is None, the test
            is conditional on the observed number.
        expected_uncertainty: One standard deviation of `expected`, in rows.
        columns: The columns to test, by name, or by index if they have no names.
        exclude_columns: Columns to exclude from the test.
        categorical_columns: Columns to test as categories, whatever their values.
        missing_values: Additional markers of a missing value, such as ``["-", -999]``.
        query: A selection of the rows of both samples, such as ``"pt > 20 and abs(eta) < 2.4"``.
        periodic_columns: The period of each angle or phase, as in ``{"phi": 6.283185}``.
        condition_on: Columns whose distribution may differ between the samples. The test asks
            whether the other columns differ at equal values of these.
        row_dependence: ``"serial"`` if neighbouring rows are correlated, as in a time series;
            ``"none"`` if they are independent; ``"auto"`` infers it from the rows.
        reference_weights: One weight for each reference row, or the name of a column.
            Weights are relative, and may be negative.
        inspected_weights: The same for the inspected rows.
        reference_groups: One group identifier for each reference row, or the name of a column.
            Rows of one group need not be independent.
        inspected_groups: The same for the inspected rows. No group may be in both samples.
        variations: For each source of systematic uncertainty, the reference shifted up and down
            by one standard deviation, as in ``{"scale": (up, down)}``. Each side is a sample, one
            weight for each reference row, or the name of a weight column.
        pool: Signal-free rows, or a function ``(rng, size) -> rows``, to draw fresh toys from.
            Without it, a toy is a permutation of the sample labels.
        encoder: For images or text, a name such as ``"clip"``, settings such as
            ``{"preset": "mbert", "pooling": "first"}``, a torch module, or a list of these, which
            gives one p-value. The samples are then directories, text files, lists, datasets or
            data loaders.
        model: ``"default"``, ``"paper"``, a baseline such as ``"mmd"``, or a config, as in
            ``{"name": "paper", "kernels": 20}``.
        device: ``"cpu"``, ``"cuda"`` or ``"cuda:1"``.
        precision: 32 or 64 bits.

    Raises:
        InputError: The data or an argument is invalid.
    """
    trainer = TrainerSettings(str(device), precision)
    settings = Settings(
        seed=seed,
        toys=toys,
        expected=expected,
        model=parse_statistic_config(model),
        trainer=trainer,
        expected_uncertainty=expected_uncertainty,
        row_dependence=row_dependence,
    )
    metadata = SampleMetadata(
        reference_weights,
        reference_groups,
        inspected_groups,
        variations,
        exclude_columns,
        categorical_columns,
        missing_values,
        query,
        inspected_weights,
        condition_on,
        periodic_columns,
    )
    if encoder is not None:
        return _detect_with_encoder(
            (reference, inspected), columns, pool, metadata, encoder, settings
        )
    samples = admit(reference, inspected, columns, metadata)
    return _run_test(samples, prepare_row_sampler(pool, samples), settings)


def _run_test(samples: SamplePair, row_sampler: "RowSampler | None", settings: Settings) -> Result:
    from sparker.inference.engine import Engine

    return Result.from_record(Engine(settings, row_sampler).run_test(samples))


def _detect_with_encoder(
    data: tuple[Any, Any],
    columns: Any,
    pool: Any,
    metadata: SampleMetadata,
    encoder: Any,
    settings: Settings,
) -> Result:
    from sparker.encoders.item_encoder import ItemEncoder, encode_sample_pair

    samples, row_sampler, configured = encode_sample_pair(
        data, columns, pool, metadata, encoder, settings.trainer
    )
    result = _run_test(samples, row_sampler, settings)
    result.settings["encoder"] = configured.config
    if samples.item_settings and "module" in configured.config:  # it cannot be built again
        vars(result)["_item_encoder"] = ItemEncoder(
            configured, samples.item_settings, settings.trainer.device
        )
    return result


def embed(
    items: Any,
    *,
    encoder: Any,
    pixel_range: tuple[float, float] | None = None,
    device: Any = TrainerSettings.device,
) -> np.ndarray:
    """Return one embedding per image or line of text, through the cache.

    Args:
        items: A directory, a text file, a list, a dataset or a data loader.
        encoder: As for `detect`.
        pixel_range: The values of black and white, required for images of more than 8 bits.
        device: ``"cpu"``, ``"cuda"`` or ``"cuda:1"``.
    """
    from sparker.encoders.item_encoder import ItemEncoder

    item_encoder = ItemEncoder.from_specification(encoder, items, str(device))
    dataset = item_encoder.open_items(items, "items")
    item_encoder.set_pixel_range(dataset, pixel_range)
    return np.asarray(item_encoder.embed_items(dataset).columns).T


def load(directory: str | os.PathLike[str]) -> Result:
    """Load a result that `Result.save` or the command wrote."""
    from sparker.reporting.serialization import read_result

    return Result.from_record(read_result(Path(directory).expanduser()))
