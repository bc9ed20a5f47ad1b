"""Name the components of a fit in the terms of the input's columns."""

import cmath
import math
from dataclasses import replace
from typing import Any

import numpy as np

from sparker.calibration.pooling import PooledSample
from sparker.data.tabular.schema import ColumnSchema
from sparker.data.weighted_rows import WeightedRows, compute_ks_distances, sort_columns
from sparker.inference.finding_text import FindingText, FindingWriter
from sparker.models.components import (
    ComponentSummary,
    RowScorer,
    RowScores,
    select_reported_components,
)
from sparker.models.ensemble.scorer import EnsembleScorer
from sparker.models.scan.table_scorer import TableScorer


def score_pool(pool: PooledSample, scorer: RowScorer) -> RowScores:
    """Score the pooled rows. A scorer with sets of outliers needs the labels to count them."""
    if isinstance(scorer, EnsembleScorer | TableScorer):
        return scorer.score_pool(pool.rows, pool.labels)
    return scorer(pool.rows)


def locate_angles(schema: ColumnSchema, summary: ComponentSummary) -> ComponentSummary:
    """Give each angle its circular mean and standard deviation, from its cosine and its sine."""
    encodings = {encoding.column: encoding for encoding in schema.encodings}
    components = []
    for component in summary.components:
        centre, width = component.centre.copy(), component.width.copy()
        for index, feature in enumerate(schema.features):
            if feature.kind == "angle" and (period := encodings[feature.column].period):
                origin = encodings[feature.column].origin
                phasor, unit = complex(*centre[index + 1 : index + 3]), period / math.tau
                centre[index] = (unit * cmath.phase(phasor) - origin) % period + origin
                width[index] = unit * math.sqrt(2 * abs(math.log(np.clip(abs(phasor), 1e-3, 1))))
        components.append(replace(component, centre=centre, width=width))
    return summary._replace(components=components)


def describe_findings(
    schema: ColumnSchema, samples: list[WeightedRows], scorer: RowScorer, summary: ComponentSummary
) -> dict[int, FindingText]:
    """Return the text of each component that is a finding in the columns, by component index."""
    if not isinstance(scorer, TableScorer):
        return {}
    writer = FindingWriter(scorer.model, schema, *samples)
    return {
        index: writer.describe_finding(
            scorer.findings[scorer_index], summary.components[index], summary.membership[1] == index
        )
        for index, scorer_index in enumerate(summary.indices)
        if scorer_index < len(scorer.findings)
    }


def add_descriptions(summary: ComponentSummary, texts: dict[int, FindingText]) -> ComponentSummary:
    """Return the summary with the sentences in its components."""
    components = [
        replace(component, description=texts[index].sentence) if index in texts else component
        for index, component in enumerate(summary.components)
    ]
    return summary._replace(components=components)


def rank_columns(
    schema: ColumnSchema, rows: WeightedRows, reference: WeightedRows, texts: dict[int, FindingText]
) -> list[dict[str, Any]]:
    """Return one entry per tested column: first those that `texts` name, then by distance.

    `distance` is the Kolmogorov-Smirnov distance between `rows` and `reference`; for a category,
    the largest difference in a share.
    """
    feature_distances = compute_ks_distances(
        sort_columns(rows, schema), sort_columns(reference, schema)
    )
    distances = np.zeros(len(schema.names))
    np.maximum.at(distances, [feature.column for feature in schema.features], feature_distances)
    components: dict[int, int] = {}
    for index, text in texts.items():
        for column in text.columns:
            components.setdefault(column, index)
    order = dict.fromkeys([*components, *np.argsort(-distances, kind="stable").tolist()])
    return [
        {
            "column": schema.names[column],
            "distance": round(float(distances[column]), 3),
            "component": components.get(column),
        }
        for column in order
    ]


def rank_columns_of_finding(
    schema: ColumnSchema,
    samples: list[WeightedRows],
    summary: ComponentSummary,
    texts: dict[int, FindingText],
) -> list[dict[str, Any]]:
    """Rank the columns by the rows of the first component."""
    reported = {
        index: texts[index]
        for index in select_reported_components(summary.components)
        if index in texts
    }
    reference, rows = samples
    if summary.components:
        side = int(summary.components[0].kind == "excess")
        rows = samples[side].select_rows(summary.membership[side] == 0)
    return rank_columns(schema, rows, reference, reported)
