"""Format 1: its frozen array layout, and the migration of its columns to format 2.

A format-1 snapshot stores raw array memory without a description, so the dtypes and shapes below
must never change, and must not refer to the current definitions.
"""

from typing import Any, NamedTuple

import numpy as np

from streamhmm.common.arrays import ArraysByName
from streamhmm.engine.storage.layout import Columns

FORMAT_VERSION = 1

_INT = "<i8"
_FLOAT = "<f8"
_BOOL = "?"


def _make_dtype(**fields: Any) -> np.dtype[Any]:
    return np.dtype(list(fields.items()), align=True)


_COUNTS = _make_dtype(steps=_INT, filled=_INT)
_SEGMENT_PROGRESS = _make_dtype(reported=_INT, decided=_INT, open_state=_INT, last_forced=_INT)
_CLOCK = _make_dtype(
    heard=_FLOAT,
    arrival=_FLOAT,
    device=_FLOAT,
    setback=_FLOAT,
    stepped=_FLOAT,
    next_tick=_FLOAT,
    stale_since=_FLOAT,
    blind=_FLOAT,
    downtime=_FLOAT,
    announce_at=_FLOAT,
    exists=_BOOL,
    started=_BOOL,
    ticking=_BOOL,
    has_device=_BOOL,
    stale=_BOOL,
    announce=_BOOL,
)
_HELD = _make_dtype(
    value=_FLOAT, expires=_FLOAT, owner="<i4", known=_BOOL, lost=_BOOL, pending=_BOOL
)
_MEMORY = _make_dtype(count=_INT, result=_FLOAT, spread=_FLOAT, value=_FLOAT, time=_FLOAT)
_RECENT_MESSAGE = _make_dtype(topic=_FLOAT, payload=_FLOAT, number=_FLOAT, arrival=_FLOAT)
_STATUS = _make_dtype(
    state=_INT,
    step=_INT,
    time=_FLOAT,
    since=_FLOAT,
    stay=_FLOAT,
    surprise=_FLOAT,
    unpublished=_FLOAT,
    published=_BOOL,
    stale=_BOOL,
    misfit=_BOOL,
)
_WAIT = _make_dtype(holds=_BOOL, seconds=_FLOAT)
_ALERT = _make_dtype(
    firing=_BOOL,
    armed=_BOOL,
    moved=_BOOL,
    probability=_FLOAT,
    condition_wait=_WAIT,
    after_wait=_WAIT,
)

_INFERRED = -1
"""An axis whose length depends on the configuration, and follows from the size of the buffer."""


class _ArrayType(NamedTuple):
    dtype: str | np.dtype[Any]
    shape: tuple[int, ...]
    """Without the slot axis."""


def _list_array_types(state_count: int) -> dict[str, _ArrayType]:
    return {
        "counts": _ArrayType(_COUNTS, shape=()),
        "beliefs": _ArrayType(_FLOAT, shape=(_INFERRED, state_count)),
        "periods": _ArrayType(_FLOAT, shape=(_INFERRED,)),
        "blocks": _ArrayType(_FLOAT, shape=(_INFERRED, state_count, state_count)),
        "step_times": _ArrayType(_FLOAT, shape=(_INFERRED,)),
        "scores": _ArrayType(_FLOAT, shape=(state_count,)),
        "pointers": _ArrayType("<u2", shape=(_INFERRED, state_count)),
        "segment_progress": _ArrayType(_SEGMENT_PROGRESS, shape=(_INFERRED,)),
        "segment_began": _ArrayType(_FLOAT, shape=(_INFERRED,)),
        "clocks": _ArrayType(_CLOCK, shape=()),
        "due": _ArrayType(_FLOAT, shape=()),
        "held": _ArrayType(_HELD, shape=(_INFERRED,)),
        "memories": _ArrayType(_MEMORY, shape=(_INFERRED,)),
        "links": _ArrayType("i1", shape=(_INFERRED,)),
        "recent": _ArrayType(_RECENT_MESSAGE, shape=(_INFERRED,)),
        "statuses": _ArrayType(_STATUS, shape=()),
        "alerts": _ArrayType(_ALERT, shape=(_INFERRED,)),
        "seconds": _ArrayType(_FLOAT, shape=(state_count + 1,)),
        "entries": _ArrayType(_INT, shape=(state_count,)),
        "published": _ArrayType(_FLOAT, shape=(_INFERRED,)),
    }


# The format-2 name of each format-1 column, except for those of `memories`.
COLUMN_NAMES = {
    "counts.steps": "counters.step",
    "counts.filled": "counters.history_length",
    "beliefs": "beliefs",
    "periods": "periods",
    "blocks": "block_matrices",
    "step_times": "step_times",
    "scores": "path_scores",
    "pointers": "backpointers",
    "segment_progress.reported": "segment_progress.emitted_step",
    "segment_progress.decided": "segment_progress.decided_step",
    "segment_progress.open_state": "segment_progress.open_state",
    "segment_progress.last_forced": "segment_progress.forced_step",
    "segment_began": "segment_start_times",
    "clocks.heard": "clocks.last_seen_at",
    "clocks.arrival": "clocks.last_arrival_time",
    "clocks.device": "clocks.last_sample_time",
    "clocks.setback": "clocks.backward_shift",
    "clocks.stepped": "clocks.last_step_time",
    "clocks.next_tick": "clocks.next_tick_time",
    "clocks.stale_since": "clocks.stale_since",
    "clocks.blind": "clocks.unobserved_seconds",
    "clocks.downtime": "clocks.counted_downtime",
    "clocks.announce_at": "clocks.announce_at",
    "clocks.exists": "clocks.is_registered",
    "clocks.started": "clocks.has_sample",
    "clocks.ticking": "clocks.is_ticking",
    "clocks.has_device": "clocks.has_device_time",
    "clocks.stale": "clocks.is_stale",
    "clocks.announce": "clocks.is_announcement_pending",
    "due": "deadlines",
    "held.value": "held_values.value",
    "held.expires": "held_values.expires_at",
    "held.owner": "held_values.input_index",
    "held.known": "held_values.has_value",
    "held.lost": "held_values.is_invalidated",
    "held.pending": "held_values.is_pending",
    "links": "availability",
    "recent.topic": "recent_messages.topic_checksum",
    "recent.payload": "recent_messages.payload_checksum",
    "recent.number": "recent_messages.sequence_number",
    "recent.arrival": "recent_messages.arrival_time",
    "statuses.state": "statuses.state_number",
    "statuses.step": "statuses.step",
    "statuses.time": "statuses.step_time",
    "statuses.since": "statuses.state_entry_time",
    "statuses.stay": "statuses.dwell_seconds",
    "statuses.surprise": "statuses.surprise",
    "statuses.unpublished": "statuses.seconds_since_publish",
    "statuses.published": "statuses.has_published",
    "statuses.stale": "statuses.is_stale",
    "statuses.misfit": "statuses.is_misfit",
    "alerts.firing": "alerts.is_firing",
    "alerts.armed": "alerts.is_armed",
    "alerts.moved": "alerts.has_changed",
    "alerts.probability": "alerts.probability",
    "alerts.condition_wait.holds": "alerts.condition_timer.is_running",
    "alerts.condition_wait.seconds": "alerts.condition_timer.elapsed_seconds",
    "alerts.after_wait.holds": "alerts.precondition_timer.is_running",
    "alerts.after_wait.seconds": "alerts.precondition_timer.elapsed_seconds",
    "seconds": "state_seconds",
    "entries": "transition_counts",
    "published": "published_posteriors",
}


def decode_arrays(buffers: dict[str, bytes], slot_count: int, spec: dict[str, Any]) -> ArraysByName:
    """Interpret the `buffers` of a block. `spec` is the pipeline's stored spec."""
    array_types = _list_array_types(state_count=len(spec["model"]["states"]))
    return {
        name: np.frombuffer(buffers[name], array_type.dtype).reshape(slot_count, *array_type.shape)
        for name, array_type in array_types.items()
    }


def migrate_columns(columns: Columns, spec: dict[str, Any]) -> Columns:
    """Convert the `columns` of a block to format 2. `spec` is the pipeline's stored spec."""
    migrated = {
        COLUMN_NAMES[name]: column
        for name, column in columns.items()
        if not name.startswith("memories.")
    }
    migrated["held_values.input_index"] = migrated["held_values.input_index"].astype(np.int16)
    migrated.update(_migrate_memories(columns, spec["derived"]))
    return migrated


def _migrate_memories(columns: Columns, derived: dict[str, dict[str, Any]]) -> Columns:
    """Split `memories`, whose record served all operators, into each derived feature's state."""
    migrated = {}
    for index, (name, derived_spec) in enumerate(derived.items()):
        memory = {field: columns[f"memories.{field}"][:, index] for field in _MEMORY.names or ()}
        for field, column in _convert_memory(memory, derived_spec).items():
            migrated[f"derived.{name}.{field}"] = column
    return migrated


def _convert_memory(memory: Columns, derived_spec: dict[str, Any]) -> Columns:
    """`derived_spec` has the keys of all operators, of which one is not null."""
    if derived_spec["change"]:
        return {
            "value_count": memory["count"],
            "rate": memory["result"],
            "last_value": memory["value"],
            "last_time": memory["time"],
        }
    if derived_spec["since"]:
        return {
            "start_time": memory["time"],
            "has_sample": memory["count"] != 0,
            "is_active": memory["value"] != 0,
        }
    if derived_spec["mean"] or derived_spec["sd"] or derived_spec["rms"]:
        return {
            "sample_count": memory["count"],
            "mean": memory["result"],
            "squared_deviation_sum": memory["spread"],
        }
    if derived_spec["max"]:
        return {"sample_count": memory["count"], "maximum": memory["result"]}
    if derived_spec["sum"]:
        return {"sample_count": memory["count"], "total": memory["result"]}
    return {}
