"""The steps that a pipeline takes on a recording, as data for fitting its model."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import MessageRejectedError
from streamhmm.common.files import make_seekable
from streamhmm.engine.feature_extraction import ExtractedSteps, extract_features
from streamhmm.engine.spec.unfitted import UnfittedPipelineSpec
from streamhmm.hmm.features import BooleanFeature, Feature, normalize_value
from streamhmm.inputs.converters import UntypedFeature
from streamhmm.inputs.message import Message
from streamhmm.inputs.recording import read_recording

_MAX_DISTINCT_STRINGS = 1000


class RecordedSteps(NamedTuple):
    """The steps of all streams, in the order that the daemon takes them."""

    streams: list[str]
    times: FloatArray
    intervals: FloatArray
    columns: dict[str, NDArray[Any]]
    """By feature: floats with NaN where missing, or strings with None where missing."""


class _SymbolicFeature(Feature):
    """A feature that has strings or booleans. Each distinct value is encoded as its index."""

    expected = f"a finite number, or one of at most {_MAX_DISTINCT_STRINGS} distinct strings"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._symbols: list[str] = []
        self._index_by_value: dict[float | str, float] = {}
        self._string_count = 0

    def encode(self, value: object) -> float:
        normalized = normalize_value(value)
        if isinstance(normalized, float):
            if not math.isfinite(normalized):
                return super().encode(value)  # NaN is missing, and infinity is rejected
        elif not isinstance(value, str | bool):
            raise self.build_rejection(value)
        if normalized not in self._index_by_value:
            if isinstance(normalized, str):
                if self._string_count == _MAX_DISTINCT_STRINGS:
                    raise self.build_rejection(value)
                self._string_count += 1
            self._index_by_value[normalized] = float(len(self._symbols))
            self._symbols.append(normalized if isinstance(normalized, str) else f"{normalized:g}")
        return self._index_by_value[normalized]

    def decode_column(self, indices: FloatArray) -> NDArray[Any]:
        """Return 0 and 1 if all the values are booleans, and else the strings."""
        symbols = [
            None if math.isnan(index) else self._symbols[int(index)] for index in indices.tolist()
        ]
        try:
            return np.array(list(map(BooleanFeature(self.name).encode, symbols)))
        except MessageRejectedError:
            return np.array(symbols, object)


def extract_steps(spec: UnfittedPipelineSpec, file: BinaryIO, file_name: str) -> RecordedSteps:
    """Run the recording in `file` through the inputs, clock and derived features of `spec`."""
    with make_seekable(file) as recording:

        def read_messages() -> Iterable[Sequence[Message]]:
            recording.seek(0)
            return read_recording(recording, file_name)

        return run_pipeline(spec, read_messages)


def run_pipeline(
    spec: UnfittedPipelineSpec, read_messages: Callable[[], Iterable[Sequence[Message]]]
) -> RecordedSteps:
    """Return the steps for the batches from `read_messages`, which may be called twice."""
    features = spec.build_features()
    steps = extract_features(spec, features, read_messages())
    if any(map(_has_symbols, features)):
        # The first pass treated these features as measurements, which a stream may scale.
        features = [
            _SymbolicFeature(feature.name) if _has_symbols(feature) else feature
            for feature in features
        ]
        steps = extract_features(spec, features, read_messages())
    return RecordedSteps(
        streams=steps.streams,
        times=steps.times,
        intervals=steps.intervals,
        columns=_decode_columns(features, steps),
    )


def _has_symbols(feature: Feature) -> bool:
    return isinstance(feature, UntypedFeature) and feature.has_symbols


def _decode_columns(features: Sequence[Feature], steps: ExtractedSteps) -> dict[str, NDArray[Any]]:
    columns = {}
    for feature, values in zip(features, steps.values, strict=True):
        if isinstance(feature, _SymbolicFeature):
            columns[feature.name] = feature.decode_column(values)
        else:
            columns[feature.name] = values
    return columns
