"""The schema and density interfaces of an emission family.

Array shapes use d for an emission's feature count, K for the state count and N for the step count.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.schema import ConfigModel
from streamhmm.hmm.emissions.estimator import Estimator, Parameters
from streamhmm.hmm.features import Feature
from streamhmm.hmm.parameters import require_length

# Inside `Emission`, the field `type` hides the builtin.
_EstimatorClass = type[Estimator]


class Density(ABC):
    """The per-state distributions of one emission, as arrays that kernels can evaluate."""

    @abstractmethod
    def add_log_density(self, values: FloatArray, log_densities: FloatArray) -> None:
        """Add the log-density of `values` (d, N) to `log_densities` (N, K), marginalising NaNs."""

    @abstractmethod
    def sample(self, path: IntArray, rng: np.random.Generator) -> FloatArray:
        """Draw values (d, N) for the states in `path` (N,)."""

    @abstractmethod
    def compute_expected_log_density(self) -> FloatArray:
        """Return each feature's expected log-density (d, K), conditional on earlier features."""

    def get_means(self) -> FloatArray | None:
        """Return the means (d, K), or None if the features are not numeric."""
        return None


class ImpossibleReading(NamedTuple):
    """A reading that has probability 0 in the states at `state_indices`."""

    description: str
    state_indices: list[int]


class Emission(ConfigModel, ABC):
    """An entry under `emissions` in a model file. Each family is a subclass."""

    weight: float = Field(default=1.0, gt=0, le=1000)
    if TYPE_CHECKING:
        type: str  # each family declares it as a Literal of its registry name

    estimator_class: ClassVar[_EstimatorClass]
    per_state_keys: ClassVar[tuple[str, ...]]
    """The fields that have one entry per state."""
    example_parameters: ClassVar[dict[str, Any]]
    """Valid fields for two distinguishable states, for contract tests and kernel precompilation."""
    spread_key: ClassVar[str | None] = None
    """The field with standard deviations or covariance matrices, if there is one."""

    def check_state_count(self, state_count: int, *key_path: str) -> None:
        for key in self.per_state_keys:
            require_length(getattr(self, key), state_count, "state", *key_path, key)

    def describe_features(self, name: str, states: Sequence[str]) -> list[Feature]:
        """Return the features that the emission reads. `name` is its key in the model file."""
        return [self.estimator_class.feature_class(name)]

    def find_impossible_readings(self, state_count: int) -> list[ImpossibleReading]:
        return []

    @abstractmethod
    def build_density(self, state_count: int) -> Density: ...

    @classmethod
    def build_fitted_density(cls, parameters: Parameters, state_count: int) -> Density:
        """Build a density from an estimator's output.

        This skips validation, which would cost more than an EM iteration on a small table.
        """
        return cls.model_construct(**parameters).build_density(state_count)
