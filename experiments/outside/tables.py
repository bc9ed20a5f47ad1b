"""The public tables as matrices of numbers and category codes."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

TABLE_DIRECTORY = Path(os.environ.get("SPARKER_DATA", "data")) / "tables"
READ_OPTIONS: dict[str, dict[str, Any]] = {
    "adult": {"header": None, "skipinitialspace": True, "na_values": "?"},
    "ames": {},
    "bank": {"sep": ";"},
    "bike": {},
    "california": {},
    "credit": {},
    "diamonds": {},
    "horse_colic": {"header": None, "na_values": "?"},
    "taxis": {},
    "telco": {"na_values": " "},
}
IDENTIFIERS = {
    "ames": ["Order", "PID"],
    "bike": ["instant", "dteday"],
    "horse_colic": [2],
    "taxis": ["pickup", "dropoff"],
    "telco": ["customerID"],
}


@dataclass(frozen=True)
class CodedTable:
    """A missing value is NaN. A categorical column holds indices into its entry of `levels`."""

    names: list[str]
    values: np.ndarray
    levels: dict[int, pd.Index]

    def decode_rows(self, rows: np.ndarray) -> pd.DataFrame:
        """Return coded rows as a user would hold them."""
        columns: dict[str, Any] = dict(zip(self.names, rows.T, strict=True))
        for column, levels in self.levels.items():
            codes = np.nan_to_num(rows[:, column], nan=-1).astype(int)
            columns[self.names[column]] = pd.Categorical.from_codes(codes, levels)
        return pd.DataFrame(columns)


@cache
def load_table(name: str) -> CodedTable:
    """Read a table without its identifiers, its timestamps and its repeated rows."""
    frame = pd.read_csv(TABLE_DIRECTORY / f"{name}.csv", **READ_OPTIONS[name])
    frame = frame.drop(columns=IDENTIFIERS.get(name, [])).drop_duplicates()
    columns, levels = [], {}
    for index, (_, series) in enumerate(frame.items()):
        if pd.api.types.is_numeric_dtype(series):
            columns.append(series.to_numpy(float))
        else:
            codes, levels[index] = pd.factorize(series)
            columns.append(np.where(codes < 0, np.nan, codes))
    names = [f"x{name}" if isinstance(name, int) else name for name in frame]
    return CodedTable(names, np.column_stack(columns), levels)
