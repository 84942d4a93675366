"""Errors that `streamhmm cluster` reports without a RabbitMQ node."""

import json
import subprocess
import sys

import pytest

from tests.support.brokers import HOST, allocate_port
from tests.support.configs import make_config
from tests.support.processes import run_cli

PASSWORD = "horse"


def write_config(directory, **cluster_settings):
    unused_address = f"{HOST}:{allocate_port()}"
    config = make_config() | {
        "broker": {"url": f"mqtt://{unused_address}"},
        "http": {"listen": f"{HOST}:0"},
        "cluster": {"nodes": [f"rabbitmq-stream://{unused_address}"]} | cluster_settings,
    }
    config_path = directory / "config.yaml"
    config_path.write_text(json.dumps(config))
    return config_path


@pytest.mark.parametrize(
    ("command", "cluster_settings", "expected_message"),
    [
        ("status", {}, "connection refused"),
        ("import", {}, "no state directory"),
        ("work", {"nodes": [f"amqp://me:{PASSWORD}@{HOST}"]}, "expected rabbitmq-stream://"),
        ("work", {"partitions": 0}, "cluster.partitions"),
        ("work", {"password": PASSWORD}, "is required with a password"),
        ("work", {"ca_file": "ca.pem"}, "certificates need rabbitmq-stream+tls://"),
        ("work", {"ingests": {"a": "in/+", "b": "in/x"}}, "readings would count twice"),
        ("work", {"ingests": {"a": "other/#"}}, "no ingest subscribes to in/+"),
        ("ingest", {"ingests": {"a": "in/x", "b": "in/y"}}, "--name must be one of"),
    ],
)
def test_user_error_is_reported_without_traceback_or_password(
    tmp_path, command, cluster_settings, expected_message
):
    result = run_cli("cluster", command, write_config(tmp_path, **cluster_settings))
    assert result.returncode == 2
    assert expected_message in result.stderr
    assert "Traceback" not in result.stderr
    assert PASSWORD not in result.stderr


def block_rstream_import():
    sys.modules["rstream"] = None


def test_missing_rstream_error_names_the_extra_to_install(tmp_path):
    result = run_cli("cluster", "work", write_config(tmp_path), patch=block_rstream_import)
    assert result.returncode == 2
    assert "[cluster]" in result.stderr


def test_daemon_does_not_import_the_cluster_package():
    script = "import sys, streamhmm.cli.app, streamhmm.cli.commands.run; print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "streamhmm.daemon.service" in module_names
    assert "streamhmm.cluster" not in module_names
    assert "rstream" not in module_names
