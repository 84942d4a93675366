"""Bounds the memory of results, which can be thousands of times that of the messages.

A pipeline splits the scheduler's events into batches whose results fit in MAX_SLICE_BYTES, and the
engine pauses whenever it has produced that much. The sizes are worst cases that depend only on the
configuration, so a replay pauses at the same events.
"""

from collections.abc import Iterator

import numpy as np

from streamhmm.engine.ingress.input_queue import EventBatch
from streamhmm.engine.scheduler.dtypes import EVENT_STEP
from streamhmm.engine.spec.pipeline import PipelineSpec

MAX_SLICE_BYTES = 32 * 2**20
MIN_EVENT_BYTES = 1024
_BYTES_PER_VALUE = 64
"""One probability or Viterbi run, as array elements, Python objects and JSON, without its name."""


def estimate_event_bytes(spec: PipelineSpec, horizon_count: int, feature_count: int) -> int:
    """Return the memory that the results of one scheduler event can take."""
    states = spec.model.states
    distribution_count = horizon_count + 2  # with the posterior and the smoothed posterior
    value_count = spec.window + distribution_count * len(states) + len(spec.alerts) + feature_count
    if spec.publish.forecast_mean:
        value_count += horizon_count * feature_count
    name_bytes = max(len(state.encode()) for state in states)
    return MIN_EVENT_BYTES + value_count * (_BYTES_PER_VALUE + name_bytes)


def split_event_batch(batch: EventBatch, event_bytes: int) -> Iterator[EventBatch]:
    """Yield consecutive parts of `batch` whose results fit in MAX_SLICE_BYTES."""
    max_event_count = max(1, MAX_SLICE_BYTES // event_bytes)
    if len(batch.events) <= max_event_count:
        yield batch
        return
    first_step = 0
    for first_event in range(0, len(batch.events), max_event_count):
        events = batch.events[first_event : first_event + max_event_count].copy()
        events["step_index"] -= first_step
        step_count = int(np.count_nonzero(events["kind"] == EVENT_STEP))
        steps = slice(first_step, first_step + step_count)
        yield batch._replace(
            events=events,
            slots=batch.slots[steps],
            times=batch.times[steps],
            intervals=batch.intervals[steps],
            values=batch.values[:, steps].copy(),
        )
        first_step = steps.stop
