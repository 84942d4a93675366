"""Errors, limits, array types, file loading and compilation helpers that every package uses."""
