"""`streamhmm replay`: print the messages that the daemon would publish for a recording."""

import gc
import logging
import sys
from itertools import compress, count
from pathlib import Path

import msgspec

from streamhmm.cli.console import format_count
from streamhmm.common.files import open_input
from streamhmm.config.loader import Config, load_config
from streamhmm.engine.engine import Engine
from streamhmm.engine.results import ProcessResult
from streamhmm.inputs.recording import read_recording
from streamhmm.monitoring.event_counters import EventCounters

log = logging.getLogger(__name__)


class _OutputLine(msgspec.Struct, gc=False):
    topic: str
    payload: msgspec.Raw


def run_replay(config_path: Path, recording_path: Path, explain: bool) -> None:
    config = load_config(config_path)
    engine = Engine(_disable_throttling(config) if explain else config)
    for pipeline in engine.pipelines.values():
        pipeline.posterior_encoder.include_explanation = explain
    counters = EventCounters()
    encode_lines = msgspec.json.Encoder().encode_lines

    def write_result(result: ProcessResult) -> None:
        payloads = list(map(msgspec.Raw, result.payloads))
        # Only retained payloads can be plain text.
        for index in compress(count(), result.retain_flags):
            payloads[index] = _to_raw_json(result.payloads[index])
        sys.stdout.buffer.write(encode_lines(map(_OutputLine, result.topics, payloads)))
        counters.record_result(result)
        result.clear()

    gc.freeze()
    message_count = 0
    with open_input(recording_path) as file:
        for messages in read_recording(file, str(recording_path)):
            write_result(engine.process(messages, flush_results=write_result))
            message_count += len(messages)
    sys.stdout.buffer.flush()
    _log_summary(message_count, counters)


def _to_raw_json(payload: bytes) -> msgspec.Raw:
    """Quote a plain-text payload such as `online`, which never needs escaping."""
    return msgspec.Raw(payload if payload[:1] == b"{" else b'"%s"' % payload)


def _disable_throttling(config: Config) -> Config:
    """Return a copy of `config` that publishes a posterior at every step."""
    overrides = {"tolerance": None, "at_most_every": None}
    pipelines = {
        name: spec.model_copy(update={"publish": spec.publish.model_copy(update=overrides)})
        for name, spec in config.pipelines.items()
    }
    return config.model_copy(update={"pipelines": pipelines})


def _log_summary(message_count: int, counters: EventCounters) -> None:
    reading_count = counters.reading_counts.total()
    diagnostics = "".join(
        f"; {pipeline_name}: {total:,.0f} {kind}"
        for (pipeline_name, kind), total in counters.diagnostic_counts.items()
    )
    log.info(
        "replayed %s with %s%s",
        format_count(message_count, "message"),
        format_count(reading_count, "reading"),
        diagnostics,
    )
    if message_count and not (reading_count or counters.diagnostic_counts):
        log.warning("no topic in the recording matches an input; check each input's `topic`")
