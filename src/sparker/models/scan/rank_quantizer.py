"""Whitened ranks as int8, and the null distribution of their sum."""

import torch
from torch import Tensor

from sparker.models.ops.chunking import map_rows
from sparker.models.ops.matmul import INT8_MAX, compute_product

SAMPLE_SIZE = 1024  # rows
MAX_DEGREES_OF_FREEDOM = 1e6


class RankQuantizer:
    """Per row, |Σ x|² is about `variance_unit` times a χ² with `degrees_of_freedom`.

    Both follow from the covariance C of the rows: ν = (tr C)² / tr C², and the unit is tr C / ν.
    """

    def __init__(self, ranked_ND: Tensor) -> None:
        mean_D = ranked_ND.mean(0)
        sample = ranked_ND[:SAMPLE_SIZE] - mean_D
        self.step_D = sample.abs().amax(0).add_(mean_D.abs()).clamp_(min=1e-9) / INT8_MAX

        squared_norms = sample.square().sum(1)
        factor = sample if len(sample) < sample.shape[1] else sample.T  # the smaller Gram matrix
        gram = compute_product(factor, factor.T)
        off_diagonal = max(0, float(gram.square_().sum() - squared_norms.square().sum()))
        trace_of_square = off_diagonal / (len(sample) * (len(sample) - 1)) + 1e-24
        trace = float(squared_norms.mean()) + 1e-12
        self.degrees_of_freedom = min(max(1.0, trace**2 / trace_of_square), MAX_DEGREES_OF_FREEDOM)
        self.variance_unit = trace / self.degrees_of_freedom

    def quantize_rows(self, ranked_ND: Tensor) -> Tensor:
        """Return the values in multiples of `step_D`."""

        def quantize_chunk(chunk_ND: Tensor) -> Tensor:
            return (chunk_ND / self.step_D).round_().clamp_(-INT8_MAX, INT8_MAX).to(torch.int8)

        return map_rows(quantize_chunk, ranked_ND, ranked_ND.device)
