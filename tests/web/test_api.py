"""The JSON API of the live page."""

import tracemalloc

import numpy as np
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from streamhmm import Model
from streamhmm.daemon.web import recent
from tests.support.configs import make_config, make_model, make_pipeline
from tests.web.harness import WebHarness

# The emissions overlap, so the filtered, smoothed and Viterbi results differ.
NOISY_MODEL = make_model(emissions={"w": {"type": "gaussian", "mean": [0, 2], "sd": [1, 1]}})
READINGS = Model.from_dict(NOISY_MODEL).sample(120, seed=1)[0].round(3)


async def fetch_json(harness, path, expected_status=200, **parameters):
    app = web.Application()
    app.add_routes(harness.api.build_routes())
    async with TestClient(TestServer(app)) as client:
        response = await client.get(f"/api/{path}", params=parameters)
        assert response.status == expected_status
        return await response.json()


async def fetch_history(harness, stream="a"):
    detail = await fetch_json(harness, "stream", pipeline="m", stream=stream)
    return detail["history"]


async def fetch_stream_names(harness, **parameters):
    listing = await fetch_json(harness, "streams", **parameters)
    return [summary["stream"] for summary in listing["streams"]]


def process_in_batches(harness, batch_size):
    """Send READINGS to stream a, and their negation to stream b."""
    for start in range(0, len(READINGS), batch_size):
        readings = []
        for value in READINGS[start : start + batch_size, 0]:
            readings += [("a", value), ("b", -value)]
        harness.process_readings(readings)


@pytest.mark.parametrize("batch_size", [1, 7, 120])
async def test_history_equals_offline_inference(batch_size):
    lag = 3
    window = 8
    harness = WebHarness(make_config(model=NOISY_MODEL, lag=lag, window=window))
    model = Model.from_dict(NOISY_MODEL)
    process_in_batches(harness, batch_size)
    steps = await fetch_history(harness)
    assert [step["readings"]["w"] for step in steps] == READINGS[:, 0].tolist()
    assert np.allclose([step["filtered"] for step in steps], model.filter(READINGS), atol=1e-6)
    for row, step in enumerate(steps):
        assert step["viterbi"] == model.states[model.viterbi(READINGS[: row + window])[row]]
        if row < len(steps) - lag:
            expected_smoothed = model.smooth(READINGS[: row + lag + 1])[row]
            assert np.allclose(step["smoothed"], expected_smoothed, atol=1e-6)
        else:
            assert step["smoothed"] is None


async def test_history_after_restart_comes_from_the_filter_ring_buffers():
    harness = WebHarness(make_config(model=NOISY_MODEL))
    process_in_batches(harness, batch_size=1)
    full_history = await fetch_history(harness)
    harness.restart_api()
    restored_history = await fetch_history(harness)
    for key, step_count in {"time": 32, "viterbi": 32, "filtered": 6}.items():
        expected_values = [step[key] for step in full_history[-step_count:]]
        assert [step[key] for step in restored_history[-step_count:]] == expected_values
    assert restored_history[-7]["filtered"] is None
    assert restored_history[-1]["readings"] is None


async def test_watched_stream_keeps_steps_evicted_from_the_shared_buffer(monkeypatch):
    monkeypatch.setattr(recent, "SHARED_BUFFER_BYTES", 10_000)
    harness = WebHarness(make_config(model=NOISY_MODEL))
    harness.process_readings([("a", 0), ("b", 0)])
    await fetch_history(harness, "a")
    process_in_batches(harness, batch_size=2)
    watched_history = await fetch_history(harness, "a")
    assert [step["readings"]["w"] for step in watched_history] == [0, *READINGS[:, 0]]
    unwatched_history = await fetch_history(harness, "b")
    assert 0 < sum(bool(step["readings"]) for step in unwatched_history) < 20


@pytest.mark.parametrize(("batch_size", "batch_count"), [(1, 1500), (500, 40)])
def test_shared_buffer_stays_within_its_byte_limit(monkeypatch, batch_size, batch_count):
    capacity_bytes = 2**20
    monkeypatch.setattr(recent, "SHARED_BUFFER_BYTES", capacity_bytes)
    harness = WebHarness(make_config())
    readings = [(f"s{index}", 5) for index in range(batch_size)]
    harness.process_readings(readings)
    tracemalloc.start()
    for _ in range(batch_count):
        harness.process_readings(readings)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0.5 < allocated_bytes / capacity_bytes < 1.2


async def test_reload_keeps_history_for_a_new_alert_and_discards_it_for_a_new_model():
    harness = WebHarness(make_config(model=NOISY_MODEL))
    process_in_batches(harness, batch_size=30)
    harness.configure(make_config(model=NOISY_MODEL, alerts={"busy": {"state": "run"}}))
    assert len(await fetch_history(harness)) == 120
    harness.configure(make_config(model=make_model(states=["run", "idle"])))
    harness.process_readings([("a", 5)])
    assert [step["step"] for step in await fetch_history(harness)] == [120, 121]


async def test_recreated_stream_starts_a_new_history():
    harness = WebHarness(make_config(forget_after="10s"))
    harness.process_readings([("a", 100)] * 3, seconds=0)
    harness.process_readings([("a", 5)], seconds=60)
    assert [step["readings"] for step in await fetch_history(harness)] == [{"w": 5}]


async def test_stream_list_supports_search_filters_and_pagination():
    pipelines = {
        "m": make_pipeline(
            alerts={"busy": {"state": "run"}}, stale_after="30s", streams=["Absent"]
        ),
        "n": make_pipeline("in/other/{stream}"),
    }
    harness = WebHarness({"pipelines": pipelines})
    harness.process_readings([("press10", 5)], seconds=0)
    harness.process_readings([("press2", 100), ("saw", 5), ("other/press1", 100)], seconds=40)
    assert await fetch_stream_names(harness) == ["Absent", "press2", "press10", "saw", "press1"]
    assert await fetch_stream_names(harness, offset=3, limit=2) == ["saw", "press1"]
    assert await fetch_stream_names(harness, search="PRESS1") == ["press10", "press1"]
    assert await fetch_stream_names(harness, state="run") == ["press2", "press1"]
    assert await fetch_stream_names(harness, state="run", pipeline="n") == ["press1"]
    assert await fetch_stream_names(harness, state="undefined") == []
    assert await fetch_stream_names(harness, only="firing") == ["press2"]
    assert await fetch_stream_names(harness, alert="busy") == ["press2"]
    assert await fetch_stream_names(harness, alert="undefined") == []
    assert await fetch_stream_names(harness, only="stale") == ["Absent", "press10"]
    assert await fetch_history(harness, "Absent") == []
    status = await fetch_json(harness, "status")
    expected_counts = {"streams": 4, "firing": 1, "stale": 2, "readings": 3}
    assert status["pipelines"][0].items() >= expected_counts.items()


async def test_search_covers_more_streams_than_one_chunk():
    harness = WebHarness(make_config())
    harness.process_readings([(f"s{index}", 5) for index in range(25_000)])
    expected_names = ["s2499", *(f"s2499{digit}" for digit in range(10))]
    assert await fetch_stream_names(harness, search="s2499") == expected_names
    assert await fetch_stream_names(harness, offset=24_999) == ["s24999"]


async def test_error_response_names_the_invalid_parameter():
    harness = WebHarness(make_config())
    response = await fetch_json(harness, "streams", expected_status=400, limit=10_000)
    assert "limit" in response["error"]
    response = await fetch_json(harness, "stream", expected_status=404, pipeline="m", stream="saw")
    assert "'saw'" in response["error"]


async def test_frequent_rejection_reason_does_not_evict_a_rare_one():
    harness = WebHarness(make_config())
    malformed_readings = [(f"s{index}", "{") for index in range(500)]
    harness.process_readings([("rare", '{"battery": 1}'), *malformed_readings])
    response = await fetch_json(harness, "rejections")
    rejections_by_reason = {rejection["reason"]: rejection for rejection in response["rejections"]}
    assert rejections_by_reason["malformed"]["total"] == 500
    assert rejections_by_reason["no_features"]["topic"] == "in/rare"
    assert "battery" in rejections_by_reason["no_features"]["cause"]
