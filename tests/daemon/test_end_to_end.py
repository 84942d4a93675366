import json
import signal
from typing import NamedTuple

import pytest

from tests.support.clients import ReceivedMessage
from tests.support.configs import POSTERIOR_FILTER, STATUS_TOPIC, make_config
from tests.support.processes import run_cli
from tests.support.shared import get_data_file, read_occupancy_rows


class ExpectedScore(NamedTuple):
    row_count: int
    correct_count: int
    log_likelihood: float


OCCUPANCY_SCORES = {
    "datatest": ExpectedScore(row_count=2665, correct_count=2605, log_likelihood=-34_780.739),
    "datatest2": ExpectedScore(row_count=9752, correct_count=9662, log_likelihood=-143_874.384),
}
STATE_BY_OCCUPANCY = {0: "empty", 1: "occupied"}


def interleave_readings(rows_by_stream):
    readings = []
    for index in range(max(len(rows) for rows in rows_by_stream.values())):
        for stream, rows in rows_by_stream.items():
            if index < len(rows):
                fields = {column: float(rows[index][column]) for column in ("Light", "CO2")}
                readings.append((f"in/{stream}", json.dumps(fields)))
    return readings


def test_occupancy_data_gives_the_reference_results_live_and_on_replay(
    mosquitto, connect, start_daemon
):
    rows_by_stream = {stream: read_occupancy_rows(f"{stream}.txt") for stream in OCCUPANCY_SCORES}
    readings = interleave_readings(rows_by_stream)
    daemon = start_daemon(mosquitto, make_config(model=get_data_file("occupancy/model.yaml")))
    client = connect(mosquitto, POSTERIOR_FILTER)
    client.publish_all(readings)
    live_results = client.wait_for_json(len(readings), timeout=200)

    for stream, expected in OCCUPANCY_SCORES.items():
        results = [result for result in live_results if result["stream"] == stream]
        labels = [STATE_BY_OCCUPANCY[int(row["Occupancy"])] for row in rows_by_stream[stream]]
        assert [result["step"] for result in results] == list(range(1, expected.row_count + 1))
        correct_count = sum(
            result["state"] == label for result, label in zip(results, labels, strict=True)
        )
        assert correct_count == expected.correct_count
        log_likelihood = sum(result["loglik"] for result in results)
        assert log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-3)

    recording = "".join(
        json.dumps({"time": result["time"], "topic": topic, "payload": payload}) + "\n"
        for result, (topic, payload) in zip(live_results, readings, strict=True)
    )
    replay_output = run_cli("replay", daemon.config_path, "-", stdin=recording).stdout
    messages = [json.loads(line) for line in replay_output.splitlines()]
    replayed_results = [
        message["payload"] for message in messages if message["topic"].endswith("/posterior")
    ]
    assert replayed_results == live_results


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_signal_stops_the_daemon_and_publishes_offline(
    broker, connect, start_daemon, signal_number
):
    client = connect(broker, STATUS_TOPIC, POSTERIOR_FILTER)
    daemon = start_daemon(broker, make_config(), fresh=signal_number == signal.SIGINT)
    client.publish("in/a", 100)
    assert client.wait_for_json(1, POSTERIOR_FILTER)[0]["state"] == "run"
    assert daemon.stop(signal_number) == 0
    assert "WARNING" not in daemon.log
    status_message = connect(broker, STATUS_TOPIC).wait_for_messages()[0]
    assert status_message == ReceivedMessage(STATUS_TOPIC, b"offline", retained=True)


def test_embedded_broker_sends_a_retained_message_only_to_matching_subscribers(
    embedded_broker, connect
):
    publisher = connect(embedded_broker, "retained")
    publisher.publish("retained", "old", retain=True)
    publisher.wait_for_messages()
    other_subscriber = connect(embedded_broker, "live")
    publisher.publish("live", "new")
    other_subscriber.wait_for_messages(1, "live")
    assert [message.topic for message in other_subscriber.messages] == ["live"]
    retained_message = connect(embedded_broker, "retained").wait_for_messages()[0]
    assert retained_message == ReceivedMessage("retained", b"old", retained=True)
