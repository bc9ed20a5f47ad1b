"""`model.init=scan`: each toy's kernels start at that toy's best kernels of the default's scan.

Array shapes in names: N rows, T toys, M kernels, F scanned kernels.
"""

import math
from dataclasses import dataclass

from torch import Tensor

from sparker.calibration.pooling import LabelDistribution
from sparker.core.seeds import Stream, create_generator
from sparker.models.ensemble.ensemble import Batch, Ensemble, FixedKernelBatch
from sparker.models.ops.binomial import combine_independent_ratios
from sparker.models.scan.isolation import IsolationStatistic
from sparker.models.scan.kernels import KernelStatistic
from sparker.models.scan.label_batch import LabelBatch
from sparker.models.scan.mixture import Mixture
from sparker.models.scan.pooled_fit import fit_pooled_features
from sparker.models.scan.sub_statistic import combine_log_ratios
from sparker.models.statistic import Statistic

SCAN_WEIGHT = 1.4  # relative to the ensemble
CENTRE_STEP = 0.15
"""A centre moves by at most this many of its widths per step, times the learning rate."""


class ScanStart:
    """The default's feature space and kernel scan, which need no labels."""

    def __init__(self, statistic: Statistic) -> None:
        rng, distribution = (
            create_generator(statistic.seed, Stream.MODEL),
            statistic.label_distribution,
        )
        fit = fit_pooled_features(
            statistic.rows, statistic.layout, distribution, rng, statistic.runtime, False
        )
        self.transform, self.geometry = fit.spaces.transforms[0], fit.geometry
        self.label_distribution = distribution
        self.mixture = Mixture(fit.features, (IsolationStatistic, KernelStatistic))
        kernels = self.mixture.find_member(KernelStatistic)
        assert kernels is not None
        self.scan = kernels.scan

    def build_ensemble(
        self, labels_NT: Tensor, kernel_count: int, softmax: bool
    ) -> tuple[Ensemble, "PenalisedStatistic"]:
        """Return each toy's best separated kernels, and the statistic of their anneal."""
        scan = self.scan
        terms_TF = scan.score_kernels(scan.cells.count_labels(labels_NT)).T
        kernels_TM, covered_TM = scan.select_kernels(terms_TF, kernel_count)
        # A kernel stands for all that it covers, and so inherits their share of the prior.
        log_priors_TM = scan.log_prior_F[kernels_TM] + covered_TM - terms_TF.gather(1, kernels_TM)
        offsets_TM = scan.candidates.distance_offset_P[scan.candidate_F[kernels_TM]]
        centres_TMD = scan.cells.points_CD[scan.cell_F[kernels_TM]]
        ensemble = Ensemble(centres_TMD, scan.width_F[kernels_TM], offsets_TM, softmax)
        scan_T = self.mixture.compute_values(LabelBatch(labels_NT))
        return ensemble, PenalisedStatistic(log_priors_TM, scan_T, self.label_distribution)


@dataclass(frozen=True)
class PenalisedStatistic:
    """t = 2 log of the weighted mean of the scan's Λ and of Π_m (1 + prior_m · G_m) - 1.

    G_m is the fitted likelihood ratio of kernel m. -2 L_NP would count the M best of thousands of
    fluctuations in full. The scan's Λ holds the evidence of a broad signal and of single outliers,
    which no few kernels capture in many dimensions.
    """

    log_priors_TM: Tensor
    scan_log_ratio_T: Tensor
    label_distribution: LabelDistribution

    def __call__(self, ensemble: Ensemble, batch: Batch) -> Tensor:
        fixed = FixedKernelBatch(ensemble.evaluate_basis(batch.points_CD), *batch[1:])
        gains_TM = fixed.compute_gains(ensemble.amplitudes, self.label_distribution)
        ensemble_T = combine_independent_ratios(gains_TM + self.log_priors_TM, 1)
        return 2 * combine_log_ratios([(1, ensemble_T), (SCAN_WEIGHT, self.scan_log_ratio_T)])


def compute_centre_step_scales(ensemble: Ensemble) -> Tensor:
    """Return the scale of Adam's update of each centre, which is about 1 in every coordinate."""
    return CENTRE_STEP * ensemble.widths[..., None] / math.sqrt(ensemble.centres.shape[-1])
