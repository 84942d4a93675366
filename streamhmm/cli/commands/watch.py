"""`streamhmm watch`: show a live table of the posteriors that a daemon publishes."""

import asyncio
from contextlib import suppress
from heapq import nsmallest
from pathlib import Path

import msgspec
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from streamhmm.cli.console import create_console, format_count
from streamhmm.cli.signal_handling import run_until_stopped
from streamhmm.cli.subscriber import consume_messages
from streamhmm.config.loader import Config, load_config
from streamhmm.inputs.message import Message
from streamhmm.runtime.tasks import run_until_event

_STATE_COLORS = ("cyan", "yellow", "red", "green", "magenta", "blue")
_STATE_GLYPHS = "▁▄█▂▆▃▇▅"
_PATH_WIDTH = 20
_MAX_STREAMS = 10_000
_REFRESH_INTERVAL_SECONDS = 0.25
_RESERVED_TERMINAL_LINES = 3
_MAX_NON_TERMINAL_ROWS = 100


class _ViterbiSegment(msgspec.Struct):
    state: str
    step_count: int = msgspec.field(name="steps")


class _PosteriorPayload(msgspec.Struct):
    stream: str
    step: int
    state: str
    posterior: dict[str, float]
    forecast: dict[str, dict[str, float]]
    viterbi: list[_ViterbiSegment] | None


class StreamMonitor:
    """Keeps the daemon's status and the latest posterior of each stream."""

    def __init__(self, config: Config) -> None:
        self._status_topic = config.daemon_status_topic
        self._daemon_status = "unknown"
        self._payload_by_topic: dict[str, bytes] = {}

    def add_messages(self, messages: list[Message]) -> None:
        payload_by_topic = self._payload_by_topic
        for message in messages:
            if message.topic == self._status_topic:
                self._daemon_status = "online" if message.payload == b"online" else "offline"
            elif message.topic in payload_by_topic or len(payload_by_topic) < _MAX_STREAMS:
                payload_by_topic[message.topic] = message.payload

    def build_table(self, max_row_count: int) -> Table:
        table = Table(
            Column("pipeline", no_wrap=True),
            Column("stream", no_wrap=True),
            Column("step", justify="right"),
            Column("state", no_wrap=True),
            Column("forecast", no_wrap=True),
            Column("Viterbi path", no_wrap=True),
            box=None,
            pad_edge=False,
            caption=self._format_caption(max_row_count),
            caption_justify="left",
        )
        for topic in nsmallest(max_row_count, self._payload_by_topic):
            # Any client can publish under the prefix, so invalid payloads are skipped.
            with suppress(ValueError, LookupError):
                payload = msgspec.json.decode(self._payload_by_topic[topic], type=_PosteriorPayload)
                *_, pipeline_name, _stream_level, _suffix = topic.split("/")
                table.add_row(_escape_unprintable(pipeline_name), *_format_cells(payload))
        return table

    def _format_caption(self, max_row_count: int) -> str:
        caption = f"The daemon's status is {self._daemon_status}."
        stream_count = len(self._payload_by_topic)
        if stream_count <= max_row_count:
            return caption
        omitted_streams = format_count(stream_count - max_row_count, "stream")
        if stream_count == _MAX_STREAMS:
            omitted_streams = f"at least {omitted_streams}"
        return f"{caption} The table omits {omitted_streams}."


def _escape_unprintable(text: str) -> str:
    return text if text.isprintable() else repr(text)


def _format_cells(payload: _PosteriorPayload) -> list[Text]:
    # The payload lists the states in the model's order, and the horizons in the configured order.
    index_by_state = {state: index for index, state in enumerate(payload.posterior)}

    def get_color(state: str) -> str:
        return _STATE_COLORS[index_by_state[state] % len(_STATE_COLORS)]

    def format_most_probable_state(probabilities: dict[str, float], prefix: str = "") -> Text:
        state = max(probabilities, key=probabilities.__getitem__)
        label = f"{prefix}{state} {probabilities[state]:.0%}"
        return Text(_escape_unprintable(label), get_color(state))

    path = Text()
    for segment in (payload.viterbi or [])[-_PATH_WIDTH:]:
        glyph = _STATE_GLYPHS[index_by_state[segment.state] % len(_STATE_GLYPHS)]
        path.append(glyph * min(segment.step_count, _PATH_WIDTH), get_color(segment.state))
    forecasts = [
        format_most_probable_state(probabilities, prefix=f"+{horizon} ")
        for horizon, probabilities in payload.forecast.items()
    ]
    return [
        Text(_escape_unprintable(payload.stream)),
        Text(str(payload.step)),
        format_most_probable_state(payload.posterior),
        forecasts[-1] if forecasts else Text(),
        path[max(0, len(path) - _PATH_WIDTH) :],
    ]


def run_watch(config_path: Path, duration: float | None) -> None:
    config = load_config(config_path)
    run_until_stopped(
        lambda stop_event: run_until_event(stop_event, watch_streams(config)), duration
    )


async def watch_streams(config: Config) -> None:
    """Redraw the table until cancelled. If the output is not a terminal, print it once, last."""
    monitor = StreamMonitor(config)
    console = create_console()
    topic_filters = [config.daemon_status_topic]
    topic_filters += [f"{config.prefix}/{name}/+/posterior" for name in config.pipelines]

    def render_table() -> Table:
        if not console.is_terminal:
            return monitor.build_table(_MAX_NON_TERMINAL_ROWS)
        return monitor.build_table(max(1, console.height - _RESERVED_TERMINAL_LINES))

    async with asyncio.TaskGroup() as group:
        group.create_task(consume_messages(config, topic_filters, monitor.add_messages))
        with Live(console=console, auto_refresh=False, get_renderable=render_table) as display:
            while True:
                await asyncio.sleep(_REFRESH_INTERVAL_SECONDS)
                display.refresh()
