"""Time the readers against their libraries: ``python experiments/speed/reading.py FORMAT...``.

`ratio` compares with the same row-major matrix from pandas's fastest reader, and `frame_ratio` with
its data frame alone. Each time is the least of three, in CPU seconds.
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from sparker.data.io.readers import load_table

ROW_COUNT, COLUMN_COUNT, REPETITION_COUNT = 1_000_000, 5, 3
RESULT_PATH = Path(__file__).parents[1] / "results" / "speed_reading.json"
FORMATS = {  # by extension: the name of pandas's writer, its options, and the fastest reader
    "csv": ("to_csv", {"index": False}, partial(pd.read_csv, engine="pyarrow")),
    "csv.gz": (
        "to_csv",
        {"index": False, "compression": {"method": "gzip", "compresslevel": 1}},
        partial(pd.read_csv, engine="pyarrow"),
    ),
    "jsonl": (
        "to_json",
        {"orient": "records", "lines": True},
        partial(pd.read_json, lines=True, engine="pyarrow"),
    ),
    "feather": ("to_feather", {}, pd.read_feather),
    "parquet": ("to_parquet", {}, pd.read_parquet),
}


def read_matrix(path: Path) -> np.ndarray:
    """Read and validate all columns, as a test does."""
    table = load_table(path, "reference")
    return table.read_matrix(list(range(len(table.names))))


def read_library_matrix(read_frame: Callable[[Path], pd.DataFrame], path: Path) -> np.ndarray:
    """Read the same row-major matrix with pandas and Arrow."""
    return np.ascontiguousarray(read_frame(path).to_numpy())


def time_function(function: Callable[[], object]) -> float:
    """Return the least CPU time of a call."""
    seconds = []
    for _ in range(REPETITION_COUNT):
        start = time.process_time()
        function()
        seconds.append(time.process_time() - start)
    return min(seconds)


def measure_format(extension: str) -> dict[str, float]:
    """Write a table of floats in one format, and time its readers."""
    values = np.random.default_rng(0).normal(size=(ROW_COUNT, COLUMN_COUNT))
    frame = pd.DataFrame(values, columns=[f"x{index}" for index in range(COLUMN_COUNT)])
    writer_name, options, read_frame = FORMATS[extension]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"table.{extension}")
        getattr(frame, writer_name)(path, **options)
        matrix_seconds = time_function(partial(read_library_matrix, read_frame, path))
        seconds = time_function(partial(read_matrix, path))
        frame_seconds = time_function(partial(read_frame, path))
    return {
        "seconds": round(seconds, 3),
        "ratio": round(seconds / matrix_seconds, 2),
        "frame_ratio": round(seconds / frame_seconds, 2),
    }


def main(extensions: list[str]) -> None:
    """Print and save the times of each format."""
    if not extensions or not set(extensions) <= set(FORMATS):
        sys.exit(f"Usage: reading.py FORMAT..., with formats {', '.join(FORMATS)}.")
    rows = json.loads(RESULT_PATH.read_text()) if RESULT_PATH.exists() else {}
    for extension in extensions:
        rows[extension] = measure_format(extension)
        print(extension, rows[extension], flush=True)
    RESULT_PATH.write_text(json.dumps(rows, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1:])
