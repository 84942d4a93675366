"""`streamhmm check --live`: report how each input reads the broker's current traffic."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from streamhmm.cli.console import format_count
from streamhmm.cli.sparkplug_inventory import SparkplugInventory
from streamhmm.cli.subscriber import run_subscriber
from streamhmm.common.arrays import FloatArray
from streamhmm.common.errors import MessageRejectedError, RejectReason, quote_value
from streamhmm.config.loader import Config
from streamhmm.engine.engine import Engine
from streamhmm.engine.pipeline import Pipeline
from streamhmm.engine.query import AcceptedInput, observe_accepted_inputs
from streamhmm.engine.results import Diagnostic, ProcessResult, WarningKind, decode_features
from streamhmm.engine.router import Route
from streamhmm.hmm.features import Feature
from streamhmm.inputs.availability import decode_availability
from streamhmm.inputs.input_binding import InputBinding
from streamhmm.inputs.message import Message

_MAX_TOPICS_PER_INPUT = 20
_MAX_STREAMS_PER_TOPIC = 20
_MAX_WARNINGS_PER_TOPIC = 3


@dataclass
class _TopicSummary:
    message_count: int = 0
    streams: set[str] = field(default_factory=set)
    latest_values: dict[str, object] = field(default_factory=dict)
    warning_counts: Counter[str] = field(default_factory=Counter)

    def add_warning(self, warning: str) -> None:
        is_full = len(self.warning_counts) >= _MAX_WARNINGS_PER_TOPIC
        if is_full and warning not in self.warning_counts:
            warning = "Other warnings are omitted"
        self.warning_counts[warning] += 1

    def format_lines(self, topic: str) -> Iterator[str]:
        heading = f"    {quote_value(topic)} received {format_count(self.message_count, 'message')}"
        if self.streams:
            heading += f" for stream {', '.join(map(quote_value, sorted(self.streams)))}"
        yield f"{heading}."
        if self.latest_values:
            values = ", ".join(
                f"{name} = {quote_value(value)}" for name, value in self.latest_values.items()
            )
            yield f"      The latest values are {values}."
        else:
            yield "      This input took no value from it."
        for warning, count in self.warning_counts.items():
            yield f"      {warning} ({format_count(count, 'time')})."


class TrafficInspector:
    """Runs messages through `engine`, and keeps a bounded summary of what it takes from each topic.

    The engine's results are discarded, so nothing is published.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._summaries_by_input: dict[InputBinding, dict[str, _TopicSummary]] = defaultdict(dict)
        self._omitted_message_counts: Counter[InputBinding] = Counter()
        self._received_signals_by_pipeline: dict[str, set[str]] = defaultdict(set)
        self._sparkplug_inventory = SparkplugInventory()
        engine.sparkplug_host.on_update = self._sparkplug_inventory.add_update
        for pipeline in engine.pipelines.values():
            observe_accepted_inputs(pipeline, partial(self._record_input, pipeline))

    def add_messages(self, messages: list[Message]) -> None:
        for message in messages:
            for route in self._engine.router[message.topic]:
                self._count_message(route, message)
        self._record_result(self._engine.process(messages, flush_results=self._record_result))

    def _count_message(self, route: Route, message: Message) -> None:
        summaries = self._summaries_by_input[route.binding]
        if message.topic not in summaries and len(summaries) == _MAX_TOPICS_PER_INPUT:
            self._omitted_message_counts[route.binding] += 1
            return
        summary = summaries.setdefault(message.topic, _TopicSummary())
        summary.message_count += 1
        if route.is_availability:
            with suppress(MessageRejectedError):  # the engine reports it
                summary.latest_values["online"] = decode_availability(message.payload)

    def _record_input(self, pipeline: Pipeline, accepted: AcceptedInput) -> None:
        summary = self._summaries_by_input[accepted.binding].get(accepted.topic, _TopicSummary())
        if accepted.stream is None:
            summary.latest_values["online"] = False
            return
        values = _decode_latest_values(pipeline.signals, accepted.values)
        summary.latest_values |= values
        self._received_signals_by_pipeline[pipeline.name].update(values)
        if len(summary.streams) < _MAX_STREAMS_PER_TOPIC:
            summary.streams.add(accepted.stream)

    def _record_result(self, result: ProcessResult) -> None:
        """Show each diagnostic under the pipeline's first input that matches its topic."""
        for diagnostic in result.diagnostics:
            for binding in self._engine.pipelines[diagnostic.pipeline].input_bindings:
                if summary := self._summaries_by_input[binding].get(diagnostic.topic):
                    summary.add_warning(_describe_diagnostic(diagnostic))
                    break
        result.clear()

    def format_report(self) -> Iterator[str]:
        for pipeline in self._engine.pipelines.values():
            yield f"Pipeline {pipeline.name}"
            for input_binding in pipeline.input_bindings:
                yield from self._format_input(input_binding)
            received_signals = self._received_signals_by_pipeline[pipeline.name]
            missing_signals = [
                signal.name for signal in pipeline.signals if signal.name not in received_signals
            ]
            if missing_signals:
                yield f"  No value was read for these signals: {', '.join(missing_signals)}."
        yield from self._sparkplug_inventory.format_lines()

    def _format_input(self, input_binding: InputBinding) -> Iterator[str]:
        summaries = self._summaries_by_input[input_binding]
        if first := input_binding.merged_into:
            yield (
                f"  The input {input_binding.spec.topic} reads the same list as input "
                f"{first.index + 1}, which shows the values of both."
            )
            return
        if not summaries:
            yield f"  The input {input_binding.spec.topic} matched no messages."
            return
        yield f"  The input {input_binding.spec.topic} matched these topics:"
        for topic in sorted(summaries):
            yield from summaries[topic].format_lines(topic)
        if omitted_count := self._omitted_message_counts[input_binding]:
            yield f"    Other topics received {format_count(omitted_count, 'message')}."


def _decode_latest_values(signals: Sequence[Feature], values: FloatArray) -> dict[str, object]:
    """Return each signal's last finite value in `values`, which has one row per sample."""
    latest_values = np.full((len(signals), 1), math.nan)
    for signal_index, column in enumerate(values.T):
        finite_values = column[np.isfinite(column)]
        if len(finite_values):
            latest_values[signal_index] = finite_values[-1]
    (decoded_values,) = decode_features(signals, latest_values)
    return {name: value for name, value in decoded_values.items() if value is not None}


def _describe_diagnostic(diagnostic: Diagnostic) -> str:
    if diagnostic.is_partial:
        return f"A value was discarded: {diagnostic.description}"
    if isinstance(diagnostic.kind, RejectReason):
        return f"A message was rejected as {diagnostic.kind}: {diagnostic.description}"
    if diagnostic.kind == WarningKind.FILTERED:
        return "A message did not match `where`"
    return f"The engine reported {diagnostic.kind}: {diagnostic.description}".removesuffix(": ")


def inspect_traffic(config: Config, engine: Engine, duration: float) -> Iterator[str]:
    """Subscribe for `duration` seconds, and return the lines of the report."""
    Engine(config).warm_up()  # compiling must not use up the duration
    inspector = TrafficInspector(engine)
    run_subscriber(config, config.list_input_filters(), inspector.add_messages, duration)
    return inspector.format_report()
