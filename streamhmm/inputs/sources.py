"""The sources of a stream. A source is one topic, as one input reads it."""

from collections import Counter
from collections.abc import Sequence
from zlib import crc32

from streamhmm.inputs.spec import InputSpec
from streamhmm.inputs.topics import TopicTemplate

NO_SCOPE = 0
"""The scope checksum of an availability topic that does not distinguish gateways."""

_SOURCES_PER_WILDCARD_INPUT = 8
_MAX_SOURCES = 64
_IDENTIFYING_KEYS = {"topic", "where", "within", "fields", "value"}


def has_several_topics_per_stream(spec: InputSpec) -> bool:
    """Return whether the topic has a wildcard that is not part of the stream's name."""
    if spec.is_sparkplug:
        return False  # an endpoint's births and data are one source
    has_wildcard = "+" in spec.topic or "#" in spec.topic
    has_placeholder = TopicTemplate(spec.topic).has_stream_placeholder
    return has_wildcard and (has_placeholder or bool(spec.stream) or spec.has_stream_in_payload)


def count_sources(inputs: Sequence[InputSpec]) -> int:
    """Return the number of sources for which each stream needs a record."""
    counts: Counter[str | None] = Counter()
    for spec in inputs:
        has_several_topics = has_several_topics_per_stream(spec)
        counts[spec.stream] += _SOURCES_PER_WILDCARD_INPUT if has_several_topics else 1
    shared_count = counts.pop(None, 0)
    return min(shared_count + max(counts.values(), default=0), _MAX_SOURCES)


def compute_input_checksum(spec: InputSpec) -> int:
    """Identify an input across reloads and upgrades. The result is never 0."""
    return (
        crc32(spec.model_dump_json(include=_IDENTIFYING_KEYS, exclude_defaults=True).encode()) | 1
    )


def count_scope_levels(spec: InputSpec, availability_template: str) -> int:
    """Return the number of leading topic levels that name a gateway, or 0.

    With the topics `rtl_433/+/events` and `rtl_433/+/availability`, these are the first two.
    """
    levels = availability_template.split("/")
    if "+" not in levels or TopicTemplate(availability_template).has_stream_placeholder:
        return 0
    level_count = len(levels) - levels[::-1].index("+")
    return level_count if spec.topic.split("/")[:level_count] == levels[:level_count] else 0


def has_scoped_availability(spec: InputSpec) -> bool:
    return any(count_scope_levels(spec, template) for template in spec.availability)


def compute_scope_checksum(topic: str, level_count: int) -> int:
    """Return the checksum of the first `level_count` levels of `topic`. It is never NO_SCOPE."""
    return crc32("/".join(topic.split("/")[:level_count]).encode()) | 1
