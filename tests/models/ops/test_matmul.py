import os
import subprocess
import sys
from itertools import product

import torch

from sparker.models.ops.matmul import compute_int8_product

SATURATING_PRODUCT = """
import torch
from sparker.models.ops.matmul import compute_int8_product
matrix = torch.full((40, 300), 127, dtype=torch.int8)
print(compute_int8_product(matrix, -matrix.T, torch.float64).unique().tolist())
"""


def test_compute_int8_product_onednn_limited_to_avx2_is_exact():
    output = subprocess.check_output(
        [sys.executable, "-c", SATURATING_PRODUCT],
        env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"},
        text=True,
    )
    assert output.strip() == str([-127.0 * 127 * 300])


def test_compute_int8_product_cuda_without_bfloat16_is_exact(monkeypatch):
    class CudaTensor(torch.Tensor):
        is_cuda = True

    operand_dtypes = []

    def compute_mock_product(left, right, out_dtype):
        operand_dtypes.extend([left.dtype, right.dtype])
        return left.to(out_dtype) @ right.to(out_dtype)

    monkeypatch.setattr(torch, "mm", compute_mock_product)
    values = torch.arange(-127, 128, dtype=torch.int8)[:, None]
    result = compute_int8_product(values.as_subclass(CudaTensor), values.T, torch.float32)
    assert operand_dtypes == [torch.float16, torch.float16]
    assert torch.equal(result, values.float() @ values.float().T)


def sample_matrix_layouts(rng, row_count, column_count, device):
    """Return one int8 matrix as a strided view, in row-major and in column-major order."""
    padded = rng.integers(-127, 128, (row_count + 3, column_count + 3))
    view = torch.tensor(padded, device=device).char()[:row_count, :column_count]
    return view, view.contiguous(), view.T.flatten().clone().view(column_count, row_count).T


def test_compute_int8_product_any_memory_layout_is_exact(rng, device):
    for row_count, inner_count, column_count in product([1, 2, 17, 300], repeat=3):
        left_layouts = sample_matrix_layouts(rng, row_count, inner_count, device)
        right_layouts = sample_matrix_layouts(rng, inner_count, column_count, device)
        for left, right in product(left_layouts, right_layouts):
            actual = compute_int8_product(left, right, torch.float64)
            assert torch.equal(actual, left.double() @ right.double())
