"""The shipped configurations behave as their comments describe."""

import json
import re
import shlex
from datetime import datetime
from typing import NamedTuple

import numpy as np
import pytest

from streamhmm.cli.simulator import simulate_stream
from streamhmm.config.loader import load_config
from tests.support.engines import START_TIME, EngineHarness, make_message
from tests.support.shared import REPOSITORY_ROOT, get_data_file

EXAMPLE_NAMES = sorted(path.name for path in (REPOSITORY_ROOT / "config").glob("*.yaml"))


def load_example(name):
    return EngineHarness(load_config(REPOSITORY_ROOT / "config" / name))


@pytest.mark.parametrize("name", sorted(set(EXAMPLE_NAMES) - {"demo.yaml", "sparkplug.yaml"}))
def test_message_in_an_example_comment_is_accepted(name):
    command = re.search(r"mosquitto_pub .*", (REPOSITORY_ROOT / "config" / name).read_text())[0]
    arguments = shlex.split(command)
    harness = load_example(name)
    harness.send_message(
        100, arguments[arguments.index("-m") + 1], arguments[arguments.index("-t") + 1]
    )
    assert harness.reading_count
    assert not harness.diagnostics


@pytest.mark.parametrize("name", EXAMPLE_NAMES)
def test_simulated_messages_match_the_inputs_of_each_example(name):
    harness = load_example(name)
    for pipeline in harness.engine.pipelines.values():
        simulation = simulate_stream(pipeline, "sim1", np.random.default_rng(1))
        previous_count = harness.reading_count
        for second in range(20):
            harness.process_messages(
                *(make_message(second, *publication) for publication in next(simulation))
            )
        assert harness.reading_count - previous_count >= 20
    assert set(harness.diagnostic_counts) <= {"clock_fault", "out_of_range", "reported_missing"}


def test_simulated_messages_satisfy_a_filter_on_a_stream_name_field():
    harness = EngineHarness(inputs=[{"preset": "rtl_433", "where": {"model": "TH"}}])
    simulation = simulate_stream(harness.engine.pipelines["m"], "sim1", np.random.default_rng(1))
    harness.process_messages(make_message(0, *next(simulation)[0]))
    assert harness.get_posterior_values("stream") == ["TH/sim1"]


OFFICE_ENTRY_SECONDS = 7207.3
OFFICE_EXIT_SECONDS = 10800
OFFICE_END_SECONDS = 14400


def make_office_messages(co2_after_exit):
    """The office is empty for two hours, occupied for one with intermittent motion, then empty."""
    motion = [(0, False), (OFFICE_ENTRY_SECONDS, True)]
    for second in range(7300, OFFICE_EXIT_SECONDS - 240, 240):
        motion += [(second, False), (second + 150, True)]
    motion.append((OFFICE_EXIT_SECONDS, False))
    messages = [
        make_message(second, "zigbee2mqtt/pir_3", {"occupancy": is_occupied, "battery": 71})
        for second, is_occupied in motion
    ]
    for second, is_closed in (0, True), (7205, False), (7215, True), (10790, False), (10795, True):
        messages.append(make_message(second, "zigbee2mqtt/hall/door", {"contact": is_closed}))
    for second in range(1, OFFICE_END_SECONDS, 60):
        if second < OFFICE_ENTRY_SECONDS:
            co2 = 430
        elif second < OFFICE_EXIT_SECONDS:
            co2 = 900
        else:
            co2 = co2_after_exit
        messages.append(make_message(second, "air-monitor/sensor/co2/state", str(co2)))
    return sorted(messages, key=lambda message: message.time)


@pytest.mark.parametrize("co2", [700, 900])
def test_office_is_occupied_immediately_and_empties_despite_high_co2(co2):
    messages = make_office_messages(co2)
    harness = load_example("office.yaml").process_messages(*messages)
    entry_event, exit_event = harness.get_events("change")
    assert entry_event["to"] == "occupied"
    assert exit_event["to"] == "empty"
    assert 0 <= entry_event["time"] - (START_TIME + OFFICE_ENTRY_SECONDS) < 1
    assert 0 < exit_event["time"] - (START_TIME + OFFICE_EXIT_SECONDS) < 15 * 60
    assert [alert["status"] for alert in harness.get_events("alert")] == ["firing", "resolved"]
    assert {posterior["stream"] for posterior in harness.posteriors} == {"office"}
    assert not harness.diagnostics


class WasherRecording(NamedTuple):
    messages: list
    start_time: float
    """The time of the first reading above 5 W."""
    end_time: float


def read_washer_recording(min_interval):
    """Keep only messages that are at least `min_interval` seconds apart."""
    lines = get_data_file("appliances/washer.csv").read_text().split("\n")
    rows = [line.split(";") for line in lines if line.count(";") == 2]
    messages = []
    active_times = []
    previous_second = -np.inf
    for time_text, watts, _ in rows:
        local_time = datetime.strptime(time_text, "%d/%m/%Y %H:%M:%S")
        second = (local_time - datetime(2012, 5, 21)).total_seconds()
        if int(watts) > 5:
            active_times.append(START_TIME + second)
        if not min_interval or second - previous_second >= min_interval:
            payload = {"Time": local_time.isoformat(), "ENERGY": {"Power": int(watts)}}
            messages.append(make_message(second, "tele/washer/SENSOR", payload))
            previous_second = second
    return WasherRecording(messages, start_time=active_times[0], end_time=active_times[-1])


@pytest.mark.parametrize("min_interval", [0, 10, 60])
def test_recorded_wash_is_one_cycle_with_one_alert(min_interval):
    messages, start_time, end_time = read_washer_recording(min_interval)
    harness = load_example("washer.yaml").process_messages(*messages)
    start, end = harness.get_events("change")
    assert start["to"] == "running"
    assert end["to"] == "idle"
    assert abs(start["time"] - start_time) < 300
    assert abs(end["time"] - end_time) < 300
    (finished,) = harness.get_events("alert")
    assert finished["name"] == "finished"
    assert finished["status"] == "firing"
    assert 180 <= finished["time"] - end["time"] < 420
    assert len(harness.posteriors) == len(messages)


def test_late_upload_of_an_hour_of_wearable_samples_gives_an_hour_of_steps():
    rng = np.random.default_rng(3)
    messages = []
    amplitudes = {"still": 0.05, "walking": 3, "running": 9}
    for batch_index in range(1800):
        amplitude = list(amplitudes.values())[batch_index // 600]
        xyz = rng.normal([0, 0, 9.81], 0.03, (100, 3))
        xyz[:, 2] += amplitude * np.sin(np.arange(100) / 4)
        payload = {"t0": int(START_TIME + 2 * batch_index) * 1000, "xyz": xyz.round(3).tolist()}
        messages.append(make_message(7200 + batch_index / 1000, "band/left/imu", payload))
    harness = load_example("wearable.yaml").process_messages(*messages)
    assert harness.times == list(range(2, 3600, 2))
    assert harness.reading_count == 180_000
    changes = [
        (change["to"], change["time"] - START_TIME) for change in harness.get_events("change")
    ]
    assert [state for state, _ in changes] == ["walking", "running"]
    assert [time for _, time in changes] == pytest.approx([1200, 2400], abs=8)
    assert not harness.diagnostics


@pytest.mark.parametrize("by_name", [True, False])
def test_noisy_classifier_scores_are_smoothed(by_name):
    rng = np.random.default_rng(5)
    states = ["clear", "person", "vehicle"]
    true_states = np.repeat([0, 1, 0], 200)
    scores = np.array(
        [rng.dirichlet([2, 1, 1] + 3 * (np.arange(3) == state)) for state in true_states]
    )
    assert np.count_nonzero(np.diff(scores.argmax(axis=1))) > 50
    harness = load_example("classifier.yaml")
    for frame, row in enumerate(scores.tolist()):
        payload = {"scores": dict(zip(states, row, strict=True)) if by_name else row}
        harness.send_message(frame / 10, json.dumps(payload), "camera/gate/scores")
    assert [change["to"] for change in harness.get_events("change")] == ["person", "clear"]
    assert [alert["status"] for alert in harness.get_events("alert")] == ["firing", "resolved"]
    assert len(harness.posteriors) < len(true_states) / 5
