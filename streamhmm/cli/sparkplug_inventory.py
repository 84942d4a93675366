"""The part of `check --live` that lists the Sparkplug nodes, devices and metrics."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from streamhmm.cli.console import format_count
from streamhmm.common.errors import quote_value
from streamhmm.inputs.sparkplug.sessions import SessionUpdate
from streamhmm.inputs.sparkplug.topics import SparkplugTopic

_MAX_ENDPOINTS = 200
_MAX_METRICS_PER_ENDPOINT = 500


@dataclass
class _EndpointSummary:
    is_node: bool
    has_birth: bool = False
    is_offline: bool = False
    latest_values: dict[bytes, object] = field(default_factory=dict)
    has_omitted_metrics: bool = False


class SparkplugInventory:
    def __init__(self) -> None:
        self._summaries: dict[str, _EndpointSummary] = {}
        self._omitted_message_count = 0

    def add_update(self, topic: SparkplugTopic, update: SessionUpdate) -> None:
        for name in topic.node, topic.endpoint:
            if name not in self._summaries and len(self._summaries) < _MAX_ENDPOINTS:
                self._summaries[name] = _EndpointSummary(is_node=name == topic.node)
        for name in self._summaries.keys() & update.offline_endpoints:
            self._summaries[name].is_offline = True
        summary = self._summaries.get(topic.endpoint)
        if summary is None:
            self._omitted_message_count += 1
            return
        if topic.kind == "birth":
            summary.has_birth = True
            summary.is_offline = False
        values = summary.latest_values
        for metric_name, value, _ in update.values.current:
            if metric_name in values or len(values) < _MAX_METRICS_PER_ENDPOINT:
                values[metric_name] = value
            else:
                summary.has_omitted_metrics = True

    def format_lines(self) -> Iterator[str]:
        if self._summaries:
            yield "Sparkplug"
        for name in sorted(self._summaries, key=lambda name: name.split("/")):
            summary = self._summaries[name]
            heading = f"  {'Node' if summary.is_node else 'Device'} {quote_value(name)}"
            if summary.is_offline:
                yield f"{heading} is offline."
            elif summary.has_birth:
                yield f"{heading} is online."
            else:
                yield f"{heading} sent no birth, so its aliases are unknown."
            for metric_name, value in summary.latest_values.items():
                text = "missing" if value is None else quote_value(value)
                yield f"    {quote_value(metric_name.decode(errors='replace'))} = {text}"
            if summary.has_omitted_metrics:
                yield f"    Only the first {_MAX_METRICS_PER_ENDPOINT} metrics are listed."
        if self._omitted_message_count:
            count = format_count(self._omitted_message_count, "message")
            yield f"  Other nodes and devices sent {count}. Select some with `device`."
