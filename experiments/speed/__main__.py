"""Run the speed benchmarks: `make benchmark`, or `make benchmark PARTS="peers gpu"`.

The parts are the keys of PARTS. Each prints its rows and saves them in results/speed_PART.json.
"""

import json
import math
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from input_files import Arguments, write_arrays, write_feature_inputs
from timing import measure_process, run_in_subprocess

ROOT = Path(__file__).parents[2]
RESULTS_DIRECTORY = ROOT / "experiments" / "results"
PEER_INTERPRETER = ROOT / ".peers" / "bin" / "python"
PEER_TIMEOUT_SECONDS = 30
SLOWER_PEERS = "hyppo", "frouros", "torchdrift", "alibi_detect"
ANNEAL_TOY_COUNT = 400
Row = dict[str, Any]
Shape = tuple[int, int]
"""The numbers of pooled rows and of columns."""


def build_command(directory: str, arguments: Arguments) -> list[str]:
    """Return the `sparker` command line for `arguments`, with its output under `directory`."""
    overrides = [f"{key}={json.dumps(value)}".replace('"', "") for key, value in arguments.items()]
    output_overrides = f"output={directory}/out", "overwrite=true"
    return [sys.executable, "-m", "sparker", *overrides, *output_overrides]


def time_command(directory: str, arguments: Arguments) -> Row:
    """Measure the time and peak memory of the `sparker` command."""
    measurement = measure_process(*build_command(directory, arguments))
    return {"seconds": measurement.seconds, "peak_gb": measurement.peak_gb}


def time_detect(shape: Shape, has_cluster: bool, *arguments: Any) -> Row:
    """Run `api_calls.time_detect` in a subprocess."""
    return run_in_subprocess("api_calls", "time_detect", *shape, has_cluster, *arguments)


def time_peer(name: str, shape: Shape, min_run_count: int = 1) -> Row:
    """Time a peer library in `.peers`, or else here, with PEER_TIMEOUT_SECONDS for each run."""
    timeout_seconds = PEER_TIMEOUT_SECONDS * min_run_count
    try:
        return run_in_subprocess(
            "peers",
            "time_peer",
            name,
            *shape,
            min_run_count,
            interpreter=PEER_INTERPRETER if PEER_INTERPRETER.exists() else sys.executable,
            timeout_seconds=timeout_seconds,
        )
    except TimeoutError:
        return {"timeout_seconds": timeout_seconds}


def compare_peers() -> Iterator[Row]:
    """Time pted and SparKer alternately, to cancel drift in CPU speed, and then the other peers."""
    for shape, round_count, min_run_count in (((2500, 16), 7, 7), ((12_000, 512), 2, 2)):
        for round_index in range(round_count):
            yield {
                "size": shape,
                "round": round_index,
                "pted": time_peer("pted", shape, min_run_count),
                "sparker": time_detect(shape, False, min_run_count),
                "sparker, with a signal": time_detect(shape, True, min_run_count),
            }
        yield {"size": shape} | {name: time_peer(name, shape) for name in SLOWER_PEERS}


def measure_targets() -> Iterator[Row]:
    """Yield the ratios of times to the p-value and to the whole result, in about four minutes."""
    keys = "p_seconds", "result_seconds"

    def time_rows(*shape: int) -> Row:
        return run_in_subprocess("targets", "time_normal_rows", *shape)

    for shape in ((200, 5), (2500, 16), (12_000, 512)):
        peer_seconds, row = time_peer("pted", shape, 2).get("seconds", math.nan), time_rows(*shape)
        speedups = [peer_seconds / row[key] for key in keys]
        yield {"size": shape, "speed-up over pted": speedups, "pted_seconds": peer_seconds} | row
    table = run_in_subprocess("targets", "time_table", 100_000)
    numeric = time_rows(100_000, table["columns"])
    yield {
        "size": "table",
        "speed-up over trees": [table["tree_seconds"] / table[key] for key in keys],
        "time relative to numbers": [table[key] / numeric[key] for key in keys],
    } | table
    tenth, row = time_rows(100_000, 5), time_rows(1_000_000, 5)
    ratios = [row[key] / tenth[key] for key in keys]
    yield {"size": (1_000_000, 5), "time relative to a tenth": ratios} | row
    for distance in (0, 1, 2):
        yield {"distance": distance} | run_in_subprocess("targets", "time_five_sigma", distance)


def check_bound() -> Iterator[Row]:
    """Compare the e-value bound with the p-value that is counted from up to a million toys."""
    from accuracy import BOUND_CASES, compare_bound

    return map(compare_bound, range(len(BOUND_CASES)))


def check_buckets() -> Iterator[Row]:
    """Compare the power of toys that permute buckets with that of toys that permute rows."""
    from accuracy import GENERATORS, compare_bucket_power

    return map(compare_bucket_power, GENERATORS)


def time_sizes() -> Iterator[Row]:
    """Time `detect` on arrays and the command on NPY files, with a cluster of 20 rows."""
    row_series = [(row_count, 5) for row_count in (200, 2200, 22_000, 110_000, 1_100_000)]
    column_series = [(12_000, column_count) for column_count in (1, 16, 64, 512, 2048)]
    for shape in (*row_series, *column_series, (200_000, 512)):
        min_run_count = 3 if shape in row_series else 1
        row = {"size": shape, "api": time_detect(shape, True, min_run_count)}
        with tempfile.TemporaryDirectory() as directory:
            row["command"] = time_command(directory, write_arrays(directory, *shape))
        if shape in row_series[:3]:
            row["pted"] = time_peer("pted", shape)
        yield row


def time_features() -> Iterator[Row]:
    """Time each feature on files, through the API and through the command."""
    for shape in ((200, 1), (110_000, 5)):
        with tempfile.TemporaryDirectory() as directory:
            for name, arguments in write_feature_inputs(directory, *shape).items():
                yield {
                    "size": shape,
                    "feature": name,
                    "api": run_in_subprocess("api_calls", "time_detect_on_files", arguments),
                    "command": time_command(directory, arguments),
                }
        api_only = run_in_subprocess("api_calls", "time_result_and_monitor", *shape)
        yield {"size": shape, "api only": api_only}


def time_anneal() -> Iterator[Row]:
    """Time `model=paper` against its autograd implementation."""
    for shape, step_count in (((12_000, 512), 20), ((22_000, 1), 1000), ((60_000, 4), 20)):
        arguments = *shape, ANNEAL_TOY_COUNT, step_count
        measurement = run_in_subprocess("anneal", "time_against_autograd", *arguments)
        yield {"size": shape, "steps": step_count} | measurement


def profile_matmuls() -> Iterator[Row]:
    """Compare the rate of a test's matrix products with the CPU's peak rate."""
    for shape in ((2500, 16), (12_000, 512)):
        yield {"size": shape} | run_in_subprocess("api_calls", "measure_matmul_efficiency", *shape)


def time_startup() -> Iterator[Row]:
    """Time imports and short commands as complete processes: the median of three rounds."""
    with tempfile.TemporaryDirectory() as directory:
        commands = {
            statement: [sys.executable, "-c", statement]
            for statement in ("import torch", "import sparker", "import pytorch_lightning")
        }
        commands["sparker --help"] = [sys.executable, "-m", "sparker", "--help"]
        arguments = write_feature_inputs(directory, 500, 3)["CSV"]
        commands["a small test"] = build_command(directory, arguments)
        durations: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(3):
            for name, command in commands.items():
                durations[name].append(measure_process(*command).seconds)
    yield {name: statistics.median(seconds) for name, seconds in durations.items()}


def time_gpu() -> Iterator[Row]:
    """Time the large tasks on one GPU, after a warm-up. Yield nothing without a GPU."""
    import torch

    if not torch.cuda.is_available():
        return
    yield {"device": torch.cuda.get_device_name()}
    for shape, toy_count in (
        ((12_000, 512), 999),
        ((12_000, 64), 3_500_000),
        ((1_000_000, 512), 999),
    ):
        yield {"size": shape, "toys": toy_count} | time_detect(shape, True, 1, "cuda", toy_count)
    for name, shape, step_count in (
        ("time_detect", (12_000, 512), 100_000),
        ("time_against_eager", (12_000, 512), 1000),
        ("time_against_eager", (22_000, 1), 1000),
        ("compare_precisions", (12_000, 512), 1000),
    ):
        measurement = run_in_subprocess("anneal", name, *shape, ANNEAL_TOY_COUNT, step_count)
        yield {"anneal": name, "size": shape, "steps": step_count} | measurement


def plot_sizes() -> Iterator[Row]:
    """Plot docs/speed.png from the saved rows of the part `sizes`. Yield nothing."""
    from matplotlib.figure import Figure

    saved_rows = json.loads((RESULTS_DIRECTORY / "speed_sizes.json").read_text())
    row_series = [row for row in saved_rows if row["size"][1] == 5]
    figure = Figure((6, 3.6), layout="constrained")
    axes = figure.subplots()
    for key, label in (("command", "the command"), ("api", "sparker.detect"), ("pted", "pted")):
        timed_rows = [row for row in row_series if "seconds" in row.get(key, ())]
        row_counts = [row["size"][0] for row in timed_rows]
        axes.loglog(row_counts, [row[key]["seconds"] for row in timed_rows], "o-", label=label)
    axes.set(xlabel="rows of 5 columns", ylabel="seconds, with 999 toys")
    axes.legend(frameon=False)
    figure.savefig(ROOT / "docs" / "speed.png", dpi=130)
    return iter(())


def format_row(row: Row) -> str:
    """Serialise a row as JSON, with floats rounded to three significant digits."""
    rounded = json.loads(json.dumps(row), parse_float=lambda text: float(f"{float(text):.3g}"))
    return json.dumps(rounded)


PARTS = {
    "targets": measure_targets,
    "peers": compare_peers,
    "bound": check_bound,
    "buckets": check_buckets,
    "sizes": time_sizes,
    "features": time_features,
    "paper": time_anneal,
    "products": profile_matmuls,
    "startup": time_startup,
    "gpu": time_gpu,
    "plot": plot_sizes,
}


def main(part_names: list[str]) -> None:
    """Run the named parts in the order of PARTS, or all parts if none is named."""
    if unknown_names := sorted(set(part_names) - set(PARTS)):
        sys.exit(f"Unknown part {unknown_names[0]}: choose from {', '.join(PARTS)}.")
    for name, run_part in PARTS.items():
        if part_names and name not in part_names:
            continue
        lines = []
        for line in map(format_row, run_part()):
            print(name, line, flush=True)
            lines.append(line)
        if lines:
            path = RESULTS_DIRECTORY / f"speed_{name}.json"
            path.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main(sys.argv[1:])
