import json
import signal
import time
from pathlib import Path

import pytest

from tests.support.configs import POSTERIOR_FILTER, make_config, make_pipeline
from tests.support.load_generator import LoadGenerator, encode_publish


@pytest.mark.parametrize("build", ["system", "newer"])
@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
@pytest.mark.parametrize("payloads", [[b"5", b"6"], [b"5", b"5"]], ids=["varied", "identical"])
def test_switch_to_an_overlapping_filter_applies_each_reading_exactly_once(
    start_mosquitto, start_daemon, build, protocol, payloads
):
    broker_section = {"broker": {"protocol": protocol}}
    broker = start_mosquitto(build)
    daemon = start_daemon(broker, make_config("in/{stream}") | broker_section)
    with LoadGenerator(broker) as generator:
        for subscription_count, topic in enumerate(["+/{stream}", "in/{stream}"] * 3, start=2):
            daemon.write_config(make_config(topic) | broker_section)
            daemon.send_signal(signal.SIGHUP)
            while daemon.log.count("subscribed over") != subscription_count:
                generator.send_packets(encode_publish("in/a", payload) for payload in payloads)
                time.sleep(0.0002)
        generator.send_packets([encode_publish("in/last", b"5")])
    daemon.wait_for_metric("streams", 2)
    assert daemon.get_metric("readings_total") == generator.sent_count


@pytest.fixture
def restricted_broker(tmp_path, start_mosquitto):
    """Refuses subscriptions to `secret/`. An ACL file would grant them and deliver nothing."""
    plugin_path = next(Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"), None)
    if not plugin_path:
        pytest.skip("needs mosquitto's dynamic security plugin")
    actions = ["publishClientSend", "publishClientReceive", "subscribe", "unsubscribe"]
    deny_rule = {"acltype": "subscribePattern", "topic": "secret/#", "allow": False}
    rules = {
        "defaultACLAccess": dict.fromkeys(actions, True),
        "clients": [],
        "roles": [{"rolename": "limited", "acls": [deny_rule]}],
        "groups": [{"groupname": "anonymous", "roles": [{"rolename": "limited"}]}],
        "anonymousGroup": "anonymous",
    }
    rules_path = tmp_path / "rules.json"
    rules_path.write_text(json.dumps(rules))
    return start_mosquitto(plugin=plugin_path, plugin_opt_config_file=rules_path)


@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
def test_subscription_refused_at_startup_is_fatal(restricted_broker, start_daemon, protocol):
    config = make_config("secret/{stream}") | {"broker": {"protocol": protocol}}
    daemon = start_daemon(restricted_broker, config, ready=False)
    assert daemon.wait() == 2
    assert "refused the subscription to secret/+" in daemon.log


def test_subscription_refused_on_reload_does_not_stop_other_pipelines(
    restricted_broker, connect, start_daemon
):
    daemon = start_daemon(restricted_broker, make_config())
    client = connect(restricted_broker, POSTERIOR_FILTER)
    daemon.reload({"pipelines": {"m": make_pipeline(), "s": make_pipeline("secret/{stream}")}})
    daemon.wait_for_log("refused the subscription to secret/+")
    client.publish("in/a", 5)
    client.wait_for_messages(1)
    assert not daemon.is_ready()
    daemon.reload(make_config())
    daemon.wait_until_ready()
    assert "connection is down" not in daemon.log
