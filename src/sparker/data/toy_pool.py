"""Convert the `pool` option into a sampler of toys.

Each toy gets an encoding fitted to its rows, as the observed samples do, so the two are
exchangeable.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from sparker.calibration.pooling import RowSampler, build_row_sampler
from sparker.core.errors import InputError
from sparker.data.assembly import read_schema_columns, validate_row_count
from sparker.data.io.readers import load_table
from sparker.data.sample_pair import MIN_ROWS, SamplePair
from sparker.data.tabular.encoding import encode_rows, fit_encodings
from sparker.data.tabular.query import apply_query
from sparker.data.tabular.rows import RawRows, align_samples


def prepare_row_sampler(pool: Any, samples: SamplePair) -> RowSampler | None:
    """Return a sampler of encoded toys, or None if `pool` is None.

    `pool` is a table of background rows, or a function ``(rng, row_count) -> rows``.
    """
    if pool is None:
        return None
    if samples.has_weights or samples.groups or samples.variations or samples.covariates:
        raise InputError(
            "pool cannot be combined with weights, groups, variations or condition_on. Drop pool=."
        )
    if callable(pool):
        return _build_function_sampler(pool, samples)
    return _build_table_sampler(pool, samples)


def _build_function_sampler(
    generate_rows: Callable[[np.random.Generator, int], Any], samples: SamplePair
) -> RowSampler:
    reference = samples.raw_rows[0]

    def sample_toy(rng: np.random.Generator, row_count: int) -> np.ndarray:
        rows = _read_pool_rows(generate_rows(rng, row_count), samples, min_row_count=0)
        if len(rows.values) != row_count:
            raise InputError(
                f"pool returned {len(rows.values):,} rows, but {row_count:,} were requested."
            )
        empty_reference = replace(reference, values=reference.values[:0])
        _, aligned_rows = align_samples([empty_reference, rows])
        return _encode_toy(aligned_rows, samples)

    return sample_toy


def _build_table_sampler(pool: Any, samples: SamplePair) -> RowSampler:
    pool_rows = _read_pool_rows(pool, samples, MIN_ROWS)
    required_row_count = len(samples.reference) + len(samples.inspected)
    if len(pool_rows.values) < required_row_count:
        raise InputError(
            f"pool has {len(pool_rows.values):,} rows, fewer than the {required_row_count:,} of "
            "both samples. Provide a larger pool, or add its rows to the reference and drop pool=."
        )
    reference, inspected, pool_rows = align_samples([*samples.raw_rows, pool_rows])
    sample_values = build_row_sampler(reference.values, inspected.values, pool_rows.values)

    def sample_toy(rng: np.random.Generator, row_count: int) -> np.ndarray:
        return _encode_toy(replace(pool_rows, values=sample_values(rng, row_count)), samples)

    return sample_toy


def _read_pool_rows(data: Any, samples: SamplePair, min_row_count: int) -> RawRows:
    table = apply_query(
        load_table(data, "pool", samples.schema.missing_values), samples.schema.query
    )
    validate_row_count(table, min_row_count)
    rows = read_schema_columns(table, samples.schema, samples.raw_rows[0].levels)
    # The observed samples are tested at their precision, so a coarser pool must not round them.
    dtype = np.promote_types(rows.values.dtype, samples.reference.dtype)
    return replace(rows, values=rows.values.astype(dtype, copy=False), float32_columns=())


def _encode_toy(rows: RawRows, samples: SamplePair) -> np.ndarray:
    return encode_rows(rows, fit_encodings([rows], samples.schema.periods_by_index))
