"""`task=surface`: the true 2D log-density ratio, and its fits by kernels and by a ReLU layer."""

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.special import logit

from sparker.calibration.pooling import PooledSample
from sparker.cli.tasks.context import JobContext
from sparker.core.atomic_io import Writers, write_files_atomically
from sparker.core.config.tasks import SurfaceTask
from sparker.core.errors import InputError
from sparker.data.synthetic import Mixture
from sparker.models.baselines.classifier import ReluLayers
from sparker.models.ensemble.losses import LOSSES
from sparker.models.ops.quantization import VectorQuantization
from sparker.models.ops.transforms import FeatureTransform
from sparker.reporting.html import render_png
from sparker.reporting.serialization import FORMAT_VERSION, write_json

FIGURE_FILE, SUMMARY_FILE = "surface.png", "surface.json"
HIDDEN_UNIT_COUNT = 50
STEP_COUNT = 3000
LEARNING_RATE = 0.01
CELL_WIDTH = 0.04
"""The ReLU layer is trained on a grid with cells of this width, in standard deviations."""
AXIS_LIMIT = 12
PIXELS_PER_AXIS = 160


def run_task(job: JobContext, task: SurfaceTask) -> list[str]:
    """Fit both models, plot them, and measure their errors on an independent inspected sample."""
    data, settings = job.data, job.settings
    if not isinstance(data, Mixture) or data.columns:
        raise InputError("task=surface needs a known density ratio in 2D. Use experiment=mixture.")
    samples, fingerprint = job.start_task(task, [FIGURE_FILE, SUMMARY_FILE])
    pool = PooledSample.from_samples(
        samples.reference, samples.inspected, settings.expected, settings.seed
    )
    axis = np.linspace(-AXIS_LIMIT, AXIS_LIMIT, PIXELS_PER_AXIS)
    grid = np.stack(np.meshgrid(axis, axis), axis=2).reshape(-1, 2)
    rows = np.concatenate([grid, data.samples(settings.seed + 1).inspected])
    scorer, _ = job.build_engine().fit_scorer(pool, settings.seed)
    truth = data.compute_log_ratio(rows)
    fits = {
        "kernels": logit(scorer(rows).score.clip(1e-12, 1 - 1e-12)),
        "ReLU layer": _fit_relu_log_ratio(pool, rows, settings.seed),
    }
    errors = {
        name: float(np.sqrt(np.mean((fit - truth)[len(grid) :] ** 2))) for name, fit in fits.items()
    }
    images = {
        name: log_ratios[: len(grid)].reshape(len(axis), len(axis))
        for name, log_ratios in ({"truth": truth} | fits).items()
    }
    png = render_png(_plot_log_ratios(axis, images, errors))
    summary = {"format_version": FORMAT_VERSION, "errors": errors, "fingerprint": fingerprint}
    writers: Writers = {
        FIGURE_FILE: lambda path: path.write_bytes(png),
        SUMMARY_FILE: lambda path: write_json(summary, path),
    }
    write_files_atomically(job.output_directory, writers, job.overwrite)
    error_text = ", ".join(f"{name} {error:.3f}" for name, error in errors.items())
    lines = [
        f"Root mean square error on new rows: {error_text}.",
        f"Figure: {job.output_directory / FIGURE_FILE}",
    ]
    job.tracker.log_metrics(errors)
    job.tracker.log_figure("surface", png)
    return lines


def _fit_relu_log_ratio(pool: PooledSample, rows: np.ndarray, seed: int) -> np.ndarray:
    """Train one ReLU layer on `pool` with the Neyman-Pearson loss, and evaluate it on `rows`."""
    transform = FeatureTransform.fit_standardisation(pool.rows, torch.device("cpu"))
    points = transform(pool.rows, torch.float32)
    cells = VectorQuantization.from_grid(points, CELL_WIDTH)
    inspected = cells.sum_by_cell(torch.from_numpy(pool.labels[:, None])).T
    reference = (cells.counts_C - inspected) * pool.label_distribution.reference_weight
    network = ReluLayers(points, HIDDEN_UNIT_COUNT, 1, seed)
    optimizer = torch.optim.Adam(network.parameters(), lr=LEARNING_RATE)
    for _ in range(STEP_COUNT):
        optimizer.zero_grad()
        loss = LOSSES["np"].value(network(cells.points_CD), reference, inspected).sum()
        loss.backward()
        optimizer.step()
    return network(transform(rows, torch.float32))[0].numpy(force=True)


def _plot_log_ratios(
    axis: np.ndarray, images: dict[str, np.ndarray], errors: dict[str, float]
) -> Figure:
    figure = Figure(figsize=(10, 3.3), layout="constrained")
    panels = figure.subplots(1, len(images), sharey=True)
    limit = max(0.1, float(np.quantile(abs(images["truth"]), 0.999)))
    for axes, (name, image) in zip(panels, images.items(), strict=True):
        mesh = axes.pcolormesh(axis, axis, image, cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set(title=f"{name}, error {errors[name]:.3f}" if name in errors else name, aspect=1)
    figure.colorbar(mesh, ax=panels, label="log-density ratio")
    return figure
