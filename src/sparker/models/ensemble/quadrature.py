"""A quadrature rule that replaces a sum of a smooth function over many rows by one over few nodes.

Within a small box, the function equals its Chebyshev interpolant up to rounding. Its sum over the
box's rows is then a sum over the nodes, each weighted by the sum of its Lagrange basis polynomial.
"""

import math

import torch
from torch import Tensor

from sparker.models.ops.matmul import compute_product

NODES_PER_AXIS = 12
MIN_ROWS_PER_NODE = 3
"""A box with fewer rows per node keeps its rows."""


def _evaluate_lagrange_basis(points_ND: Tensor, nodes_K: Tensor) -> Tensor:
    """Return each node's basis polynomial at points in [-1, 1]^D, shape (N, K^D)."""
    degrees = torch.ones_like(nodes_K).cumsum(0) - 1
    chebyshev_at_nodes = (nodes_K.acos() * degrees[:, None]).cos()
    coefficients = chebyshev_at_nodes * (1 + degrees.sign())[:, None] / NODES_PER_AXIS
    basis = torch.ones_like(points_ND[:, :1])
    for coordinates in points_ND.clamp(-1, 1).T:
        axis_basis = (coordinates.acos()[:, None] * degrees).cos() @ coefficients
        basis = (basis[:, :, None] * axis_basis[:, None]).flatten(1)
    return basis


def _group_rows_by_box(points_ND: Tensor, box_size: float) -> tuple[Tensor, list[Tensor]]:
    """Return the row indices of all sparse boxes together, and those of each dense box."""
    dimension = points_ND.shape[1]
    boxes_ND = (points_ND / box_size).floor()
    # The powers of π are rationally independent, so each box has a distinct key.
    keys = sum(boxes_ND[:, axis] * math.pi**axis for axis in range(dimension))
    sorted_keys, order = torch.as_tensor(keys, device=points_ND.device).sort(stable=True)
    _, row_counts = sorted_keys.unique_consecutive(return_counts=True)
    is_dense_box = row_counts >= MIN_ROWS_PER_NODE * NODES_PER_AXIS**dimension
    if not is_dense_box.any():
        return order, []
    is_dense_row = is_dense_box.repeat_interleave(row_counts)
    return order[~is_dense_row], list(order[is_dense_row].split(row_counts[is_dense_box].tolist()))


class ChebyshevQuadrature:
    """Provides `points_CD`, `counts_C` and `sum_by_cell`, as `VectorQuantization` does."""

    def __init__(self, points_ND: Tensor, box_size: float) -> None:
        float64_points, dtype, dimension = points_ND.double(), points_ND.dtype, points_ND.shape[1]
        self._sparse_rows, dense_boxes = _group_rows_by_box(float64_points, box_size)
        half_integers = float64_points.new_ones(NODES_PER_AXIS).cumsum(0) - 0.5
        nodes = (half_integers * math.pi / NODES_PER_AXIS).cos()
        grid = torch.cartesian_prod(*[nodes] * dimension).view(-1, dimension)

        self._boxes: list[tuple[Tensor, Tensor]] = []
        """The row indices of each dense box, and their (nodes, rows) weights."""
        points = [points_ND[self._sparse_rows]]
        for rows in dense_boxes:
            lower, upper = float64_points[rows].aminmax(dim=0)
            centre, half_size = (upper + lower) / 2, (upper - lower) / 2
            normalised = (float64_points[rows] - centre) / half_size.clamp(min=1e-300)
            weights = _evaluate_lagrange_basis(normalised, nodes)
            self._boxes.append((rows, weights.T.to(dtype).contiguous()))
            points.append((centre + half_size * grid).to(dtype))
        self.points_CD = torch.cat(points)
        self.counts_C = self.sum_by_cell(torch.ones_like(points_ND[:, :1]))[:, 0]

    def sum_by_cell(self, labels_NT: Tensor) -> Tensor:
        """Return the quadrature weights of each toy's labels, shape (C, T)."""
        dtype = self.points_CD.dtype
        sums = [
            compute_product(weights, labels_NT[rows].to(dtype)) for rows, weights in self._boxes
        ]
        return torch.cat([labels_NT[self._sparse_rows].to(dtype), *sums])
