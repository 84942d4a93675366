"""HTTP routes of the live page and its JSON API."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from aiohttp import web
from pydantic import ValidationError

from streamhmm.common.errors import RejectReason, quote_value
from streamhmm.common.schema import ConfigModel
from streamhmm.common.validation_errors import format_validation_error
from streamhmm.daemon.web.history import build_stream_history
from streamhmm.daemon.web.listing import StreamListParameters, build_stream_summary, list_streams
from streamhmm.daemon.web.recent import RecentResults
from streamhmm.engine import query
from streamhmm.engine.engine import Engine
from streamhmm.engine.pipeline import Pipeline
from streamhmm.monitoring.event_counters import EventCounters

ParametersT = TypeVar("ParametersT", bound=ConfigModel)

_STATIC_DIRECTORY = Path(__file__).with_name("static")
_CONTENT_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_MAX_REJECTIONS = 100
_MAX_TOPIC_LENGTH = 300


class _StreamParameters(ConfigModel):
    pipeline: str
    stream: str


def _build_json_response(content: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(content), content_type="application/json")


def _build_http_error(error_type: type[web.HTTPClientError], message: str) -> web.HTTPClientError:
    text = msgspec.json.encode({"error": message}).decode()
    return error_type(text=text, content_type="application/json")


def _parse_parameters(schema: type[ParametersT], request: web.Request) -> ParametersT:
    try:
        return schema.model_validate(dict(request.query))
    except ValidationError as error:
        message = format_validation_error(error, "query")
        raise _build_http_error(web.HTTPBadRequest, message) from None


async def _serve_file(path: Path, _: web.Request) -> web.Response:
    content_type = _CONTENT_TYPES[path.suffix]
    return web.Response(body=path.read_bytes(), content_type=content_type, charset="utf-8")


class WebApi:
    """Serves the page and its JSON API. Pass each ProcessResult to `recent_results`."""

    def __init__(
        self,
        get_engine: Callable[[], Engine],
        counters: EventCounters,
        get_readiness_errors: Callable[[], list[str]],
    ) -> None:
        self.recent_results = RecentResults(get_engine)
        self._get_engine = get_engine
        self._counters = counters
        self._get_readiness_errors = get_readiness_errors

    def build_routes(self) -> list[web.RouteDef]:
        static_routes = [
            web.get(f"/static/{path.name}", partial(_serve_file, path))
            for path in _STATIC_DIRECTORY.iterdir()
            if path.suffix in _CONTENT_TYPES
        ]
        return [
            web.get("/", partial(_serve_file, _STATIC_DIRECTORY / "index.html")),
            *static_routes,
            web.get("/api/status", self._handle_status),
            web.get("/api/streams", self._handle_stream_list),
            web.get("/api/stream", self._handle_stream_detail),
            web.get("/api/rejections", self._handle_rejections),
        ]

    async def _handle_status(self, _: web.Request) -> web.Response:
        pipelines = self._get_engine().pipelines.values()
        readiness_errors = self._get_readiness_errors()
        status = {
            "time": time.time(),
            "ready": not readiness_errors,
            "obstacles": readiness_errors,
            "pipelines": [self._build_pipeline_summary(pipeline) for pipeline in pipelines],
        }
        return _build_json_response(status)

    def _build_pipeline_summary(self, pipeline: Pipeline) -> dict[str, Any]:
        stats = query.compute_pipeline_stats(pipeline)
        rejected_count = sum(
            self._counters.diagnostic_counts.get((pipeline.name, reason), 0)
            for reason in RejectReason
        )
        return {
            "name": pipeline.name,
            "states": pipeline.model.states,
            "streams": stats.stream_count,
            "limit": stats.max_streams,
            "firing": stats.firing_count,
            "stale": stats.stale_count,
            "misfit": stats.misfit_count,
            "by_state": stats.counts_by_state,
            "by_alert": stats.counts_by_alert,
            "readings": self._counters.reading_counts[pipeline.name],
            "rejected": int(rejected_count),
        }

    async def _handle_stream_list(self, request: web.Request) -> web.Response:
        parameters = _parse_parameters(StreamListParameters, request)
        return _build_json_response(await list_streams(self._get_engine(), parameters))

    async def _handle_stream_detail(self, request: web.Request) -> web.Response:
        parameters = _parse_parameters(_StreamParameters, request)
        engine = self._get_engine()
        pipeline = engine.pipelines.get(parameters.pipeline)
        slot = query.find_slot(pipeline, parameters.stream) if pipeline else None
        if pipeline is None or slot is None:
            raise _build_http_error(
                web.HTTPNotFound,
                f"stream {quote_value(parameters.stream)} not found "
                f"in pipeline {quote_value(parameters.pipeline)}",
            )

        statuses = query.get_stream_statuses(pipeline, np.array([slot]), engine.clock)
        forecasts = []
        if statuses.step_counts[0]:
            distributions = statuses.forecasts[0].round(6).tolist()
            for horizon, probabilities in zip(pipeline.horizon_keys, distributions, strict=True):
                forecasts.append({"horizon": horizon, "probabilities": probabilities})
        spec = pipeline.spec
        alert_probabilities = statuses.alert_probabilities[0].round(6).tolist()
        state_seconds = statuses.state_seconds[0].round(3).tolist()
        seconds_keys = query.get_state_seconds_keys(pipeline)
        detail = {
            **build_stream_summary(pipeline, statuses, row=0),
            "states": list(pipeline.model.states),
            "lag": spec.lag,
            "window": spec.window,
            "forecast": forecasts,
            "alert_probabilities": dict(zip(spec.alerts, alert_probabilities, strict=True)),
            "seconds": dict(zip(seconds_keys, state_seconds, strict=True)),
            "history": build_stream_history(pipeline, parameters.stream, slot, self.recent_results),
        }
        return _build_json_response(detail)

    async def _handle_rejections(self, _: web.Request) -> web.Response:
        """List the latest diagnostic of each pipeline, kind and topic, newest first."""
        latest_entries: dict[tuple[str, str, str], dict[str, Any]] = {}
        for timestamp, diagnostic in self.recent_results.iter_diagnostics():
            pipeline = diagnostic.pipeline
            kind = diagnostic.kind
            topic = diagnostic.topic[:_MAX_TOPIC_LENGTH]
            latest_entries[pipeline, kind, topic] = {
                "time": timestamp,
                "pipeline": pipeline,
                "reason": kind,
                "rejected": isinstance(kind, RejectReason),
                "topic": topic,
                "cause": diagnostic.description,
                "total": self._counters.diagnostic_counts.get((pipeline, kind), 0),
            }
        entries = sorted(latest_entries.values(), key=lambda entry: entry["time"], reverse=True)
        return _build_json_response({"rejections": entries[:_MAX_REJECTIONS]})
