"""Scheduling the commands that ask an edge node to repeat its births."""

import math

from streamhmm.inputs.sparkplug.schema import DataType, build_payload_class
from streamhmm.inputs.sparkplug.sessions import NodeSession, SessionState

_MIN_INTERVAL_SECONDS = 5
_MAX_INTERVAL_SECONDS = 300
_REQUESTS_BEFORE_BACKOFF = 3
_BACKOFF_RESET_SECONDS = 60
_MAX_REQUESTS_PER_SECOND = 100


def schedule_request(state: SessionState, node: NodeSession, earliest_time: float) -> None:
    if earliest_time > node.next_request_time + _BACKOFF_RESET_SECONDS:
        node.recent_request_count = 0
    # The upper bound applies after the system clock has been set back.
    latest_time = earliest_time + _MAX_INTERVAL_SECONDS
    node.needs_rebirth = True
    node.next_request_time = min(max(node.next_request_time, earliest_time), latest_time)
    state.next_request_time = min(state.next_request_time, node.next_request_time)


def take_due_requests(state: SessionState, now: float) -> list[str]:
    """Return the nodes to ask now. The interval grows while the requests do not end the fault."""
    names: list[str] = []
    next_time = math.inf
    for name, node in state.nodes.items():
        if not node.needs_rebirth:
            continue
        if node.next_request_time <= now and len(names) < _MAX_REQUESTS_PER_SECOND:
            names.append(name)
            doubling_count = max(node.recent_request_count + 1 - _REQUESTS_BEFORE_BACKOFF, 0)
            interval = _MIN_INTERVAL_SECONDS << doubling_count
            node.next_request_time = now + min(interval, _MAX_INTERVAL_SECONDS)
            if interval < _MAX_INTERVAL_SECONDS:
                node.recent_request_count += 1
        next_time = min(next_time, node.next_request_time)
    state.next_scan_time = now + 1
    state.next_request_time = next_time
    return names


def encode_request(now: float) -> bytes:
    timestamp = round(now * 1000)
    payload = build_payload_class()(timestamp=timestamp)
    payload.metrics.add(
        name=b"Node Control/Rebirth",
        timestamp=timestamp,
        datatype=DataType.BOOLEAN,
        boolean_value=True,
    )
    return bytes(payload.SerializeToString())
