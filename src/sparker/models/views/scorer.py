"""The scores of a test on several views."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Self

from sparker.models.ensemble.scorer import EnsembleScorer


def rank_views(views: Mapping[str, slice], log_ratios: list[float]) -> dict[str, float]:
    """Return each view's rounded value by name, in descending order."""
    pairs = sorted(zip(views, log_ratios, strict=True), key=lambda pair: -pair[1])
    return {name: round(value, 2) for name, value in pairs}


@dataclass(frozen=True)
class ViewScorer(EnsembleScorer):
    """An ensemble in the columns of one view. It takes complete rows, and is saved as its base."""

    view_log_ratios: dict[str, float] = field(default_factory=dict)
    """The default statistic of each view, in descending order. The first is the fitted view."""

    @classmethod
    def from_view(
        cls, scorer: EnsembleScorer, views: Mapping[str, slice], log_ratios: list[float]
    ) -> Self:
        """Convert a scorer of the view with the largest of `log_ratios` to one of complete rows."""
        ranking = rank_views(views, log_ratios)
        is_varying = scorer.transform.is_varying
        is_used = is_varying.new_zeros(max(columns.stop for columns in views.values()))
        is_used[views[next(iter(ranking))]] = is_varying
        values = {entry.name: getattr(scorer, entry.name) for entry in fields(EnsembleScorer)}
        values["transform"] = replace(scorer.transform, is_varying=is_used)
        values["history"] = None  # its plot needs a calibration with the columns of one anneal
        return cls(**values, view_log_ratios=ranking)

    def describe_views(self) -> str:
        """Return a note for the result."""
        values = ", ".join(f"{name} {value:.1f}" for name, value in self.view_log_ratios.items())
        return (
            f"p accounts for all {len(self.view_log_ratios)} views. The evidence is strongest in "
            f"{next(iter(self.view_log_ratios))}, which gives the scores "
            f"(log-likelihood ratios: {values})."
        )
