"""An input's `where` and `stream_from`: which samples it accepts, and for which stream."""

from typing import Any

from streamhmm.common.errors import MessageRejectedError, RejectReason
from streamhmm.inputs.converters import NO_MATCH, make_option_matcher
from streamhmm.inputs.discards import DiscardLog
from streamhmm.inputs.json_path import ABSENT, JsonPath, get_value, parse_path
from streamhmm.inputs.spec import InputSpec
from streamhmm.inputs.topics import TopicTemplate


class StreamSelector:
    """Looks up each path in the sample first, and then in the document that contains it."""

    def __init__(self, spec: InputSpec, discards: DiscardLog) -> None:
        self._discards = discards
        self._spec = spec
        self._conditions = [
            (parse_path(path), make_option_matcher(options)) for path, options in spec.where.items()
        ]
        self._name_paths = [parse_path(path) for path in spec.stream_from]
        self._has_stream_placeholder = TopicTemplate(spec.topic).has_stream_placeholder

    def matches_conditions(self, sample: Any, document: Any) -> bool:
        return all(
            find_option(_get_value_with_fallback(sample, document, path)) != NO_MATCH
            for path, find_option in self._conditions
        )

    def build_stream_name(self, sample: Any, document: Any, topic_stream: str) -> str:
        """Join the values of `stream_from`, after `topic_stream` if the topic names a stream."""
        values = [_get_value_with_fallback(sample, document, path) for path in self._name_paths]
        parts = [str(value) for value in values if isinstance(value, str | int | float)]
        if not parts:
            raise MessageRejectedError(
                RejectReason.BAD_STREAM_NAME,
                f"the payload has no value for `stream_from` ({', '.join(self._spec.stream_from)})",
            )
        return "/".join([topic_stream, *parts] if self._has_stream_placeholder else parts)

    def group_by_stream(
        self, samples: list[Any], document: Any, topic_stream: str
    ) -> dict[str, list[Any]]:
        """Return the samples that match `where`, by stream name."""
        samples_by_stream: dict[str, list[Any]] = {}
        for sample in samples:
            if self.matches_conditions(sample, document):
                stream = topic_stream
                if self._name_paths:
                    try:
                        stream = self.build_stream_name(sample, document, topic_stream)
                    except MessageRejectedError as error:
                        self._discards.add_rejection(error)
                        continue
                samples_by_stream.setdefault(stream, []).append(sample)
        return samples_by_stream


def _get_value_with_fallback(sample: Any, document: Any, path: JsonPath) -> Any:
    value = get_value(sample, path)
    return get_value(document, path) if value is ABSENT else value
