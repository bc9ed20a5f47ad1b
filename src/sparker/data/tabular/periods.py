"""Validates the option `periodic_columns`."""

from collections.abc import Mapping, Sequence
from typing import Any

from sparker.core.config.checks import validate_positive
from sparker.core.errors import InputError
from sparker.data.tabular.matching import ColumnPair
from sparker.data.tabular.rows import is_categorical
from sparker.data.tabular.schema import (
    ColumnSchema,
    find_tested_column,
)
from sparker.data.tabular.table import Table


def read_periods(
    tables: Sequence[Table], column_pairs: list[ColumnPair], schema: ColumnSchema, option: Any
) -> dict[str, float]:
    """Return the period of each periodic column, by its name in `schema`."""
    if option is None:
        return {}
    if not isinstance(option, Mapping):
        raise InputError(
            "periodic_columns must map each name to its period, as in {phi: 6.283185}, "
            f"got {option!r}."
        )
    periods = {}
    for key, period in option.items():
        name = str(key).strip()
        validate_positive(f"periodic_columns.{name}", period)
        index = find_tested_column(schema, tables[0].source, name, "periodic_columns")
        if is_categorical(tables, column_pairs[index]):
            raise InputError(
                f"periodic_columns names {name!r}, which holds categories in {tables[0].source}. "
                "Convert it to numbers, or remove it from periodic_columns."
            )
        periods[schema.names[index]] = float(period)
    return periods
