"""Initial state paths for Baum-Welch, by k-means clustering of the readings."""

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.hmm.emissions.estimator import Column
from streamhmm.learn.data.sequences import Sequences

_MAX_ONE_HOT_SYMBOLS = 8
_MIN_WINDOW_LENGTH = 3
_MAX_WINDOW_LENGTH = 29
# Restarts cycle through these, which makes their initial paths differ more.
_LLOYD_ITERATION_COUNTS = (0, 3, 6)


def build_points(data: Sequences, columns: list[Column]) -> FloatArray:
    """Return coordinates (d, N): z-scores and one-hot symbols, with missing values interpolated."""
    coordinates = []
    for column, values in zip(columns, data.values, strict=True):
        if column.symbols:
            is_missing = np.isnan(values)
            codes, counts = np.unique(values[~is_missing], return_counts=True)
            frequent_codes = codes[counts.argsort()[-_MAX_ONE_HOT_SYMBOLS:]]
            coordinates += [np.where(is_missing, np.nan, values == code) for code in frequent_codes]
        else:
            coordinates.append((values - column.scale.mean) / column.scale.sd)
    return np.array([_interpolate_missing(row) for row in coordinates if not np.isnan(row).all()])


def convert_to_ranks(points: FloatArray) -> FloatArray:
    """Return mid-ranks from 0 to 1, in which close levels beside a large one are far apart."""
    ranks = np.empty_like(points)
    for index, coordinate in enumerate(points):
        ordered = np.sort(coordinate)
        ranks[index] = ordered.searchsorted(coordinate) + ordered.searchsorted(coordinate, "right")
    return np.asarray(ranks / (2 * points.shape[1]))


def _interpolate_missing(values: FloatArray) -> FloatArray:
    steps = np.arange(len(values))
    is_present = ~np.isnan(values)
    return np.asarray(np.interp(steps, steps[is_present], values[is_present]))


def cluster_points(
    points: FloatArray, state_count: int, restart_index: int, rng: np.random.Generator
) -> IntArray:
    """Return a state path (N,). Odd restarts use a moving average, to separate noisy states."""
    step_count = points.shape[1]
    if restart_index % 2:
        window_length = min(rng.integers(_MIN_WINDOW_LENGTH, _MAX_WINDOW_LENGTH + 1), step_count)
        window = np.ones(window_length) / window_length
        points = np.array([np.convolve(row, window, "same") for row in points])

    # k-means++ seeding
    distances = np.empty((state_count, step_count))
    min_distances = np.ones(step_count)
    for state in range(state_count):
        centroid = points[:, rng.choice(step_count, p=min_distances / min_distances.sum())]
        distances[state] = _compute_squared_distances(points, centroid)
        min_distances = distances[: state + 1].min(axis=0) + 1e-12

    for _ in range(_LLOYD_ITERATION_COUNTS[restart_index % len(_LLOYD_ITERATION_COUNTS)]):
        path = distances.argmin(axis=0)
        for state in np.unique(path):
            centroid = points[:, path == state].mean(axis=1)
            distances[state] = _compute_squared_distances(points, centroid)
    return np.asarray(distances.argmin(axis=0))


def _compute_squared_distances(points: FloatArray, centroid: FloatArray) -> FloatArray:
    return np.asarray(((points - centroid[:, None]) ** 2).sum(axis=0))
