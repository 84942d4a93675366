"""A short failover test on one RabbitMQ node, for CI."""

import re

from tests.cluster.deployment import enable_frequent_snapshots
from tests.cluster.workload import STREAM_NAMES
from tests.sparkplug.payloads import EdgeNode, make_sparkplug_config
from tests.support.waiting import wait_until

NODE_COUNT = 1


def test_killing_a_worker_loses_no_reading(create_cluster, create_harness, print_statistics):
    cluster = create_cluster(partitions=4)
    harness = create_harness(cluster)
    ingest = cluster.add_ingest().start()
    killed_worker = cluster.add_worker().start(patch=enable_frequent_snapshots)
    successor = cluster.add_worker().start(patch=enable_frequent_snapshots)
    cluster.wait_until_assigned([killed_worker, successor], min_partition_count=2)
    with harness.generate_load():
        killed_worker.wait_until(lambda: killed_worker.get_metric("snapshots_total") >= 4)
        recovery_seconds = harness.measure_recovery_seconds(killed_worker.kill)
    print_statistics(harness.verify_delivery([ingest]) | {"seconds to resume": recovery_seconds})
    assert re.search(r"partition \d assigned, starting at offset [1-9]", successor.log)
    cluster.wait_until_caught_up()
    assert {status["owner"] for status in cluster.fetch_statuses()} == {successor.name}
    assert successor.get_metric("streams", pipeline="m") == len(STREAM_NAMES)
    samples = successor.get_metric_samples("state_probability", pipeline="m", state="run")
    assert len(samples) == len(STREAM_NAMES)
    assert successor.stop() == 0


def test_sparkplug_sessions_span_partitions_and_survive_a_failover(
    create_cluster, mosquitto, connect
):
    cluster = create_cluster(partitions=4, pipelines=make_sparkplug_config()["pipelines"])
    cluster.add_ingest().start()
    killed_worker = cluster.add_worker().start(patch=enable_frequent_snapshots)
    client = connect(mosquitto, "streamhmm/m/+/state", "spBv1.0/plant/NCMD/edge")
    devices = "abcdefgh"
    node = EdgeNode()

    def wait_for_states(expected_state, is_stale=False):
        def list_states():
            states = {message.topic: message.json for message in client.get_messages("streamhmm/#")}
            return [(state["state"], state["stale"]) for state in states.values()]

        wait_until(
            lambda: list_states() == [(expected_state, is_stale)] * len(devices), list_states
        )

    client.publish(*node.make_data(10.0, "a"))
    client.wait_for_messages(1, "spBv1.0/#")
    client.publish_all([node.make_node_birth(), *map(node.make_device_birth, devices)])
    wait_for_states("idle")
    killed_worker.kill()
    successor = cluster.add_worker().start()
    client.publish_all([node.make_data(10.0, device) for device in devices])
    wait_for_states("run")
    client.publish(*node.make_node_death(node.bd_seq))
    wait_for_states("run", is_stale=True)
    assert successor.get_metric("sequence_missed_total") == 0
