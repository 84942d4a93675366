"""One input of a pipeline, with its compiled topic templates and its payload reader."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from streamhmm.hmm.features import Feature
from streamhmm.inputs.field_binding import FIRST_SIGNAL_COLUMN, TIME_COLUMN, SignalGroups
from streamhmm.inputs.merging_reader import MergingReader, compute_merge_key
from streamhmm.inputs.message import Message
from streamhmm.inputs.metric_reader import MetricReader
from streamhmm.inputs.reader import PayloadReader
from streamhmm.inputs.sources import (
    NO_SCOPE,
    compute_input_checksum,
    compute_scope_checksum,
    count_scope_levels,
    has_several_topics_per_stream,
)
from streamhmm.inputs.sparkplug.topics import parse_topic
from streamhmm.inputs.spec import InputSpec
from streamhmm.inputs.topics import TopicTemplate


class TopicMatch(NamedTuple):
    stream: str | None
    """None for an availability topic that applies to all streams of the input."""
    is_availability: bool


class SourceChecksums(NamedTuple):
    source: int
    scope: int


class InputBinding:
    def __init__(
        self, index: int, spec: InputSpec, signals: Sequence[Feature], groups: SignalGroups
    ) -> None:
        self.index = index
        self.spec = spec
        self.template = TopicTemplate(spec.subscribed_topic)
        self.reader = PayloadReader(spec, signals, groups)
        self.metric_reader = None
        if spec.is_sparkplug:
            self.metric_reader = MetricReader(spec, self.reader.bindings, len(signals))
        self.deduplicates = bool(spec.sequence or spec.repeat_window)
        """Whether the scheduler compares its messages with recent ones, by their checksums."""
        self.merged_into: InputBinding | None = None
        """An earlier input whose reader also reads for this one, which then matches no reading."""
        # With `samples`, `where` picks elements of the list, so other inputs share the message.
        conditions = None if spec.samples else spec.where
        self.selector_key = msgspec.json.encode(
            (spec.topic, conditions, spec.stream_from, spec.streams_by_key), order="sorted"
        )
        """Equal for inputs that select the same messages and streams."""
        if self.metric_reader:
            self.selector_key = b"sparkplug"  # every Sparkplug input must see each death
        self._excluded_templates = [TopicTemplate(text) for text in spec.exclude]
        self._availability_templates = [TopicTemplate(text) for text in spec.availability]
        self._scope_level_counts = [count_scope_levels(spec, text) for text in spec.availability]
        self._scope_level_count = min(filter(None, self._scope_level_counts), default=0)
        self._input_checksum = compute_input_checksum(spec)
        self.fixed_source_checksums: SourceChecksums | None = None
        """The result of `compute_source_checksums`, if that is the same for all topics."""
        if not (has_several_topics_per_stream(spec) or self._scope_level_count):
            self.fixed_source_checksums = SourceChecksums(self._input_checksum, NO_SCOPE)

    @property
    def is_multi_stream(self) -> bool:
        """Whether the input can feed more than one stream."""
        if self.spec.stream:
            return False
        make_topic = self.template.make_example_topic
        return make_topic("a") != make_topic("b") or self.spec.has_stream_in_payload

    def has_same_selector(self, other: "InputBinding") -> bool:
        """Whether `other` is a different input that selects the same messages and streams."""
        return other is not self and self.selector_key == other.selector_key

    def list_topic_filters(self) -> list[str]:
        """Return filters that cover every topic for which `match_topic` can succeed."""
        return [template.filter for template in (self.template, *self._availability_templates)]

    def match_topic(self, topic: str) -> TopicMatch | None:
        if self.metric_reader:
            parsed_topic = parse_topic(topic)
            if parsed_topic is None or self.template.match_stream(topic) is None:
                return None
            return TopicMatch(self.spec.stream or parsed_topic.endpoint, is_availability=False)
        for template in self._availability_templates:
            stream = template.match_stream(topic)
            if stream is not None:
                named_stream = stream if template.has_stream_placeholder else None
                return TopicMatch(self.spec.stream or named_stream, is_availability=True)
        stream = self.template.match_stream(topic)
        if stream is None or self.merged_into:
            return None
        for template in self._excluded_templates:
            if template.match_stream(topic) is not None:
                return None
        return TopicMatch(self.spec.stream or stream, is_availability=False)

    def compute_source_checksums(self, topic: str) -> SourceChecksums:
        """Identify the source of a reading on `topic`, and the gateway that it came through."""
        scope = NO_SCOPE
        if self._scope_level_count:
            scope = compute_scope_checksum(topic, self._scope_level_count)
        return SourceChecksums(crc32(topic.encode(), self._input_checksum) | 1, scope)

    def compute_availability_scope(self, topic: str) -> int:
        """Identify the gateway whose availability `topic` reports, or return NO_SCOPE."""
        for template, level_count in zip(
            self._availability_templates, self._scope_level_counts, strict=True
        ):
            if level_count and template.match_stream(topic) is not None:
                return compute_scope_checksum(topic, self._scope_level_count)
        return NO_SCOPE

    def compute_checksums(self, message: Message, samples: ArrayLike) -> tuple[int, int]:
        """Return the checksums of the topic and of the content, for deduplication.

        The first is never 0, which marks an unused record. Without `sequence`, the content is only
        the samples, because a radio's repeats differ in the receiver's timestamp and signal level.
        """
        content = message.payload
        if not self.spec.sequence:
            first_column = TIME_COLUMN if self.spec.time else FIRST_SIGNAL_COLUMN
            content = np.array(samples, ndmin=2)[:, first_column:].tobytes()
        return crc32(message.topic.encode(), self.index) + 1, crc32(content)


def bind_inputs(
    specs: Sequence[InputSpec], signals: Sequence[Feature], groups: SignalGroups
) -> list[InputBinding]:
    """Bind a pipeline's inputs. Those that pick from one list give joint samples."""
    bindings = [InputBinding(index, spec, signals, groups) for index, spec in enumerate(specs)]
    bindings_by_key = defaultdict(list)
    for binding in bindings:
        if merge_key := compute_merge_key(binding.spec):
            bindings_by_key[merge_key].append(binding)
    for first, *others in bindings_by_key.values():
        if others:
            readers = [binding.reader for binding in (first, *others)]
            first.reader = MergingReader(first.spec, signals, groups, readers)
        for binding in others:
            binding.merged_into = first
    return bindings
