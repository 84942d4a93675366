"""Reading the metrics of a decoded payload: their aliases, types, quality and templates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from streamhmm.common.errors import MessageRejectedError, RejectReason
from streamhmm.common.limits import MAX_NAME_LENGTH, MAX_NESTING
from streamhmm.inputs.sparkplug.schema import VALUE_ONEOF, DataType

_GOOD_QUALITY = 192
_MAX_PREFIX_BYTES = 4 * MAX_NAME_LENGTH
_SIGNED_BIT_COUNTS: dict[int, int] = {
    DataType.INT8: 8,
    DataType.INT16: 16,
    DataType.INT32: 32,
    DataType.INT64: 64,
}
_MIN_AMBIGUOUS_INTEGER = 128
"""From this value on, an integer may be the two's complement of a negative one."""


class MetricDefinition(msgspec.Struct, array_like=True, gc=False):
    """What a birth declares about a metric. Snapshots store the fields by position."""

    name: bytes
    alias: int | None
    datatype: int


DefinitionIndex = dict[bytes | int, MetricDefinition]
"""Definitions by name and by alias."""

MetricValue = tuple[bytes, object, int]
"""`(name, value, timestamp)`. A NamedTuple would add a Python call per metric.

The value is None if it is null or its quality is not good. A name that ends in a slash stands for
all members of a template. The timestamp is in milliseconds, or 0.
"""


@dataclass(slots=True)
class MetricValues:
    current: list[MetricValue] = field(default_factory=list)
    historical_count: int = 0
    undefined_count: int = 0
    """The metrics that no birth has declared."""


def collect_definitions(
    metrics: Iterable[Any], prefix: bytes = b"", depth: int = 0
) -> Iterable[MetricDefinition]:
    """Yield the definitions in a birth. A template's members are called `<instance>/<member>`."""
    _check_depth(depth)
    for metric in metrics:
        if not metric.name or metric.template_value.is_definition:
            continue
        name = prefix + metric.name
        alias = metric.alias if metric.HasField("alias") else None
        yield MetricDefinition(name=name, alias=alias, datatype=metric.datatype)
        if metric.HasField("template_value"):
            members = metric.template_value.metrics
            yield from collect_definitions(members, _make_prefix(name), depth + 1)


def index_definitions(definitions: list[MetricDefinition]) -> DefinitionIndex:
    """An alias that several metrics share identifies none of them."""
    index: DefinitionIndex = {}
    ambiguous_aliases = set()
    for definition in definitions:
        index[definition.name] = definition
        alias = definition.alias
        if alias is not None and index.setdefault(alias, definition).name != definition.name:
            ambiguous_aliases.add(alias)
    for alias in ambiguous_aliases:
        del index[alias]
    return index


def read_metrics(
    metrics: Sequence[Any],
    index: DefinitionIndex,
    values: MetricValues,
    prefix: bytes = b"",
    depth: int = 0,
) -> None:
    """Add `metrics` to `values`, or raise MessageRejectedError."""
    for metric in metrics[:]:  # a slice is a list, which is faster to iterate
        value_field = metric.WhichOneof(VALUE_ONEOF)
        if value_field == "template_value" and metric.template_value.is_definition:
            continue
        if name := metric.name:
            name = prefix + name
            definition = index.get(name)
        else:
            alias = metric.alias
            definition = index.get(alias) if alias or metric.HasField("alias") else None
        if definition is None:
            values.undefined_count += 1
            if not name:
                continue
            definition = MetricDefinition(name=name, alias=None, datatype=metric.datatype)

        if metric.is_historical:
            values.historical_count += 1
        elif metric.is_null or (
            metric.HasField("properties") and not _has_good_quality(metric.properties)
        ):
            values.current.append((definition.name, None, metric.timestamp))
            if value_field == "template_value" or definition.datatype == DataType.TEMPLATE:
                values.current.append((_make_prefix(definition.name), None, metric.timestamp))
        elif value_field == "template_value":
            _check_depth(depth + 1)
            members = metric.template_value.metrics
            read_metrics(members, index, values, _make_prefix(definition.name), depth + 1)
        elif value_field is not None:
            value = getattr(metric, value_field)
            if type(value) is int:
                value = _convert_integer(value, definition.datatype)
            elif value_field == "string_value":
                value = value.decode(errors="replace")
            values.current.append((definition.name, value, metric.timestamp))


def _make_prefix(template_name: bytes) -> bytes:
    """Truncated, so that a long name is not copied for each member. No field has such a name."""
    return template_name[:_MAX_PREFIX_BYTES] + b"/"


def _convert_integer(value: int, datatype: int) -> int | None:
    """Signed integers are sent as unsigned ones, with or without sign extension to 32 bits."""
    bit_count = _SIGNED_BIT_COUNTS.get(datatype)
    if bit_count is None:
        is_ambiguous = datatype == DataType.UNKNOWN and value >= _MIN_AMBIGUOUS_INTEGER
        return None if is_ambiguous else value
    sign_bit = 1 << (bit_count - 1)
    return (value & (sign_bit - 1)) - (value & sign_bit)


def _has_good_quality(properties: Any) -> bool:
    for key, value in zip(properties.keys, properties.values, strict=False):
        if key == b"Quality" and (value_field := value.WhichOneof(VALUE_ONEOF)):
            return bool(getattr(value, value_field) == _GOOD_QUALITY)
    return True


def _check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise MessageRejectedError(
            RejectReason.TOO_DEEP,
            f"the payload's templates are nested deeper than the limit of {MAX_NESTING} levels",
        )
