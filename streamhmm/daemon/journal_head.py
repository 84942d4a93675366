"""The state at the end of the journal, as far as it is known without running a kernel."""

from streamhmm.daemon.state import DaemonState
from streamhmm.engine.engine import Engine
from streamhmm.engine.memory_limit import MemoryUsage, find_memory_errors, measure_memory_usage
from streamhmm.engine.query import get_stream_limit
from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.engine.storage.specs import load_spec
from streamhmm.mqtt.redelivery import RedeliveryDetector
from streamhmm.runtime.entries import ConfigEntry, DropPipelineEntry, Entry, MessageBatchEntry


class JournalHead(DaemonState):
    """Runs ahead of `state`, with what the MQTT consumer needs. `engine` only routes topics."""

    def __init__(self, state: DaemonState) -> None:
        super().__init__()
        self.offset = state.offset
        self.engine = Engine(state.engine.spec)
        self.subscribed = state.subscribed
        self.redeliveries = RedeliveryDetector(state.redeliveries.fingerprints)
        self._worst_memory_usages = measure_memory_usage(state.engine)

    def record_entry(self, entry: Entry) -> None:
        self.offset += 1
        self.apply_to_session(entry)
        match entry:
            case MessageBatchEntry() if entry.messages:
                self._assume_full_pipelines()
            case ConfigEntry():
                self.engine = Engine(load_spec(EngineSpec, entry.spec))
                self._assume_full_pipelines()
            case DropPipelineEntry():
                self.engine.drop_pipeline(entry.pipeline)

    def _assume_full_pipelines(self) -> None:
        for name, pipeline in self.engine.pipelines.items():
            usage = self._worst_memory_usages.setdefault(
                name, MemoryUsage(stream_count=0, bytes_per_stream=pipeline.bytes_per_stream)
            )
            stream_limit = get_stream_limit(pipeline) + len(pipeline.spec.streams)
            usage.stream_count = max(usage.stream_count, stream_limit)
            usage.bytes_per_stream = min(usage.bytes_per_stream, pipeline.bytes_per_stream)

    def may_exceed_memory(self, spec: EngineSpec) -> bool:
        """Return whether `spec` could exceed `max_memory`, given that entries may add streams."""
        return bool(find_memory_errors(spec, self._worst_memory_usages))
