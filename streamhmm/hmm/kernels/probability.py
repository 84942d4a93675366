"""Beliefs: probabilities with the range of logarithms and the speed of linear arithmetic.

A belief holds each state's probability directly while that is at least MIN_LINEAR, and its
logarithm below that. The sign distinguishes the two, and an impossible state is -inf. So nearly
all sums are multiply-adds, yet a probability can fall to e^-100000 and recover.
"""

import math

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.common.jit import inline_kernel

MIN_LINEAR = 1e-150
LOG_MIN_LINEAR = math.log(MIN_LINEAR)
MIN_ACCURATE_SUM = 1e-130
"""A sum of at least this size loses no precision by omitting the terms below MIN_LINEAR."""
_LOG_UNDERFLOW = -746.0


@inline_kernel
def to_log(belief_entry: float) -> float:
    return math.log(belief_entry) if belief_entry > 0 else belief_entry


@inline_kernel
def from_log(log_probability: float) -> float:
    return math.exp(log_probability) if log_probability > LOG_MIN_LINEAR else log_probability


@inline_kernel
def to_probability(belief_entry: float) -> float:
    if belief_entry > 0:
        return belief_entry
    return math.exp(belief_entry) if belief_entry > _LOG_UNDERFLOW else 0.0


def compute_log(probabilities: FloatArray) -> FloatArray:
    """Like `np.log`, but 0 gives -inf without a warning."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def compute_calibration_bias(temperature: float, prior: FloatArray) -> FloatArray:
    """Return the terms (K,) to add to log-beliefs, so that `temperature` shrinks toward `prior`."""
    bias: FloatArray = (temperature - 1) * np.log(prior / prior.max())
    return bias


def convert_beliefs_to_logs(beliefs: FloatArray) -> FloatArray:
    return np.where(beliefs > 0, compute_log(np.abs(beliefs)), beliefs)


def convert_logs_to_beliefs(log_probabilities: FloatArray) -> FloatArray:
    is_linear = log_probabilities > LOG_MIN_LINEAR
    return np.where(is_linear, np.exp(log_probabilities), log_probabilities)
