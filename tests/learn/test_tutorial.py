"""Follows docs/tutorial.md: its own files and commands, against a real broker."""

import re
import shlex
import signal
import subprocess
import sys
from datetime import UTC, datetime

from tests.support.brokers import allocate_port
from tests.support.processes import CliProcess, run_cli
from tests.support.shared import REPOSITORY_ROOT
from tests.support.waiting import wait_until

PAGE = (REPOSITORY_ROOT / "docs" / "tutorial.md").read_text()
READING_COUNT = 24 * 60


def find_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.S)


def test_tutorial_leads_from_a_recording_to_an_alert(broker, connect, tmp_path, request):
    for name, content in re.findall(r"Save \w+ as `(.+?)`:\n\n```\w+\n(.*?)```", PAGE, re.S):
        (tmp_path / name).write_text(content)
    env = {
        "STREAMHMM_BROKER__URL": broker.url,
        "STREAMHMM_HTTP__LISTEN": f"127.0.0.1:{allocate_port()}",
    }
    monday, tuesday, fitting, evaluation, running = (
        [shlex.split(line) for line in block.replace("\\\n", "").splitlines()]
        for block in find_code_blocks("sh")
    )
    client = connect(broker, "streamhmm/status", running[1][-1])

    def start_command(command):
        process = CliProcess(tmp_path / f"log-{command[-1]}", *command[1:], env=env, cwd=tmp_path)
        request.addfinalizer(process.kill)
        return process

    def publish_sensor_day(command):
        printed = subprocess.check_output([sys.executable, *command[1:3]], cwd=tmp_path, text=True)
        topic = command[command.index("-t") + 1]
        client.publish_all([(topic, line) for line in printed.splitlines()])

    for record, sensor in (monday, tuesday):
        recorder = start_command(record)
        file = tmp_path / record[-1]
        recorder.wait_for_log("subscribed at")
        publish_sensor_day(sensor)
        wait_until(lambda file=file: file.read_text().count("\n") == READING_COUNT)
        assert recorder.stop(signal.SIGINT) == 0

    printed = ""
    for command in fitting + evaluation:
        completed = run_cli(
            *command[1 : command.index(">") if ">" in command else None], cwd=tmp_path
        )
        assert completed.returncode == 0, completed.stderr
        printed += completed.stdout
    for excerpt in find_code_blocks("text"):
        assert excerpt in printed
    assert all((tmp_path / name).stat().st_size for name in ("scores.png", "tuesday.png"))

    start_command(running[0])
    client.wait_for_messages(1, "streamhmm/status")
    publish_sensor_day(running[2])

    def get_alert_events():
        events = [message.json for message in client.wait_for_messages(1, running[1][-1])]
        alert_events = [event for event in events if event["type"] == "alert"]
        return alert_events if len(alert_events) >= 2 else None

    fired, resolved = wait_until(get_alert_events)
    assert (fired["status"], resolved["status"]) == ("firing", "resolved")
    assert "10:00" < f"{datetime.fromtimestamp(fired['time'], UTC):%H:%M}" < "10:10"
    assert "11:00" <= f"{datetime.fromtimestamp(resolved['time'], UTC):%H:%M}" < "11:15"
