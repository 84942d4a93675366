"""The backward step of smoothing, on beliefs as probability.py encodes them.

Negligible probabilities are flushed to zero unless `full_range` is set. A temperature above 1
needs the full range, because it can make any probability significant.
"""

import math

from streamhmm.common.arrays import FloatArray
from streamhmm.common.jit import inline_kernel, noinline_kernel
from streamhmm.hmm.kernels.filter_step import accumulate_log_term, predict
from streamhmm.hmm.kernels.linalg import compute_dot_product, copy_vector, multiply_vector_matrix
from streamhmm.hmm.kernels.probability import MIN_ACCURATE_SUM, MIN_LINEAR, from_log, to_log

SCRATCH_ROW_COUNT = 2


@inline_kernel
def smooth_backward(
    filtered: FloatArray,
    transition: FloatArray,
    smoothed: FloatArray,
    full_range: bool,
    scratch: FloatArray,
) -> None:
    """Replace the belief `smoothed` (K,) with that of the previous step.

    `filtered` (K,) is the previous step's filtered belief, and `scratch` is (SCRATCH_ROW_COUNT, K).
    The recursion uses no density, so it needs no rescaling at any lag.
    """
    ratio = scratch[0]
    previous = scratch[1]
    multiply_vector_matrix(filtered, transition, ratio)
    is_accurate = True
    for target in range(len(ratio)):
        if ratio[target] >= MIN_ACCURATE_SUM:
            ratio[target] = max(smoothed[target], 0.0) / ratio[target]
        else:
            ratio[target] = 0.0
            is_accurate &= not smoothed[target] > MIN_LINEAR
    min_probability = 1.0
    for source in range(len(filtered)):
        backward_weight = compute_dot_product(transition[source], ratio)
        previous[source] = max(filtered[source], 0.0) * backward_weight
        min_probability = min(min_probability, previous[source])
        if not previous[source] > 0:
            previous[source] = -math.inf
    if not is_accurate or (full_range and min_probability < MIN_ACCURATE_SUM):
        _recompute_in_log_space(filtered, transition, smoothed, is_accurate, ratio, previous)
    copy_vector(previous, smoothed)


@noinline_kernel
def _recompute_in_log_space(
    filtered: FloatArray,
    transition: FloatArray,
    smoothed: FloatArray,
    is_accurate: bool,
    log_ratio: FloatArray,
    previous: FloatArray,
) -> None:
    """Recompute `previous`: only its smallest entries if `is_accurate`, and otherwise all.

    `log_ratio` (K,) is scratch space.
    """
    predict(filtered, transition, log_ratio)
    for target in range(len(smoothed)):
        if log_ratio[target] > -math.inf:
            log_ratio[target] = to_log(smoothed[target]) - to_log(log_ratio[target])
        else:
            log_ratio[target] = -math.inf
    for source in range(len(filtered)):
        if not is_accurate or previous[source] < MIN_ACCURATE_SUM:
            log_scale = -math.inf
            total = 0.0
            for target in range(len(smoothed)):
                if transition[source, target] > 0:
                    log_term = math.log(transition[source, target]) + log_ratio[target]
                    log_scale, total = accumulate_log_term(log_scale, total, log_term)
            previous[source] = from_log(to_log(filtered[source]) + log_scale + math.log(total))
