"""Several inputs that pick from one list of named values, read as a single input."""

import math
from collections.abc import Sequence

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import MessageRejectedError
from streamhmm.hmm.features import Feature
from streamhmm.inputs.field_binding import FIRST_SIGNAL_COLUMN, SignalGroups
from streamhmm.inputs.reader import PayloadReader, Reading
from streamhmm.inputs.sample_merging import merge_samples, sort_samples
from streamhmm.inputs.spec import InputSpec

_SELECTING_KEYS = {"where", "within", "fields", "value", "event"}


def compute_merge_key(spec: InputSpec) -> str | None:
    """Return a key that is equal for inputs which differ only in what they pick from a list."""
    if spec.samples:
        return spec.model_dump_json(exclude=_SELECTING_KEYS)
    if spec.selects_elements and not spec.is_sparkplug:
        return spec.model_dump_json(exclude=_SELECTING_KEYS - {"where"})
    return None


class MergingReader(PayloadReader):
    """The reader of the first of several inputs. The others add the signals that it lacks."""

    def __init__(
        self,
        spec: InputSpec,
        signals: Sequence[Feature],
        groups: SignalGroups,
        readers: Sequence[PayloadReader],
    ) -> None:
        super().__init__(spec, signals, groups)
        self._readers = readers

    def read_payload(self, payload: bytes, stream: str, arrival_time: float) -> list[Reading]:
        parts_by_stream: dict[str, list[FloatArray]] = {}
        sequence_numbers = {}
        for reader in self._readers:
            try:
                readings = reader.read_payload(payload, stream, arrival_time)
            except MessageRejectedError as error:
                reader.discards.add_rejection(error)
                readings = []
            self.discards.update(reader.discards)
            reader.discards.clear()
            for name, sequence_number, samples in readings:
                sequence_numbers[name] = sequence_number
                parts_by_stream.setdefault(name, []).append(np.array(samples, ndmin=2))
        return [
            (name, sequence_numbers[name], _join_parts(parts))
            for name, parts in parts_by_stream.items()
        ]

    def describe_conversions(self, signal_name: str) -> list[dict[str, object]]:
        return [
            conversion
            for reader in self._readers
            for conversion in reader.describe_conversions(signal_name)
        ]


def _join_parts(parts: list[FloatArray]) -> FloatArray:
    """Take each signal from the first part that has a value for it."""
    is_filled = np.zeros(parts[0].shape[1] - FIRST_SIGNAL_COLUMN, bool)
    for part in parts:
        signal_values = part[:, FIRST_SIGNAL_COLUMN:]
        signal_values[:, is_filled] = math.nan
        is_filled |= ~np.isnan(signal_values).all(axis=0)
    return sort_samples(merge_samples(np.concatenate(parts)))
