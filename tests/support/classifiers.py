"""Models with a classifier: one written by hand, and one fitted to a simulated tank."""

from functools import cache

import numpy as np
import pandas as pd

from streamhmm import fit
from streamhmm.hmm.classifier.forest import Forest, encode_forest
from tests.support.configs import make_model

FEATURES = ["level", "pump", "valve"]
# One split on the first column, which is (w - 0) / 100.
STUMP = Forest(
    column_count=14,
    is_split=np.array([True, False, False]),
    columns=np.array([0], np.uint16),
    thresholds=np.array([0.5], np.float32),
    is_missing_above=np.array([False]),
    leaf_votes=np.array([[9, 1], [1, 3]], np.uint8),
)


def make_stump_model(**overrides):
    section = {
        "weight": 2,
        "prior": [0.6, 0.4],
        "inputs": [{"feature": "w", "range": [0, 100]}],
        "forest": encode_forest(STUMP),
    }
    return make_model(start=[0.5, 0.5], classifier=section | overrides)


def simulate_tank(step_count, seed, missing_fraction=0.0):
    """Return a `level` that rises or falls with `phase`, with a noisy `pump` and `valve`."""
    rng = np.random.default_rng(seed)
    half_periods = rng.integers(15, 40, step_count).repeat(2)[:step_count]
    is_filling = np.resize([True, False], step_count).repeat(half_periods)[:step_count]
    level = np.where(is_filling, 1, -1).cumsum() + rng.normal(0, 0.7, step_count)
    valve_codes = rng.binomial(2, np.where(is_filling, 0.45, 0.55))
    frame = pd.DataFrame(
        {
            "level": level.round(2),
            "pump": (rng.random(step_count) < np.where(is_filling, 0.15, 0.1)).astype(float),
            "valve": np.array(["shut", "half", "open"], object)[valve_codes],
        }
    )
    frame = frame.mask(rng.random(frame.shape) < missing_fraction)
    frame["seconds"] = rng.choice([0.5, 1, 1, 2, 6], step_count).cumsum()
    frame["phase"] = np.where(is_filling, "filling", "draining")
    return frame


@cache
def fit_tank(is_continuous=False):
    time_column = "seconds" if is_continuous else None
    return fit(simulate_tank(600, 0), FEATURES, label="phase", time=time_column, classifier="on")


def list_readings(frame):
    """Return a mapping for each row, with None for a missing value."""
    return frame[FEATURES].astype(object).where(frame[FEATURES].notna(), None).to_dict("records")
