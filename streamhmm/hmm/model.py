"""A hidden Markov model, with inference on whole sequences."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import ValidationError

from streamhmm.common.arrays import BoolArray, FloatArray, IntArray
from streamhmm.common.errors import UserError
from streamhmm.common.validation_errors import format_validation_error
from streamhmm.common.yaml_loader import load_yaml_file
from streamhmm.hmm import markov_chain
from streamhmm.hmm.adapters.array_encoding import encode_table
from streamhmm.hmm.adapters.hmmlearn_import import convert_hmmlearn_model
from streamhmm.hmm.adapters.timestamps import GapTracker
from streamhmm.hmm.emissions.joint_density import JointDensity
from streamhmm.hmm.kernels import forward_backward
from streamhmm.hmm.kernels.probability import (
    compute_calibration_bias,
    compute_log,
    convert_logs_to_beliefs,
)
from streamhmm.hmm.kernels.transitions import create_cache
from streamhmm.hmm.spec import ModelSpec

if TYPE_CHECKING:
    from streamhmm.hmm.classifier.evidence import Classifier

_SEQUENCE_GAP_COUNT = 64
"""An estimate of the number of distinct gaps in a sequence, which sizes the transition cache."""


class Model:
    """K named states, with their transitions and emission distributions.

    A sequence `x` is a (T, D) array in the order of `features`, or a data frame with those
    columns. NaN and None are missing values. A continuous-time model also requires `times` (T,),
    as seconds or datetimes. A discrete-time model ignores `times`.
    """

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.states = tuple(spec.states)
        self.feature_types = tuple(spec.build_features())
        self.features = tuple(feature.name for feature in self.feature_types)
        self.temperature = spec.temperature
        calibration_prior = np.array(spec.calibration_prior or np.ones(len(self.states)))
        self.calibration_bias = compute_calibration_bias(spec.temperature, calibration_prior)
        self.continuous = spec.continuous
        self.rates = spec.build_rate_matrix()
        self.dynamics = spec.build_dynamics()
        if spec.start:
            self.start = markov_chain.normalize_rows(spec.start)
        else:
            self.start = markov_chain.compute_stationary_distribution(self.dynamics.jump_matrix)
        self.start_belief = convert_logs_to_beliefs(compute_log(self.start))
        self.joint_density = JointDensity(spec.emissions, self.states)
        self.feature_means = self.joint_density.get_feature_means(self.features)
        self.classifier: Classifier | None = None
        if spec.classifier:
            # Imported here, so that other models do not load its kernels.
            from streamhmm.hmm.classifier import evidence

            self.classifier = evidence.Classifier(
                spec.classifier, self.feature_types, self.continuous
            )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model file, YAML or JSON."""
        return cls(load_yaml_file(Path(path), ModelSpec.model_validate))

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """Build a model from the parsed content of a model file. Lists may be numpy arrays."""
        try:
            return cls(ModelSpec.model_validate(dict(content)))
        except ValidationError as error:
            raise UserError(format_validation_error(error, "model")) from None

    @classmethod
    def from_hmmlearn(
        cls, fitted: Any, features: Sequence[str] | None = None, states: Sequence[str] | None = None
    ) -> Self:
        """Convert a fitted hmmlearn model. The default names are x1, x2... and state1, state2..."""
        return cls.from_dict(convert_hmmlearn_model(fitted, features, states))

    def to_dict(self) -> dict[str, Any]:
        return self.spec.model_dump(exclude_defaults=True)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self).from_dict, (self.to_dict(),)

    def __repr__(self) -> str:
        return f"Model(states={list(self.states)}, features={list(self.features)})"

    @property
    def transition(self) -> FloatArray:
        """The transition matrix (K, K) of a discrete-time model."""
        if self.continuous:
            raise AttributeError(
                "a continuous-time model has no `transition`; use `rates` or `transition_over`"
            )
        return self.dynamics.jump_matrix

    def transition_over(self, span: float) -> FloatArray:
        """Return the transition matrix (K, K) over `span` steps, or seconds in continuous time."""
        return self.dynamics.compute_transition_matrix(span)

    def entering(self, states: Sequence[int], span: float) -> FloatArray:
        """Return, from each state (K,), the probability of being in `states` within `span`."""
        return self.dynamics.compute_hitting_probabilities(states, span)

    def time_to(self, states: Sequence[int]) -> FloatArray:
        """Return, from each state (K,), the expected steps or seconds until one of `states`."""
        is_target = np.isin(np.arange(len(self.states)), states)
        periods = markov_chain.compute_hitting_times(self.dynamics.jump_matrix, is_target)
        return periods * self.dynamics.period

    def mean_stays(self) -> FloatArray:
        """Return the mean dwell times (K,) in steps or seconds; inf for an absorbing state."""
        dwell_periods = markov_chain.compute_mean_dwell_times(self.dynamics.jump_matrix)
        return dwell_periods * self.dynamics.period

    def long_run(self) -> FloatArray:
        """Return the limiting distribution (K,) from `start`."""
        return markov_chain.compute_limiting_distribution(self.start, self.dynamics.jump_matrix)

    def reachable(self) -> BoolArray:
        """Return whether each column's state is reachable from each row's state (K, K)."""
        return markov_chain.compute_reachability(self.dynamics.jump_matrix)

    def filter(self, x: Any, times: Any = None) -> FloatArray:
        """Return the state probabilities (T, K), given the readings up to each step."""
        trellis = self._build_trellis(x, times)
        return forward_backward.filter_sequence(trellis, self.temperature, self.calibration_bias)

    def smooth(self, x: Any, times: Any = None) -> FloatArray:
        """Return the state probabilities (T, K), given all the readings."""
        trellis = self._build_trellis(x, times)
        return forward_backward.smooth_sequence(trellis, self.temperature, self.calibration_bias)

    def viterbi(self, x: Any, times: Any = None) -> IntArray:
        """Return the most probable path (T,), as indexes into `states`."""
        return forward_backward.find_viterbi_path(self._build_trellis(x, times))

    def step_logliks(self, x: Any, times: Any = None) -> FloatArray:
        """Return each reading's log-likelihood (T,) given the previous ones; NaN if impossible."""
        return forward_backward.compute_step_logliks(self._build_trellis(x, times))

    def loglik(self, x: Any, times: Any = None) -> float:
        """Return the log-likelihood of the sequence. An impossible reading contributes 0."""
        return float(np.nansum(self.step_logliks(x, times)))

    def sample(
        self,
        steps: int,
        seed: int | np.random.Generator | None = None,
        after: int | None = None,
        gap: float = 1.0,
    ) -> tuple[FloatArray, IntArray]:
        """Sample readings (T, D) and their states (T,), from `start` or following state `after`.

        In continuous time, the readings are `gap` seconds apart.
        """
        rng = np.random.default_rng(seed)
        transition = self.transition_over(gap) if self.continuous else self.transition
        start = self.start if after is None else transition[after]
        path = markov_chain.sample_path(start, transition, steps, rng)
        values = self.joint_density.sample(path, rng)
        columns = [
            feature.to_array(feature_values)
            for feature, feature_values in zip(self.feature_types, values, strict=True)
        ]
        return np.column_stack(columns), path

    def compute_log_densities(self, values: FloatArray) -> FloatArray:
        """Return the emissions' weighted log-density (N, K) of the encoded `values` (D, N)."""
        log_densities = np.zeros((values.shape[1], len(self.states)))
        self.joint_density.add_log_densities(np.ascontiguousarray(values), log_densities)
        return log_densities

    def compute_contributions(self, values: FloatArray) -> dict[str, FloatArray]:
        """Return each emission's term (N, K) of `compute_log_densities`, by emission name."""
        return self.joint_density.compute_contributions(values)

    def typical_logliks(self) -> FloatArray:
        """Return each feature's expected weighted log-density (D, K); NaN for `scores`."""
        return self.joint_density.compute_expected_log_densities()

    def _build_trellis(self, x: Any, times: Any) -> forward_backward.Trellis:
        values = encode_table(self.feature_types, x)
        log_densities = self.compute_log_densities(values)
        gaps = None
        if self.continuous:
            gaps = GapTracker().measure_gaps(times, len(log_densities))
            periods = gaps / self.dynamics.period
            transitions = create_cache(self.dynamics.tables, _SEQUENCE_GAP_COUNT)
        else:
            periods = np.empty(0)
            transitions = self.dynamics.single_period_cache
        if self.classifier:
            self.classifier.apply_to_sequence(values, gaps, log_densities)
        return forward_backward.Trellis(
            start_belief=self.start_belief,
            transitions=transitions,
            periods=periods,
            log_densities=log_densities,
        )
