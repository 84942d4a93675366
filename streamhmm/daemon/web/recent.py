"""Bounded buffers of recent steps and diagnostics.

Step batches are stored by reference and searched only on request, so recording them is cheap.
"""

import time
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import IntArray
from streamhmm.engine import query
from streamhmm.engine.engine import Engine
from streamhmm.engine.pipeline import Pipeline
from streamhmm.engine.results import Diagnostic, ProcessResult, StepBatch

MAX_HISTORY_STEPS = 600
SHARED_BUFFER_BYTES = 16 * 2**20
_WATCH_BUFFER_BYTES = 2 * 2**20
_MAX_WATCHED_STREAMS = 16
_WATCH_TIMEOUT_SECONDS = 600
_MAX_DIAGNOSTICS_PER_KIND = 20
# Estimates of the Python object overhead, in addition to the array data.
_BYTES_PER_BATCH = 2500
_BYTES_PER_STEP = 24
_get_nbytes = attrgetter("nbytes")


class StreamRows(NamedTuple):
    """The rows of one stream in a batch."""

    batch: StepBatch
    rows: IntArray


class TimedDiagnostic(NamedTuple):
    timestamp: float
    diagnostic: Diagnostic


def _estimate_bytes(batch: StepBatch) -> int:
    array_bytes: int = batch.values.nbytes + sum(map(_get_nbytes, batch.results))
    return _BYTES_PER_BATCH + _BYTES_PER_STEP * len(batch.streams) + array_bytes


def _find_rows(batch: StepBatch, stream: str) -> IntArray:
    """Return the rows of `stream`, which must occur in `batch`."""
    if len(batch.streams) == 1:
        return np.zeros(1, int)
    return np.flatnonzero(np.array(batch.streams, object) == np.array([stream], object))


class BatchBuffer:
    """A FIFO buffer of step batches that evicts the oldest to stay within `capacity_bytes`."""

    def __init__(
        self, capacity_bytes: int, on_evict: Callable[[StepBatch], None] | None = None
    ) -> None:
        self.batches: deque[StepBatch] = deque()
        self._free_bytes = capacity_bytes
        self._on_evict = on_evict

    def append(self, batch: StepBatch) -> None:
        self.batches.append(batch)
        self._free_bytes -= _estimate_bytes(batch)
        while self._free_bytes < 0:
            oldest_batch = self.batches.popleft()
            self._free_bytes += _estimate_bytes(oldest_batch)
            if self._on_evict:
                self._on_evict(oldest_batch)

    def retain_pipelines(self, pipelines: set[str]) -> None:
        """Remove the batches of all other pipelines."""
        retained_batches: deque[StepBatch] = deque()
        for batch in self.batches:
            if batch.pipeline in pipelines:
                retained_batches.append(batch)
            else:
                self._free_bytes += _estimate_bytes(batch)
        self.batches = retained_batches


@dataclass
class _WatchedStream:
    """A recently requested stream, whose steps are kept after eviction from the shared buffer."""

    pipeline: str
    stream: str
    buffer: BatchBuffer
    expires_at: float = 0


class RecentResults:
    def __init__(self, get_engine: Callable[[], Engine]) -> None:
        self._get_engine = get_engine
        self._pipelines: dict[str, Pipeline] = {}
        self._shared_buffer = BatchBuffer(SHARED_BUFFER_BYTES, on_evict=self._save_watched_steps)
        # By pipeline and stream, least recently requested first.
        self._watched_streams: OrderedDict[tuple[str, str], _WatchedStream] = OrderedDict()
        # By pipeline and kind, so that a frequent kind does not evict a rare one.
        self._diagnostics: dict[tuple[str, str], deque[TimedDiagnostic]] = defaultdict(
            lambda: deque(maxlen=_MAX_DIAGNOSTICS_PER_KIND)
        )

    def record_result(self, result: ProcessResult) -> None:
        engine = self._get_engine()
        if engine.pipelines is not self._pipelines:
            self._handle_reconfiguration(engine.pipelines)
        for batch in result.step_batches:
            self._shared_buffer.append(batch)
        for diagnostic in result.diagnostics:
            if diagnostic.description:
                entry = TimedDiagnostic(engine.clock, diagnostic)
                self._diagnostics[diagnostic.pipeline, diagnostic.kind].append(entry)

    def iter_diagnostics(self) -> Iterator[TimedDiagnostic]:
        """Iterate over the diagnostics by pipeline and kind, oldest first within each."""
        return chain.from_iterable(self._diagnostics.values())

    def watch_stream(self, pipeline: str, stream: str) -> None:
        """Give a stream a buffer of its own, or extend the lifetime of the one that it has."""
        key = (pipeline, stream)
        if key not in self._watched_streams:
            buffer = BatchBuffer(_WATCH_BUFFER_BYTES)
            self._watched_streams[key] = _WatchedStream(pipeline, stream, buffer)
        self._watched_streams[key].expires_at = time.monotonic() + _WATCH_TIMEOUT_SECONDS
        self._watched_streams.move_to_end(key)
        if len(self._watched_streams) > _MAX_WATCHED_STREAMS:
            self._watched_streams.popitem(last=False)

    def iter_stream_rows(self, pipeline: str, stream: str) -> Iterator[StreamRows]:
        """Yield the buffered batches that contain a stream, newest first."""
        buffers = [self._shared_buffer]
        if watched_stream := self._watched_streams.get((pipeline, stream)):
            buffers.append(watched_stream.buffer)
        for buffer in buffers:
            for batch in reversed(buffer.batches):
                if batch.pipeline == pipeline and stream in batch.streams:
                    yield StreamRows(batch, _find_rows(batch, stream))

    def _handle_reconfiguration(self, pipelines: dict[str, Pipeline]) -> None:
        """Discard the steps of pipelines that were removed, or whose results changed layout."""
        compatible_names = {
            name
            for name, old_pipeline in self._pipelines.items()
            if name in pipelines and query.has_same_result_layout(pipelines[name], old_pipeline)
        }
        self._shared_buffer.retain_pipelines(compatible_names)
        for key, watched_stream in list(self._watched_streams.items()):
            if watched_stream.pipeline not in compatible_names:
                del self._watched_streams[key]
        self._pipelines = pipelines

    def _save_watched_steps(self, batch: StepBatch) -> None:
        """Move the watched streams' rows of an evicted batch to their buffers."""
        for key, watched_stream in list(self._watched_streams.items()):
            if time.monotonic() > watched_stream.expires_at:
                del self._watched_streams[key]
            elif (
                watched_stream.pipeline == batch.pipeline and watched_stream.stream in batch.streams
            ):
                if len(batch.streams) == 1:
                    watched_stream.buffer.append(batch)
                else:
                    rows = _find_rows(batch, watched_stream.stream)[-MAX_HISTORY_STEPS:]
                    watched_stream.buffer.append(batch.select_rows(rows))
