"""Scoring of held-out predictions, and the choice of a temperature from them."""

import math
from bisect import bisect_left
from functools import cache
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.jit import kernel
from streamhmm.hmm.kernels.filter_step import write_probabilities
from streamhmm.hmm.kernels.probability import compute_calibration_bias, convert_beliefs_to_logs

CONFIDENCE_THRESHOLD = 0.99
_TEMPERATURES = [float(f"{value:.2g}") for value in np.geomspace(1, 100, 33)]
# A temperature above 1 must lower the log loss by this fraction. A smaller gain is noise.
_MIN_RELATIVE_GAIN = 0.02
# Bounds the loss of a wrong prediction, so that no single step decides the temperature.
_MIN_PROBABILITY = 1e-12
_LOG_ODDS_SAMPLE_SIZE = 1000


class ValidationScore(NamedTuple):
    temperature: float
    accuracy: float
    brier: float
    """Half the mean squared error, which ranges from 0 to 1 for any number of states."""
    log_loss: float
    confident_fraction: float
    """The fraction of steps whose highest probability reaches `CONFIDENCE_THRESHOLD`."""
    confident_error_rate: float
    """The fraction of those steps that are wrong."""


class _ScoreSums(NamedTuple):
    correct_count: int
    squared_error: float
    log_loss: float
    confident_count: int
    confident_error_count: int


def score_beliefs(
    beliefs: FloatArray, labels: IntArray, temperature: float = 1.0, prior: FloatArray | None = None
) -> ValidationScore:
    """Score `beliefs` (N, K), shrunk toward `prior` by `temperature`, against `labels` (N,)."""
    bias = compute_calibration_bias(
        temperature, np.ones(beliefs.shape[1]) if prior is None else prior
    )
    sums = _sum_scores(beliefs, labels, temperature, bias, np.empty(beliefs.shape[1]))
    step_count = len(labels)
    return ValidationScore(
        temperature=temperature,
        accuracy=sums.correct_count / step_count,
        brier=sums.squared_error / 2 / step_count,
        log_loss=sums.log_loss / step_count,
        confident_fraction=sums.confident_count / step_count,
        confident_error_rate=sums.confident_error_count / max(sums.confident_count, 1),
    )


@kernel
def _sum_scores(
    beliefs: FloatArray,
    labels: IntArray,
    temperature: float,
    bias: FloatArray,
    probabilities: FloatArray,
) -> _ScoreSums:
    correct_count = 0
    squared_error = 0.0
    log_loss = 0.0
    confident_count = 0
    confident_error_count = 0
    for step in range(len(labels)):
        label = labels[step]
        write_probabilities(beliefs[step], temperature, bias, probabilities)
        predicted = 0
        for state in range(len(probabilities)):
            squared_error += (probabilities[state] - (state == label)) ** 2
            if probabilities[state] > probabilities[predicted]:
                predicted = state
        log_loss -= math.log(max(probabilities[label], _MIN_PROBABILITY))
        is_confident = probabilities[predicted] >= CONFIDENCE_THRESHOLD
        correct_count += predicted == label
        confident_count += is_confident
        confident_error_count += is_confident and predicted != label
    return _ScoreSums(
        correct_count, squared_error, log_loss, confident_count, confident_error_count
    )


def calibrate_temperature(
    beliefs: FloatArray, labels: IntArray, prior: FloatArray, drifting: bool
) -> ValidationScore:
    """Minimise the log loss, then raise the temperature until confident predictions are reliable.

    If the readings are `drifting` within states, the model's odds are unreliable even where no
    held-out step is wrong. The median odds are then also limited to N to 1, for N steps.
    """

    @cache
    def get_score(index: int) -> ValidationScore:
        return score_beliefs(beliefs, labels, _TEMPERATURES[index], prior)

    def is_loss_rising(index: int) -> bool:
        return get_score(index).log_loss <= get_score(index + 1).log_loss

    last_index = len(_TEMPERATURES) - 1
    index = bisect_left(range(last_index), True, key=is_loss_rising)
    if get_score(index).log_loss > get_score(0).log_loss * (1 - _MIN_RELATIVE_GAIN):
        index = 0
    if drifting:
        min_temperature = _compute_median_log_odds(beliefs) / math.log(len(labels) + 1)
        index = max(index, bisect_left(_TEMPERATURES, min_temperature))
    index = min(index, last_index)
    while index < last_index and get_score(index).confident_error_rate > 1 - CONFIDENCE_THRESHOLD:
        index += 1
    return get_score(index)


def _compute_median_log_odds(beliefs: FloatArray) -> float:
    """Return the median log odds of the most probable state against the second."""
    stride = 1 + len(beliefs) // _LOG_ODDS_SAMPLE_SIZE
    sorted_logs = np.sort(convert_beliefs_to_logs(beliefs[::stride]), axis=1)
    return float(np.median(sorted_logs[:, -1] - sorted_logs[:, -2]))
