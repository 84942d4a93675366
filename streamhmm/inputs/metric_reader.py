"""Conversion of a Sparkplug message's metrics to the samples of one input."""

import math
from collections.abc import Sequence
from operator import itemgetter

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import MessageRejectedError, RejectReason
from streamhmm.common.limits import MAX_SAMPLE_VALUES, MAX_SAMPLES
from streamhmm.inputs.converters import NOT_SENT, SENT_AS_MISSING
from streamhmm.inputs.field_binding import FIRST_SIGNAL_COLUMN, TIME_COLUMN, FieldBinding
from streamhmm.inputs.sparkplug.sessions import SessionUpdate
from streamhmm.inputs.sparkplug.topics import EndpointFilter
from streamhmm.inputs.spec import InputSpec


class MetricReader:
    """Selects the endpoints and the metrics of one input."""

    def __init__(
        self, spec: InputSpec, bindings: Sequence[FieldBinding], signal_count: int
    ) -> None:
        self.endpoint_filter = EndpointFilter(spec.topic, spec.exclude)
        self.metric_names = [_get_metric_name(spec, binding) for binding in bindings]
        self._bindings_by_name: dict[bytes, list[FieldBinding]] = {}
        self._event_columns = []
        for metric_name, binding in zip(self.metric_names, bindings, strict=True):
            name = metric_name.encode()
            template_prefixes = [
                name[: index + 1] for index, byte in enumerate(name) if byte == ord("/")
            ]
            for key in name, *template_prefixes:
                self._bindings_by_name.setdefault(key, []).append(binding)
            if spec.event or binding.converter.spec.event:
                self._event_columns.append(binding.column)
        self._empty_sample = [NOT_SENT] * (FIRST_SIGNAL_COLUMN + signal_count)
        self._max_sample_count = min(MAX_SAMPLES, MAX_SAMPLE_VALUES // len(self._empty_sample))
        self._uses_timestamps = bool(spec.time)

    def read_samples(self, update: SessionUpdate) -> list[float] | FloatArray | None:
        """Return one sample or an array of them, or None if the input reads none of the metrics."""
        sample = self._empty_sample.copy()
        entries = []
        has_repeated_metric = False
        for name, value, timestamp in update.values.current:
            for binding in self._bindings_by_name.get(name, ()):
                column = binding.column
                # A rebirth repeats the last value, which is no new event.
                if update.is_rebirth and column in self._event_columns:
                    continue
                converter = binding.converter
                if value is None:
                    number = SENT_AS_MISSING
                elif converter.accepts_any_number and type(value) is float and math.isfinite(value):
                    number = value
                else:
                    number = converter.convert_value(value)
                has_repeated_metric |= sample[column] is not NOT_SENT
                sample[column] = number
                entries.append((timestamp or update.timestamp, column, number))
        if not entries:
            return None
        if has_repeated_metric:
            return self._split_by_timestamp(entries)
        if self._uses_timestamps:
            sample[TIME_COLUMN] = max(map(itemgetter(0), entries)) / 1000
        return sample

    def _split_by_timestamp(self, entries: list[tuple[int, int, float]]) -> FloatArray:
        """A node may collect several changes in a message. An entry is (time, column, value)."""
        samples: list[list[float]] = []
        previous_timestamp = None
        for timestamp, column, number in sorted(entries, key=itemgetter(0)):
            if timestamp != previous_timestamp or samples[-1][column] is not NOT_SENT:
                if len(samples) == self._max_sample_count:
                    raise MessageRejectedError(
                        RejectReason.TOO_LARGE,
                        f"the payload has more than the limit of {len(samples):,} samples",
                    )
                samples.append(self._empty_sample.copy())
                previous_timestamp = timestamp
            samples[-1][column] = number
            if self._uses_timestamps:
                samples[-1][TIME_COLUMN] = timestamp / 1000
        return np.array(samples)


def _get_metric_name(spec: InputSpec, binding: FieldBinding) -> str:
    """A field's path is taken literally, unless it is quoted as in `["Amps [A]"]`."""
    field = spec.fields.get(binding.name)
    if field and field.path and not field.path.startswith(('["', "['")):
        return field.path
    return "/".join(binding.path)
