"""An input's `streams_by_key`: an object in which each key names a stream."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import MessageRejectedError, RejectReason, quote_value
from streamhmm.inputs.discards import DiscardLog
from streamhmm.inputs.json_path import ABSENT, JsonPath, get_value, parse_path
from streamhmm.inputs.sample_batch import SampleBatchReader
from streamhmm.inputs.spec import InputSpec
from streamhmm.inputs.topics import TopicTemplate


class KeyedSamples(NamedTuple):
    stream: str
    member: Any
    """The stream's part of the payload."""
    samples: FloatArray


class KeyedStreamReader:
    def __init__(
        self, spec: InputSpec, path: JsonPath, batch_reader: SampleBatchReader, discards: DiscardLog
    ) -> None:
        self._path = path
        self._batch_reader = batch_reader
        self._discards = discards
        self._samples_path = None if spec.samples is None else parse_path(spec.samples)
        self._has_stream_placeholder = TopicTemplate(spec.topic).has_stream_placeholder
        metadata_paths = [
            parse_path(text) for text in (spec.time, spec.sequence, *spec.where) if text
        ]
        self._inherited_keys = {
            metadata_path[0] for metadata_path in metadata_paths if metadata_path
        }
        # The keys beside the devices that hold the message's own values.
        self._metadata_keys = {
            metadata_path[len(path)]
            for metadata_path in metadata_paths
            if len(metadata_path) > len(path) and metadata_path[: len(path)] == path
        }

    def read_streams(
        self, document: Any, topic_stream: str, arrival_time: float
    ) -> Iterator[KeyedSamples]:
        """Yield the samples of each stream that matches `where`, or raise MessageRejectedError."""
        sample_count = 0
        for key, member in self._select_members(document).items():
            stream = f"{topic_stream}/{key}" if self._has_stream_placeholder else key
            try:
                samples = self._read_member(member, document, arrival_time)
            except MessageRejectedError as error:
                self._discards.add_rejection(error)
                continue
            if samples is not None:
                sample_count += len(samples)
                self._batch_reader.check_sample_count(sample_count)
                yield KeyedSamples(stream, member, samples)

    def _select_members(self, document: Any) -> dict[str, Any]:
        members = get_value(document, self._path)
        if type(members) is not dict:
            found = "absent" if members is ABSENT else quote_value(members)
            description = f"the value at `streams_by_key` is {found}; expected an object"
            raise MessageRejectedError(RejectReason.MALFORMED, description)
        self._batch_reader.check_sample_count(len(members))
        members = {key: member for key, member in members.items() if key not in self._metadata_keys}
        objects = {key: member for key, member in members.items() if type(member) is dict}
        # A scalar beside the objects, such as the gateway's uptime, is not a device.
        return objects or members

    def _read_member(self, member: Any, document: Any, arrival_time: float) -> FloatArray | None:
        batch = ABSENT if self._samples_path is None else get_value(member, self._samples_path)
        if batch is ABSENT:
            batch = [member]
        elif type(member) is dict and type(document) is dict:
            document = {
                key: document[key] for key in self._inherited_keys if key in document
            } | member
        for part in self._batch_reader.split_by_stream(batch, document, stream="").values():
            return self._batch_reader.read_samples(part, document, arrival_time)
        return None
