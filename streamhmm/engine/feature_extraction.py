"""Running messages through a pipeline that has no model, to get the feature values of its steps."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.engine.base_engine import BaseEngine
from streamhmm.engine.base_pipeline import BasePipeline, OutputOrder
from streamhmm.engine.results import ProcessResult
from streamhmm.engine.scheduler.scheduler import Scheduler
from streamhmm.engine.spec.unfitted import UnfittedPipelineSpec
from streamhmm.engine.stream_table import StreamTable, compute_slot_bytes
from streamhmm.hmm.features import Feature
from streamhmm.inputs.message import Message


class ExtractedSteps(NamedTuple):
    streams: list[str]
    times: FloatArray
    intervals: FloatArray
    values: FloatArray
    """(feature_count, step_count): the encoded values, NaN where missing."""


class _FeaturePipeline(BasePipeline):
    """Collects the scheduler's steps instead of filtering them, and publishes nothing."""

    def __init__(self, spec: UnfittedPipelineSpec, features: Sequence[Feature]) -> None:
        bytes_per_stream = compute_slot_bytes(Scheduler.allocate_arrays(spec, features, 0))
        max_streams = min(spec.max_streams, spec.max_memory // bytes_per_stream)
        capacity = max_streams + len(spec.streams)
        stream_table = StreamTable(capacity, max_streams, [])
        scheduler = Scheduler(spec, features, {}, stream_table, capacity)
        stream_table.slot_arrays = scheduler.slot_arrays
        super().__init__("features", spec.output_config, stream_table, scheduler)
        self.step_batches: list[ExtractedSteps] = []

    def process_queue(
        self, end_time: float, is_live: bool, result: ProcessResult
    ) -> Iterator[OutputOrder]:
        for batch in self.input_queue.drain_events(end_time, is_live, result):
            steps = ExtractedSteps(
                streams=self.stream_table.get_names(batch.slots),
                times=batch.times,
                intervals=batch.intervals,
                values=batch.values,
            )
            self.step_batches.append(steps)
            yield OutputOrder(batch, event_indices=np.zeros(0, np.int64))

    def _publish_removals(self, slots: IntArray, time: float, result: ProcessResult) -> None:
        pass


def extract_features(
    spec: UnfittedPipelineSpec,
    features: Sequence[Feature],
    message_batches: Iterable[Sequence[Message]],
) -> ExtractedSteps:
    """Return the steps that a replay of the messages would pass to a model with `features`."""
    engine = BaseEngine[_FeaturePipeline]()
    pipeline = _FeaturePipeline(spec, features)
    pipeline.register_configured_streams(engine.clock)
    engine.activate_pipelines({pipeline.name: pipeline}, birth_topic=None)
    for messages in message_batches:
        engine.process(messages)

    batches = pipeline.step_batches
    no_values = np.empty((len(features), 0))
    return ExtractedSteps(
        streams=[stream for steps in batches for stream in steps.streams],
        times=np.concatenate([[], *(steps.times for steps in batches)]),
        intervals=np.concatenate([[], *(steps.intervals for steps in batches)]),
        values=np.concatenate([no_values, *(steps.values for steps in batches)], axis=1),
    )
