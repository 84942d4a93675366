"""The operators that compute derived features. `base` says how to add one."""
