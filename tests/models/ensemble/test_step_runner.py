from contextlib import contextmanager
from unittest.mock import Mock

import pytest
import torch

from sparker.models.ensemble import step_runner
from sparker.models.ensemble.acceleration import Acceleration
from sparker.models.ensemble.step_runner import StepRunner

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class MockCuda:
    """The parts of `torch.cuda` that `StepRunner` uses. A captured step does not execute."""

    def __init__(self, failing_phase):
        self.failing_phase = failing_phase
        self.active_stream, self.is_capturing = "default", False
        self.capture_count = self.eager_count = self.replay_count = 0

    def raise_if_failing(self, phase):
        if phase == self.failing_phase:
            raise RuntimeError(f"CUDA error in {phase}\nfurther details")

    def run_step(self):
        self.raise_if_failing("captured_step" if self.is_capturing else "eager_step")
        self.eager_count += not self.is_capturing

    def run_graph(self):
        self.replay_count += 1

    @contextmanager
    def set_stream(self, stream):
        previous, self.active_stream = self.active_stream, stream
        try:
            yield
        finally:
            self.active_stream = previous

    @contextmanager
    def record_graph(self, graph, stream, capture_error_mode):
        """Like `torch.cuda.graph`, leave `stream` active if the capture fails."""
        self.capture_count += 1
        previous, self.active_stream = self.active_stream, stream
        self.raise_if_failing("capture_begin")
        self.is_capturing = True
        try:
            yield
        finally:
            self.is_capturing = False
        self.raise_if_failing("capture_end")
        self.active_stream = previous


def install_mock_cuda(monkeypatch, failing_phase=None):
    cuda = MockCuda(failing_phase)
    monkeypatch.setattr(step_runner, "_get_capture_stream", Mock())
    monkeypatch.setattr(torch.cuda, "current_device", Mock())
    monkeypatch.setattr(torch.cuda, "current_stream", Mock())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: Mock(replay=cuda.run_graph))
    monkeypatch.setattr(torch.cuda, "stream", cuda.set_stream)
    monkeypatch.setattr(torch.cuda, "graph", cuda.record_graph)
    return cuda


def test_step_runner_with_successful_capture_replays_later_steps(monkeypatch):
    cuda = install_mock_cuda(monkeypatch)
    runner = StepRunner(cuda.run_step, Acceleration(use_cuda_graph=True))
    for _ in range(3):
        runner.run_step()
    assert (cuda.capture_count, cuda.eager_count, cuda.replay_count) == (1, 1, 2)


@pytest.mark.parametrize("phase", ["capture_begin", "captured_step", "capture_end"])
def test_step_runner_with_failed_capture_warns_once_and_runs_eagerly(monkeypatch, phase):
    cuda = install_mock_cuda(monkeypatch, phase)
    runner = StepRunner(cuda.run_step, Acceleration(use_cuda_graph=True))
    with pytest.warns(UserWarning, match=rf"capture failed \(CUDA error in {phase}\)"):
        runner.run_step()
    for _ in range(2):
        runner.run_step()
    assert (cuda.capture_count, cuda.eager_count, cuda.replay_count) == (1, 3, 0)
    assert cuda.active_stream == "default"


def test_step_runner_with_error_before_capture_raises_it(monkeypatch):
    cuda = install_mock_cuda(monkeypatch, "eager_step")
    with pytest.raises(RuntimeError, match="eager_step"):
        StepRunner(cuda.run_step, Acceleration(use_cuda_graph=True)).run_step()


def test_step_runner_with_failing_step_restores_matmul_precision():
    matmul = torch.backends.cuda.matmul
    previous = matmul.fp32_precision

    def raise_precision():
        raise ValueError(matmul.fp32_precision)

    with pytest.raises(ValueError, match="tf32"):
        StepRunner(raise_precision, Acceleration(use_tf32=True)).run_step()
    assert matmul.fp32_precision == previous != "tf32"


@needs_cuda
def test_step_runner_with_cuda_graph_executes_one_step_per_call():
    counter = torch.zeros((), device="cuda")
    runner = StepRunner(lambda: counter.add_(1), Acceleration(use_cuda_graph=True))
    for expected in (1, 2, 3):
        runner.run_step()
        assert counter.item() == expected
