"""The inference algorithms, compiled by numba."""
