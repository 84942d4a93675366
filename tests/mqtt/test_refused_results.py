import pytest

from tests.support.configs import POSTERIOR_FILTER, make_config

LONG_STREAM_NAME = "x" * 250


@pytest.mark.parametrize("build", ["system", "newer"])
@pytest.mark.parametrize("protocol", ["5", "3.1.1"])
@pytest.mark.parametrize("broker_option", ["max_packet_size", "message_size_limit", "acl_file"])
def test_refused_result_does_not_block_other_results(
    tmp_path, start_mosquitto, connect, start_daemon, build, protocol, broker_option
):
    acl_path = tmp_path / "acl"
    acl_path.write_text(f"topic readwrite #\ntopic deny streamhmm/m/{LONG_STREAM_NAME}/posterior\n")
    option_value = acl_path if broker_option == "acl_file" else 400
    broker = start_mosquitto(build, **{broker_option: option_value})
    daemon = start_daemon(broker, make_config() | {"broker": {"protocol": protocol}})
    client = connect(broker, POSTERIOR_FILTER)
    client.publish_all([("in/a", 5), (f"in/{LONG_STREAM_NAME}", 5)] * 3 + [("in/last", 5)])
    client.wait_for_messages(1, "streamhmm/m/last/posterior")
    steps = [(result["stream"], result["step"]) for result in client.wait_for_json()]
    unique_steps = list(dict.fromkeys(steps))
    assert unique_steps == [("a", 1), ("a", 2), ("a", 3), ("last", 1)]

    # MQTT 3.1.1 has no negative PUBACK: a broker either disconnects or silently drops the message.
    if protocol == "5" or broker_option == "max_packet_size":
        daemon.wait_until(lambda: daemon.get_metric("results_refused_total") >= 3)
        assert "the broker refused a result on 'streamhmm/m/xxx" in daemon.log
    daemon.wait_for_metric("queue_depth", 0)
    daemon.wait_until_ready()
