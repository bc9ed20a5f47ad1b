"""`torch.compile` with a fallback to eager execution."""

import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import torch

Parameters = ParamSpec("Parameters")
Output = TypeVar("Output")

INDUCTOR_OPTIONS: dict[str, Any] = {
    "compile_threads": 1,  # no pool of worker processes for a few kernels
    "deterministic": True,  # the order of summation must not depend on benchmark timings
}


def wrap_compiled(function: Callable[Parameters, Output]) -> Callable[Parameters, Output]:
    """Compile a pure `function` on its first call. If that fails, warn and run it eagerly."""
    selected: Callable[Parameters, Output] | None = None

    def run_function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Output:
        nonlocal selected
        if selected is not None:
            return selected(*args, **kwargs)
        try:
            selected = torch.compile(
                function, fullgraph=True, dynamic=False, options=INDUCTOR_OPTIONS
            )
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")
                return selected(*args, **kwargs)
        except Exception as error:  # Dynamo, Inductor and Triton share no narrower base class
            reason = f"{type(error).__name__}: {error}".splitlines()[0]
        warnings.warn(f"torch.compile failed ({reason}); running uncompiled.", stacklevel=2)
        selected = function
        return selected(*args, **kwargs)

    return run_function
