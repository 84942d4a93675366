"""The single-step operations of every recursion. probability.py defines the belief encoding."""

import math
from typing import NamedTuple

from streamhmm.common.arrays import FloatArray
from streamhmm.common.jit import inline_kernel, noinline_kernel
from streamhmm.hmm.kernels.linalg import copy_vector, multiply_vector_matrix
from streamhmm.hmm.kernels.probability import (
    LOG_MIN_LINEAR,
    MIN_ACCURATE_SUM,
    MIN_LINEAR,
    from_log,
    to_log,
    to_probability,
)


class ScaledSum(NamedTuple):
    """The number exp(log_scale) * total, which may be outside the range of a float."""

    log_scale: float
    total: float


@inline_kernel
def accumulate_log_term(log_scale: float, total: float, log_term: float) -> ScaledSum:
    """Add exp(log_term) to exp(log_scale) * total. An empty sum is (-inf, 0)."""
    if log_term > log_scale:
        return ScaledSum(log_scale=log_term, total=total * math.exp(log_scale - log_term) + 1.0)
    if log_term > -math.inf:
        total += math.exp(log_term - log_scale)
    return ScaledSum(log_scale=log_scale, total=total)


@inline_kernel
def predict(belief: FloatArray, transition: FloatArray, prior: FloatArray) -> None:
    """Propagate `belief` (K,) through `transition` (K, K), and write the result to `prior`."""
    multiply_vector_matrix(belief, transition, prior)
    for target in range(len(prior)):
        if prior[target] < MIN_ACCURATE_SUM:
            log_scale, total = _predict_in_log_space(belief, transition, target)
            prior[target] = from_log(log_scale + math.log(total)) if total > 0 else -math.inf


@noinline_kernel
def _predict_in_log_space(belief: FloatArray, transition: FloatArray, target: int) -> ScaledSum:
    """Return the predicted probability of state `target`."""
    log_scale = -math.inf
    total = 0.0
    for source in range(len(belief)):
        if transition[source, target] > 0 and belief[source] > -math.inf:
            log_term = to_log(belief[source]) + math.log(transition[source, target])
            log_scale, total = accumulate_log_term(log_scale, total, log_term)
    return ScaledSum(log_scale=log_scale, total=total)


@inline_kernel
def _find_max_log_density(prior: FloatArray, log_density: FloatArray) -> float:
    """Return the maximum log-density among the states whose `prior` is not -inf."""
    max_log_density = -math.inf
    for state in range(len(prior)):
        if prior[state] > -math.inf and log_density[state] > max_log_density:
            max_log_density = log_density[state]
    return max_log_density


@inline_kernel
def condition(prior: FloatArray, log_density: FloatArray, posterior: FloatArray) -> float:
    """Apply Bayes' rule to the belief `prior` (K,), and return the reading's log-likelihood.

    If no reachable state can emit the reading, `posterior` equals `prior` and the result is NaN.
    """
    likelihood = condition_scaled(prior, log_density, posterior)
    return likelihood.log_scale + math.log(likelihood.total)


@inline_kernel
def condition_scaled(
    prior: FloatArray, log_density: FloatArray, posterior: FloatArray
) -> ScaledSum:
    """Like `condition`, but return the likelihood as a ScaledSum, which saves a logarithm."""
    max_log_density = _find_max_log_density(prior, log_density)
    total = 0.0
    min_joint = 1.0
    is_informative = False
    for state in range(len(prior)):
        log_ratio = log_density[state] - max_log_density
        is_informative |= log_ratio != 0
        joint = 0.0
        if prior[state] > 0 and log_ratio > LOG_MIN_LINEAR:
            joint = prior[state] * math.exp(log_ratio)
        posterior[state] = joint
        total += joint
        min_joint = min(min_joint, joint)
    if min_joint < MIN_ACCURATE_SUM:
        return _condition_in_log_space(
            prior, log_density, max_log_density, total, is_informative, posterior
        )
    for state in range(len(prior)):
        posterior[state] /= total
    return ScaledSum(log_scale=max_log_density, total=total if is_informative else 1.0)


@noinline_kernel
def _condition_in_log_space(
    prior: FloatArray,
    log_density: FloatArray,
    max_log_density: float,
    total: float,
    is_informative: bool,
    posterior: FloatArray,
) -> ScaledSum:
    """Finish `condition_scaled` when an entry of the unnormalized `posterior` may underflow."""
    log_scale = 0.0
    is_total_accurate = total >= MIN_ACCURATE_SUM
    if not is_total_accurate:
        log_scale = -math.inf
        total = 0.0
        for state in range(len(prior)):
            log_joint = to_log(prior[state]) + (log_density[state] - max_log_density)
            log_scale, total = accumulate_log_term(log_scale, total, log_joint)
    log_total = math.log(total) if is_informative else 0.0
    loglik = max_log_density + log_scale + log_total
    if not loglik > -math.inf:
        copy_vector(prior, posterior)
        return ScaledSum(log_scale=math.nan, total=1.0)
    for state in range(len(prior)):
        if is_total_accurate and posterior[state] >= MIN_LINEAR:
            posterior[state] /= total
        else:
            log_joint = to_log(prior[state]) + (log_density[state] - max_log_density)
            posterior[state] = from_log(log_joint - log_scale - log_total)
    return ScaledSum(log_scale=loglik, total=1.0)


@inline_kernel
def write_probabilities(
    belief: FloatArray, temperature: float, calibration_bias: FloatArray, probabilities: FloatArray
) -> None:
    """Write the softmax of (log `belief` + `calibration_bias`) / `temperature`."""
    if temperature == 1:
        for state in range(len(probabilities)):
            probabilities[state] = to_probability(belief[state])
    else:
        _apply_temperature(belief, temperature, calibration_bias, probabilities)


@noinline_kernel
def _apply_temperature(
    belief: FloatArray, temperature: float, calibration_bias: FloatArray, probabilities: FloatArray
) -> None:
    max_log = -math.inf
    for state in range(len(probabilities)):
        probabilities[state] = to_log(belief[state]) + calibration_bias[state]
        max_log = max(max_log, probabilities[state])
    total = 0.0
    for state in range(len(probabilities)):
        probabilities[state] = math.exp((probabilities[state] - max_log) / temperature)
        total += probabilities[state]
    for state in range(len(probabilities)):
        probabilities[state] /= total


@inline_kernel
def score_paths(
    extended_scores: FloatArray, log_density: FloatArray, path_scores: FloatArray
) -> int:
    """Write `extended_scores + log_density` to `path_scores` (K,), and return the best state.

    The scores are shifted so that the best is 0, which keeps their precision in a long stream.
    """
    max_log_density = _find_max_log_density(extended_scores, log_density)
    best_state = 0
    for state in range(len(path_scores)):
        log_ratio = log_density[state] - max_log_density if max_log_density > -math.inf else 0.0
        path_scores[state] = extended_scores[state] + log_ratio
        if path_scores[state] > path_scores[best_state]:
            best_state = state
    best_score = path_scores[best_state]
    for state in range(len(path_scores)):
        path_scores[state] -= best_score
    return best_state
