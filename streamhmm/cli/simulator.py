"""Simulated sensors: readings sampled from a pipeline's model, and encoded for its inputs."""

import itertools
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamhmm.cli.sparkplug_simulator import encode_sparkplug_messages
from streamhmm.engine.pipeline import Pipeline
from streamhmm.hmm.features import Feature, Symbol, normalize_value
from streamhmm.inputs.field_binding import FIRST_SIGNAL_COLUMN, FieldBinding
from streamhmm.inputs.input_binding import InputBinding
from streamhmm.inputs.json_path import ABSENT, JsonPath, get_value, parse_path, set_value
from streamhmm.inputs.spec import FieldSpec, InputSpec

_STEPS_PER_BATCH = 32
# A document is built under this key of a wrapper, so that the empty path can be set too.
_ROOT_KEY = "root"


class SimulatedMessage(NamedTuple):
    topic: str
    payload: bytes


def simulate_stream(
    pipeline: Pipeline, stream: str, rng: np.random.Generator, interval: float = 1
) -> Iterator[list[SimulatedMessage]]:
    """Yield the messages of each step of one stream, for steps `interval` seconds apart."""
    model = pipeline.model
    last_state = None
    sequence_numbers = itertools.count(1)
    while True:
        rows, states = model.sample(_STEPS_PER_BATCH, rng, after=last_state, gap=interval)
        last_state = int(states[-1])
        for row in rows:
            feature_values = {
                feature.name: feature.decode(value)
                for feature, value in zip(model.feature_types, row.tolist(), strict=True)
            }
            messages = []
            for sample in _invert_derived_features(pipeline, feature_values):
                messages += _build_messages(pipeline, stream, sample, next(sequence_numbers))
            yield messages


def _invert_derived_features(
    pipeline: Pipeline, feature_values: dict[str, Symbol]
) -> list[dict[str, Symbol]]:
    """Return samples of signals that produce `feature_values`, where an inverse exists."""
    derived_specs = pipeline.spec.derived
    sample_count = max((spec.simulated_sample_count for spec in derived_specs.values()), default=1)
    samples = [dict(feature_values) for _ in range(sample_count)]
    # A derived feature may use those that are declared before it.
    for name, spec in reversed(derived_specs.items()):
        for sample_index, sample in enumerate(samples):
            value = sample.pop(name, None)
            if value is not None:
                value = spec.invert_value(value, sample_index)
            if value is None:
                continue
            first_operand, *other_operands = spec.operands
            sample.setdefault(first_operand, value)
            for operand in other_operands:
                sample.setdefault(operand, 0)
    return samples


def _build_messages(
    pipeline: Pipeline, stream: str, sample: dict[str, Symbol], sequence_number: int
) -> list[SimulatedMessage]:
    """Send each signal to the inputs that name it, or else to the first one that can carry it."""
    unassigned_signals = set(sample)
    for input_binding in pipeline.input_bindings:
        unassigned_signals.difference_update(input_binding.spec.named_signals)
    messages: list[SimulatedMessage] = []
    for input_binding in pipeline.input_bindings:
        spec = input_binding.spec
        wrapper: dict[str, Any] = {}
        metric_values = {}
        metric_reader = input_binding.metric_reader
        for field_index, field in enumerate(input_binding.reader.bindings):
            is_assigned = field.name in unassigned_signals or field.name in spec.named_signals
            if field.name in sample and is_assigned:
                unassigned_signals.discard(field.name)
                signal = pipeline.signals[field.column - FIRST_SIGNAL_COLUMN]
                field_spec = spec.fields.get(field.name) or FieldSpec()
                device_value = _invert_conversion(sample[field.name], signal, field_spec)
                if metric_reader:
                    metric_values[metric_reader.metric_names[field_index]] = device_value
                else:
                    _set_field(wrapper, field, device_value)
        if metric_values:
            is_birth = sequence_number == 1
            encoded = encode_sparkplug_messages(spec.topic, stream, metric_values, is_birth)
            messages += itertools.starmap(SimulatedMessage, encoded)
        if wrapper:
            topic = input_binding.template.make_example_topic(stream)
            payload = _encode_payload(input_binding, wrapper[_ROOT_KEY], stream, sequence_number)
            messages.append(SimulatedMessage(topic=topic, payload=payload))
    return messages


def _set_field(wrapper: dict[str, Any], field: FieldBinding, value: Symbol) -> None:
    spec = field.converter.spec
    path = (_ROOT_KEY, *field.path)
    if spec.bit is not None:
        status_word = get_value(wrapper, path)
        is_set = normalize_value(value) in (1, "true")
        value = (0 if status_word is ABSENT else status_word) | (is_set << spec.bit)
    set_value(wrapper, path, value)
    if spec.quality and field.quality and spec.quality.good[0] is not None:
        set_value(wrapper, (_ROOT_KEY, *field.quality.path), spec.quality.good[0])


def _invert_conversion(value: Symbol, signal: Feature, field: FieldSpec) -> Symbol:
    """Return what a device would send, so that `field` converts it to `value`."""
    is_rescaled = field.scale != 1 or field.offset != 0
    if field.scale and is_rescaled and not isinstance(value, str):
        value = (value - field.offset) / field.scale
    elif field.map:
        encoded_value = signal.encode(value)
        for key, mapped_value in field.map.items():
            if signal.encode(mapped_value) == encoded_value:
                return key
    return float(f"{value:.7g}") if isinstance(value, float) else value


def _encode_payload(
    input_binding: InputBinding, sample: Any, stream: str, sequence_number: int
) -> bytes:
    spec = input_binding.spec
    decoder = input_binding.reader.decoder
    # The paths of fields that select elements have already built a list.
    samples = sample if spec.selects_elements and isinstance(sample, list) else [sample]
    document = sample
    if spec.samples and not decoder.samples_path:
        document = _nest_value(parse_path(spec.samples), samples)
    for metadata_parent in [document] if isinstance(document, dict) else samples:
        if isinstance(metadata_parent, dict):
            for path, value in _build_metadata(spec, stream, sequence_number).items():
                set_value(metadata_parent, parse_path(path), value)
    if spec.streams_by_key:
        document = _nest_value(parse_path(spec.streams_by_key), {stream: document})
    return decoder.encode(document)


def _nest_value(path: JsonPath, value: object) -> Any:
    """Return a document that has `value` at `path`."""
    wrapper: dict[str, Any] = {}
    set_value(wrapper, (_ROOT_KEY, *path), value)
    return wrapper[_ROOT_KEY]


def _build_metadata(spec: InputSpec, stream: str, sequence_number: int) -> dict[str, Symbol]:
    """Return the values for `where`, `time`, `sequence` and `stream_from`, by path."""
    metadata = {path: options[0] for path, options in spec.where.items()}
    if spec.time:
        metadata[spec.time] = round(time.time(), 3)
    if spec.sequence:
        metadata[spec.sequence] = sequence_number
    for path in spec.stream_from:
        if path not in metadata:
            metadata[path] = stream
            break
    return metadata
