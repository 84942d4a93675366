"""Fuzz tests: a mutated file is either read, or rejected with an error that names it."""

import io

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streamhmm import Model, decode
from streamhmm.common.errors import UserError
from streamhmm.inputs.message import Message
from streamhmm.inputs.recording import encode_recording, read_recording
from tests.support.configs import make_model

TABLES = [
    b"time,room,w\n2025-03-13 09:00,hall,4.5\n2025-03-13 09:01,lab,99\n2025-03-13 09:02,lab,\n",
    b'Power\n\n"time";"room";"w"\n"1";13.03.2025 09:00;"hall";4,5\n"2";13.03.2025 09:01;"lab";99\n',
    b'{"time": 1773042072.5, "room": "hall", "w": 4}\n{"time": 1773042073, "room": 7, "w": 99}\n',
    b"entity_id,state,last_changed\nsensor.w,4.5,2025-03-13T09:00:00Z\n"
    b"sensor.w,unavailable,2025-03-13T09:02:00Z\nsensor.w,99,2025-03-13T09:04:00Z\n",
]
RECORDING = encode_recording([Message(1.8e9, "in/a", b'{"w": 5}'), Message(1.8e9, "in/b", b"\xff")])
FRAGMENTS = [
    *(bytes([byte]) for byte in b"\0\t\r\n \"',;.:-+e9{}[]\\\xff"),
    *[b"", b"1e999", b"NaN", b"null", b"true", b"[1]", b"{}", b"\\ud800", b"9" * 30, b"[" * 2000],
]


@st.composite
def mutate_content(draw, originals):
    content = draw(st.sampled_from(originals))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        end = start + draw(st.sampled_from([0, 1, 2, 4, 12]))
        content = content[:start] + draw(st.sampled_from(FRAGMENTS)) + content[end:]
    return content


@settings(max_examples=400)
@given(mutate_content(TABLES), st.sampled_from([{}, {"time": "time", "stream": "room"}]))
def test_mutated_table_is_decoded_or_rejected(tmp_path_factory, content, options):
    path = tmp_path_factory.getbasetemp() / "mutated.csv"
    path.write_bytes(content)
    try:
        rows = decode(Model.from_dict(make_model()), path, **options)
    except UserError as error:
        assert path.name in str(error)
    else:
        np.testing.assert_allclose(rows["smoothed_idle"] + rows["smoothed_run"], 1)


@settings(max_examples=400)
@given(mutate_content([RECORDING]))
def test_mutated_recording_round_trips_or_is_rejected(content):
    try:
        batches = list(read_recording(io.BytesIO(content), "mutated.jsonl"))
    except UserError as error:
        assert str(error).startswith("mutated.jsonl:")
    else:
        for messages in batches:
            assert list(read_recording(io.BytesIO(encode_recording(messages)), "")) == [messages]
