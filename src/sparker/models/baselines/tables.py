"""The baselines that are commonly run on tables: per-column tests, and boosted trees.

Array shapes in names: N rows, T toys, V variables (the input's columns), B distinct values.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import chdtrc, expit, kolmogorov

from sparker.core.progress import track_progress
from sparker.core.table_layout import TableLayout
from sparker.models.ops.histogram import BinCounter
from sparker.models.statistic import Statistic

MAX_CODE_COUNT = 20
"""A numeric column with at most this many values also gets the chi-square test."""
MAX_KS_BINS = 1024
MIN_P_VALUE = 1e-300
TOP_ROW_COUNTS = (8, 32)
LOGIT_DECIMALS = 6  # logits that differ by rounding are tied


class Variables(NamedTuple):
    """The input's columns. A missing number is NaN, and a category is an index."""

    numeric_NV: np.ndarray
    categorical_NV: np.ndarray


def decode_variables(rows: np.ndarray, layout: TableLayout) -> Variables:
    """Undo the encoding. Each flag of missing numbers is a categorical variable too."""
    numeric_NV = rows[:, layout.numeric_J].astype(np.float64)
    has_flag = layout.missing_J >= 0
    is_missing = rows[:, layout.missing_J[has_flag]] != 0
    numeric_NV[:, has_flag] = np.where(is_missing, np.nan, numeric_NV[:, has_flag])
    categorical_NV = np.zeros((len(rows), layout.group_count), np.intp)
    for group in range(layout.group_count):
        indicators = rows[:, layout.indicators_L[layout.groups_L == group]]
        categorical_NV[:, group] = indicators @ np.arange(1, indicators.shape[1] + 1)
    return Variables(numeric_NV, categorical_NV)


class ColumnTest(NamedTuple):
    """The bins of one column. The last one holds the missing numbers."""

    counter: BinCounter
    sizes_B: np.ndarray
    is_ordered: bool

    @classmethod
    def from_values(cls, values_N: np.ndarray, is_ordered: bool) -> "ColumnTest":
        """Bin the values exactly or, if there are more than `MAX_KS_BINS`, by quantile."""
        present = np.sort(values_N[~np.isnan(values_N)])
        edges = np.unique(present)
        if len(edges) > MAX_KS_BINS:
            edges = np.unique(present[np.linspace(0, len(present) - 1, MAX_KS_BINS).astype(int)])
        bins_N = edges.searchsorted(values_N)
        counter = BinCounter(torch.from_numpy(bins_N[:, None]), len(edges) + 1, torch.float32)
        return cls(counter, np.bincount(bins_N, minlength=len(edges) + 1)[:-1], is_ordered)

    def compute_p_values(self, labels_NT: np.ndarray, rate: float) -> np.ndarray:
        """Return the asymptotic p-value of each toy: Kolmogorov-Smirnov, or else chi-square."""
        counts_BT = self.counter(torch.from_numpy(labels_NT))[:-1].double().numpy()
        sizes_B1, total = self.sizes_B[:, None], max(1, self.sizes_B.sum())
        residuals_BT = counts_BT - sizes_B1 * counts_BT.sum(0) / total
        variance = rate * (1 - rate)
        if self.is_ordered:
            return kolmogorov(
                abs(residuals_BT.cumsum(0)).max(0, initial=0) / (total * variance) ** 0.5
            )
        return chdtrc(max(1, len(sizes_B1) - 1), (residuals_BT**2 / sizes_B1).sum(0) / variance)


class PerColumn(Statistic):
    """The largest -log p of the columns' tests, and the sum of all, which is Fisher's method."""

    @cached_property
    def tests(self) -> list[ColumnTest]:
        """The test of each variable."""
        numeric_NV, categorical_NV = decode_variables(self.rows, self.layout)
        tests = [ColumnTest.from_values(values, True) for values in numeric_NV.T]
        tests += [
            test._replace(is_ordered=False) for test in tests if len(test.sizes_B) <= MAX_CODE_COUNT
        ]
        return tests + [ColumnTest.from_values(values, False) for values in categorical_NV.T]

    def compute_values(self, labels_NT: np.ndarray) -> np.ndarray:
        rate = self.label_distribution.rate
        p_values_VT = np.array([test.compute_p_values(labels_NT, rate) for test in self.tests])
        scores_VT = -np.log(p_values_VT.clip(min=MIN_P_VALUE))
        return np.column_stack([scores_VT.max(0), scores_VT.sum(0)])


class BoostedTrees(Statistic):
    """A classifier two-sample test on the out-of-fold logits of histogram gradient boosting.

    The columns are the standardised covariance of the labels with the predicted probability, which
    suits a broad change, and rank-weighted counts of the inspected rows among the
    `TOP_ROW_COUNTS` largest logits, which suit a rare one.
    """

    @cached_property
    def variables(self) -> Variables:
        """The columns on which the trees split."""
        return decode_variables(self.rows, self.layout)

    def compute_values(self, labels_NT: np.ndarray) -> np.ndarray:
        toys = track_progress(labels_NT.T, labels_NT.shape[1], "fit")
        return np.array(
            [_summarise_logits(self._predict_logits(labels), labels) for labels in toys]
        )

    def _predict_logits(self, labels_N: np.ndarray) -> np.ndarray:
        from sklearn.ensemble import HistGradientBoostingClassifier

        features_NV, config = np.hstack(self.variables), self.config
        classifier = HistGradientBoostingClassifier(
            learning_rate=config.learning_rate,
            max_iter=config.trees,
            max_leaf_nodes=config.leaves,
            min_samples_leaf=config.min_leaf_rows,
            categorical_features=np.arange(features_NV.shape[1]) >= len(self.layout.numeric_J),
            early_stopping=False,
            random_state=0,
        )
        logits_N, folds_N = np.zeros(len(labels_N)), np.arange(len(labels_N)) % config.folds
        for fold in range(min(config.folds, len(labels_N))):
            is_training_N = folds_N != fold
            if 0 < (rate := labels_N[is_training_N].mean()) < 1:
                classifier.fit(features_NV[is_training_N], labels_N[is_training_N])
                logits = classifier.decision_function(features_NV[~is_training_N])
                logits_N[~is_training_N] = logits - np.log(rate / (1 - rate))
        return logits_N


def _summarise_logits(logits_N: np.ndarray, labels_N: np.ndarray) -> list[float]:
    logits_N = logits_N.round(LOGIT_DECIMALS)
    centred_N = expit(logits_N) - expit(logits_N).mean()
    values = [centred_N @ labels_N / (np.linalg.norm(centred_N) + 1e-6)]
    _, indices_N, sizes = np.unique(-logits_N, return_inverse=True, return_counts=True)
    ranked_shares_N = np.repeat(np.bincount(indices_N, labels_N) / sizes, sizes)  # ties share
    for count in TOP_ROW_COUNTS:
        values.append(ranked_shares_N[:count] @ np.linspace(1, 0.5, count)[: len(labels_N)])
    return values
