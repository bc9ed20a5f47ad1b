"""Isolation from the caller's torch settings, which would otherwise change or break a result."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def use_default_torch_state() -> Iterator[None]:
    """Run a block or, as a decorator, a function under torch's default settings.

    Autocast and inference mode are off, gradients are enabled, new tensors are float32 on the
    CPU, and matrix products have full precision. The caller's settings are restored on exit.
    As a decorator it does not cover the body of a generator, which runs after the call returns.

    >>> with torch.autocast("cpu"), use_default_torch_state():
    ...     (torch.ones(1, 1) @ torch.ones(1, 1)).dtype
    torch.float32
    """
    with ExitStack() as stack:
        stack.enter_context(_PROCESS_DEFAULTS)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for device_type in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device_type):
                stack.enter_context(torch.autocast(device_type, enabled=False))
        if torch.get_default_device().type != "cpu":  # a device context slows every torch call
            stack.enter_context(torch.device("cpu"))
        yield


class _ProcessDefaults:
    """Overrides the settings that all threads share, from the first entry to the last exit."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entry_count = 0
        self._restore_stack = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._entry_count == 0:
                self._apply_defaults()
            self._entry_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._entry_count -= 1
            if self._entry_count == 0:
                self._restore_stack.close()

    def _apply_defaults(self) -> None:
        self._restore_stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        backends: Any = torch.backends
        for matmul in (backends.mkldnn.matmul, backends.cuda.matmul):
            if matmul.fp32_precision not in ("none", "ieee"):
                self._patch_attribute(matmul, "fp32_precision", "ieee")
        # With this flag, cuBLAS refuses float16 products that have a float32 output.
        self._patch_attribute(backends.cuda.matmul, "allow_fp16_accumulation", False)

    def _patch_attribute(self, owner: object, name: str, value: object) -> None:
        self._restore_stack.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


_PROCESS_DEFAULTS = _ProcessDefaults()
