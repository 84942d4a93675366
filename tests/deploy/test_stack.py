"""The Compose stack's configuration, run natively with other addresses and shorter intervals."""

import json
import math
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from ruamel.yaml import YAML

from tests.deploy.programs import DEPLOY_DIRECTORY, find_program
from tests.support.brokers import HOST, allocate_port
from tests.support.processes import CliProcess
from tests.support.shared import REPOSITORY_ROOT
from tests.support.waiting import wait_until

IDLE_READING = {"current": 0.8, "vibration": 0.3}
RUNNING_READING = {"current": 8, "vibration": 2}
FAULT_READING = {"current": 14, "vibration": 8}
GRAFANA_VARIABLES = {
    "$pipeline": "machine",
    "$stream": "sim1",
    "$__rate_interval": "1m",
    "$__range": "30m",
}


@pytest.fixture
def webhook():
    class WebhookHandler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            for alert in body["alerts"]:
                server.notifications.append((alert["annotations"]["summary"], alert["status"]))
            self.send_response(200)
            self.end_headers()

    with HTTPServer((HOST, 0), WebhookHandler) as server:
        server.notifications = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def daemon(request, tmp_path, mosquitto, start_daemon):
    config = YAML(typ="safe").load(DEPLOY_DIRECTORY / "streamhmm.yaml")
    config["pipelines"]["machine"]["model"] = (
        DEPLOY_DIRECTORY / config["pipelines"]["machine"]["model"]
    )
    process = start_daemon(mosquitto, config)
    request.addfinalizer(CliProcess(tmp_path / "sensors", "simulate", process.config_path).kill)
    return process


@pytest.fixture
def prometheus(request, tmp_path, daemon, webhook):
    """The address of a Prometheus server that sends its alerts to Alertmanager."""
    config_directory = shutil.copytree(DEPLOY_DIRECTORY / "prometheus", tmp_path / "prometheus")
    prometheus_address = f"{HOST}:{allocate_port()}"
    alertmanager_address = f"{HOST}:{allocate_port()}"
    for file in config_directory / "prometheus.yml", config_directory / "alertmanager.yml":
        text = file.read_text().replace("streamhmm:9877", daemon.address)
        text = text.replace("alertmanager:9093", alertmanager_address)
        text = text.replace("127.0.0.1:5001", f"{HOST}:{webhook.server_port}")
        file.write_text(re.sub(r"(_interval|_wait): \w+", r"\1: 1s", text))

    def start_server(name, config_name, listen_address, *flags):
        command = [
            find_program(name),
            f"--config.file={config_name}",
            f"--web.listen-address={listen_address}",
        ]
        process = subprocess.Popen([*command, *flags], cwd=config_directory)
        request.addfinalizer(process.wait)
        request.addfinalizer(process.kill)

    disable_clustering = "--cluster.listen-address="
    start_server(
        "prometheus-alertmanager",
        "alertmanager.yml",
        alertmanager_address,
        "--storage.path=alerts",
        disable_clustering,
    )
    start_server("prometheus", "prometheus.yml", prometheus_address, "--storage.tsdb.path=data")
    return prometheus_address


def has_data(prometheus, query):
    url = f"http://{prometheus}/api/v1/query?{urlencode({'query': query})}"
    with build_opener(ProxyHandler({})).open(url) as response:
        results = json.load(response)["data"]["result"]
    return any(math.isfinite(float(result["value"][1])) for result in results)


def collect_documented_queries():
    dashboard = json.loads((DEPLOY_DIRECTORY / "grafana/dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
        queries.append(f'label_replace({series}, "x", "1", "{label}", ".+") unless {series}')
    queries += re.findall(
        r"```promql\n(.*?)```", (REPOSITORY_ROOT / "docs/metrics.md").read_text(), re.S
    )
    return [re.sub(r"\$\w+", lambda match: GRAFANA_VARIABLES[match[0]], query) for query in queries]


def test_fault_alert_fires_and_resolves_at_webhook_and_all_queries_return_data(
    mosquitto, connect, webhook, prometheus
):
    client = connect(mosquitto)

    def publish_until_alert_status(reading, status):
        def publish_and_check_webhook():
            client.publish("plant/lathe/drive", reading)
            return ("fault on lathe", status) in webhook.notifications

        wait_until(publish_and_check_webhook, lambda: webhook.notifications, timeout=120)

    client.publish("plant/lathe/drive", RUNNING_READING)
    publish_until_alert_status(FAULT_READING, "firing")
    assert ("fault on lathe", "resolved") not in webhook.notifications
    publish_until_alert_status(IDLE_READING, "resolved")
    for query in collect_documented_queries():
        wait_until(lambda query=query: has_data(prometheus, query), query.strip)
