from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch

import sparker
from sparker.core.torch_state import use_default_torch_state

MATMUL_BACKENDS = torch.backends.mkldnn.matmul, torch.backends.cuda.matmul


@contextmanager
def patch_setting(setter, value, default):
    setter(value)
    try:
        yield
    finally:
        setter(default)


AMBIENT_STATES = {
    "autocast": partial(torch.autocast, "cpu"),
    "inference_mode": torch.inference_mode,
    "no_grad": torch.no_grad,
    "device_context": partial(torch.device, "meta"),
    "default_device": partial(patch_setting, torch.set_default_device, "meta", None),
    "float64": partial(patch_setting, torch.set_default_dtype, torch.float64, torch.float32),
    "float16": partial(patch_setting, torch.set_default_dtype, torch.float16, torch.float32),
    "matmul_precision": partial(
        patch_setting, torch.set_float32_matmul_precision, "medium", "highest"
    ),
    "fp16_accumulation": partial(
        patch_setting,
        partial(setattr, torch.backends.cuda.matmul, "allow_fp16_accumulation"),
        True,
        False,
    ),
}


@pytest.fixture(params=AMBIENT_STATES)
def enter_ambient_state(request):
    return AMBIENT_STATES[request.param]


def read_torch_state():
    matrix = torch.ones(2, 2, requires_grad=True)
    product = matrix @ matrix
    return (
        (product.dtype, product.device, product.requires_grad, matrix.is_inference()),
        [backend.fp32_precision in ("none", "ieee") for backend in MATMUL_BACKENDS],
        torch.backends.cuda.matmul.allow_fp16_accumulation,
    )


def test_use_default_torch_state_ambient_state_is_overridden_and_restored(enter_ambient_state):
    default_state = read_torch_state()
    with enter_ambient_state():
        ambient_state = read_torch_state()
        assert ambient_state != default_state
        assert use_default_torch_state()(read_torch_state)() == default_state
        assert read_torch_state() == ambient_state
        with pytest.raises(KeyError), use_default_torch_state():
            raise KeyError
        assert read_torch_state() == ambient_state


def test_use_default_torch_state_overlapping_calls_restore_at_last_exit():
    first, second = use_default_torch_state(), use_default_torch_state()
    with AMBIENT_STATES["float64"]():
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        dtype_between_exits = torch.get_default_dtype()
        second.__exit__(None, None, None)
        assert (dtype_between_exits, torch.get_default_dtype()) == (torch.float32, torch.float64)


@pytest.fixture(scope="module", params=["default", "som_error"])
def saved_result(request, cluster_samples, tmp_path_factory):
    result = sparker.detect(*cluster_samples, toys=19, model=request.param)
    return result.save(tmp_path_factory.mktemp("result"))


def test_result_score_ambient_state_gives_same_scores(
    saved_result, cluster_samples, enter_ambient_state
):
    expected = sparker.load(saved_result).score(cluster_samples[1])
    with enter_ambient_state():
        scores = sparker.load(saved_result).score(cluster_samples[1])
    np.testing.assert_array_equal(scores, expected)


def test_detect_and_monitor_ambient_state_gives_same_result(enter_ambient_state, rng):
    reference, inspected = rng.normal(size=(300, 8)), rng.normal(0.3, 1, (50, 8))

    def compute_outputs():
        result = sparker.detect(reference, inspected, toys=19)
        check = sparker.Monitor(reference, toys=19).test(inspected)
        return np.r_[result.statistics, result.scores, check.statistics]

    expected = compute_outputs()
    with enter_ambient_state():
        np.testing.assert_array_equal(compute_outputs(), expected)
