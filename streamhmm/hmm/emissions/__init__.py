"""Emission distributions: their schemas, densities and estimators.

Each module in `families` implements the interfaces in `base` and `estimator`, and is listed in
`registry`.
"""
