"""Search, filtering and pagination for /api/streams."""

import asyncio
import re
from typing import Any, Literal

import numpy as np
from pydantic import Field

from streamhmm.common.arrays import BoolArray, IntArray
from streamhmm.common.schema import ConfigModel
from streamhmm.engine import query
from streamhmm.engine.engine import Engine
from streamhmm.engine.pipeline import Pipeline
from streamhmm.engine.query import StreamStatuses

MAX_SORTED_STREAMS = 2000
"""A pipeline with more matches is listed in slot order, since sorting would block the daemon."""
_SEARCH_CHUNK_SIZE = 20_000
_DIGITS_PATTERN = re.compile(r"([0-9]+)")


class StreamListParameters(ConfigModel):
    search: str = ""
    pipeline: str | None = None
    state: str | None = None
    alert: str | None = None
    only: Literal["firing", "stale", "misfit"] | None = None
    offset: int = Field(default=0, ge=0)
    limit: int = Field(default=50, ge=1, le=200)


def build_stream_summary(pipeline: Pipeline, statuses: StreamStatuses, row: int) -> dict[str, Any]:
    """Return the JSON object for the stream in `row` of `statuses`."""
    name = statuses.names[row]
    step_count = int(statuses.step_counts[row])
    state_index = int(statuses.state_indices[row])
    has_state = state_index >= 0
    stream_spec = pipeline.spec.streams.get(name)
    alert_flags = zip(pipeline.spec.alerts, statuses.is_firing[row].tolist(), strict=True)
    last_reading_time = float(statuses.last_reading_times[row])
    return {
        "pipeline": pipeline.name,
        "stream": name,
        "labels": stream_spec.labels if stream_spec else {},
        "step": step_count,
        "state": pipeline.model.states[state_index] if has_state else None,
        "since": float(statuses.state_entry_times[row]) if has_state else None,
        "posterior": statuses.posteriors[row].round(6).tolist() if step_count else None,
        "alerts": [alert for alert, is_firing in alert_flags if is_firing],
        "stale": bool(statuses.is_stale[row]),
        "misfit": bool(statuses.is_misfit[row]),
        "last_reading": last_reading_time if statuses.has_readings[row] else None,
    }


async def list_streams(engine: Engine, parameters: StreamListParameters) -> dict[str, Any]:
    """Return one page of the matching streams, and the total number of matches."""
    pipelines = [
        pipeline
        for pipeline in engine.pipelines.values()
        if parameters.pipeline in (None, pipeline.name)
    ]
    search_text = parameters.search.strip().casefold()
    name_matches: dict[str, BoolArray] = {}
    if search_text:
        for pipeline in pipelines:
            name_matches[pipeline.name] = await _search_names(pipeline, search_text)

    # Nothing below awaits, so the slots stay valid.
    total_count = 0
    summaries: list[dict[str, Any]] = []
    for pipeline in pipelines:
        slots = query.select_slots(
            pipeline,
            state=parameters.state,
            alert=parameters.alert,
            only_firing=parameters.only == "firing",
            only_stale=parameters.only == "stale",
            only_misfit=parameters.only == "misfit",
        )
        if search_text:
            is_match = name_matches[pipeline.name]
            slots = slots[slots < len(is_match)]  # excludes slots allocated during the search
            slots = slots[is_match[slots]]
        start = max(parameters.offset - total_count, 0)
        page_capacity = parameters.limit - len(summaries)
        total_count += len(slots)
        if not page_capacity or start >= len(slots):
            continue
        if len(slots) <= MAX_SORTED_STREAMS:
            slots = _sort_by_name(pipeline, slots)
        page_slots = slots[start : start + page_capacity]
        statuses = query.get_stream_statuses(pipeline, page_slots, engine.clock)
        for row in range(len(page_slots)):
            summaries.append(build_stream_summary(pipeline, statuses, row))
    return {"total": total_count, "streams": summaries}


async def _search_names(pipeline: Pipeline, search_text: str) -> BoolArray:
    """Return a mask of the slots whose name contains `search_text`, yielding between chunks."""
    slot_count = query.count_slots(pipeline)
    is_match = np.zeros(slot_count, bool)
    for start in range(0, slot_count, _SEARCH_CHUNK_SIZE):
        slots = np.arange(start, min(start + _SEARCH_CHUNK_SIZE, slot_count))
        names = query.get_stream_names(pipeline, slots)
        is_match[slots] = [search_text in name.casefold() for name in names]
        await asyncio.sleep(0)
    return is_match


def _build_natural_sort_key(name: str) -> list[Any]:
    """Compare runs of digits as numbers, so that press2 sorts before press10."""
    parts: list[Any] = _DIGITS_PATTERN.split(name.casefold())
    parts[1::2] = map(int, parts[1::2])
    return parts


def _sort_by_name(pipeline: Pipeline, slots: IntArray) -> IntArray:
    sort_keys = [_build_natural_sort_key(name) for name in query.get_stream_names(pipeline, slots)]
    return slots[sorted(range(len(slots)), key=sort_keys.__getitem__)]
