"""The estimator interface of an emission family: the M-step for state-weighted readings."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from streamhmm.common.arrays import FloatArray
from streamhmm.hmm.features import Feature, Symbol

# The fields of an emission, including `type`. Every numpy array has one row per state, and is
# reordered with the states. Any other sequence must be a list.
Parameters = dict[str, Any]

DEFAULT_COMPONENT_COUNT = 2


class ColumnScale(NamedTuple):
    """A whole column's mean and standard deviation. `min_sd` is the floor for each state."""

    mean: float
    sd: float
    min_sd: float


@dataclass(frozen=True, kw_only=True)
class Column:
    """A feature in the training data."""

    name: str
    requested_name: str
    """The entry of `--features` that it came from: `camera` for the column `camera.idle`."""
    index: int
    """Its row in the training values (D, N)."""
    family: str
    scale: ColumnScale
    is_family_suggested: bool = False
    """Whether the family was inferred from the values, so that model selection may change it."""
    is_constant: bool = False
    symbols: tuple[Symbol, ...] = ()
    component_count: int = DEFAULT_COMPONENT_COUNT


@dataclass(frozen=True)
class Estimator(ABC):
    """Estimates the parameters of one emission, which covers `columns`."""

    columns: tuple[Column, ...]

    feature_class: ClassVar[type[Feature]] = Feature
    """Validates and encodes the values."""
    is_iterative: ClassVar[bool] = False
    """Whether `estimate` refines `previous`, and so needs several calls to converge."""
    is_multivariate: ClassVar[bool] = False
    """Whether all the columns of this family form a single emission."""
    is_location_scale: ClassVar[bool] = False
    """If so, `fit` excludes outliers, and gives a constant column an uninformative emission."""
    max_component_count: ClassVar[int] = 0
    """The limit of N in `--emission name=family:N`, or 0 if the family takes no N."""

    @classmethod
    def get_column_names(cls, requested_name: str, states: Sequence[str]) -> list[str]:
        """Return the table columns for an entry of `--features`. Without labels, `states` is []."""
        return [requested_name]

    @cached_property
    def value_index(self) -> slice | list[int]:
        """Selects its columns from the training values (D, N). A slice avoids a copy."""
        indices = [column.index for column in self.columns]
        if indices == list(range(indices[0], indices[-1] + 1)):
            return slice(indices[0], indices[-1] + 1)
        return indices

    @cached_property
    def scales(self) -> list[ColumnScale]:
        return [column.scale for column in self.columns]

    @abstractmethod
    def estimate(
        self, values: FloatArray, weights: FloatArray, previous: Parameters | None
    ) -> Parameters:
        """Return parameters for `values` (d, N), in which NaN is missing.

        `weights` (N, K) are the state probabilities. `previous` is the last result, if any.
        """

    @abstractmethod
    def count_parameters(self, state_count: int) -> float:
        """Return the number of free parameters, for model selection."""
