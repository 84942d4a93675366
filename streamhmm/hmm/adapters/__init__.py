"""Conversions from the Python API's arguments to the kernels' arrays."""
