"""Resolution of a pipeline's signals to paths in one input's payloads."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streamhmm.hmm.features import Feature
from streamhmm.inputs.converters import ValueConverter
from streamhmm.inputs.discards import DiscardLog
from streamhmm.inputs.json_path import JsonPath, KeyOrIndex, parse_path
from streamhmm.inputs.quality import QualityCheck
from streamhmm.inputs.spec import FieldSpec, InputSpec

TIME_COLUMN = 0
"""A sample is its device time, or NaN, followed by one value for each signal."""
FIRST_SIGNAL_COLUMN = 1

SignalGroups = Mapping[str, Sequence[str]]
"""Member names by group, for signals called `<group>.<member>` such as a classifier's scores."""


class FieldBinding(NamedTuple):
    """A signal that an input can carry: its column in a sample, and its path in the payload."""

    name: str
    column: int
    path: JsonPath
    converter: ValueConverter
    quality: QualityCheck | None


def bind_fields(
    spec: InputSpec,
    signals: Sequence[Feature],
    groups: SignalGroups,
    discards: DiscardLog,
) -> list[FieldBinding]:
    """Return a binding for each of `signals` that the input `spec` does not disable."""
    bindings = []
    for column, signal in enumerate(signals, start=FIRST_SIGNAL_COLUMN):
        field_name = signal.name
        member_path: JsonPath = ()
        for group, members in groups.items():
            member = field_name.removeprefix(f"{group}.")
            is_member = member != field_name and member in members
            if is_member and field_name not in (*spec.fields, spec.value):
                field_name = group
                member_path = (KeyOrIndex.from_key(member, members.index(member)),)
        field = spec.fields.get(field_name, FieldSpec())
        if field is None or spec.value not in (None, field_name):
            continue
        path = (*_resolve_field_path(spec, field_name, field), *member_path)
        converter = ValueConverter(signal, field, discards)
        quality = None
        if field.quality:
            quality_path = (*parse_path(spec.within or "."), *parse_path(field.quality.path))
            quality = QualityCheck(field.quality, quality_path)
        bindings.append(
            FieldBinding(
                name=signal.name, column=column, path=path, converter=converter, quality=quality
            )
        )
    return bindings


def has_implicit_value(spec: InputSpec, signal_count: int) -> bool:
    """Return whether a scalar can be read as the only signal, although `value` is not set."""
    needs_object = spec.within or spec.sequence or spec.time or spec.where or spec.stream_from
    return signal_count == 1 and not (needs_object or spec.has_quality or spec.has_field_paths)


def _resolve_field_path(spec: InputSpec, field_name: str, field: FieldSpec) -> JsonPath:
    prefix = parse_path(spec.within or ".")
    if spec.value:
        return prefix
    if field.path:
        return (*prefix, *parse_path(field.path))
    return (*prefix, field_name)
