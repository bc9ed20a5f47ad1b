"""Matrix products that dispatch to the fastest exact backend of the hardware."""

from functools import cache, reduce
from typing import NamedTuple, Self

import torch
from torch import Tensor

from sparker.core.progress import iterate_slices
from sparker.models.ops.chunking import MAX_HEAP_ENTRIES, get_chunk_size, map_chunks

MIN_ONEDNN_SIZE = 32
"""oneDNN is used if both dimensions of the output have at least this size."""
INT8_MAX = 127


def compute_product(left: Tensor, right: Tensor) -> Tensor:
    """Return left @ right. Large float32 products on a CPU use oneDNN, up to twice as fast."""
    is_large = min(len(left), right.shape[1]) >= MIN_ONEDNN_SIZE
    is_cpu_float32 = left.is_cpu and left.dtype == torch.float32
    if is_large and is_cpu_float32 and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
    return left @ right


@cache
def has_fast_int8_product() -> bool:
    """Return whether `torch._int_mm` is both fast and exact on this CPU.

    Without VNNI, torch uses a slow loop. With VNNI, oneDNN may still be restricted to older
    instructions (``ONEDNN_MAX_CPU_ISA``), whose 16-bit partial sums saturate. The CPU's flags
    do not show that, so one product of extreme values is checked.
    """
    if not (torch.backends.mkldnn.is_available() and torch.cpu._is_vnni_supported()):
        return False
    size = 64
    extremes = torch.full((size, size), INT8_MAX, dtype=torch.int8, device="cpu")
    extremes[::2] = -INT8_MAX
    expected = size * extremes[:, :1].int() * extremes[:, 0].int()
    return torch.equal(torch._int_mm(extremes, extremes.T), expected)


def compute_int8_product(left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
    """Return left @ right as `dtype`, where `left` is int8 and `right` is bool, int8 or float.

    Integer sums do not depend on the order of addition, so all backends agree as long as `dtype`
    represents the result exactly. The CPU's int8 product is four times as fast as float32.
    """
    if right.dtype == torch.bool:
        right = right.view(torch.int8)
    if right.dtype == torch.int8 and left.is_cuda:
        # float16 represents int8 exactly; bfloat16 would require compute capability 8.0.
        return torch.mm(left.half(), right.half(), out_dtype=torch.float32).to(dtype)
    if right.dtype == torch.int8 and torch.backends.mkldnn.enabled and has_fast_int8_product():
        return torch._int_mm(_normalise_strides(left), _normalise_strides(right)).to(dtype)

    def multiply_chunk(inner: slice) -> Tensor:
        right_chunk = right[inner].to(dtype)

        def multiply_rows(rows: slice) -> Tensor:
            return compute_product(left[rows, inner].to(dtype), right_chunk)

        return map_chunks(multiply_rows, len(left), get_chunk_size(len(right_chunk), right_chunk))

    inner_size = max(1, MAX_HEAP_ENTRIES // max(512, right.shape[1]))
    return reduce(Tensor.add_, map(multiply_chunk, iterate_slices(max(1, len(right)), inner_size)))


def _normalise_strides(matrix: Tensor) -> Tensor:
    """Give a single row or column row-major strides; `torch._int_mm` misreads other strides."""
    return matrix.flatten().contiguous().view(matrix.shape) if 1 in matrix.shape else matrix


class QuantizedMatrix(NamedTuple):
    """A matrix approximated by ``integers * step``: int8 values and one step size per row."""

    integers: Tensor
    step: Tensor

    @classmethod
    def from_matrix(cls, matrix: Tensor) -> Self:
        """Quantize each row symmetrically to 255 levels."""
        step = matrix.abs().amax(1, keepdim=True).div_(INT8_MAX).clamp_(min=1e-30)
        return cls((matrix / step).round_().to(torch.int8), step)

    def compute_product(self, right: Tensor) -> Tensor:
        """Return the product with a bool, int8 or float matrix."""
        return compute_int8_product(self.integers, right, self.step.dtype).mul_(self.step)


def sum_feature_powers(features_FN: Tensor, values_NV: Tensor) -> Tensor:
    """Return Σ v·k and Σ v·k² of each feature k and each vector v of row values, (2, F, V)."""
    sums_2FV = values_NV.new_empty(2, len(features_FN), values_NV.shape[1])
    for chunk in iterate_slices(len(features_FN), get_chunk_size(len(values_NV), values_NV)):
        features = features_FN[chunk].to(values_NV.dtype, copy=True)
        sums_2FV[0, chunk] = features @ values_NV
        sums_2FV[1, chunk] = features.square_() @ values_NV
    return sums_2FV
