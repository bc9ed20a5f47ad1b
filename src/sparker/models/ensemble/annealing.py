"""The statistic of the paper: t = -2 L_NP of an annealed kernel ensemble, at several widths."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from sparker.calibration.pooling import LabelDistribution, PooledSample
from sparker.core.config import AnnealingConfig
from sparker.core.progress import iterate_slices
from sparker.core.runtime import Runtime
from sparker.core.table_layout import TableLayout
from sparker.models.ensemble.acceleration import Acceleration, select_acceleration
from sparker.models.ensemble.ensemble import FIT_ENTRIES, Batch, Ensemble, FixedKernelBatch
from sparker.models.ensemble.history import AnnealHistory
from sparker.models.ensemble.quadrature import ChebyshevQuadrature
from sparker.models.ensemble.scan_start import ScanStart, compute_centre_step_scales
from sparker.models.ensemble.schedule import WidthSchedule
from sparker.models.ensemble.scorer import EnsembleScorer
from sparker.models.ensemble.training import (
    AnnealTraining,
    fit_observed_sample,
    initialize_amplitudes,
    run_training,
)
from sparker.models.ops.distance import MAX_LOW_DIMENSION
from sparker.models.ops.quantization import VectorQuantization
from sparker.models.ops.transforms import FeatureTransform
from sparker.models.statistic import Statistic

CELLS_PER_WIDTH = 4
"""With `model.cells`, the grid spacing is the smallest kernel width divided by this."""
MAX_QUADRATURE_DIMENSION = 2
MAX_STACKED_POOLS = 100


class AnnealedStatistic(Statistic):
    """Anneals one ensemble per toy. By default, all start on the first pooled rows."""

    has_slow_toys = True

    def __init__(
        self,
        rows: np.ndarray,
        label_distribution: LabelDistribution,
        seed: int,
        config: AnnealingConfig,
        runtime: Runtime,
        layout: TableLayout | None = None,
    ) -> None:
        super().__init__(rows, label_distribution, seed, config, runtime, layout)
        self.scan_start = ScanStart(self) if config.init == "scan" else None
        self.cells: VectorQuantization | ChebyshevQuadrature
        if self.scan_start:
            self.transform, geometry = self.scan_start.transform, self.scan_start.geometry
            self.points, self.cells = geometry.points_ND, geometry.cells
        else:
            self.transform = FeatureTransform.fit_standardisation(rows, runtime.device)
            self.points = self.transform(rows, runtime.dtype)
            self.schedule = WidthSchedule.from_config(config, self.points)
            self.cells = self._build_cells()
        self.acceleration: Acceleration | None = None
        """Selected for the first batch, which has the observed labels, and kept for all toys."""

    def compute_values(self, labels_NT: np.ndarray) -> np.ndarray:
        """Return t, shape (toys, recorded widths)."""
        cell_count, kernel_count = len(self.cells.counts_C), self.config.kernels
        data_entries = cell_count * (kernel_count if self.scan_start else 1)
        entries_per_toy = max(data_entries, 4 * kernel_count * self.points.shape[1])
        values = [
            _run_anneal(self.build_training(labels_NT[:, toys]), self.runtime)
            for toys in iterate_slices(labels_NT.shape[1], FIT_ENTRIES // entries_per_toy)
        ]
        return np.concatenate(values)

    def fit_scorer(self, labels_N: np.ndarray) -> EnsembleScorer:
        """Return the final ensemble. Each kernel is one component, ranked by its gain."""
        acceleration, self.acceleration = self.acceleration, None  # one toy needs another
        training = self.build_training(labels_N[:, None])
        self.acceleration = acceleration
        fit_observed_sample(training, self.transform, self.runtime)

        ensemble, (points, reference, inspected) = training.ensemble, training.batch
        batch = FixedKernelBatch(ensemble.evaluate_basis(points), reference, inspected)
        gains = batch.compute_gains(ensemble.amplitudes, self.label_distribution)[0]
        gains, order = gains.sort(descending=True, stable=True)
        log_ratios = gains - math.log(len(labels_N))  # the look-elsewhere penalty
        history = AnnealHistory.from_training(training, self.transform)
        losses = training.records["losses_S"]
        return EnsembleScorer(
            self.transform, ensemble, order.argsort(), log_ratios, losses, history=history
        )

    @classmethod
    def evaluate_pools(
        cls, pools: Iterable[tuple[PooledSample, int]], config: AnnealingConfig, runtime: Runtime
    ) -> Iterator[np.ndarray]:
        """Yield t of each pool's labels. Low-dimensional pools are annealed in shared batches."""
        trainings = (
            cls.from_pool(pool, seed, config, runtime).build_training(pool.labels[:, None])
            for pool, seed in pools
        )
        for training in _stack_compatible_trainings(trainings):
            yield from _run_anneal(training, runtime)

    def build_training(self, labels_NT: np.ndarray) -> AnnealTraining:
        """Return the initial state of the anneal of the toys of `labels_NT`."""
        cells, config, toy_count = self.cells, self.config, labels_NT.shape[1]
        labels = torch.as_tensor(labels_NT, device=self.runtime.device)
        weight = self.label_distribution.reference_weight
        batch = Batch.from_counts(
            cells.points_CD, cells.counts_C, cells.sum_by_cell(labels), weight
        )
        step_scales: list[torch.Tensor | None] = [None, None]
        statistic = None
        if self.scan_start:
            ensemble, statistic = self.scan_start.build_ensemble(
                labels, config.kernels, config.softmax
            )
            schedule = WidthSchedule.from_scan(config, ensemble.widths)
            min_width = float(self.scan_start.scan.width_F.min())
            ensemble.widths.copy_(schedule.start)
            fixed = FixedKernelBatch(ensemble.evaluate_basis(cells.points_CD), *batch[1:])
            errors_TM = initialize_amplitudes(ensemble, fixed, config)
            step_scales = [errors_TM, compute_centre_step_scales(ensemble)]
        else:
            centres = self.points[: config.kernels].repeat(toy_count, 1, 1)
            ensemble = Ensemble(centres, torch.ones_like(centres[..., 0]), None, config.softmax)
            schedule, min_width = self.schedule, self.schedule.min_width
        if self.acceleration is None:
            self.acceleration = select_acceleration(cells.points_CD, min_width, config, toy_count)
        return AnnealTraining(
            ensemble, batch, config, schedule, self.acceleration, step_scales, statistic
        )

    def _build_cells(self) -> VectorQuantization | ChebyshevQuadrature:
        """Return the weighted points over which the loss is summed."""
        min_width, dimension = self.schedule.min_width, self.points.shape[1]
        if self.config.cells and dimension <= MAX_LOW_DIMENSION:
            return VectorQuantization.from_grid(self.points, min_width / CELLS_PER_WIDTH)
        distinct = VectorQuantization.from_distinct_points(self.points)
        if dimension <= MAX_QUADRATURE_DIMENSION:
            quadrature = ChebyshevQuadrature(self.points, min_width)
            if 2 * len(quadrature.counts_C) < len(distinct.counts_C):
                return quadrature
        return distinct


def _stack_compatible_trainings(trainings: Iterator[AnnealTraining]) -> Iterator[AnnealTraining]:
    """Stack consecutive single-toy anneals that are small and have equal parameter shapes."""
    for first in trainings:
        cell_count, dimension = first.batch.points_CD.shape
        extra_count = min(MAX_STACKED_POOLS - 1, FIT_ENTRIES // (8 * cell_count))
        has_scan_start = first.ensemble.squared_distance_offsets is not None
        if dimension > MAX_LOW_DIMENSION or has_scan_start or not extra_count:
            yield first
            continue
        group = [first, *islice(trainings, extra_count)]
        if len({training.ensemble.centres.shape for training in group}) == 1:
            yield _stack_trainings(group)
        else:
            yield from group


def _stack_trainings(trainings: list[AnnealTraining]) -> AnnealTraining:
    """Stack single-toy anneals, padding each with empty cells."""
    first, batches = trainings[0], [training.batch for training in trainings]
    batch = Batch(
        pad_sequence([entry.points_CD for entry in batches], batch_first=True),
        pad_sequence([entry.reference_TC[0] for entry in batches], batch_first=True),
        pad_sequence([entry.inspected_TC[0] for entry in batches], batch_first=True),
    )
    widths_T2 = batch.points_CD.new_tensor(
        [(training.schedule.start, training.schedule.end) for training in trainings]
    )
    schedule = replace(first.schedule, start=widths_T2[:, :1], end=widths_T2[:, 1:])
    centres = torch.cat([training.ensemble.centres for training in trainings])
    ensemble = Ensemble(centres, torch.ones_like(centres[..., 0]), None, first.config.softmax)
    return AnnealTraining(ensemble, batch, first.config, schedule, first.acceleration, [None, None])


def _run_anneal(training: AnnealTraining, runtime: Runtime) -> np.ndarray:
    """Return t, shape (toys, recorded widths)."""
    run_training(training, runtime.checkpoints)
    return training.records["statistics_TW"].numpy(force=True)
