"""Outlier-tolerant estimators that only cross-validation candidates use."""

from dataclasses import dataclass

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.hmm.emissions.estimator import Parameters
from streamhmm.hmm.emissions.families.gaussian import GaussianEstimator
from streamhmm.hmm.emissions.families.gaussian_mixture import GaussianMixtureEstimator
from streamhmm.hmm.emissions.families.multivariate import MultivariateStudentTEstimator
from streamhmm.hmm.emissions.families.student_t import StudentTEstimator
from streamhmm.hmm.emissions.weighted_sums import sum_weights_by_group

_MOMENT_MATCHED_DF = 4.0
_BACKGROUND_WEIGHT = 0.01
_MIXTURE_ITERATION_COUNT = 20
_HISTOGRAM_BINS_PER_SD = 30
# Both are relative to the column's standard deviation. A narrower component would miss the
# readings of a sensor that has drifted.
_BACKGROUND_RELATIVE_SD = 3
_MIN_RELATIVE_SD = 0.05


@dataclass(frozen=True)
class MomentMatchedStudentTEstimator(GaussianEstimator):
    """A Student-t with fixed degrees of freedom, and the mean and covariance of the Gaussian."""

    def build_parameters(self, mean: FloatArray, covariance: FloatArray) -> Parameters:
        df = _MOMENT_MATCHED_DF
        is_univariate = len(self.columns) == 1
        estimator_class = StudentTEstimator if is_univariate else MultivariateStudentTEstimator
        return estimator_class(self.columns).build_parameters(mean, covariance * (df - 2) / df, df)


class BackgroundMixtureEstimator(GaussianMixtureEstimator):
    """A Gaussian mixture plus a wide background component that is the same in every state.

    The background explains readings that are unlike the training data, so they add no evidence.
    """

    is_iterative = False

    def estimate(
        self, values: FloatArray, weights: FloatArray, previous: Parameters | None
    ) -> Parameters:
        scale = self.scales[0]
        is_present = ~np.isnan(values[0])
        if not is_present.any():
            return GaussianEstimator(self.columns).estimate(values, weights, previous=None)

        # Fitting a histogram makes the cost of an iteration independent of the step count.
        readings = values[0, is_present]
        bins = np.unique_all((readings - scale.mean) // (scale.sd / _HISTOGRAM_BINS_PER_SD))
        bin_means = (np.bincount(bins.inverse_indices, readings) / bins.counts)[None]
        bin_weights = sum_weights_by_group(
            bins.inverse_indices, weights[is_present], group_count=len(bins.counts)
        )
        min_sd = _MIN_RELATIVE_SD * scale.sd
        mixture = super().estimate(bin_means, bin_weights, previous=None)
        for _ in range(_MIXTURE_ITERATION_COUNT):
            mixture["sd"] = mixture["sd"].clip(min_sd)
            mixture = super().estimate(bin_means, bin_weights, previous=mixture)

        return {
            "type": "gaussian_mixture",
            "weights": _append_component(
                mixture["weights"] * (1 - _BACKGROUND_WEIGHT), _BACKGROUND_WEIGHT
            ),
            "mean": _append_component(mixture["mean"], scale.mean),
            "sd": _append_component(mixture["sd"].clip(min_sd), _BACKGROUND_RELATIVE_SD * scale.sd),
        }


def _append_component(parameter: FloatArray, value: float) -> FloatArray:
    return np.column_stack([parameter, np.full(len(parameter), value)])
