"""`model=default`: the mixture of sub-statistics, on features of the pooled rows."""

import numpy as np

from sparker.calibration.null_distributions import Labels
from sparker.calibration.pooling import LabelDistribution
from sparker.core.config import MixtureConfig
from sparker.core.runtime import Runtime
from sparker.core.seeds import Stream, create_generator
from sparker.core.table_layout import TableLayout
from sparker.models.components import RowScorer
from sparker.models.ops.device_labels import sample_device_subsets
from sparker.models.scan.explanation import fit_explanation
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.mixture import Mixture
from sparker.models.scan.pooled_fit import fit_pooled_features
from sparker.models.scan.refinement import DECISIVE_LOG_RATIO, RefinedStatistic
from sparker.models.scan.sub_statistic import SubStatistic
from sparker.models.statistic import Statistic


class MixtureStatistic(Statistic):
    """The mixture on features that are fitted on the pooled rows."""

    accepts_buckets = True
    member_classes: tuple[type[SubStatistic], ...] = ()
    """All by default. A subclass may name some of `SAMPLED_SUB_STATISTICS` instead."""

    def __init__(
        self,
        rows: np.ndarray,
        label_distribution: LabelDistribution,
        seed: int,
        config: MixtureConfig,
        runtime: Runtime,
        layout: TableLayout | None = None,
    ) -> None:
        super().__init__(rows, label_distribution, seed, config, runtime, layout)
        rng = create_generator(seed, Stream.MODEL)
        has_table = not self.member_classes
        self.fit = fit_pooled_features(
            rows, self.layout, label_distribution, rng, runtime, has_table
        )
        self.mixture = Mixture(self.fit.features, self.member_classes)

    def wrap_labels(self, labels_NT: Labels) -> LabelBatch:
        """Return the labels on the statistic's device."""
        return LabelBatch.from_labels(labels_NT, self.runtime)

    def compute_values(self, labels_NT: Labels) -> np.ndarray:
        return self.mixture.compute_values(self.wrap_labels(labels_NT))[:, None].numpy(force=True)

    def compute_tail_values(self, labels_NT: Labels, threshold: float) -> np.ndarray:
        values = self.mixture.compute_bounds(self.wrap_labels(labels_NT))[:, None].numpy(force=True)
        is_in_tail = values[:, 0] >= threshold
        if is_in_tail.any():
            is_array = isinstance(labels_NT, np.ndarray)
            tail_NT = labels_NT.compress(is_in_tail, 1) if is_array else labels_NT[:, is_in_tail]
            values[is_in_tail] = self.compute_values(tail_NT)
        return values

    def compute_log_e_value(self, labels_N: np.ndarray) -> float:
        return self.mixture.compute_log_e_value(self.wrap_labels(labels_N[:, None]))

    def sample_labels(self, toy_count: int, rng: np.random.Generator) -> Labels:
        """Draw the labels of independent rows, on the accelerator if there is one."""
        row_count, device = len(self.rows), self.runtime.device
        if device.type == "cpu" or not self.label_distribution.has_fixed_total:
            return super().sample_labels(toy_count, rng)
        inspected_count = round(row_count * self.label_distribution.rate)
        return sample_device_subsets(row_count, inspected_count, toy_count, rng, device)

    def build_refinement(self, observed_value: float) -> Statistic | None:
        if observed_value >= DECISIVE_LOG_RATIO:
            return None
        refinement = RefinedStatistic(self, self.mixture)
        return refinement if any(refinement.replacements) else None

    def fit_scorer(self, labels_N: np.ndarray) -> RowScorer:
        return fit_explanation(self, self.wrap_labels(labels_N[:, None]))
