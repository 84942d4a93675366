"""The vector and matrix kernels, at sizes that combine every SIMD width."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamhmm.hmm.kernels.linalg import (
    compute_dot_product,
    copy_vector,
    extend_paths,
    multiply_vector_matrix,
)

PADDING_LENGTH = 20
SENTINEL = 999


@pytest.mark.parametrize("size", [1, 3, 4, 7, 16, 21, 39, 300])
def test_kernels_match_numpy_and_write_within_bounds(size):
    rng = np.random.default_rng(size)
    vector = rng.integers(-3, 9, size) / 7
    matrix = rng.integers(0, 9, (size, size)) / 7
    padded_output = np.full(size + PADDING_LENGTH, SENTINEL, np.float64)
    padded_predecessors = np.full(size + PADDING_LENGTH, SENTINEL, np.uint16)
    output = padded_output[:size]
    predecessors = padded_predecessors[:size]

    copy_vector(vector, output)
    assert_array_equal(output, vector)
    assert compute_dot_product(vector, matrix[0]) == pytest.approx(vector @ matrix[0])
    for operand in (matrix, matrix.T):
        multiply_vector_matrix(vector, operand, output)
        assert_allclose(output, vector.clip(min=0) @ operand)
    # numpy computes bit-identical sums, and also breaks ties by lowest index.
    scores = vector[:, None] + matrix
    extend_paths(vector, matrix, output, predecessors)
    assert_array_equal(output, scores.max(axis=0))
    assert_array_equal(predecessors, scores.argmax(axis=0))
    assert (padded_output[size:] == SENTINEL).all()
    assert (padded_predecessors[size:] == SENTINEL).all()
