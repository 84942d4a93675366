"""A model with a classifier gives the results of `Model` through snapshots, shards and reloads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamhmm import Model
from streamhmm.engine.snapshot import capture_full_snapshot, restore_engine
from tests.support.classifiers import fit_tank, list_readings, simulate_tank
from tests.support.configs import POSTERIOR_FILTER, make_config
from tests.support.engines import EngineHarness, make_message, parse_engine_spec

FRAMES = {
    stream: simulate_tank(120, seed, missing_fraction=0.1).dropna(subset="pump")
    for stream, seed in [("a", 1), ("b", 2)]
}


def list_messages():
    messages = [
        make_message(seconds, f"in/{stream}", reading)
        for stream, frame in FRAMES.items()
        for seconds, reading in zip(frame["seconds"], list_readings(frame), strict=True)
    ]
    return sorted(messages, key=lambda message: message.time)


def assert_matches_model(posteriors, model, stream):
    frame = FRAMES[stream]
    published = [row["posterior"]["filling"] for row in posteriors if row["stream"] == stream]
    assert_allclose(published, model.filter(frame, frame["seconds"])[:, 1], atol=1e-6)


@pytest.mark.parametrize("is_continuous", [False, True])
def test_shards_of_a_snapshot_continue_with_the_results_of_the_model(is_continuous):
    model = fit_tank(is_continuous).model
    messages = list_messages()
    harness = EngineHarness(model=model.to_dict()).process_messages(*messages[:100])
    unsharded_engine = harness.engine
    for stream in FRAMES:
        snapshot = capture_full_snapshot(unsharded_engine, stream.__eq__)
        harness.engine = restore_engine(snapshot.header, snapshot.blocks.get, stream.__eq__)
        harness.process_messages(*messages[100:])
        assert_matches_model(harness.posteriors, model, stream)


def test_reload_keeps_the_history_of_each_input_by_name():
    document = fit_tank().model.to_dict()
    reordered_document = document | {"emissions": dict(reversed(document["emissions"].items()))}
    messages = list_messages()
    harness = EngineHarness(model=document).process_messages(*messages[:100])
    harness.engine.configure(parse_engine_spec(make_config(model=reordered_document, lag=2)))
    harness.process_messages(*messages[100:])
    for stream in FRAMES:
        assert_matches_model(harness.posteriors, fit_tank().model, stream)


def test_reload_adds_and_removes_the_classifier():
    document = fit_tank().model.to_dict()
    plain_document = document | {"classifier": None}
    harness = EngineHarness(model=plain_document)
    plain_arrays = set(harness.engine.pipelines["m"].slot_arrays)
    messages = list_messages()
    for start, model in zip([0, 50, 100], [plain_document, document, plain_document], strict=True):
        harness.engine.configure(parse_engine_spec(make_config(model=model)))
        harness.enable_explanations().process_messages(*messages[start : start + 50])
    has_evidence = ["classifier" in row for row in harness.get_posterior_values("explain")]
    assert has_evidence == [False] * 50 + [True] * 50 + [False] * 50
    assert not any("classifier" in name for name in plain_arrays)


def test_explanation_accounts_for_each_posterior():
    model = Model.from_dict(fit_tank().model.to_dict() | {"temperature": 1})
    harness = EngineHarness(model=model.to_dict()).enable_explanations()
    harness.process_messages(*(message for message in list_messages() if message.topic == "in/a"))
    predicted = model.start
    for row in harness.posteriors:
        joint = predicted * np.exp(list(row["explain"]["classifier"].values()))
        assert_allclose(list(row["posterior"].values()), joint / joint.sum(), atol=1e-4)
        predicted = joint / joint.sum() @ model.transition
    assert len(harness.posteriors) == len(FRAMES["a"])


def test_misfit_still_detects_readings_that_the_emissions_do_not_expect():
    harness = EngineHarness(model=fit_tank().model.to_dict())
    harness.process_messages(*list_messages())
    assert not harness.get_events("misfit")
    faulty = [make_message(300 + index, "in/a", {"level": 1e5}) for index in range(100)]
    assert len(harness.process_messages(*faulty).get_events("misfit")) == 1


def test_daemon_continues_after_a_crash(mosquitto, connect, start_daemon, tmp_path):
    fit_tank().save(tmp_path / "tank.yaml")
    daemon = start_daemon(mosquitto, make_config(model=tmp_path / "tank.yaml"))
    client = connect(mosquitto, POSTERIOR_FILTER)
    readings = [(message.topic, message.payload) for message in list_messages()]

    def get_distinct_posteriors():
        posteriors = client.wait_for_json(1)
        return list({(row["stream"], row["step"]): row for row in posteriors}.values())

    def publish_and_wait(start, end):
        client.publish_all(readings[start:end])
        daemon.wait_until(lambda: len(get_distinct_posteriors()) == end)

    publish_and_wait(0, 60)
    assert daemon.stop() == 0  # writes a snapshot, which the crash recovery then starts from
    daemon.start()
    publish_and_wait(60, 120)
    daemon.kill()
    daemon.start()
    publish_and_wait(120, len(readings))
    for stream in FRAMES:
        assert_matches_model(get_distinct_posteriors(), fit_tank().model, stream)
