"""The transition matrix over any time span, for kernels.

Time is counted in periods. The period of a discrete chain is one step. That of a continuous chain
is its shortest mean dwell time: by uniformization, it is a discrete chain whose jumps arrive as a
Poisson process, one per period on average. So the matrix for a fraction of a period is a Poisson
mixture of the powers of the jump matrix, and that for whole periods is a product of tabulated
powers. Nothing is subtracted, so each entry has full relative precision, a zero stays zero, and
stiff or defective rate matrices are no special case.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.common.jit import inline_kernel, kernel, noinline_kernel, view_kernel
from streamhmm.hmm.kernels.linalg import copy_vector, multiply_vector_matrix
from streamhmm.hmm.markov_chain import normalize_rows

_PERIOD_BITS = 62
_MAX_PERIODS = 2.0**_PERIOD_BITS - 1024
_SERIES_TOLERANCE = 1e-15
# A larger cache would exceed the CPU cache, and cost more than recomputing a small matrix.
_MAX_CACHE_BYTES = 2**20
_MIN_CACHE_LIMIT = 32
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HASH_SHIFT = np.uint64(44)
_LOG_ENTRY = -1


class TransitionTables(NamedTuple):
    series: FloatArray
    """(terms, K * K): the Taylor terms of the matrix for a fraction of a period."""
    powers: FloatArray
    """(digits, base - 1, K, K): entry [i, d - 1] is the matrix for d * base**i periods."""


class TransitionCache(NamedTuple):
    """The fields of TransitionTables, and a direct-mapped cache of matrices.

    The number of entries is a power of two. One more, at _LOG_ENTRY, holds a matrix of logarithms.
    """

    series: FloatArray
    powers: FloatArray
    keys: FloatArray
    """(entries + 1,): the number of periods of each matrix, or NaN for an empty entry."""
    matrices: FloatArray
    """(entries + 1, K, K)"""
    scratch: FloatArray


def build_discrete_tables(transition: FloatArray) -> TransitionTables:
    identity = np.eye(len(transition))
    return TransitionTables(series=identity.reshape(1, -1), powers=_tabulate_powers(transition))


def build_continuous_tables(jump_matrix: FloatArray) -> TransitionTables:
    terms = [np.eye(len(jump_matrix))]
    total = terms[0].copy()
    for order in itertools.count(1):
        terms.append(terms[-1] @ jump_matrix / order)
        total += terms[-1]
        if (terms[-1] <= _SERIES_TOLERANCE * total).all():
            break
    return TransitionTables(
        series=np.array(terms).reshape(len(terms), -1),
        powers=_tabulate_powers(normalize_rows(total)),
    )


def _choose_digit_bits(state_count: int) -> int:
    """A larger base needs more memory per digit, but leaves fewer digits to multiply."""
    if state_count <= 8:
        return 8
    return 4 if state_count <= 32 else 1


def _tabulate_powers(matrix: FloatArray) -> FloatArray:
    digit_bits = _choose_digit_bits(len(matrix))
    powers = np.empty((math.ceil(_PERIOD_BITS / digit_bits), 2**digit_bits - 1, *matrix.shape))
    for digit_powers in powers:
        for bit in range(digit_bits):
            filled_count = 2**bit - 1
            digit_powers[filled_count] = matrix
            products = normalize_rows(digit_powers[:filled_count] @ matrix)
            digit_powers[filled_count + 1 : 2 * filled_count + 1] = products
            matrix = normalize_rows(matrix @ matrix)
    return powers


def create_cache(tables: TransitionTables, working_set_size: int) -> TransitionCache:
    """Create a cache for about `working_set_size` matrices. Its size changes no result."""
    state_count = tables.powers.shape[-1]
    entry_limit = max(_MAX_CACHE_BYTES // (8 * state_count**2), _MIN_CACHE_LIMIT)
    capacity = max(min(4 * working_set_size, entry_limit), 2)
    entry_count = 2 ** (capacity.bit_length() - 1)
    return TransitionCache(
        series=tables.series,
        powers=tables.powers,
        keys=np.full(entry_count + 1, math.nan),
        matrices=np.empty((entry_count + 1, state_count, state_count)),
        scratch=np.empty(max(len(tables.series), state_count)),
    )


def create_single_period_cache(
    transition: FloatArray, log_transition: FloatArray
) -> TransitionCache:
    """Create a prefilled cache without tables. It must only be queried for exactly 1 period."""
    return TransitionCache(
        series=np.empty((0, 0)),
        powers=np.empty((0, 0, 0, 0)),
        keys=np.ones(2),
        matrices=np.array([transition, log_transition]),
        scratch=np.empty(0),
    )


@view_kernel
def get_transition(cache: TransitionCache, periods: float) -> FloatArray:
    """Return the matrix (K, K) for `periods`, as a view that is valid until the next call."""
    matrix: FloatArray = cache.matrices[_load_entry(cache, periods)]
    return matrix


@view_kernel
def get_log_transition(cache: TransitionCache, periods: float) -> FloatArray:
    """Return the elementwise logarithm of `get_transition`."""
    if cache.keys[_LOG_ENTRY] != periods:
        _load_log_entry(cache, periods)
    log_matrix: FloatArray = cache.matrices[_LOG_ENTRY]
    return log_matrix


@inline_kernel
def _load_entry(cache: TransitionCache, periods: float) -> int:
    """Return the index of the entry for `periods`, and compute its matrix on a cache miss."""
    key_hash = (np.float64(periods).view(np.uint64) * _HASH_MULTIPLIER) >> _HASH_SHIFT
    entry_count = len(cache.keys) - 1
    index = int(np.int64(key_hash)) & (entry_count - 1)
    if cache.keys[index] != periods:
        cache.keys[index] = periods
        matrix = cache.matrices[index]
        _compute_matrix(
            cache.series, cache.powers, min(periods, _MAX_PERIODS), matrix, cache.scratch
        )
    return index


@inline_kernel
def _load_log_entry(cache: TransitionCache, periods: float) -> None:
    cache.keys[_LOG_ENTRY] = periods
    matrix = get_transition(cache, periods)
    log_matrix = cache.matrices[_LOG_ENTRY]
    for source in range(len(log_matrix)):
        for target in range(len(log_matrix)):
            probability = matrix[source, target]
            log_matrix[source, target] = math.log(probability) if probability > 0 else -math.inf


@noinline_kernel
def _compute_matrix(
    series: FloatArray, powers: FloatArray, periods: float, matrix: FloatArray, scratch: FloatArray
) -> None:
    state_count = len(matrix)
    whole_periods = int(periods)
    term_count = _write_term_weights(periods - whole_periods, state_count, scratch[: len(series)])
    multiply_vector_matrix(scratch[:term_count], series, matrix.reshape(matrix.size))
    base = powers.shape[1] + 1
    product_row = scratch[:state_count]
    digit_index = 0
    while whole_periods:
        whole_periods, digit = divmod(whole_periods, base)
        if digit:
            for source in range(state_count):
                multiply_vector_matrix(matrix[source], powers[digit_index, digit - 1], product_row)
                copy_vector(product_row, matrix[source])
        digit_index += 1


@inline_kernel
def _write_term_weights(fraction: float, state_count: int, weights: FloatArray) -> int:
    """Write the weights of the significant terms of the series, and return their count."""
    weight = math.exp(-fraction)
    weights[0] = weight
    error_bound = 1.0
    for order in range(1, len(weights)):
        # A path without a repeated state has fewer than K jumps. Relative to it, the weight of
        # longer paths falls factorially.
        if order >= state_count:
            error_bound *= fraction / (order - state_count + 1)
            if error_bound < _SERIES_TOLERANCE:
                return order
        weight *= fraction
        weights[order] = weight
    return len(weights)


@kernel
def write_transitions(cache: TransitionCache, periods: FloatArray, matrices: FloatArray) -> None:
    """Write the matrix for each of `periods` (N,) to `matrices` (N, K, K)."""
    for index in range(len(periods)):
        matrix = get_transition(cache, periods[index])
        for source in range(len(matrix)):
            copy_vector(matrix[source], matrices[index, source])
