"""The expectation of a per-state value under a state distribution."""

from streamhmm.common.arrays import FloatArray
from streamhmm.common.jit import internal_kernel


@internal_kernel
def compute_expectation(distribution: FloatArray, state_values: FloatArray) -> float:
    """Sum in state order. A vectorized dot product rounds differently, which could move alerts."""
    total = 0.0
    for state in range(len(distribution)):
        total += distribution[state] * state_values[state]
    return total
