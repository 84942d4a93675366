"""Conversion of one input's payloads to readings."""

import math
from collections.abc import Sequence
from typing import Any
from zoneinfo import ZoneInfo

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import MessageRejectedError, RejectReason
from streamhmm.hmm.features import Feature
from streamhmm.inputs.converters import NOT_SENT
from streamhmm.inputs.decoders.base import quote_payload
from streamhmm.inputs.field_binding import (
    FIRST_SIGNAL_COLUMN,
    TIME_COLUMN,
    SignalGroups,
    bind_fields,
    has_implicit_value,
)
from streamhmm.inputs.json_path import ABSENT, get_value, parse_path
from streamhmm.inputs.keyed_streams import KeyedStreamReader
from streamhmm.inputs.sample_batch import SampleBatchReader
from streamhmm.inputs.spec import InputSpec
from streamhmm.inputs.stream_selector import StreamSelector
from streamhmm.inputs.timestamps import parse_timestamp

_MAX_REPORTED_PATHS = 8

Reading = tuple[str, float, list[float] | FloatArray]
"""`(stream, sequence_number, samples)`. A NamedTuple would add a Python call per message.

`sequence_number` is NaN if there is none. `samples` is a list for a single sample, or an array
with one row per sample. A sample has the device time in TIME_COLUMN, and then the signals.
"""


class PayloadReader:
    """Decodes a payload in the input's format, and extracts the pipeline's signals from it."""

    def __init__(self, spec: InputSpec, signals: Sequence[Feature], groups: SignalGroups) -> None:
        self.spec = spec
        self.decoder = spec.create_decoder()
        self.discards = self.decoder.discards
        """What `read_payload` left out of its result. The caller clears it."""
        self.bindings = bind_fields(spec, signals, groups, self.discards)
        self._selector = StreamSelector(spec, self.discards)
        self._batch_reader = SampleBatchReader(
            spec,
            self.bindings,
            self._selector,
            len(signals),
            merges_samples=self.decoder.merges_samples or spec.selects_elements,
        )
        self._keyed_reader = None
        if spec.streams_by_key:
            streams_path = parse_path(spec.streams_by_key)
            self._keyed_reader = KeyedStreamReader(
                spec, streams_path, self._batch_reader, self.discards
            )
        self._empty_sample = [NOT_SENT] * (FIRST_SIGNAL_COLUMN + len(signals))
        self._samples_path = None if spec.samples is None else parse_path(spec.samples)
        self._samples_path = self.decoder.samples_path or self._samples_path
        self._time_path = None if spec.time is None else parse_path(spec.time)
        self._sequence_path = None if spec.sequence is None else parse_path(spec.sequence)
        self._zone = ZoneInfo(spec.zone)
        # These are copied from `spec` and `bindings`, whose attributes are slower to read.
        self._has_conditions = bool(spec.where)
        self._has_stream_from = bool(spec.stream_from)
        self._has_value_key = bool(spec.value)
        self._accepts_scalar = not (spec.samples or spec.streams_by_key) and (
            self._has_value_key or has_implicit_value(spec, len(signals))
        )
        self._extractors = [
            (
                binding.column,
                binding.path,
                binding.converter.accepts_any_number,
                binding.converter.convert_value,
            )
            for binding in self.bindings
            if not binding.quality
        ]
        self._checked_bindings = [binding for binding in self.bindings if binding.quality]

    def read_payload(self, payload: bytes, stream: str, arrival_time: float) -> list[Reading]:
        """Return one reading for each stream in `payload`, or raise MessageRejectedError.

        `stream` is the name from the topic. The result is empty if `where` does not match.
        """
        document = self.decoder.decode(payload, self._accepts_scalar)
        if self._accepts_scalar and (self._has_value_key or type(document) is not dict):
            return [(stream, math.nan, self._read_single_value(document))]

        sequence_number = math.nan
        if self._sequence_path is not None:
            sequence_number = _parse_sequence_number(get_value(document, self._sequence_path))
        if self._keyed_reader is not None:
            return [
                (
                    part.stream,
                    self._read_sequence_number(part.member, sequence_number),
                    part.samples,
                )
                for part in self._keyed_reader.read_streams(document, stream, arrival_time)
            ]
        if (
            self._samples_path is not None
            and (batch := get_value(document, self._samples_path)) is not ABSENT
        ):
            batches = self._batch_reader.split_by_stream(batch, document, stream)
            return [
                (
                    name,
                    sequence_number,
                    self._batch_reader.read_samples(part, document, arrival_time),
                )
                for name, part in batches.items()
            ]

        if self._has_conditions and not self._selector.matches_conditions(document, ABSENT):
            return []
        if self._has_stream_from:
            stream = self._selector.build_stream_name(document, ABSENT, stream)
        sample = self._empty_sample.copy()
        for column, path, accepts_any_number, convert_value in self._extractors:
            value = get_value(document, path)
            if accepts_any_number and type(value) is float:
                sample[column] = value
            else:
                sample[column] = convert_value(value)
        for binding in self._checked_bindings:
            assert binding.quality
            quality = get_value(document, binding.quality.path)
            value = binding.quality.mask_value(get_value(document, binding.path), quality)
            sample[binding.column] = binding.converter.convert_value(value)
        if self._time_path is not None:
            timestamp = get_value(document, self._time_path)
            sample[TIME_COLUMN] = parse_timestamp(timestamp, self._zone, arrival_time)
        return [(stream, sequence_number, sample)]

    def describe_conversions(self, signal_name: str) -> list[dict[str, object]]:
        """Return the options that determine the value which is read for a signal."""
        input_options = self.spec.model_dump(include={"samples", "where"}) | dict(
            self.decoder.options
        )
        return [
            input_options
            | binding.converter.spec.model_dump(exclude={"event"})
            | {"path": binding.path}
            for binding in self.bindings
            if binding.name == signal_name
        ]

    def _read_sequence_number(self, member: Any, default: float) -> float:
        """Return the sequence number in one stream's part of a payload, if it has its own."""
        value = ABSENT if self._sequence_path is None else get_value(member, self._sequence_path)
        return default if value is ABSENT else _parse_sequence_number(value)

    def make_no_features_error(self, payload: bytes) -> MessageRejectedError:
        expected_paths = ", ".join(
            ".".join(binding.path).replace(".[", "[") or binding.name
            for binding in self.bindings[:_MAX_REPORTED_PATHS]
        )
        return MessageRejectedError(
            RejectReason.NO_FEATURES, f"no value for {expected_paths} in {quote_payload(payload)}"
        )

    def _read_single_value(self, value: object) -> list[float]:
        """Read a payload that is one value. With `value`, that may be a group of signals."""
        sample = self._empty_sample.copy()
        for column, path, _, convert_value in self._extractors:
            sample[column] = convert_value(get_value(value, path) if self._has_value_key else value)
        return sample


def _parse_sequence_number(value: Any) -> float:
    """Return NaN for an invalid sequence number, so that the reading is still accepted."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return number if math.isfinite(number) else math.nan
