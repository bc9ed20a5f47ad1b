"""The default statistic with less dependence on the seed, for a borderline sample.

Two sub-statistics average over a random sample of kernels or regions. Let t₁ be the default
statistic, and t̄ the mixture in which those samples are several times as large. Then

    t = t₁ if t₁ ≥ DECISIVE_LOG_RATIO, else min(t̄, MAX_REFINED_LOG_RATIO)

A sample with a decisive t₁ has the same p-value under t₁ and under t, and so needs no refinement.
"""

import numpy as np

from sparker.calibration.null_distributions import Labels
from sparker.core.seeds import Stream, create_generator
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.mixture import Mixture
from sparker.models.statistic import Statistic

DECISIVE_LOG_RATIO, MAX_REFINED_LOG_RATIO = 8.0, 7.9  # nats
SAMPLE_FACTOR = 4


class RefinedStatistic(Statistic):
    """`mixture` is that of the statistic `first`, whose features and other members are reused."""

    accepts_buckets = True

    def __init__(self, first: Statistic, mixture: Mixture) -> None:
        rows, distribution, runtime = first.rows, first.label_distribution, first.runtime
        super().__init__(rows, distribution, first.seed, first.config, runtime, first.layout)
        self.mixture, rng = mixture, create_generator(first.seed, Stream.REFINEMENT)
        self.replacements = [
            member.enlarge_sample(SAMPLE_FACTOR, rng) for member in mixture.members
        ]

    def compute_values(self, labels_NT: Labels) -> np.ndarray:
        labels = LabelBatch.from_labels(labels_NT, self.runtime)
        log_ratios, estimates = self.mixture.score_members(labels)
        first_T = self.mixture.combine_scores(log_ratios, estimates)
        refined = [
            replacement.score_labels(labels) if replacement else log_ratio
            for replacement, log_ratio in zip(self.replacements, log_ratios, strict=True)
        ]
        refined_T = self.mixture.average_members(refined).clamp_(max=MAX_REFINED_LOG_RATIO)
        return first_T.where(first_T >= DECISIVE_LOG_RATIO, refined_T)[:, None].numpy(force=True)
