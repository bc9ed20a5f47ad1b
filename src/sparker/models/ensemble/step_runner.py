"""Repeated execution of one optimiser step: eagerly, or by replaying a CUDA graph."""

import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache

import torch

from sparker.core.errors import summarise_error
from sparker.models.ensemble.acceleration import Acceleration

_LOCK = threading.RLock()
"""The matmul precision is process-wide, and a process may capture only one graph at a time."""


@contextmanager
def set_tf32_precision() -> Iterator[None]:
    """Run float32 matrix products on tensor cores. No effect below compute capability 8.0."""
    matmul = torch.backends.cuda.matmul
    with _LOCK:
        previous, matmul.fp32_precision = matmul.fp32_precision, "tf32"
        try:
            yield
        finally:
            matmul.fp32_precision = previous


@cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Return one stream per device, because cuBLAS keeps a workspace for every stream."""
    return torch.cuda.Stream(device_index)


def _run_and_capture(step: Callable[[], None]) -> torch.cuda.CUDAGraph | None:
    """Run `step` once, which initialises all lazy state, and record it for replay.

    A capture executes no kernel, so exactly one step has run even if the capture fails. In that
    case, warn and return None.
    """
    stream = _get_capture_stream(torch.cuda.current_device())
    with _LOCK:
        stream.wait_stream(torch.cuda.current_stream())
        # This context also restores the current stream, which a failed torch.cuda.graph does not.
        with torch.cuda.stream(stream):
            step()
            graph = _record_graph(step, stream)
        torch.cuda.current_stream().wait_stream(stream)
    return graph


def _record_graph(
    step: Callable[[], None], stream: torch.cuda.Stream
) -> torch.cuda.CUDAGraph | None:
    try:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            step()
    except RuntimeError as error:  # includes AcceleratorError and OutOfMemoryError
        message = f"CUDA graph capture failed ({summarise_error(error)}); running eager steps."
        warnings.warn(message, stacklevel=2)
        return None
    return graph


class StepRunner:
    """Runs `step`, which must read and update the same tensors in place on every call."""

    def __init__(self, step: Callable[[], None], acceleration: Acceleration) -> None:
        self.step, self.acceleration = step, acceleration
        self.graph: torch.cuda.CUDAGraph | None = None
        self._is_capture_pending = acceleration.use_cuda_graph

    def run_step(self) -> None:
        """Execute exactly one step. A graph keeps the precision that it was captured with."""
        if self.graph is not None:
            self.graph.replay()
            return
        with set_tf32_precision() if self.acceleration.use_tf32 else nullcontext():
            if self._is_capture_pending:
                self._is_capture_pending = False
                self.graph = _run_and_capture(self.step)
            else:
                self.step()
