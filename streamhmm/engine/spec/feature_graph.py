"""The data flow from the signals that inputs read, through `derived`, to the features."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray, RecordArray
from streamhmm.common.errors import FieldError, quote_value
from streamhmm.engine.operators.base import OperatorSpec
from streamhmm.engine.operators.registry import OPERATION_DTYPE, OPERATORS
from streamhmm.hmm.features import CategoricalFeature, Feature
from streamhmm.inputs.converters import SignalFeature

_STATE_ALIGNMENT_BYTES = 8


class DerivedChannel(NamedTuple):
    spec: OperatorSpec
    operand_channels: list[int]
    is_per_step: bool
    """Whether it has a value only at steps, not per sample."""
    state_offset: int
    """The position of its state within a stream's operator states, in bytes."""


class DiscardedValue(NamedTuple):
    step_index: int
    description: str


class FeatureGraph:
    """The channels of a pipeline: first its signals, then its derived features in order.

    A derived feature may have the name of a signal. Later uses of the name then refer to it.
    The constructor raises FieldError if `derived` is inconsistent.
    """

    def __init__(
        self, features: Sequence[Feature], derived: Mapping[str, OperatorSpec], has_ticks: bool
    ) -> None:
        self.features = features
        self.signals = _collect_signals(features, derived)
        self.derived_channels: dict[str, DerivedChannel] = {}
        self.state_bytes = 0
        """The size of all operator states of one stream."""

        channel_by_name = {signal.name: index for index, signal in enumerate(self.signals)}
        for name, spec in derived.items():
            operand_channels = [channel_by_name[operand] for operand in spec.operands]
            channel_by_name[name] = self.channel_count
            self._add_derived_channel(name, spec, operand_channels, has_ticks)
        self.feature_channels = [channel_by_name[feature.name] for feature in features]

        used_channels = set(self.feature_channels)
        for channel in self.derived_channels.values():
            used_channels.update(channel.operand_channels)
        for name in derived:
            if channel_by_name[name] not in used_channels:
                message = "is neither a feature of the model nor an operand; use it or remove it"
                raise FieldError(message, "derived", name)

    @property
    def channel_count(self) -> int:
        return len(self.signals) + len(self.derived_channels)

    def _add_derived_channel(
        self, name: str, spec: OperatorSpec, operand_channels: list[int], has_ticks: bool
    ) -> None:
        has_per_step_operand = False
        for operand, channel in zip(spec.operands, operand_channels, strict=True):
            if channel < len(self.signals):
                is_numeric = not isinstance(self.signals[channel], CategoricalFeature)
            else:
                is_numeric = self.derived_channels[operand].spec.is_measurement
                has_per_step_operand |= self.derived_channels[operand].is_per_step
            if not is_numeric:
                message = f"the operand {quote_value(operand)} is not a numeric measurement"
                raise FieldError(message, "derived", name)
        if spec.requires_ticks and not has_ticks:
            message = f"`{spec.key}` requires `every`, the period to aggregate over"
            raise FieldError(message, "derived", name)
        if spec.requires_samples and has_per_step_operand:
            message = (
                f"`{spec.key}` requires a value per sample, but {quote_value(spec.operands)} "
                "is computed once per step"
            )
            raise FieldError(message, "derived", name)

        self.derived_channels[name] = DerivedChannel(
            spec=spec,
            operand_channels=operand_channels,
            is_per_step=spec.is_per_step or has_per_step_operand,
            state_offset=self.state_bytes,
        )
        if spec.kernels.state_dtype is not None:
            word_count = math.ceil(spec.kernels.state_dtype.itemsize / _STATE_ALIGNMENT_BYTES)
            self.state_bytes += word_count * _STATE_ALIGNMENT_BYTES

    def build_operations(self) -> RecordArray:
        """Describe the derived channels to the kernels, as records of OPERATION_DTYPE."""
        operations = np.zeros(len(self.derived_channels), OPERATION_DTYPE)
        for operation, channel in zip(operations, self.derived_channels.values(), strict=True):
            operand_count = len(channel.operand_channels)
            operation["operator_index"] = OPERATORS.index(type(channel.spec))
            operation["state_offset"] = channel.state_offset
            operation["operand_count"] = operand_count
            operation["operand_channels"][:operand_count] = channel.operand_channels
            operation["is_per_step"] = channel.is_per_step
            operation["is_measurement"] = channel.spec.is_measurement
            operation["depends_on_pace"] = channel.spec.depends_on_pace
            state_dtype = channel.spec.kernels.state_dtype
            resets_state = (
                channel.spec.depends_on_pace and not channel.spec.keeps_state_without_pace
            )
            if resets_state and state_dtype is not None:
                operation["unpaced_reset_bytes"] = state_dtype.itemsize
            for parameter_name in channel.spec.kernels.parameter_names:
                operation[parameter_name] = getattr(channel.spec, parameter_name)
        return operations

    def encode_derived_values(self, values: FloatArray, times: FloatArray) -> list[DiscardedValue]:
        """Encode the derived rows of `values` (feature_count, step_count) as their features do.

        A value that is invalid for its feature is set to NaN and returned.
        """
        discarded_values: list[DiscardedValue] = []
        if not self.derived_channels:
            return discarded_values
        for feature_index, feature in enumerate(self.features):
            channel = self.derived_channels.get(feature.name)
            if channel is None:
                continue
            results = channel.spec.finalize_values(values[feature_index], times, feature)
            encoded_values, is_invalid = feature.from_array(results)
            for step_index in np.flatnonzero(is_invalid).tolist():
                error = feature.build_rejection(float(results[step_index]))
                discarded_values.append(DiscardedValue(step_index, f"derived.{error}"))
            values[feature_index] = np.where(is_invalid, math.nan, encoded_values)
        return discarded_values


def _collect_signals(
    features: Sequence[Feature], derived: Mapping[str, OperatorSpec]
) -> list[Feature]:
    """Return the features that are not derived, then the other operands that inputs must supply."""
    signals = {feature.name: feature for feature in features if feature.name not in derived}
    defined_names: set[str] = set()
    for name, spec in derived.items():
        for operand in spec.operands:
            if operand in defined_names:
                continue
            # In `power: {log: power}`, the operand is the signal of the same name.
            if operand in derived and operand not in derived[operand].operands:
                message = f"the operand {quote_value(operand)} must be defined before {name}"
                raise FieldError(message, "derived", name)
            signals.setdefault(operand, SignalFeature(operand))
        defined_names.add(name)
    return list(signals.values())
