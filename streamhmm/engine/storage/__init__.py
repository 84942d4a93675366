"""The stored form of per-stream arrays, and migrations from earlier format versions."""
