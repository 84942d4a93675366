"""The scores family: a classifier's probability for each state, divided by that state's prior."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.errors import UserError
from streamhmm.common.jit import kernel
from streamhmm.hmm.emissions.base import Density, Emission
from streamhmm.hmm.emissions.estimator import Estimator, Parameters
from streamhmm.hmm.features import Feature, ProbabilityFeature
from streamhmm.hmm.kernels.filter_step import accumulate_log_term
from streamhmm.hmm.markov_chain import compute_stationary_distribution, normalize_rows
from streamhmm.hmm.parameters import PositiveFloat, check_probability_sum

_Prior = Annotated[list[PositiveFloat], AfterValidator(lambda row: check_probability_sum(row))]


class ScoresEstimator(Estimator):
    """Estimates the class prior that the classifier was trained with."""

    feature_class = ProbabilityFeature

    @classmethod
    def get_column_names(cls, requested_name: str, states: Sequence[str]) -> list[str]:
        if not states:
            raise UserError(
                f"{requested_name}: the scores family needs labels to name its columns; "
                "add --label or --labels"
            )
        return [f"{requested_name}.{state}" for state in states]

    def estimate(
        self, values: FloatArray, weights: FloatArray, previous: Parameters | None
    ) -> Parameters:
        # The mean calibrated scores in each true state form a stochastic matrix, whose stationary
        # distribution is the prior.
        is_complete = ~np.isnan(values).any(axis=0)
        score_sums = weights[is_complete].T @ values[:, is_complete].T
        mean_scores = normalize_rows(score_sums + 1 / len(values))
        return {"type": "scores", "prior": compute_stationary_distribution(mean_scores).tolist()}

    def count_parameters(self, state_count: int) -> float:
        return state_count - 1


class Scores(Emission):
    type: Literal["scores"]
    prior: _Prior | None = None
    logits: bool = False

    estimator_class = ScoresEstimator
    per_state_keys = ("prior",)
    example_parameters = {"prior": [0.6, 0.4]}

    def describe_features(self, name: str, states: Sequence[str]) -> list[Feature]:
        feature_class = Feature if self.logits else ProbabilityFeature
        return list(map(feature_class, ScoresEstimator.get_column_names(name, states)))

    def build_density(self, state_count: int) -> Density:
        prior = normalize_rows(self.prior or np.ones(state_count))
        return ScoresDensity(prior, takes_logits=self.logits)


class ScoresDensity(Density):
    def __init__(self, prior: FloatArray, takes_logits: bool) -> None:
        self._prior = prior
        self._log_prior = np.log(prior)
        self._takes_logits = takes_logits

    def add_log_density(self, values: FloatArray, log_densities: FloatArray) -> None:
        if self._takes_logits:
            _add_logit_scores(values, self._log_prior, log_densities)
        else:
            _add_probability_scores(values, self._prior, self._log_prior, log_densities)

    def sample(self, path: IntArray, rng: np.random.Generator) -> FloatArray:
        """Simulate a calibrated classifier: a Dirichlet of the prior plus 1 for the true state."""
        is_true_state = np.arange(len(self._prior))[:, None] == path
        shapes = self._prior[:, None] + is_true_state
        # Gamma draws in log space, so that those with a small shape do not underflow to 0.
        logits: FloatArray = np.log(rng.gamma(shapes + 1)) - rng.exponential(1 / shapes)
        return logits if self._takes_logits else normalize_rows(np.exp(logits).T).T

    def compute_expected_log_density(self) -> FloatArray:
        """Return NaN: scores are likelihood ratios, not a density."""
        state_count = len(self._prior)
        return np.full((state_count, state_count), math.nan)


@kernel
def _add_probability_scores(
    values: FloatArray, prior: FloatArray, log_prior: FloatArray, log_densities: FloatArray
) -> None:
    """Classes without a score divide the remaining probability in proportion to their priors."""
    for step in range(len(log_densities)):
        remainder = 1.0
        unscored_prior = 0.0
        has_score = False
        for state in range(len(prior)):
            if math.isnan(values[state, step]):
                unscored_prior += prior[state]
            else:
                remainder -= values[state, step]
                has_score = True
        if not has_score:
            continue
        for state in range(len(prior)):
            if math.isnan(values[state, step]):
                log_ratio = math.log(max(remainder, 0.0)) - math.log(unscored_prior)
            else:
                log_ratio = math.log(values[state, step]) - log_prior[state]
            log_densities[step, state] += log_ratio


@kernel
def _add_logit_scores(values: FloatArray, log_prior: FloatArray, log_densities: FloatArray) -> None:
    """Apply a softmax to the classes that have a logit, scaled to the sum of their priors."""
    for step in range(len(log_densities)):
        max_logit = -math.inf
        scaled_sum = 0.0
        scored_prior = 0.0
        for state in range(len(log_prior)):
            logit = values[state, step]
            if not math.isnan(logit):
                max_logit, scaled_sum = accumulate_log_term(max_logit, scaled_sum, logit)
                scored_prior += math.exp(log_prior[state])
        log_normalizer = math.log(scored_prior / scaled_sum)
        for state in range(len(log_prior)):
            logit = values[state, step]
            if not math.isnan(logit):
                log_probability = (logit - max_logit) + log_normalizer
                log_densities[step, state] += log_probability - log_prior[state]
