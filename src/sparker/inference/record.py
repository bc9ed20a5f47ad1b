"""The data of a finished test, independent of the reporting package."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from sparker.calibration.pvalues import compute_z_score
from sparker.data.tabular.schema import ColumnSchema
from sparker.models.components import Component, EffectSize, RowScorer


@dataclass(frozen=True, eq=False)
class Explanation:
    """The fit of the observed labels. `ResultRecord` documents the fields."""

    scores: np.ndarray
    reference_scores: np.ndarray
    membership: np.ndarray
    components: list[Component]
    scorer: RowScorer
    ranked_columns: list[dict[str, Any]]
    effect_size: EffectSize | None
    notes: list[str]


class ScoreHistograms(NamedTuple):
    """The histograms of the inspected rows' scores. Each toy is scored by its own fit."""

    edges: np.ndarray
    toy_counts: np.ndarray
    """Shape (toys, bins). The outer bins include all scores beyond them."""


class ResultDetails(Protocol):
    """The parts of a result that its p-value does not need. Each may be computed on first use."""

    @property
    def explanation(self) -> Explanation:
        """The scores and the components."""

    @property
    def diagnostics(self) -> dict[str, Any]:
        """The output of `compute_diagnostics` if there is a finding, and of `describe_anneal`."""

    @property
    def score_histograms(self) -> ScoreHistograms | None:
        """None in a result of format 4 or older."""

    @property
    def q_values(self) -> np.ndarray | None:
        """The smallest FDR at which each inspected row is selected, or None if there is none."""


@dataclass(frozen=True, eq=False)
class StoredDetails:
    """`ResultDetails` that have all been computed."""

    explanation: Explanation
    diagnostics: dict[str, Any]
    score_histograms: ScoreHistograms | None
    q_values: np.ndarray | None

    @classmethod
    def from_details(cls, details: ResultDetails) -> "StoredDetails":
        """Compute all details, in the order that builds the statistic least often."""
        score_histograms = details.score_histograms
        return cls(details.explanation, details.diagnostics, score_histograms, details.q_values)


@dataclass(frozen=True, eq=False, repr=False)
class ResultRecord:
    """The return value of the engine, and the input of the reporting package."""

    p_value: float
    """The probability of a statistic at least this large if both samples have one distribution."""
    toys: int
    """The number of toys that were drawn."""
    n_reference: int
    n_inspected: int
    statistics: np.ndarray
    """The combined statistic of the observed sample, then of each pilot toy."""
    untested_columns: dict[str, np.ndarray]
    """The identifiers and other untested columns of the inspected rows."""
    inspected_weights: np.ndarray | None
    """The weight of each inspected row, with a mean of 1. None if the weights are equal."""
    sources: dict[str, str]
    settings: dict[str, Any]
    schema: ColumnSchema
    details: ResultDetails

    @property
    def z(self) -> float:
        """The one-sided significance, Φ⁻¹(1 - p)."""
        return compute_z_score(self.p_value, self.toys)

    @property
    def seed(self) -> int:
        """The seed that reproduces this result."""
        return self.settings["seed"]

    @property
    def columns(self) -> list[str]:
        """The encoded tested columns, in the order of a component's centre and width."""
        return self.schema.feature_names

    @property
    def scores(self) -> np.ndarray:
        """sigmoid(f) of each inspected row, in input order: above 0.5 in an excess."""
        return self.details.explanation.scores

    @property
    def reference_scores(self) -> np.ndarray:
        """The scores of the described reference rows."""
        return self.details.explanation.reference_scores

    @property
    def components(self) -> list[Component]:
        """The regions where the samples differ most, strongest first."""
        return self.details.explanation.components

    @property
    def membership(self) -> np.ndarray:
        """Each inspected row's index in `components`, or -1."""
        return self.details.explanation.membership

    @property
    def effect_size(self) -> EffectSize | None:
        """The share of the inspected rows that differ. None without a finding or a component."""
        return self.details.explanation.effect_size

    @property
    def scorer(self) -> RowScorer:
        """The fitted model."""
        return self.details.explanation.scorer

    @property
    def ranked_columns(self) -> list[dict[str, Any]]:
        """The output of `rank_columns`."""
        return self.details.explanation.ranked_columns

    @property
    def notes(self) -> list[str]:
        """Remarks on the input and on the test."""
        return self.details.explanation.notes

    @property
    def diagnostics(self) -> dict[str, Any]:
        """The data that the report shows of a finding and of an anneal."""
        return self.details.diagnostics
