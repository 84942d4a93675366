"""The interface of an operator, which computes one kind of derived feature.

To add an operator, write a module with a subclass of `OperatorSpec`, and list that class in
`registry.OPERATORS`. The class declares the configuration keys, and its `kernels` attribute holds
the compiled functions and the dtype of the per-stream state. The scheduler allocates that state,
stores it in snapshots, and keeps it across a reload that leaves the derived feature unchanged.

A channel is a signal or a derived feature. Operands refer to channels by index.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray, Record
from streamhmm.common.schema import ConfigModel
from streamhmm.hmm.features import Feature, Symbol

MAX_OPERANDS = 16


class SampleContext(NamedTuple):
    """A sample in which the operator's first operand has a finite value."""

    value: float
    """The value of the first operand."""
    channel_values: FloatArray
    """The values of all earlier channels, NaN where the sample has none."""
    time: float
    """The time of the sample on the clock that times the steps."""
    device_time: float
    """The device's timestamp, or the arrival time if there is no valid one."""
    is_event: bool
    """Whether the first operand is a signal with `event: true`."""


class StepContext(NamedTuple):
    """A step of one stream."""

    value: float
    """The value of the first operand, or NaN if it is missing."""
    channel_values: FloatArray
    """The values of all earlier channels, NaN where missing."""
    time: float
    is_available: bool
    """Whether the first operand's signal has neither expired nor gone offline."""
    is_tick: bool
    """Whether the step ends a period of `every`."""


class OperatorKernels(NamedTuple):
    """The compiled part of an operator.

    Both functions are `internal_kernel`s with the parameters (operation, state, context).
    `operation` is a record of `registry.OPERATION_DTYPE`, and `state` is the stream's record of
    `state_dtype`, or None. They return the derived value, or NaN if there is none.
    """

    process_step: Callable[[Record, Record, StepContext], float]
    process_sample: Callable[[Record, Record, SampleContext], float] | None = None
    state_dtype: np.dtype[Any] | None = None
    """The per-stream state. All fields of a new stream are zero."""
    timestamp_fields: tuple[str, ...] = ()
    """The fields of the state that are shifted when the system clock is set back."""
    parameter_names: tuple[str, ...] = ()
    """The numeric attributes of the spec that the kernels read as fields of `operation`."""


class OperatorSpec(ConfigModel):
    """One entry of `derived`. A subclass has one field for each of its configuration keys."""

    key: ClassVar[str]
    """The configuration key that selects the operator."""
    kernels: ClassVar[OperatorKernels]
    requires_ticks: ClassVar[bool] = False
    """Whether the pipeline must set `every`."""
    requires_samples: ClassVar[bool] = False
    """Whether the operands must have a value per sample, not only per step."""
    is_per_step: ClassVar[bool] = False
    """Whether the result has a value only at steps, even if the operands have one per sample."""
    is_measurement: ClassVar[bool] = True
    """If False, the result cannot be an operand, and does not count as evidence by itself."""
    depends_on_pace: ClassVar[bool] = False
    """Whether the result depends on when samples arrive. If the times of a backlog's samples are
    unknown, the result is missing in their steps, and each such sample zeroes the state."""
    keeps_state_without_pace: ClassVar[bool] = False
    """Whether such samples update the state as usual, because a late time is better than none."""
    simulated_sample_count: ClassVar[int] = 1
    """The number of samples per step that the simulator must send to produce a given result."""

    @property
    def operands(self) -> list[str]:
        """The names of the input channels. By default, the value of `key` names the only one."""
        return [getattr(self, self.key)]

    def finalize_values(
        self, values: FloatArray, times: FloatArray, feature: Feature
    ) -> FloatArray:
        """Post-process a batch of results for `feature`, where that cannot be compiled."""
        return values

    def invert_value(self, value: Symbol, sample_index: int) -> Symbol | None:
        """Return the first operand that gives the result `value`, if the others are 0.

        The simulator calls this. None means that the operator has no such inverse.
        """
        return None


class AggregateSpec(OperatorSpec):
    """An operator that reduces the samples of one tick to one value."""

    requires_ticks = True
    requires_samples = True
    is_per_step = True

    def invert_value(self, value: Symbol, sample_index: int) -> Symbol:
        return value
