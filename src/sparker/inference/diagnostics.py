"""The data that the report shows of a finding.

It is JSON-serializable, so that a loaded result renders the same report. Its keys are part of the
file format:

- ``components``: for each reported component, its ``index``; the most discriminating ``columns``;
  its top ``rows`` and their nearest neighbours in the other sample; the ``roles`` of those two
  samples; and the counts of predicted class ``labels``.
- ``plotted``: some inspected ``rows``, their first two principal components (``plane``), and the
  activation of each component (``terms``).
- ``anneal``, also without a finding: at each snapshot the ``widths``, ``amplitudes`` and
  ``centres`` (in the ``columns`` at these indices, or in principal components); each kernel's
  ``components``; and at the ``recorded_widths`` the observed ``t`` and the ``toy_quantiles``.

scikit-learn's PCA and nearest-neighbour search are not used here, because importing them would
slow down every process that finds a signal. The tests compare the results with theirs.
"""

from collections import Counter
from typing import Any

import numpy as np
import torch

from sparker.calibration.pvalues import Calibration
from sparker.core.progress import iterate_slices
from sparker.data.sample_pair import ROLES
from sparker.data.tabular.schema import ColumnSchema
from sparker.data.weighted_rows import (
    SortedColumn,
    compute_ks_distances,
    restore_missing_values,
    sort_columns,
)
from sparker.inference.described_samples import DescribedSamples
from sparker.models.components import ComponentSummary, RowScorer, select_reported_components
from sparker.models.ensemble.scorer import EnsembleScorer
from sparker.models.ops.chunking import CACHE_ENTRIES
from sparker.models.ops.distance import compute_squared_distances
from sparker.models.ops.transforms import FeatureTransform

PREVIEW_ROW_COUNT, REPORTED_COLUMN_COUNT = 6, 5
CLASSIFIED_ROW_COUNT, REPORTED_CLASS_COUNT = 20, 8
MIN_CLASS_ROW_COUNT = 3
"""A class that is predicted for fewer of a component's top rows says nothing about it."""
PLOTTED_TOP_ROW_COUNT, PLOTTED_RANDOM_ROW_COUNT = 200, 2000
STANDARDISATION_ROW_COUNT = 256  # from each sample
MAX_STANDARDISED_VALUE = 1e3  # standard deviations
SUBSPACE_DIMENSION, SUBSPACE_ITERATION_COUNT = 6, 6
MIN_COSINE_DIMENSION = 32
"""In an embedding this wide, the items with the smallest norms are the nearest to any other."""
RANGE_LEVELS = (0.1, 0.9)
TOY_LEVELS = (0.025, 0.5, 0.975)


def compute_diagnostics(
    samples: DescribedSamples, scorer: RowScorer, summary: ComponentSummary
) -> dict[str, Any]:
    """Return the entries ``components`` and ``plotted``."""
    builder = DiagnosticsBuilder(samples, summary)
    plot_data = builder.compute_plot_data(scorer)
    indices = select_reported_components(summary.components)
    return {"components": list(map(builder.describe_component, indices)), "plotted": plot_data}


def describe_anneal(
    scorer: RowScorer, summary: ComponentSummary, calibration: Calibration
) -> dict[str, Any]:
    """Return the entry ``anneal``, or nothing if the scorer was not annealed."""
    if not isinstance(scorer, EnsembleScorer) or (history := scorer.history) is None:
        return {}
    ranks = {index: rank for rank, index in enumerate(summary.indices)}
    anneal = {
        "widths": history.widths_S.tolist(),
        "amplitudes": history.amplitudes_SM.tolist(),
        "centres": history.centres_SMP.tolist(),
        "columns": history.column_indices,
        "components": [ranks.get(index) for index in scorer.component_M.tolist()],
        "recorded_widths": history.recorded_widths_W,
        "t": calibration.pilot_table[0].tolist(),
        "toy_quantiles": np.quantile(calibration.pilot_table[1:], TOY_LEVELS, axis=0).tolist(),
    }
    return {"anneal": anneal}


class DiagnosticsBuilder:
    """Holds the subsample and the standardisation that all components share.

    A `side` is an index into `ROLES`.
    """

    def __init__(self, samples: DescribedSamples, summary: ComponentSummary) -> None:
        self.samples, self.summary = samples, summary
        self.sides = samples.split_samples()
        subsamples = [side.sample_rows(STANDARDISATION_ROW_COUNT).rows for side in self.sides]
        self.transform = FeatureTransform.fit_standardisation(
            np.concatenate(subsamples), torch.device("cpu")
        )
        self.reference_columns = sort_columns(self.sides[0], samples.schema)

    def compute_plot_data(self, scorer: RowScorer) -> dict[str, list[Any]]:
        """Project the highest-scoring inspected rows and a random subset of the others."""
        top_indices = _select_largest(self.summary.scores[1], PLOTTED_TOP_ROW_COUNT)
        other_indices = np.delete(np.arange(len(self.sides[1].rows)), top_indices)
        random_count = min(PLOTTED_RANDOM_ROW_COUNT, len(other_indices))
        random_indices = np.random.default_rng(0).choice(other_indices, random_count, replace=False)
        indices = np.append(top_indices, random_indices)
        rows = self.sides[1].rows[indices]
        projection = project_principal_components(self.transform(rows, torch.float32))
        arrays = {"rows": indices, "plane": projection.round(3)}
        if isinstance(scorer, EnsembleScorer):
            arrays["terms"] = scorer.compute_component_terms(rows)[:, self.summary.indices].round(4)
        return {key: values.tolist() for key, values in arrays.items()}

    def describe_component(self, index: int) -> dict[str, Any]:
        """Describe an excess by its inspected rows, and a deficit by its reference rows."""
        schema = self.samples.schema
        side = int(self.summary.components[index].kind == "excess")
        other_side = 1 - side
        rows, other_rows = self.sides[side].rows, self.sides[other_side].rows
        is_member = self.summary.membership[side] == index
        member_indices = np.flatnonzero(is_member)
        strengths = abs(self.summary.scores[side][is_member] - 0.5)
        top_indices = member_indices[_select_largest(strengths, CLASSIFIED_ROW_COUNT)]

        member_columns = sort_columns(self.sides[side], schema, is_member)
        comparisons = _compare_columns(member_columns, self.reference_columns, schema)
        columns = [comparison["index"] for comparison in comparisons]

        preview_indices = top_indices[:PREVIEW_ROW_COUNT]
        uses_cosine = bool(self.samples.build_previews) and rows.shape[1] >= MIN_COSINE_DIMENSION
        nearest_indices = find_nearest_rows(
            rows[preview_indices], other_rows, self.transform, uses_cosine
        )
        predict_class_names = self.samples.predict_class_names
        class_names = predict_class_names(rows[top_indices]) if predict_class_names else []
        class_counts = Counter(filter(None, class_names)).most_common(REPORTED_CLASS_COUNT)
        return {
            "index": index,
            "columns": comparisons,
            "roles": [ROLES[side], ROLES[other_side]],
            "rows": [
                self._build_previews(side, preview_indices, columns),
                self._build_previews(other_side, nearest_indices, columns),
            ],
            "labels": [list(pair) for pair in class_counts if pair[1] >= MIN_CLASS_ROW_COUNT],
        }

    def _build_previews(
        self, side: int, indices: np.ndarray, columns: list[int]
    ) -> list[dict[str, Any]]:
        """Return previews of the items or, for a table, the rows' values in `columns`."""
        schema = self.samples.schema
        input_indices = indices if side else self.samples.reference_indices[indices]
        if self.samples.build_previews:
            previews = self.samples.build_previews(ROLES[side], input_indices)
        else:
            previews = [
                {"values": [_decode_value(row, column, schema) for column in columns]}
                for row in restore_missing_values(self.sides[side].rows[indices], schema)
            ]
        return [
            {"row": int(index), **preview}
            for index, preview in zip(input_indices, previews, strict=True)
        ]


def find_nearest_rows(
    queries: np.ndarray, rows: np.ndarray, transform: FeatureTransform, uses_cosine: bool = False
) -> np.ndarray:
    """Return distinct rows: for each query, the nearest row that no earlier query has.

    Distances are in standardised units. Rows repeat only if there are more queries than rows.
    """
    is_varying = transform.is_varying.numpy()
    centre, inverse_spread = np.zeros((2, len(is_varying)))
    centre[is_varying] = transform.centre.numpy()
    inverse_spread[is_varying] = 1 / transform.spread.numpy()

    def standardise_in_place(values: np.ndarray) -> torch.Tensor:
        points = torch.from_numpy(values)
        points.sub_(torch.from_numpy(centre.astype(values.dtype)))
        points.mul_(torch.from_numpy(inverse_spread))
        points = (
            points.float().nan_to_num_().clamp_(-MAX_STANDARDISED_VALUE, MAX_STANDARDISED_VALUE)
        )
        return torch.nn.functional.normalize(points) if uses_cosine else points

    query_points = standardise_in_place(queries.copy())
    chunk_size = CACHE_ENTRIES // max(rows.shape[1], len(queries))
    chunk_distances, chunk_indices = [], []
    for chunk in iterate_slices(len(rows), chunk_size):
        points = standardise_in_place(rows[chunk].copy())
        distances = compute_squared_distances(query_points, points)
        nearest = distances.topk(min(len(queries), len(points)), largest=False)
        chunk_distances.append(nearest.values.numpy())
        chunk_indices.append(chunk.start + nearest.indices.numpy())
    order = np.hstack(chunk_distances).argsort(1, kind="stable")[:, : len(queries)]
    selected: list[int] = []
    for ranking in np.take_along_axis(np.hstack(chunk_indices), order, 1).tolist():
        selected.append(next((index for index in ranking if index not in selected), ranking[0]))
    return np.array(selected)


def project_principal_components(points: torch.Tensor) -> np.ndarray:
    """Return the coordinates on the first two principal axes, found by subspace iteration.

    `torch.pca_lowrank` would change the global random state.
    """
    centred = (points - points.mean(0)).double().numpy()
    dimension = centred.shape[1]
    basis = np.random.default_rng(0).normal(size=(dimension, min(SUBSPACE_DIMENSION, dimension)))
    scatter_matrix = centred.T @ centred
    for _ in range(SUBSPACE_ITERATION_COUNT):
        basis = np.linalg.qr(scatter_matrix @ basis).Q
    eigenvectors = np.linalg.eigh(basis.T @ scatter_matrix @ basis).eigenvectors[:, ::-1]
    return centred @ (basis @ eigenvectors[:, :2])


def _compare_columns(
    member_columns: list[SortedColumn], reference_columns: list[SortedColumn], schema: ColumnSchema
) -> list[dict[str, Any]]:
    """Describe the columns with the largest KS distances."""
    distances = compute_ks_distances(member_columns, reference_columns)
    comparisons = []
    for index in _select_largest(distances, REPORTED_COLUMN_COUNT).tolist():
        if distances[index] < 0:
            continue
        members, reference = member_columns[index], reference_columns[index]
        comparison = {"index": index, "distance": round(float(distances[index]), 2)}
        if schema.features[index].is_indicator:
            comparison["shares"] = [members.compute_mean(), reference.compute_mean()]
        comparison["inside"] = members.compute_quantiles(RANGE_LEVELS)
        comparison["reference"] = reference.compute_quantiles(RANGE_LEVELS)
        comparisons.append(comparison)
    return comparisons


def _select_largest(values: np.ndarray, max_count: int) -> np.ndarray:
    """Return the indices of the largest values in descending order, with ties in index order."""
    count = min(max_count, len(values))
    indices = np.flatnonzero(values >= np.partition(values, -count)[-count])
    return indices[np.argsort(-values[indices], kind="stable")[:count]]


def _decode_value(row: np.ndarray, column: int, schema: ColumnSchema) -> float | str:
    if schema.features[column].is_indicator:
        return "yes" if row[column] else "no"
    return "missing" if np.isnan(row[column]) else float(row[column])
