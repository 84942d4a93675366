"""Random models and readings, with the inputs that the oracles need for them."""

from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st
from scipy import stats

from streamhmm import Model
from tests.support import oracles

TIME_MODES = ("discrete", "clocked", "continuous")
SEEDS = st.integers(0, 2**32)
_STEP_SECONDS = 2.0


class OracleCase(NamedTuple):
    model: Model
    every: float | None
    x: np.ndarray
    """(T, 2): the features `level` and `symbol`."""
    times: np.ndarray
    start: np.ndarray
    transitions: list
    """The matrix that leads into each step."""
    log_densities: np.ndarray

    @property
    def gaps(self):
        return np.diff(self.times, prepend=0)

    def get_feature(self, name):
        """Return a view of one column of `x`."""
        return self.x[:, self.model.features.index(name)]

    def enumerate_paths(self):
        return list(oracles.enumerate_paths(self.start, self.transitions, self.log_densities))

    def build_viterbi_oracle(self):
        return oracles.ViterbiOracle(self.start, self.transitions, self.log_densities)


def _sample_sparse_rows(rng, row_count, column_count, zero_fraction):
    shape = (row_count, column_count)
    weights = rng.random(shape) * (rng.random(shape) >= zero_fraction)
    weights[np.arange(row_count), rng.integers(column_count, size=row_count)] += 0.1
    return oracles.normalize_rows(weights)


def _compute_transitions(time_mode, matrix, gaps):
    if time_mode == "continuous":
        by_gap = {gap: oracles.compute_decimal_transition(matrix, gap) for gap in set(gaps)}
        return [by_gap[gap] for gap in gaps]
    if time_mode == "clocked":
        exponents = np.rint(gaps / _STEP_SECONDS).clip(min=1)
        return [np.linalg.matrix_power(matrix, int(exponent)) for exponent in exponents]
    return [matrix] * len(gaps)


def generate_case(
    seed,
    state_count,
    step_count,
    time_mode="discrete",
    temperature=1,
    sparse_symbols=True,
    diagonal_weight=0,
):
    """With `sparse_symbols`, some symbols have probability 0 in some or all states.

    `diagonal_weight` is added to the self-transitions, which lengthens the dwell times.
    """
    rng = np.random.default_rng(seed)
    zero_fraction = rng.choice([0, 0.4, 0.8])
    (start,) = _sample_sparse_rows(rng, 1, state_count, zero_fraction)
    matrix = _sample_sparse_rows(rng, state_count, state_count, zero_fraction)
    matrix = oracles.normalize_rows(matrix + diagonal_weight * np.eye(state_count))
    mean = rng.normal(0, 2, state_count)
    sd = rng.uniform(0.5, 1.5, state_count)
    symbol_p = _sample_sparse_rows(rng, state_count, 3, 0.5 if sparse_symbols else 0)
    content = {
        "states": [f"s{state}" for state in range(state_count)],
        "start": start.tolist(),
        "rates" if time_mode == "continuous" else "transition": matrix.tolist(),
        "temperature": temperature,
        "emissions": {
            "level": {"type": "gaussian", "mean": mean.tolist(), "sd": sd.tolist()},
            "symbol": {"type": "categorical", "symbols": [0, 1, 2], "p": symbol_p.tolist()},
        },
    }
    # Outliers of 40 to 100 standard deviations push probabilities far below 1e-308.
    is_outlier = rng.random(step_count) < rng.choice([0, 0.3])
    x = np.column_stack(
        [rng.normal(0, np.where(is_outlier, 70, 2)), rng.integers(3, size=step_count)]
    )
    x[rng.random(x.shape) < 0.2] = np.nan
    gaps = rng.choice([0, 0.125, 2, 2, 2.75, 5.5, 21], step_count)

    levels, symbols = x.T
    level_log_densities = np.nan_to_num(stats.norm.logpdf(levels[:, None], mean, sd))
    symbol_log_densities = oracles.compute_log(symbol_p.T[np.nan_to_num(symbols).astype(int)])
    symbol_log_densities[np.isnan(symbols)] = 0
    return OracleCase(
        model=Model.from_dict(content),
        every=_STEP_SECONDS if time_mode == "clocked" else None,
        x=x,
        times=gaps.cumsum(),
        start=start,
        transitions=_compute_transitions(time_mode, matrix, gaps),
        log_densities=level_log_densities + symbol_log_densities,
    )
