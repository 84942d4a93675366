"""Checking a pipeline's `inputs` and `streams` against the signals that its features require."""

from collections.abc import Iterable, Mapping, Sequence

from streamhmm.common.errors import FieldError, MessageRejectedError, quote_value
from streamhmm.hmm.features import CategoricalFeature, CountFeature, Feature, ProbabilityFeature
from streamhmm.inputs.converters import accepts_any_number
from streamhmm.inputs.field_binding import SignalGroups
from streamhmm.inputs.spec import FieldSpec, InputSpec
from streamhmm.inputs.stream_spec import StreamSpec

_KeyPath = tuple[str | int, ...]


def check_input_signals(
    inputs: Sequence[InputSpec], signals: Sequence[Feature], groups: SignalGroups
) -> None:
    """Raise FieldError if an input names an unknown signal, or gives one an invalid value."""
    for input_index, input_spec in enumerate(inputs):
        if input_spec.value and input_spec.value not in groups:
            _find_signal(input_spec.value, signals, ("inputs", input_index, "value"))
        for name, field in input_spec.fields.items():
            if name in groups:
                continue
            key_path = ("inputs", input_index, "fields", name)
            signal = _find_signal(name, signals, key_path)
            if field:
                _check_field(field, signal, field.event or input_spec.event, key_path)


def check_stream_calibrations(
    streams: Mapping[str, StreamSpec], signals: Sequence[Feature]
) -> None:
    """Raise FieldError if a `scale` or `offset` names a signal that is not a measurement."""
    for stream_name, stream_spec in streams.items():
        for key in ("scale", "offset"):
            calibration = getattr(stream_spec, key)
            if not isinstance(calibration, dict):
                continue
            key_path = ("streams", stream_name, key)
            for name in calibration:
                if not accepts_any_number(_find_signal(name, signals, key_path)):
                    message = f"{name} is not a continuous measurement, so it takes no `{key}`"
                    raise FieldError(message, *key_path)


def check_scalar_calibrations(
    streams: Mapping[str, StreamSpec], signals: Sequence[Feature]
) -> None:
    """Raise FieldError if a `scale` or `offset` for all numeric signals cannot apply to one."""
    for signal in signals:
        if not isinstance(signal, CountFeature | ProbabilityFeature):
            continue
        for stream_name, stream_spec in streams.items():
            for key, identity in ("scale", 1), ("offset", 0):
                calibration = getattr(stream_spec, key)
                if not isinstance(calibration, dict) and calibration != identity:
                    message = (
                        f"cannot apply to {signal.name}, which is not a continuous measurement; "
                        f"name the signals to convert, as in `{key}: {{SIGNAL: {calibration:g}}}`"
                    )
                    raise FieldError(message, "streams", stream_name, key)


def _find_signal(name: str, signals: Sequence[Feature], key_path: _KeyPath) -> Feature:
    for signal in signals:
        if signal.name == name:
            return signal
    signal_names = quote_value([signal.name for signal in signals])
    message = f"unknown signal {quote_value(name)}; the model and `derived` use {signal_names}"
    raise FieldError(message, *key_path)


def _check_field(field: FieldSpec, signal: Feature, is_event: bool, key_path: _KeyPath) -> None:
    if field.otherwise is not None and not is_event:
        raise FieldError("requires `event: true`", *key_path, "otherwise")
    if field.has_arithmetic and isinstance(signal, CategoricalFeature):
        return  # the numbers in `map` become symbols only after the arithmetic
    _check_values(field.map.values(), signal, (*key_path, "map"))
    _check_values([field.otherwise], signal, (*key_path, "otherwise"))


def _check_values(values: Iterable[object], signal: Feature, key_path: _KeyPath) -> None:
    try:
        for value in values:
            signal.encode(value)
    except MessageRejectedError as error:
        raise FieldError(str(error), *key_path) from None
