"""Time the Python API and its matrix products. Each benchmark runs in a separate process."""

import math
import tempfile
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from timing import CLUSTER_ROW_COUNT, TOY_COUNT, generate_samples, measure_median_seconds, time_call

import sparker
from sparker.models.ops.matmul import compute_product

Measurement = dict[str, Any]
MATMUL_OPERATORS = "aten::_int_mm", "mkldnn::_linear_pointwise", "aten::mm"
PEAK_MATRIX_SIZE, PROFILE_COUNT = 2048, 7


def run_warmup(device: str = "cpu") -> None:
    """Run a small test, so that imports and device initialisation are not timed."""
    sparker.detect(*generate_samples(200, 2), device=device)


def time_detect(
    row_count: int,
    column_count: int,
    has_cluster: bool,
    min_run_count: int = 1,
    device: str = "cpu",
    toy_count: int = TOY_COUNT,
) -> Measurement:
    """Time `detect` on arrays, including the scores and components."""
    reference, inspected = generate_samples(row_count, column_count, has_cluster)
    results: list[sparker.Result] = []

    def run_detect() -> None:
        results[:] = [sparker.detect(reference, inspected, device=device, toys=toy_count)]

    run_warmup(device)
    seconds = measure_median_seconds(run_detect, min_run_count)
    measurement = {"seconds": seconds, "p_value": results[0].p_value}
    if has_cluster:
        top_indices = np.argsort(-results[0].scores)[:CLUSTER_ROW_COUNT]
        measurement["in_top"] = int((top_indices >= len(inspected) - CLUSTER_ROW_COUNT).sum())
    return measurement


def time_detect_on_files(arguments: dict[str, Any]) -> Measurement:
    """Time `detect(**arguments)`, including the reading of its files."""
    run_warmup()
    return {"seconds": measure_median_seconds(lambda: sparker.detect(**arguments))}


def time_result_and_monitor(row_count: int, column_count: int) -> Measurement:
    """Time the calls that the command has no equivalent of."""
    reference, inspected = generate_samples(row_count, column_count, has_cluster=True)
    result = sparker.detect(reference, inspected)
    monitor = sparker.Monitor(reference)
    with tempfile.TemporaryDirectory() as directory:
        return {
            "score": measure_median_seconds(lambda: result.score(inspected)),
            "save": time_call(lambda: result.save(directory)),
            "load": measure_median_seconds(lambda: sparker.load(directory)),
            "Monitor": measure_median_seconds(lambda: sparker.Monitor(reference)),
            "monitor.test": measure_median_seconds(lambda: monitor.test(inspected)),
        }


def measure_matmul_efficiency(row_count: int, column_count: int) -> Measurement:
    """Return the median of PROFILE_COUNT profiles of `detect`, ordered by `of_peak`."""
    samples = generate_samples(row_count, column_count)
    peak_rates = measure_peak_rates()
    sparker.detect(*samples)  # warm-up
    profiles = [profile_matmuls(samples, peak_rates) for _ in range(PROFILE_COUNT)]
    profiles.sort(key=lambda profile: profile["of_peak"])
    efficiency_range = [profiles[0]["of_peak"], profiles[-1]["of_peak"]]
    return profiles[PROFILE_COUNT // 2] | {"range": efficiency_range}


def measure_peak_rates() -> dict[str, float]:
    """Return the best operations per second of a square product, by the profiler's dtype name."""
    float32_matrix = torch.ones(PEAK_MATRIX_SIZE, PEAK_MATRIX_SIZE)
    int8_matrix, float64_matrix = float32_matrix.to(torch.int8), float32_matrix.double()
    products = {
        "signed char": lambda: torch._int_mm(int8_matrix, int8_matrix),
        "float": lambda: compute_product(float32_matrix, float32_matrix),
        "double": lambda: float64_matrix @ float64_matrix,
    }
    operation_count = 2 * PEAK_MATRIX_SIZE**3
    return {
        dtype: operation_count / min(time_call(product) for _ in range(30))
        for dtype, product in products.items()
    }


def profile_matmuls(
    samples: tuple[np.ndarray, np.ndarray], peak_rates: dict[str, float]
) -> Measurement:
    """Return the rates of the matrix products in one `detect`, and their fraction of its time."""
    with torch.profiler.profile(record_shapes=True) as profiler:
        total_seconds = time_call(lambda: sparker.detect(*samples))
    operation_counts: dict[str, int] = defaultdict(int)
    seconds: dict[str, float] = defaultdict(float)
    for event in profiler.events():
        if event.name in MATMUL_OPERATORS:
            left_shape, right_shape = event.input_shapes[:2]
            dtype = event.input_dtypes[0]
            operation_counts[dtype] += 2 * left_shape[0] * math.prod(right_shape)
            seconds[dtype] += event.cpu_time_total / 1e6
    matmul_seconds = sum(seconds.values())
    seconds_at_peak = sum(operation_counts[dtype] / peak_rates[dtype] for dtype in seconds)
    return {
        "peak_gops": {dtype: peak_rates[dtype] / 1e9 for dtype in seconds},
        "gops": {dtype: operation_counts[dtype] / seconds[dtype] / 1e9 for dtype in seconds},
        "of_peak": seconds_at_peak / matmul_seconds,
        "of_test": matmul_seconds / total_seconds,
    }
