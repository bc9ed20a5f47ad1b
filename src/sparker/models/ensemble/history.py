"""How the ensemble of the observed sample organised itself during the anneal."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from sparker.models.ensemble.training import AnnealTraining
from sparker.models.ops.transforms import FeatureTransform

MAX_PLOTTED_DIMENSION = 2


@dataclass(frozen=True)
class AnnealHistory:
    """Array shapes in names: S snapshots, M kernels, P ≤ 2 plotted axes, W recorded widths."""

    widths_S: Tensor
    """The mean over the kernels, in the feature space."""
    amplitudes_SM: Tensor
    centres_SMP: Tensor
    column_indices: list[int] | None
    """The columns whose units `centres_SMP` has, or None for the paths' principal components."""
    recorded_widths_W: list[float]

    @classmethod
    def from_training(cls, training: AnnealTraining, transform: FeatureTransform) -> Self:
        """Read the snapshots of a finished anneal of one toy."""
        records, schedule = training.records, training.schedule
        centres_SMD, column_indices = records["centres_SMD"].double(), None
        if transform.whitening is None and centres_SMD.shape[-1] <= MAX_PLOTTED_DIMENSION:
            centres_SMP = transform.invert_standardisation(centres_SMD)
            column_indices = transform.is_varying.nonzero()[:, 0].tolist()
        else:
            centred_SMD = centres_SMD - centres_SMD.mean((0, 1))
            axes_PD = torch.linalg.svd(centred_SMD.flatten(0, 1), full_matrices=False).Vh
            centres_SMP = centred_SMD @ axes_PD[:MAX_PLOTTED_DIMENSION].T
        widths = (schedule.get_width(step) for step in schedule.recorded_steps)
        recorded_widths = [
            float(width.mean() if isinstance(width, Tensor) else width) for width in widths
        ]
        widths_S = records["widths_SM"].mean(1)
        return cls(widths_S, records["amplitudes_SM"], centres_SMP, column_indices, recorded_widths)
