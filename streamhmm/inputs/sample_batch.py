"""Payloads that contain several samples, under an input's `samples` path."""

import math
from collections.abc import Sequence
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import MessageRejectedError, RejectReason, quote_value
from streamhmm.common.limits import MAX_SAMPLE_VALUES, MAX_SAMPLES
from streamhmm.inputs.converters import NOT_SENT
from streamhmm.inputs.field_binding import (
    FIRST_SIGNAL_COLUMN,
    TIME_COLUMN,
    FieldBinding,
    has_implicit_value,
)
from streamhmm.inputs.json_path import ABSENT, get_value, get_values, parse_path
from streamhmm.inputs.quality import QualityCheck
from streamhmm.inputs.sample_merging import merge_samples, sort_samples
from streamhmm.inputs.spec import InputSpec
from streamhmm.inputs.stream_selector import StreamSelector
from streamhmm.inputs.timestamps import parse_timestamp, parse_timestamps


class SampleBatchReader:
    """Reads a batch: either a list of samples, or an object with one list for each signal."""

    def __init__(
        self,
        spec: InputSpec,
        bindings: Sequence[FieldBinding],
        selector: StreamSelector,
        signal_count: int,
        merges_samples: bool,
    ) -> None:
        self._merges_samples = merges_samples
        self._spec = spec
        self._bindings = bindings
        self._selector = selector
        self._column_count = FIRST_SIGNAL_COLUMN + signal_count
        self._max_sample_count = min(MAX_SAMPLES, MAX_SAMPLE_VALUES // self._column_count)
        self._has_implicit_value = has_implicit_value(spec, signal_count)
        self._time_path = None if spec.time is None else parse_path(spec.time)
        self._zone = ZoneInfo(spec.zone)

    def split_by_stream(self, batch: Any, document: Any, stream: str) -> dict[str, Any]:
        """Return the part of `batch` for each stream. `stream` is the name from the topic."""
        if type(batch) is dict:
            if not self._selector.matches_conditions(batch, document):
                return {}
            if self._spec.stream_from:
                stream = self._selector.build_stream_name(batch, document, stream)
            return {stream: batch}
        if type(batch) is not list:
            raise MessageRejectedError(
                RejectReason.MALFORMED,
                f"the value at `samples` is {quote_value(batch)}; expected a list or an object",
            )
        self.check_sample_count(len(batch))
        if batch and (self._spec.where or self._spec.stream_from):
            return self._selector.group_by_stream(batch, document, stream)
        return {stream: batch}

    def read_samples(self, batch: Any, document: Any, arrival_time: float) -> FloatArray:
        """Return one row per sample, sorted by device time if all timestamps are valid."""
        time_path = self._time_path
        if type(batch) is list:
            sample_count = len(batch)
            has_scalars = self._has_implicit_value and batch and not isinstance(batch[0], dict)
            columns = [
                get_values(batch, () if has_scalars else binding.path) for binding in self._bindings
            ]
            timestamps = [] if time_path is None else get_values(batch, time_path)
        else:
            columns = [_to_list(get_value(batch, binding.path)) for binding in self._bindings]
            timestamps = [] if time_path is None else _to_list(get_value(batch, time_path))
            sample_count = max(map(len, columns), default=0)
            self.check_sample_count(sample_count)

        samples = np.full((sample_count, self._column_count), NOT_SENT)
        for binding, values in zip(self._bindings, columns, strict=True):
            if not values:
                continue
            if len(values) != sample_count:
                raise MessageRejectedError(
                    RejectReason.MALFORMED,
                    f"{binding.name} has {len(values)} samples, "
                    f"but another signal has {sample_count}",
                )
            if binding.quality:
                values = _mask_bad_values(binding.quality, values, batch)
            samples[:, binding.column] = binding.converter.convert_values(values)

        if self._merges_samples and self._spec.sample_rate:
            # The rate applies to the merged samples.
            samples = merge_samples(samples)
            timestamps = []
        if len(samples) and self._spec.has_device_time:
            times = self._compute_times(timestamps, len(samples), document, arrival_time)
            samples[:, TIME_COLUMN] = times
            samples = sort_samples(samples)
        return merge_samples(samples) if self._merges_samples else samples

    def check_sample_count(self, sample_count: int) -> None:
        if sample_count > self._max_sample_count:
            raise MessageRejectedError(
                RejectReason.TOO_LARGE,
                f"the payload has {sample_count:,} samples, "
                f"more than the limit of {self._max_sample_count:,}",
            )

    def _compute_times(
        self, timestamps: list[Any], sample_count: int, document: Any, arrival_time: float
    ) -> FloatArray | list[float]:
        """Use per-sample timestamps if there are any, and otherwise `sample_rate`."""
        if len(timestamps) == sample_count and timestamps.count(ABSENT) < sample_count:
            return parse_timestamps(timestamps, self._zone, arrival_time)
        offsets: FloatArray = np.arange(sample_count) / (self._spec.sample_rate or math.inf)
        if self._time_path is None:
            return arrival_time - offsets[::-1]
        start_time = parse_timestamp(get_value(document, self._time_path), self._zone, arrival_time)
        return start_time + offsets


def _mask_bad_values(check: QualityCheck, values: list[Any], batch: Any) -> list[Any]:
    """In an object of lists, the quality is either another list, or one value for all samples."""
    qualities = (
        get_values(batch, check.path) if type(batch) is list else get_value(batch, check.path)
    )
    if type(qualities) is not list or len(qualities) != len(values):
        qualities = [qualities] * len(values)
    return list(map(check.mask_value, values, qualities))


def _to_list(value: Any) -> list[Any]:
    return value if type(value) is list else []
