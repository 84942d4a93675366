"""The kernel that detects when the model no longer fits a stream.

The surprise of a step is its expected minus its observed log-likelihood, per observed feature.
A stream's surprise is an exponential moving average of that, and is compared with hysteresis.
A model with a `misfit` section instead has one average and one threshold per emission.
"""

import math

from streamhmm.common.arrays import FloatArray, Record
from streamhmm.common.jit import internal_kernel
from streamhmm.engine.status.expectation import compute_expectation
from streamhmm.hmm.misfit import MAX_STEP_SURPRISE, update_average

# At this threshold, Gaussian readings are consistently about 2.6 standard deviations off the mean.
MISFIT_THRESHOLD = 3.0
MISFIT_CLEAR_THRESHOLD = 1.5


@internal_kernel
def update_misfit(
    status: Record,
    expected_logliks: FloatArray,
    feature_values: FloatArray,
    posterior: FloatArray,
    loglik: float,
) -> bool:
    """Update the surprise for a step with evidence. Return whether `status.is_misfit` changed."""
    expected_loglik = 0.0
    observed_count = 0
    for feature in range(len(feature_values)):
        if not math.isnan(feature_values[feature]):
            expected_loglik += compute_expectation(posterior, expected_logliks[feature])
            observed_count += 1
    if math.isnan(expected_loglik):  # classifier scores have no expected log-likelihood
        return False

    step_surprise = MAX_STEP_SURPRISE
    if not math.isnan(loglik):
        step_surprise = min((expected_loglik - loglik) / observed_count, MAX_STEP_SURPRISE)
    status.surprise = update_average(status.surprise, step_surprise)
    return _apply_hysteresis(status)


@internal_kernel
def update_calibrated_misfit(
    status: Record, thresholds: FloatArray, averages: FloatArray, step_surprises: FloatArray
) -> bool:
    """Like `update_misfit`, from the emission that is highest relative to its threshold."""
    max_ratio = -math.inf
    for emission in range(len(thresholds)):
        averages[emission] = update_average(averages[emission], step_surprises[emission])
        max_ratio = max(max_ratio, averages[emission] / thresholds[emission])
    status.surprise = MISFIT_THRESHOLD * max_ratio
    return _apply_hysteresis(status)


@internal_kernel
def _apply_hysteresis(status: Record) -> bool:
    if status.is_misfit:
        has_changed = status.surprise < MISFIT_CLEAR_THRESHOLD
    else:
        has_changed = status.surprise > MISFIT_THRESHOLD
    if has_changed:
        status.is_misfit = not status.is_misfit
    return bool(has_changed)
