"""Encodes `event` messages, retained `state` messages and their Home Assistant messages."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray, RecordArray
from streamhmm.engine.output.home_assistant import (
    DiscoveryEncoder,
    DiscoveryRecord,
    build_config_topic,
    build_device_id,
)
from streamhmm.engine.output.json_objects import create_object_factory
from streamhmm.engine.results import Publication, StepBatch
from streamhmm.engine.spec.pipeline import OutputConfig, PipelineSpec
from streamhmm.engine.status.dtypes import (
    ALERT_CHANGED,
    ANNOUNCE_STREAM,
    MISFIT_CHANGED,
    STALENESS_CHANGED,
    STATE_CHANGED,
    StatusUpdates,
)
from streamhmm.inputs.topics import escape_topic_level

_encode_json = msgspec.json.Encoder().encode


class _StateMessage(msgspec.Struct, gc=False):
    """The field names are the published JSON keys."""

    stream: str
    state: str | None
    step: int
    time: float
    since: float | None
    alerts: list[str]
    stale: bool
    misfit: bool
    seconds: object


def get_unknown_state_name(states: list[str]) -> str:
    """Return the key for time attributed to no state. It differs from every name in `states`."""
    name = "unknown"
    while name in states:
        name = f"({name})"
    return name


def _build_tombstone(topic: str) -> Publication:
    """An empty retained payload deletes the topic's retained message from the broker."""
    return Publication(topic, b"", retain=True)


class EventEncoder:
    def __init__(self, pipeline: str, spec: PipelineSpec, output_config: OutputConfig) -> None:
        self._pipeline = pipeline
        self._output_prefix = output_config.prefix
        self._topic_prefix = f"{output_config.prefix}/{pipeline}/"
        self._states = spec.model.states
        self._alert_names = list(spec.alerts)
        self._model_spec = spec.model
        self._enabled_event_types = set(spec.publish.events)
        self._build_seconds_object = create_object_factory(
            [*self._states, get_unknown_state_name(self._states)]
        )
        self._discovery_encoder: DiscoveryEncoder | None = None
        if output_config.home_assistant:
            self._discovery_encoder = DiscoveryEncoder(
                discovery_prefix=output_config.home_assistant.prefix,
                output_prefix=output_config.prefix,
                status_topic=output_config.daemon_status_topic,
                pipeline=pipeline,
                states=self._states,
                alerts=self._alert_names,
            )
        self.previous_discovery: DiscoveryRecord | None = None
        """What the configuration before the last reload announced to Home Assistant."""

    def migrate_from(self, old_encoder: "EventEncoder") -> None:
        if old_encoder._discovery_encoder:
            self.previous_discovery = old_encoder._discovery_encoder.build_record()

    def get_base_topic(self, stream: str) -> str:
        return self._topic_prefix + escape_topic_level(stream)

    def build_posterior_topics(self, streams: list[str]) -> list[str]:
        # One check of the joined names avoids a call per stream in the usual case.
        joined_names = "".join(streams)
        needs_escaping = escape_topic_level(joined_names) is not joined_names
        levels = map(escape_topic_level, streams) if needs_escaping else streams
        prefix = self._topic_prefix
        return [f"{prefix}{level}/posterior" for level in levels]

    def encode_updates(
        self, streams: list[str], times: FloatArray, updates: StatusUpdates, rows: IntArray
    ) -> Iterator[list[Publication]]:
        """Yield the publications for each of `rows` in `updates`, which need a `state` message.

        `streams` and `times` have one entry for each of `rows`.
        """
        records = updates.records[rows]
        alerts = updates.alerts[rows]
        messages = self._build_state_messages(
            streams, times, records["status"], alerts, updates.state_seconds[rows]
        )
        flags_by_row = records["action_flags"].tolist()
        previous_states = records["previous_state"].tolist()
        previous_dwell_seconds = records["previous_dwell_seconds"].tolist()
        for row, message in enumerate(messages):
            action_flags = flags_by_row[row]
            events: list[dict[str, Any]] = []
            if action_flags & STATE_CHANGED:
                change_event = {
                    "type": "change",
                    "from": self._states[previous_states[row]],
                    "to": message.state,
                    "duration": round(previous_dwell_seconds[row], 6),
                }
                events.append(change_event)
            if action_flags & ALERT_CHANGED:
                events += self._build_alert_events(alerts[row])
            if action_flags & STALENESS_CHANGED:
                events.append({"type": "stale", "stale": message.stale})
            if action_flags & MISFIT_CHANGED:
                events.append(self._build_misfit_event(message.misfit, updates, rows[row]))
            common_fields = {"stream": message.stream, "step": message.step, "time": message.time}
            for event in events:
                event.update(common_fields)

            base_topic = self.get_base_topic(message.stream)
            publications = self._encode_events(base_topic, events)
            publications.append(
                Publication(f"{base_topic}/state", _encode_json(message), retain=True)
            )
            if action_flags & (ANNOUNCE_STREAM | STALENESS_CHANGED):
                is_announcement = bool(action_flags & ANNOUNCE_STREAM)
                publications += self._encode_device_update(message, base_topic, is_announcement)
            yield publications

    def encode_segments(self, batch: StepBatch) -> Iterator[list[Publication]]:
        """Yield the publications for each segment in `batch`."""
        segments = batch.results.segments
        rows = segments["row"]
        for row, step, time, state, start_time, end_time, first_step, last_step, forced in zip(
            rows.tolist(),
            batch.results.steps[rows].tolist(),
            batch.times[rows].tolist(),
            segments["state"].tolist(),
            segments["start_time"].tolist(),
            segments["end_time"].tolist(),
            segments["first_step"].tolist(),
            segments["last_step"].tolist(),
            segments["forced"].tolist(),
            strict=True,
        ):
            stream = batch.streams[row]
            event = {
                "type": "segment",
                "state": self._states[state],
                "start": start_time,
                "end": end_time,
                "start_step": first_step,
                "end_step": last_step,
                "forced": forced,
                "stream": stream,
                "step": step,
                "time": time,
            }
            yield self._encode_events(self.get_base_topic(stream), [event])

    def encode_removal(self, stream: str, step: int, time: float) -> list[Publication]:
        """Return the `forgotten` event of a removed stream, and tombstones for its topics."""
        base_topic = self.get_base_topic(stream)
        event = {"type": "forgotten", "stream": stream, "step": step, "time": time}
        return self._encode_events(base_topic, [event]) + self.encode_tombstones(stream)

    def encode_withdrawal(self, stream: str) -> list[Publication]:
        """Clear a stream's `state`, and keep its Home Assistant device as unavailable."""
        if not self._discovery_encoder:
            return self.encode_tombstones(stream)
        base_topic = self.get_base_topic(stream)
        return [
            Publication(f"{base_topic}/availability", b"offline", retain=True),
            _build_tombstone(f"{base_topic}/state"),
        ]

    def encode_tombstones(self, stream: str) -> list[Publication]:
        """Clear every retained topic of a stream."""
        base_topic = self.get_base_topic(stream)
        publications = [_build_tombstone(f"{base_topic}/state")]
        if discovery := self._discovery_encoder or self.previous_discovery:
            publications += self._encode_device_removal(stream, base_topic, discovery.prefix)
        return publications

    def _build_state_messages(
        self,
        streams: list[str],
        times: FloatArray,
        statuses: RecordArray,
        alerts: RecordArray,
        state_seconds: FloatArray,
    ) -> list[_StateMessage]:
        return [
            _StateMessage(
                stream=stream,
                state=self._states[state_number - 1] if state_number else None,
                step=step,
                time=time,
                since=entry_time if state_number else None,
                alerts=list(compress(self._alert_names, firing_flags)),
                stale=is_stale,
                misfit=is_misfit,
                seconds=self._build_seconds_object(*seconds),
            )
            for (
                stream,
                time,
                state_number,
                step,
                entry_time,
                is_stale,
                is_misfit,
                firing_flags,
                seconds,
            ) in zip(
                streams,
                times.tolist(),
                statuses["state_number"].tolist(),
                statuses["step"].tolist(),
                statuses["state_entry_time"].tolist(),
                statuses["is_stale"].tolist(),
                statuses["is_misfit"].tolist(),
                alerts["is_firing"].tolist(),
                state_seconds.round(3).tolist(),
                strict=True,
            )
        ]

    def _build_misfit_event(
        self, is_misfit: bool, updates: StatusUpdates, update_index: int
    ) -> dict[str, Any]:
        """With calibrated thresholds, name the features that are over theirs."""
        event: dict[str, Any] = {"type": "misfit", "misfit": is_misfit}
        model = self._model_spec
        if thresholds := model.misfit_thresholds:
            surprises = updates.emission_surprises[update_index]
            event["features"] = [
                feature.name
                for (name, threshold), surprise in zip(thresholds.items(), surprises, strict=True)
                if surprise >= threshold
                for feature in model.emissions[name].describe_features(name, model.states)
            ]
        return event

    def _build_alert_events(self, alerts: RecordArray) -> list[dict[str, Any]]:
        return [
            {
                "type": "alert",
                "name": self._alert_names[index],
                "status": "firing" if alerts[index]["is_firing"] else "resolved",
                "probability": round(float(alerts[index]["probability"]), 6),
            }
            for index in np.flatnonzero(alerts["has_changed"]).tolist()
        ]

    def _encode_events(self, base_topic: str, events: list[dict[str, Any]]) -> list[Publication]:
        topic = f"{base_topic}/event"
        return [
            Publication(topic, _encode_json(event), retain=False)
            for event in events
            if event["type"] in self._enabled_event_types
        ]

    def _encode_device_update(
        self, message: _StateMessage, base_topic: str, is_announcement: bool
    ) -> list[Publication]:
        """Return the Home Assistant discovery and availability messages of a stream."""
        previous = self.previous_discovery
        encoder = self._discovery_encoder
        publications: list[Publication] = []
        if is_announcement and previous and (not encoder or encoder.prefix != previous.prefix):
            publications += self._encode_device_removal(message.stream, base_topic, previous.prefix)
        if encoder:
            # A configured stream can become stale before the first step would announce it.
            if is_announcement or not message.step:
                publications += encoder.encode_device(message.stream, base_topic, previous)
            availability = b"offline" if message.stale else b"online"
            publications.append(
                Publication(f"{base_topic}/availability", availability, retain=True)
            )
        return publications

    def _encode_device_removal(
        self, stream: str, base_topic: str, discovery_prefix: str
    ) -> list[Publication]:
        device_id = build_device_id(self._output_prefix, self._pipeline, stream)
        return [
            _build_tombstone(build_config_topic(discovery_prefix, device_id)),
            _build_tombstone(f"{base_topic}/availability"),
            _build_tombstone(f"{base_topic}/posterior"),
        ]
