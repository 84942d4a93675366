import re
import shlex
import subprocess
from urllib.request import urlopen

from tests.support.configs import POSTERIOR_FILTER, make_config
from tests.support.processes import CliProcess, run_cli


def test_watch_shows_posteriors_of_simulated_streams(tmp_path, broker, start_daemon, connect):
    daemon = start_daemon(broker, make_config())
    client = connect(broker, POSTERIOR_FILTER)
    watcher = CliProcess(tmp_path / "watcher", "watch", daemon.config_path)
    watcher.wait_for_log("subscribed at")
    options = ["--streams", 2, "--steps", 30, "--rate", 100, "--seed", 1]
    assert run_cli("simulate", daemon.config_path, *options).returncode == 0
    assert {posterior["state"] for posterior in client.wait_for_json(60)} == {"idle", "run"}
    assert watcher.stop() == 0
    assert re.search(r"m +sim2 +\d+ +(idle|run) \d+%", watcher.stdout)


def test_command_printed_by_demo_publishes_a_reading(tmp_path, write_config):
    config_path = write_config(make_config() | {"http": {"listen": "127.0.0.1:0"}})
    # With an empty PATH, the demo suggests amqtt_pub instead of mosquitto_pub.
    demo = CliProcess(tmp_path / "demo", "demo", config_path, env={"PATH": ""})
    try:
        match = demo.wait_until(lambda: re.search(r"^  (\S*amqtt_pub .*)\n", demo.stdout, re.M))
        subprocess.run(shlex.split(match[1]), check=True, timeout=60, capture_output=True)
        metrics_url = re.search(r"http://\S+/metrics", demo.stdout)[0]
        demo.wait_until(lambda: b'stream="example"' in urlopen(metrics_url).read())
    finally:
        assert demo.stop() == 0
    assert re.search(r"m +sim1 +\d+ +(idle|run)", demo.stdout)
