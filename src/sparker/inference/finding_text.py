"""One sentence for each finding in a table, which names its columns."""

from typing import NamedTuple

import numpy as np

from sparker.core.progress import iterate_slices
from sparker.data.tabular.schema import ColumnSchema
from sparker.data.weighted_rows import WeightedRows, normalize_weights
from sparker.models.components import Component
from sparker.models.scan.findings import Condition, FeatureFinding, Finding, RuleFinding
from sparker.models.scan.table_features import (
    FeatureFamily,
    TableBlock,
    TableModel,
    list_column_pairs,
)

MAX_TEXT_LENGTH = 60
MAX_OTHER_COLUMN_COUNT = 2
MIN_PREDICTOR_SHARE = 0.15  # of a residual
SAMPLE_SIZE = 4096  # rows of each sample
MOMENT_ENTRIES = 2**22
"""A mean or a covariance uses up to this many values, as its change may be very small."""
MAX_RELATIVE_SPREAD = 0.5
"""A ratio or a difference is stated if its interquartile range is below this share of its size."""
RATIO_PREFERENCE = 0.7  # on the spread of a ratio: a changed unit is the more common fault


class FindingText(NamedTuple):
    """A sentence, and the indices of the tested columns that it names, the main one first."""

    sentence: str
    columns: list[int]


class Deviation(NamedTuple):
    """How the rows of a finding differ from their predictions in one column."""

    text: str
    relative_spread: float = np.inf


class FindingWriter:
    """Describes findings by the rows of both samples."""

    def __init__(
        self,
        model: TableModel,
        schema: ColumnSchema,
        reference: WeightedRows,
        inspected: WeightedRows,
    ) -> None:
        self.model, self.schema, self.layout = model, schema, model.layout
        self.reference, self.inspected = reference, inspected

    def describe_finding(
        self, finding: Finding, component: Component, is_member: np.ndarray
    ) -> FindingText:
        """`is_member` marks the component's inspected rows."""
        counts = f"{component.seen:,} rows, {component.expected:,.1f} expected"
        if isinstance(finding, RuleFinding):
            text = " and ".join(map(self._format_condition, finding.conditions))
            columns = [self._get_source(condition.column) for condition in finding.conditions]
            if is_member.all():
                return FindingText(f"{text} in every row: {counts}", columns)
            return FindingText(f"{text}: {counts}", columns)
        if finding.family == FeatureFamily.RESIDUAL:
            members = self.inspected.rows[np.flatnonzero(is_member)[:SAMPLE_SIZE]]
            return self._describe_residual(finding, members, counts)
        if finding.family == FeatureFamily.SHIFT:
            return self._describe_shift(finding)
        return self._describe_product(finding)

    def _get_source(self, encoded_column: int) -> int:
        return self.schema.features[encoded_column].column

    def _get_name(self, encoded_column: int) -> str:
        name = self.schema.names[self._get_source(encoded_column)]
        return f"column {name}" if name.isdigit() else name

    def _format_condition(self, condition: Condition) -> str:
        feature, name = self.schema.features[condition.column], self._get_name(condition.column)
        _, lower, upper, _ = condition
        if feature.kind == "level":
            return f"{name} = {feature.level[:MAX_TEXT_LENGTH]!r}"
        if feature.is_indicator:
            return (
                f"{name} is missing" if feature.kind == "missing" else f"{name} is a rare category"
            )
        if feature.kind == "rank":
            encoding = next(
                entry for entry in self.schema.encodings if entry.column == feature.column
            )
            if not upper:
                return f"{name} is not a rare category"
            return f"{name} = {encoding.rare_levels[int(upper) - 1][:MAX_TEXT_LENGTH]!r}"
        if condition.is_equality:
            return f"{name} = {self._format_value(upper)}"
        if lower is None:
            return (
                f"{name} is present" if upper is None else f"{name} ≤ {self._format_value(upper)}"
            )
        if upper is None:
            return f"{name} > {self._format_value(lower)}"
        return f"{self._format_value(lower)} < {name} ≤ {self._format_value(upper)}"

    @staticmethod
    def _format_value(value: float | None) -> str:
        return f"{value:.15g}" if abs(value or 0) >= 1e5 else f"{value:.6g}"

    def _describe_residual(
        self, finding: FeatureFinding, members: np.ndarray, counts: str
    ) -> FindingText:
        """Of the columns of one broken relation, name first the one that deviates most evenly."""
        indices = {
            self._get_target(index): index for index in (finding.index, *finding.alternatives)
        }
        deviations = {
            column: self._measure_deviation(index, members) for column, index in indices.items()
        }
        columns = sorted(deviations, key=lambda column: deviations[column].relative_spread)
        first, *others = columns[: 1 + MAX_OTHER_COLUMN_COUNT]
        sentence = f"{self._get_name(first)} is {deviations[first].text} given the other columns"
        if others:
            sentence += f", or else {' or '.join(map(self._get_name, others))} is wrong"
        elif others := self._find_main_predictors(finding, members):
            sentence += f", mainly {' and '.join(map(self._get_name, others))}"
        return FindingText(f"{sentence}: {counts}", list(map(self._get_source, [first, *others])))

    def _get_target(self, index: int) -> int:
        """Return the encoded column of a residual. Each numeric column has two residuals."""
        numeric_count = len(self.layout.numeric_J)
        return self.layout.list_variable_columns()[index - numeric_count * (index >= numeric_count)]

    def _measure_deviation(self, index: int, members: np.ndarray) -> Deviation:
        numeric_count = len(self.layout.numeric_J)
        if index >= 2 * numeric_count:
            return Deviation("unusual")
        return _describe_deviation(*self._predict_values(members, index % numeric_count))

    def _find_main_predictors(self, finding: FeatureFinding, members: np.ndarray) -> list[int]:
        """Return the other columns that contribute most to the residual; they may be the fault."""
        regression, transform = self.model.regression, self.model.transform
        assert regression is not None
        typical = transform(self.reference.sample_rows(SAMPLE_SIZE).rows)
        shares = regression.attribute_residual(
            finding.index, transform(members), typical, self.layout
        )
        shares /= shares.sum() or 1
        target = self._get_source(self._get_target(finding.index))
        predictors = [
            column
            for share, column in sorted(
                zip(shares, self.layout.list_variable_columns(), strict=True), reverse=True
            )
            if share >= MIN_PREDICTOR_SHARE and self._get_source(column) != target
        ]
        return predictors[:MAX_OTHER_COLUMN_COUNT]

    def _predict_values(
        self, rows: np.ndarray, numeric_index: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return one numeric column of some rows, and its predictions, in the input's units."""
        regression, transform = self.model.regression, self.model.transform
        assert regression is not None
        values = TableBlock(self.model, rows).values
        residuals = regression.compute_standard_residuals(values, numeric_index)
        predictions = (values.standard_JN[numeric_index] - residuals) * transform.spread_J1[
            numeric_index
        ]
        predictions += transform.centre_J1[numeric_index]
        return rows[:, self.layout.numeric_J[numeric_index]], predictions.numpy(force=True)

    def _sample_present_rows(self, numeric_indices: list[int]) -> list[WeightedRows]:
        """Return some rows of each sample in which the given columns are not missing."""
        flags = [column for column in self.layout.missing_J[numeric_indices] if column >= 0]
        max_count = max(SAMPLE_SIZE, MOMENT_ENTRIES // self.reference.rows.shape[1])
        return [
            sample.sample_rows(max_count, ~np.any(sample.rows[:, flags], axis=1))
            for sample in (self.reference, self.inspected)
        ]

    def _describe_shift(self, finding: FeatureFinding) -> FindingText:
        numeric_J = self.layout.numeric_J
        indices = [index % len(numeric_J) for index in (finding.index, *finding.alternatives)]
        first, *others = list(dict.fromkeys(numeric_J[indices].tolist()))[
            : 1 + MAX_OTHER_COLUMN_COUNT
        ]
        is_conditional = finding.index >= len(numeric_J)
        direction = "higher" if finding.threshold > 0 else "lower"
        sentence = f"{self._get_name(first)} is {direction} than in the reference"
        sentence += self._format_shift_size(indices[0], is_conditional)
        if is_conditional:
            sentence += ", given the other columns"
        if others:
            sentence += f", or else {' or '.join(map(self._get_name, others))} has moved"
        return FindingText(sentence, list(map(self._get_source, [first, *others])))

    def _format_shift_size(self, numeric_index: int, is_conditional: bool) -> str:
        samples = self._sample_present_rows([numeric_index])
        if not all(len(sample.rows) for sample in samples):
            return ""
        reference_mean, inspected_mean = (
            self._compute_mean(sample, numeric_index, is_conditional) for sample in samples
        )
        size = abs(inspected_mean - reference_mean)
        text = f", by {_format_amount(size)} on average"
        is_nonnegative = samples[0].rows[:, self.layout.numeric_J[numeric_index]].min() >= 0
        scale = self._compute_mean(samples[0], numeric_index, is_conditional=False)
        if is_nonnegative and scale > 0:
            text += f" ({size / scale:.1%})"
        return text

    def _compute_mean(
        self, sample: WeightedRows, numeric_index: int, is_conditional: bool
    ) -> float:
        """Return the mean of a numeric column or, if `is_conditional`, of its residuals."""
        values = sample.rows[:, self.layout.numeric_J[numeric_index]]
        if is_conditional:
            chunks = iterate_slices(len(values), SAMPLE_SIZE)
            pairs = (self._predict_values(sample.rows[chunk], numeric_index) for chunk in chunks)
            values = values - np.concatenate([predictions for _, predictions in pairs])
        return float(normalize_weights(sample.weights) @ values)

    def _describe_product(self, finding: FeatureFinding) -> FindingText:
        indices = list_column_pairs(len(self.layout.numeric_J))[:, finding.index].tolist()
        first, second = self.layout.numeric_J[indices].tolist()
        covariances = [
            _compute_covariance(rows[:, [first, second]].astype(np.float64), weights)
            for rows, weights in self._sample_present_rows(indices)
        ]
        if first == second:
            subject = f"The standard deviation of {self._get_name(first)}"
            values = [f"{np.sqrt(abs(entry[0, 0])):.3g}" for entry in covariances]
        else:
            subject = f"The correlation of {self._get_name(first)} and {self._get_name(second)}"
            values = [
                f"{entry[0, 1] / np.sqrt(abs(entry.diagonal().prod()) + 1e-300):.2f}"
                for entry in covariances
            ]
        sentence = f"{subject} is {values[1]}, against {values[0]} in the reference"
        return FindingText(sentence, list(dict.fromkeys(map(self._get_source, (first, second)))))


def _measure_spread(values: np.ndarray) -> tuple[float, float]:
    """Return the median, and the interquartile range relative to it."""
    low, median, high = np.quantile(values, [0.25, 0.5, 0.75])
    return median, (high - low) / abs(median or 1e-30)


def _describe_deviation(values: np.ndarray, predictions: np.ndarray) -> Deviation:
    """State the difference or the ratio, whichever varies less between the rows."""
    difference, spread = _measure_spread(values - predictions)
    direction = "above" if difference > 0 else "below"
    text = f"about {_format_amount(difference)} {direction}"
    has_ratio = values * predictions > 0
    if has_ratio.mean() > 0.75:
        log_ratio, ratio_spread = _measure_spread(
            np.log(values[has_ratio] / predictions[has_ratio])
        )
        if RATIO_PREFERENCE * ratio_spread < spread:
            digit_count = 2 if abs(log_ratio) > 0.3 else 3
            text = f"about {np.exp(log_ratio):.{digit_count}g} times"
            spread = RATIO_PREFERENCE * ratio_spread
    if spread > MAX_RELATIVE_SPREAD:
        text = f"far {direction}"
    return Deviation(f"{text} its usual value", spread)


def _format_amount(value: float) -> str:
    """Format the magnitude with three significant digits."""
    return f"{float(f'{abs(value):.3g}'):,g}"


def _compute_covariance(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    weights = normalize_weights(weights)
    centred = rows - weights @ rows
    return centred.T * weights @ centred
