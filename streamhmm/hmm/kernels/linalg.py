"""Vector and matrix operations: the inner loops over states.

Each operation processes a row in SIMD chunks of width 16, then 4, then 1. Its private helper
processes all chunks of one width from index `start`, and returns the index at which it stopped.
"""

import math
from typing import NamedTuple

from streamhmm.common.arrays import BackpointerArray, FloatArray
from streamhmm.common.jit import inline_kernel
from streamhmm.hmm.kernels.simd import (
    Vector,
    add_vectors,
    broadcast_scalar,
    get_width,
    load_vector,
    make_zeros,
    multiply_vectors,
    select_if_greater,
    store_vector,
    sum_lanes,
)


class _PartialSum(NamedTuple):
    end: int
    total: float


@inline_kernel
def copy_vector(source: FloatArray, destination: FloatArray) -> None:
    start = _copy_chunks(make_zeros(4), 0, source, destination)
    _copy_chunks(make_zeros(1), start, source, destination)


@inline_kernel
def _copy_chunks(zeros: Vector, start: int, source: FloatArray, destination: FloatArray) -> int:
    while start + get_width(zeros) <= len(destination):
        store_vector(load_vector(zeros, source, start), destination, start)
        start += get_width(zeros)
    return start


@inline_kernel
def compute_dot_product(left: FloatArray, right: FloatArray) -> float:
    partial = _add_chunk_products(make_zeros(16), 0, 0.0, left, right)
    partial = _add_chunk_products(make_zeros(4), partial.end, partial.total, left, right)
    return _add_chunk_products(make_zeros(1), partial.end, partial.total, left, right).total


@inline_kernel
def _add_chunk_products(
    zeros: Vector, start: int, total: float, left: FloatArray, right: FloatArray
) -> _PartialSum:
    if start + get_width(zeros) > len(left):
        return _PartialSum(end=start, total=total)
    sums = zeros
    while start + get_width(zeros) <= len(left):
        left_chunk = load_vector(zeros, left, start)
        right_chunk = load_vector(zeros, right, start)
        sums = add_vectors(sums, multiply_vectors(left_chunk, right_chunk))
        start += get_width(zeros)
    return _PartialSum(end=start, total=total + sum_lanes(sums))


@inline_kernel
def multiply_vector_matrix(vector: FloatArray, matrix: FloatArray, product: FloatArray) -> None:
    """Write `vector @ matrix` to `product`. Negative entries, a belief's logarithms, count as 0."""
    start = _multiply_chunks(make_zeros(16), 0, vector, matrix, product)
    start = _multiply_chunks(make_zeros(4), start, vector, matrix, product)
    _multiply_chunks(make_zeros(1), start, vector, matrix, product)


@inline_kernel
def _multiply_chunks(
    zeros: Vector, start: int, vector: FloatArray, matrix: FloatArray, product: FloatArray
) -> int:
    while start + get_width(zeros) <= len(product):
        sums = zeros
        for row in range(len(vector)):
            weight = broadcast_scalar(zeros, vector[row] if vector[row] > 0 else 0.0)
            chunk = load_vector(zeros, matrix[row], start)
            sums = add_vectors(sums, multiply_vectors(weight, chunk))
        store_vector(sums, product, start)
        start += get_width(zeros)
    return start


@inline_kernel
def extend_paths(
    path_scores: FloatArray,
    log_transition: FloatArray,
    extended_scores: FloatArray,
    predecessors: BackpointerArray,
) -> None:
    """Write the score and the predecessor (K,) of the best path into each state.

    This is the max-plus product of the Viterbi recursion. In a tie, the lowest state index wins.
    """
    start = _extend_chunks(
        make_zeros(16), 0, path_scores, log_transition, extended_scores, predecessors
    )
    start = _extend_chunks(
        make_zeros(4), start, path_scores, log_transition, extended_scores, predecessors
    )
    _extend_chunks(make_zeros(1), start, path_scores, log_transition, extended_scores, predecessors)


@inline_kernel
def _extend_chunks(
    zeros: Vector,
    start: int,
    path_scores: FloatArray,
    log_transition: FloatArray,
    extended_scores: FloatArray,
    predecessors: BackpointerArray,
) -> int:
    while start + get_width(zeros) <= len(extended_scores):
        best_scores = broadcast_scalar(zeros, -math.inf)
        best_sources = zeros
        for source in range(len(path_scores)):
            source_score = broadcast_scalar(zeros, path_scores[source])
            scores = add_vectors(source_score, load_vector(zeros, log_transition[source], start))
            source_index = broadcast_scalar(zeros, source)
            best_sources = select_if_greater(scores, best_scores, source_index, best_sources)
            best_scores = select_if_greater(scores, best_scores, scores, best_scores)
        store_vector(best_scores, extended_scores, start)
        store_vector(best_sources, predecessors, start)
        start += get_width(zeros)
    return start
