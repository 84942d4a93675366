"""Slow reference implementations that share no code with the package.

In each, `transitions[t]` is the matrix that leads into step t, and steps count from 0.
"""

import itertools
import math
from decimal import Decimal, localcontext
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.linalg import expm
from scipy.special import log_softmax, logsumexp, softmax


def compute_log(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def normalize_rows(rows):
    rows = np.array(rows, float)
    return rows / rows.sum(axis=-1, keepdims=True)


def apply_temperature(log_probabilities, temperature=1):
    return softmax(log_probabilities / temperature, axis=-1)


def build_generator_matrix(rates):
    off_diagonal = np.array(rates, float) * (1 - np.eye(len(rates)))
    return off_diagonal - np.diag(off_diagonal.sum(axis=1))


def compute_expm_transition(rates, seconds):
    """Use scipy's expm, and remove its rounding error from row sums and unreachable entries."""
    generator = build_generator_matrix(rates)
    adjacency = (generator != 0) | np.eye(len(rates), dtype=bool)
    is_reachable = np.linalg.matrix_power(adjacency, len(rates))
    return normalize_rows(expm(generator * seconds).clip(min=0) * is_reachable)


def compute_decimal_transition(rates, seconds):
    """Use scaling and squaring with 80 digits, so that even tiny entries are accurate.

    The error of scipy's expm is absolute, and grows with the product of rate and time.
    """
    off_diagonal = build_generator_matrix(rates).clip(min=0)
    squaring_count = 64 + 2 * math.ceil(math.log2(1 + off_diagonal.sum() * seconds))
    with localcontext(prec=80):
        scaled = np.vectorize(Decimal)(off_diagonal) * Decimal(seconds) / 2**squaring_count
        matrix = scaled + np.diag(1 - scaled.sum(axis=1))
        for _ in range(squaring_count):
            matrix = matrix @ matrix
        return matrix.astype(float)


def compute_hitting_probabilities(transition, targets, step_count):
    """Sum, for each start state, the probabilities of all paths that visit one of `targets`."""
    probabilities = np.zeros(len(transition))
    for path in itertools.product(range(len(transition)), repeat=step_count + 1):
        if set(path) & set(targets):
            factors = [transition[source][target] for source, target in itertools.pairwise(path)]
            probabilities[path[0]] += np.prod(factors)
    return probabilities


def compute_emission_log_density(emission, values, state):
    """Return the log-density of `values` (d,) in `state`. `emission` is as in a model file."""
    is_present = ~np.isnan(values)
    if not is_present.any():
        return 0.0
    x = values[is_present]

    def get_parameter(key):
        value = emission[key]
        return np.array(value[state] if isinstance(value, list) else value, float)

    match emission["type"]:
        case "gaussian":
            return stats.norm.logpdf(x[0], get_parameter("mean"), get_parameter("sd"))
        case "student_t":
            return stats.t.logpdf(
                x[0], get_parameter("df"), get_parameter("mean"), get_parameter("scale")
            )
        case "poisson":
            return stats.poisson.logpmf(x[0], get_parameter("rate"))
        case "negative_binomial":
            shape = get_parameter("shape")
            inflation = get_parameter("zero_inflation")
            pmf = stats.nbinom.pmf(x[0], shape, shape / (shape + get_parameter("mean")))
            return compute_log((1 - inflation) * pmf + inflation * (x[0] == 0))
        case "bernoulli":
            return stats.bernoulli.logpmf(x[0], get_parameter("p"))
        case "categorical":
            return compute_log(normalize_rows(get_parameter("p"))[int(x[0])])
        case "gaussian_mixture":
            components = stats.norm.logpdf(x[0], get_parameter("mean"), get_parameter("sd"))
            return logsumexp(components, b=normalize_rows(get_parameter("weights")))
        case "multivariate_gaussian":
            mean = get_parameter("mean")[is_present]
            covariance = get_parameter("covariance")[np.ix_(is_present, is_present)]
            return stats.multivariate_normal.logpdf(x, mean, covariance)
        case "multivariate_student_t":
            mean = get_parameter("mean")[is_present]
            scale = get_parameter("scale")[np.ix_(is_present, is_present)]
            return stats.multivariate_t.logpdf(x, mean, scale, get_parameter("df"))
        case "scores":
            prior = normalize_rows(emission.get("prior", np.ones(len(values))))
            if emission.get("logits"):
                log_scores = compute_log(prior)
                log_scores[is_present] = log_softmax(x) + compute_log(prior[is_present].sum())
            else:
                log_scores = compute_log(values)
                missing_scores = normalize_rows(prior[~is_present]) * max(1 - x.sum(), 0)
                log_scores[~is_present] = compute_log(missing_scores)
            return log_scores[state] - compute_log(prior[state])


def compute_log_densities(content, x):
    """Return the weighted log-densities (T, K) of encoded readings (T, D) for a model's dict."""
    state_count = len(content["states"])
    log_densities = np.zeros((len(x), state_count))
    start_column = 0
    for emission in content["emissions"].values():
        feature_count = len(emission["features"]) if "features" in emission else 1
        end_column = start_column + (state_count if emission["type"] == "scores" else feature_count)
        for row, state in np.ndindex(log_densities.shape):
            values = np.array(x[row][start_column:end_column], float)
            with np.errstate(over="ignore"):
                log_density = compute_emission_log_density(emission, values, state)
            log_densities[row, state] += emission.get("weight", 1) * log_density
        start_column = end_column
    return log_densities


def compute_tie_tolerance(log_densities):
    """Return the difference in log-probability below which two paths count as tied.

    It is 1e-9, plus a bound on the rounding error of summing `log_densities` along a path.
    """
    magnitudes = np.where(np.isfinite(log_densities), np.abs(log_densities), 0)
    return 1e-9 + 1e-14 * magnitudes.max(axis=1).sum()


class BruteForceResult(NamedTuple):
    """Every path through a prefix of the readings."""

    paths: np.ndarray
    path_scores: np.ndarray
    """Each path's joint log-probability with the readings, relative to the best path."""
    loglik: float | None
    """The last reading's log-likelihood, or None if it is impossible."""
    tie_tolerance: float

    def compute_log_marginals(self, step):
        """Return the unnormalized log-probability of each state at `step`."""
        states = range(self.paths.max() + 1)
        return np.array(
            [logsumexp(self.path_scores[self.paths[:, step] == state]) for state in states]
        )

    def get_optimal_paths(self):
        return self.paths[self.path_scores > -self.tie_tolerance].tolist()


def enumerate_paths(start, transitions, log_densities):
    """Yield a BruteForceResult for each prefix of the readings."""
    state_count = len(start)
    previous_scores = np.zeros(1)
    for step, log_density in enumerate(log_densities):
        paths = np.array(list(itertools.product(range(state_count), repeat=step + 1)))
        last_states = paths[:, -1]
        probabilities = transitions[step][paths[:, -2], last_states] if step else np.array(start)
        scores = previous_scores.repeat(state_count) + compute_log(probabilities)
        max_log_density = log_density[last_states][scores > -np.inf].max()
        loglik = None
        if max_log_density > -np.inf:
            scores = scores + (log_density - max_log_density)[last_states]
            loglik = max_log_density + logsumexp(scores) - logsumexp(previous_scores)
        previous_scores = scores - scores.max()
        tie_tolerance = compute_tie_tolerance(log_densities[: step + 1])
        yield BruteForceResult(paths, previous_scores, loglik, tie_tolerance)


class ViterbiOracle:
    """Judges paths by their score, so it accepts every optimal path and no other.

    Each `path` argument ends at `step`. It may be a suffix, which is judged with its best prefix.
    """

    def __init__(self, start, transitions, log_densities):
        self._transitions = transitions
        self._tie_tolerance = compute_tie_tolerance(log_densities)
        # By step and state: the best path's score before and after that step's reading.
        self._extended_scores = []
        self._scores = []
        extended_scores = compute_log(np.asarray(start))
        for step, log_density in enumerate(log_densities):
            if step:
                candidates = self._scores[-1][:, None] + compute_log(transitions[step])
                extended_scores = candidates.max(axis=0)
            scores = extended_scores + log_density
            if scores.max() == -np.inf:  # an impossible reading adds no evidence
                scores = extended_scores
            self._extended_scores.append(extended_scores)
            self._scores.append(scores - scores.max())

    def get_possible_states(self, step):
        return np.flatnonzero(self._scores[step] > -np.inf).tolist()

    def is_survivor(self, path, step):
        """Return whether no path into the last state of `path` has a higher score."""
        return self._compute_regret(path, step) <= self._tie_tolerance

    def is_optimal(self, path, step):
        """Return whether no path at all has a higher score."""
        regret = self._compute_regret(path, step) - self._scores[step][path[-1]]
        return regret <= self._tie_tolerance

    def assert_equal_up_to_ties(self, path, expected_path, step):
        assert len(path) == len(expected_path)
        assert self.is_optimal(expected_path, step), f"expected_path {expected_path} is suboptimal"
        assert self.is_optimal(path, step), f"path {path} is suboptimal; expected {expected_path}"

    def _compute_regret(self, path, last_step):
        """Return the score of the best path into the last state of `path`, minus that of `path`."""
        first_step = last_step + 1 - len(path)
        assert 0 <= first_step <= last_step < len(self._scores)
        if self._scores[last_step][path[-1]] == -np.inf:
            return np.inf
        regret = 0.0
        for step, (source, target) in enumerate(itertools.pairwise(path), start=first_step + 1):
            probability = self._transitions[step][source, target]
            if probability == 0 or self._scores[step - 1][source] == -np.inf:
                return np.inf
            score = self._scores[step - 1][source] + math.log(probability)
            regret += self._extended_scores[step][target] - score
        return regret


def compute_log_smoothed(start, transitions, log_densities):
    """Return the smoothed log-probabilities (T, K), for sequences too long to enumerate."""
    forward = np.zeros_like(log_densities)
    backward = np.zeros_like(log_densities)
    log_prior = compute_log(start)
    for step, log_density in enumerate(log_densities):
        if step:
            log_pairs = forward[step - 1, :, None] + compute_log(transitions[step])
            log_prior = np.logaddexp.reduce(log_pairs, axis=0)
        log_joint = log_prior + log_density
        forward[step] = log_joint - np.logaddexp.reduce(log_joint)
    for step in range(len(log_densities) - 1, 0, -1):
        log_pairs = compute_log(transitions[step]) + log_densities[step] + backward[step]
        backward[step - 1] = np.logaddexp.reduce(log_pairs - log_pairs.max(), axis=1)
    return log_softmax(forward + backward, axis=1)
