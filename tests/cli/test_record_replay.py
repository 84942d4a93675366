import json

from tests.support.configs import make_config
from tests.support.processes import CliProcess, run_cli

RECORDED_LINE = '{"time": 1773042000, "topic": "in/a", "payload": "5"}\n'


def parse_replay_output(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def select_payloads(messages, topic_suffix):
    return [message["payload"] for message in messages if message["topic"].endswith(topic_suffix)]


def test_replay_explain_adds_log_densities_to_every_step(write_config):
    config_path = write_config(make_config(publish={"tolerance": 0.5}))
    result = run_cli("replay", config_path, "-", "--explain", stdin=RECORDED_LINE * 2)
    posteriors = select_payloads(parse_replay_output(result), "posterior")
    expected_explanation = {
        "features": {"w": 5},
        "log_density": {"w": {"idle": -1.612086, "run": -48.346524}},
    }
    assert [posterior["explain"] for posterior in posteriors] == [expected_explanation] * 2


def test_replay_prints_plain_text_payloads_as_json_strings(write_config):
    config_path = write_config(make_config(forget_after=1) | {"home_assistant": True})
    recording = RECORDED_LINE + RECORDED_LINE.replace("000,", "009,")
    messages = parse_replay_output(run_cli("replay", config_path, "-", stdin=recording))
    assert select_payloads(messages, "availability") == ["online", "", "online"]


def test_replay_prints_results_that_precede_an_invalid_line(write_config):
    recording = f"{RECORDED_LINE}\n{RECORDED_LINE[:20]}"
    result = run_cli("replay", write_config(make_config()), "-", stdin=recording)
    assert result.returncode == 2
    assert result.stdout.count("/posterior") == 1
    assert "error: -:3: " in result.stderr


def test_record_appends_exact_input_messages_without_loading_the_model(
    tmp_path, write_config, broker, connect
):
    config = make_config(inputs=[{"topic": "#", "exclude": "alarm/#"}], model="missing.yaml")
    config_path = write_config(config, broker)
    recording_path = tmp_path / "recording.jsonl"
    client = connect(broker)
    for line_count, payload in enumerate([b'{"w": 5}', b"\xff"], start=1):
        recorder = CliProcess(tmp_path / "recorder", "record", config_path, "-o", recording_path)
        recorder.wait_for_log("subscribed at")
        client.publish_all([("streamhmm/output", "1"), ("alarm/code", "1"), ("in/ü", payload)])
        recorder.wait_until(
            lambda expected=line_count: recording_path.read_text().count("\n") == expected
        )
        assert recorder.stop() == 0
    first_record = json.loads(recording_path.read_text().splitlines()[0])
    assert first_record == {"time": first_record["time"], "topic": "in/ü", "payload": '{"w": 5}'}
    result = run_cli("replay", write_config(make_config()), recording_path)
    assert parse_replay_output(result)[0]["payload"]["time"] == first_record["time"]
    assert "is not UTF-8" in result.stderr


def test_record_does_not_modify_a_file_that_is_not_a_recording(write_config):
    config_path = write_config(make_config())
    original_content = config_path.read_text()
    assert run_cli("record", config_path, "-o", config_path).returncode == 2
    assert config_path.read_text() == original_content
