"""Operator actions and degraded conditions, on one RabbitMQ node."""

import asyncio
import itertools
import json

import pytest

from streamhmm.cluster.entries import ConfigEntry, encode_record
from streamhmm.cluster.rabbitmq.connection import RabbitConnection
from streamhmm.cluster.worker.assignment import PartitionAssignment
from streamhmm.cluster.worker.partition_consumer import PartitionConsumer
from streamhmm.engine.storage.version import FORMAT_VERSION
from tests.cluster.workload import PIPELINES, STREAM_NAMES
from tests.runtime.test_startup_signals import block_compilation
from tests.support.configs import (
    POSTERIOR_FILTER,
    STATUS_TOPIC,
    make_config,
    make_model,
    make_pipeline,
)
from tests.support.daemons import DaemonProcess
from tests.support.waiting import wait_until

NODE_COUNT = 1
LARGE_PAYLOAD = {"w": 5, "padding": "x" * 20_000}


@pytest.fixture
def create_minimal_cluster(create_cluster):
    """One pipeline, and by default one partition with one replica."""

    def create_deployment(**overrides):
        settings = {"partitions": 1, "replicas": 1} | overrides
        return create_cluster(**make_config(), **settings)

    return create_deployment


def test_import_preserves_beliefs_and_queued_readings(
    create_cluster, create_harness, mosquitto, tmp_path
):
    cluster = create_cluster(partitions=3)
    harness = create_harness(cluster)
    assert "no state directory" in cluster.run_command("import").stderr
    daemon = DaemonProcess(tmp_path, mosquitto.url, cluster.config).start()
    try:
        harness.publish_messages(400)
        harness.wait_for_all_results()
        assert "another streamhmm process has locked" in cluster.run_command("import").stderr
    finally:
        daemon.stop()
    harness.publish_messages(200)  # the broker queues these in the daemon's session
    assert "m: imported 24 streams" in cluster.run_command("import").stdout
    cluster.add_ingest().start()
    cluster.add_worker().start()
    harness.publish_messages(200)
    harness.wait_for_all_results()
    harness.assert_matches_single_engine(harness.get_unique_publications())
    second_import = cluster.run_command("import")
    assert second_import.returncode == 2
    assert "would overwrite" in second_import.stderr


def test_each_ingest_appends_only_its_topics(create_cluster, create_harness):
    cluster = create_cluster(partitions=3, ingests={"a": "in/+", "b": ["door/#", "gateway"]})
    harness = create_harness(cluster)
    ingest_a = cluster.add_ingest("--name", "a").start()
    ingest_b = cluster.add_ingest("--name", "b").start()
    worker = cluster.add_worker().start()
    with harness.generate_load():
        worker.wait_until(lambda: worker.get_metric("snapshots_total"))
        ingest_b.kill()
        harness.wait_for_new_results()
        ingest_b.start()
    harness.wait_for_all_results()
    expected_count = sum(message.topic.startswith("in/") for message in harness.sent_messages)
    ingest_a.wait_for_metric("partition_messages_total", expected_count)
    harness.verify_delivery([ingest_a, ingest_b])


def test_reloaded_model_reaches_workers_through_the_log(create_cluster, create_harness):
    cluster = create_cluster(partitions=2)
    harness = create_harness(cluster)
    ingest = cluster.add_ingest().start()
    first_worker = cluster.add_worker().start()
    new_model = PIPELINES["m"]["model"] | {"states": ["idle", "busy"]}
    new_pipelines = PIPELINES | {"m": PIPELINES["m"] | {"model": new_model}}
    with harness.generate_load():
        harness.wait_for_new_results()
        ingest.reload({"pipelines": {"m": make_pipeline(model=make_model(start=[2, 2]))}})
        assert ingest.get_metric("reload_failures_total") == 1
        ingest.reload(cluster.config | {"pipelines": new_pipelines})
        harness.wait_for_new_results()
        first_worker.kill()
        cluster.add_worker().start()  # its configuration file has the old model
        harness.wait_for_new_results()
    harness.wait_for_all_results()
    publications = harness.get_unique_publications()
    for stream_name in STREAM_NAMES:
        results = [
            json.loads(publication.payload)
            for publication in publications
            if publication.topic == f"streamhmm/m/{stream_name}/posterior"
        ]
        assert [result["step"] for result in results] == list(range(1, len(results) + 1))
        uses_new_model = ["busy" in result["posterior"] for result in results]
        assert uses_new_model == sorted(uses_new_model)
        assert not uses_new_model[0]
        assert uses_new_model[-1]


def test_stale_retained_state_is_republished(create_minimal_cluster, mosquitto, connect):
    topic = "streamhmm/m/a/state"
    cluster = create_minimal_cluster()
    cluster.add_ingest().start()
    worker = cluster.add_worker().start()
    client = connect(mosquitto, topic)
    cluster.wait_until_assigned([worker])
    client.publish_all([("in/a", {"w": 5}), ("in/a", {"w": 100})])
    wait_until(lambda: any(message.json["step"] == 2 for message in client.get_messages(topic)))
    stale_payload = client.get_messages(topic)[0].payload
    current_payload = client.get_messages(topic)[-1].payload
    assert json.loads(stale_payload)["step"] == 1

    def fetch_retained_payload():
        return connect(mosquitto, topic).wait_for_messages()[0].payload

    client.publish(topic, stale_payload, retain=True)
    worker.wait_for_metric("retained_repairs_total", 1)
    wait_until(lambda: fetch_retained_payload() == current_payload)

    # Repeat while the partition has no owner that could observe the stale message.
    assert worker.stop() == 0
    client.publish(topic, stale_payload, retain=True)
    assert fetch_retained_payload() == stale_payload
    worker.start()
    wait_until(lambda: fetch_retained_payload() == current_payload)


def delay_restore():
    """Patch a worker so that it is still restoring its partitions when another worker is killed."""
    restore_checkpoint = PartitionConsumer._restore_checkpoint

    async def restore_after_delay(self):
        await asyncio.sleep(3)
        await restore_checkpoint(self)

    PartitionConsumer._restore_checkpoint = restore_after_delay


def ignore_first_deactivation():
    """Patch a worker to behave as if RabbitMQ had deactivated it without a consumer update."""
    handle_update = PartitionAssignment.handle_consumer_update
    deactivation_counter = itertools.count()

    async def handle_or_ignore_update(self, is_active):
        if is_active or next(deactivation_counter) > 0:
            await handle_update(self, is_active)

    PartitionAssignment.handle_consumer_update = handle_or_ignore_update


def test_silently_deactivated_worker_releases_its_partition(create_cluster, create_harness):
    cluster = create_cluster(partitions=2)
    harness = create_harness(cluster)
    ingest = cluster.add_ingest().start()
    stale_worker = cluster.add_worker().start(patch=ignore_first_deactivation)
    cluster.wait_until_assigned([stale_worker])
    with harness.generate_load():
        added_worker = cluster.add_worker().start()
        wait_until(lambda: "is also owned by" in stale_worker.log + added_worker.log)
        cluster.wait_until_assigned([stale_worker, added_worker])
        harness.wait_for_new_results()
    harness.verify_delivery([ingest])


@pytest.mark.parametrize("patch", [None, delay_restore])
def test_status_is_online_until_the_last_worker_stops(
    create_minimal_cluster, mosquitto, connect, patch
):
    cluster = create_minimal_cluster(partitions=2)
    client = connect(mosquitto, STATUS_TOPIC)
    cluster.add_ingest().start()
    first_worker = cluster.add_worker().start()
    last_worker = cluster.add_worker().start(patch=patch)
    cluster.wait_until_assigned([first_worker, last_worker])
    first_worker.kill()
    wait_until(lambda: b"offline" in [message.payload for message in client.messages])
    client.wait_for_last_payload(STATUS_TOPIC, b"online")
    last_worker.stop()
    client.wait_for_last_payload(STATUS_TOPIC, b"offline")
    result = cluster.run_command("status")
    assert result.returncode == 1
    assert "no worker is assigned" in result.stderr


def test_worker_without_mqtt_releases_its_partitions(create_cluster, create_harness, mqtt_proxy):
    cluster = create_cluster(partitions=2)
    harness = create_harness(cluster)
    ingest = cluster.add_ingest().start()
    proxied_worker = cluster.add_worker(mqtt_proxy=mqtt_proxy).start()
    direct_worker = cluster.add_worker().start()
    cluster.wait_until_assigned([proxied_worker, direct_worker])
    with harness.generate_load():
        harness.wait_for_new_results()
        mqtt_proxy.close()
        harness.wait_for_new_results()
    assert not proxied_worker.get_assigned_partitions()
    assert not proxied_worker.is_ready()
    harness.verify_delivery([ingest])


def delay_revocation_response():
    handle_consumer_update = PartitionAssignment.handle_consumer_update

    async def handle_update_with_delay(self, is_active):
        await handle_consumer_update(self, is_active)
        if not is_active:
            await asyncio.sleep(3)

    PartitionAssignment.handle_consumer_update = handle_update_with_delay


def test_partition_is_reassigned_if_its_successor_fails_during_handover(create_minimal_cluster):
    cluster = create_minimal_cluster(partitions=2)
    slow_worker = cluster.add_worker().start(patch=delay_revocation_response)
    cluster.wait_until_assigned([slow_worker])
    successor = cluster.add_worker().start(ready=False)
    slow_worker.wait_for_log("partition 1 revoked")
    successor.kill()
    cluster.wait_until_assigned([slow_worker])
    assert "partition 1 has no owner" in slow_worker.log


def test_lag_is_reported_while_output_is_blocked(
    create_minimal_cluster, mosquitto, connect, mqtt_proxy
):
    cluster = create_minimal_cluster()
    client = connect(mosquitto)
    cluster.add_ingest().start()
    worker = cluster.add_worker(mqtt_proxy=mqtt_proxy).start()
    cluster.wait_until_caught_up()
    mqtt_proxy.drop_traffic("client", connect_contains=b"out")
    client.publish_all([("in/a", {"w": 5})] * 9000)
    worker.wait_until(lambda: worker.get_metric("partition_lag_seconds", partition="0") > 1)
    assert worker.get_metric("partition_lag_entries") > 0
    assert cluster.fetch_statuses()[0]["lag_seconds"] > 1
    mqtt_proxy.close_connections()
    worker.wait_for_metric("readings_total", 9000)
    worker.wait_for_metric("partition_lag_entries", 0)


def test_snapshots_cover_the_entries_that_retention_deletes(
    create_minimal_cluster, mosquitto, connect
):
    cluster = create_minimal_cluster(log_retention="1MiB")
    client = connect(mosquitto, POSTERIOR_FILTER)
    cluster.add_ingest().start()
    worker = cluster.add_worker().start()
    for sent_count in range(1, 151):
        client.publish("in/a", LARGE_PAYLOAD)
        client.wait_for_messages(sent_count)
    wait_until(lambda: len(cluster.read_log(partition_index=0)) < 100)
    worker.kill()
    worker.start()
    client.publish("in/a", LARGE_PAYLOAD)
    wait_until(lambda: client.messages[-1].json["step"] == 151, lambda: worker.log)
    assert worker.get_metric("losses_accepted_total") == 0


def test_retention_gap_stops_the_partition_until_loss_is_accepted(
    create_minimal_cluster, mosquitto, connect
):
    cluster = create_minimal_cluster(log_retention="1MiB")
    client = connect(mosquitto, POSTERIOR_FILTER)
    cluster.add_ingest().start()
    client.publish_all([("in/a", LARGE_PAYLOAD)] * 200)
    wait_until(lambda: "retention has deleted offsets 0 to" in cluster.run_command("status").stderr)
    worker = cluster.add_worker().start(ready=False)
    worker.wait_for_log("partition 0 has stopped: retention has deleted")
    assert worker.get_metric("partition_trouble", partition="0") == 1
    status_code, _ = worker.http_get("/readyz")
    assert status_code == 503
    assert not client.messages
    assert cluster.run_command("status").returncode == 1
    worker.stop()

    accepting_worker = cluster.add_worker("--accept-loss").start()
    accepting_worker.wait_for_log("partition 0 continues with data loss")
    assert accepting_worker.get_metric("losses_accepted_total") == 1
    assert client.wait_for_messages()
    wait_until(lambda: cluster.run_command("status").returncode == 0, cluster.fetch_statuses)


def test_snapshot_too_large_for_retention_is_reported(create_minimal_cluster, mosquitto, connect):
    cluster = create_minimal_cluster(log_retention="1MiB", snapshot_retention="1MiB")
    cluster.add_ingest().start()
    worker = cluster.add_worker().start()
    connect(mosquitto).publish_all([(f"in/s{index}", {"w": 5}) for index in range(6000)])
    worker.wait_for_metric("partition_trouble", 1)
    wait_until(lambda: "cluster.snapshot_retention" in cluster.run_command("status").stderr)


def test_newer_format_version_stops_the_partition(create_minimal_cluster):
    cluster = create_minimal_cluster()
    worker = cluster.add_worker("--accept-loss").start()
    stream = cluster.get_log_stream(partition_index=0)
    entry = ConfigEntry(spec="{}", pipelines_by_ingest={}, format_version=FORMAT_VERSION + 1)

    async def append_entry():
        connection = await RabbitConnection.connect_to_leader(stream.cluster, stream.name, "test")
        with connection:
            await connection.append(stream.name, encode_record(entry))

    asyncio.run(append_entry())
    worker.wait_for_log("has stopped: its data was written by a newer streamhmm")


def test_topology_that_differs_from_the_config_is_reported(create_minimal_cluster):
    cluster = create_minimal_cluster(partitions=2, replicas=3)
    assert "has no super stream with that name" in cluster.run_command("status").stderr
    assert "only 1 of the 3 `cluster.replicas`" in cluster.add_ingest().start().log
    cluster.config["cluster"]["partitions"] = 1
    worker = cluster.add_worker().start(ready=False)
    assert worker.wait() == 2
    assert "cluster.partitions is 1" in worker.log
    assert "has 2 partitions" in worker.log


def test_sigterm_stops_a_worker_that_compiles(create_minimal_cluster):
    worker = create_minimal_cluster(partitions=1).add_worker()
    worker.start(ready=False, patch=block_compilation).wait_for_log("blocked in warm_up")
    assert worker.stop() == 0


def test_ingest_refuses_a_change_that_exceeds_max_memory(
    create_minimal_cluster, mosquitto, connect
):
    cluster = create_minimal_cluster()
    ingest = cluster.add_ingest().start()
    cluster.add_worker().start()
    connect(mosquitto).publish_all((f"in/{index}", 5) for index in range(20))
    wait_until(lambda: cluster.fetch_statuses()[0]["streams"] == 20)
    ingest.reload(cluster.config | make_config(max_memory="1MiB", lag=10_000))
    assert "20 existing streams would grow" in ingest.log
    assert ingest.stop() == 0
    assert ingest.start(ready=False).wait() == 2
    assert "20 existing streams would grow" in ingest.log
    assert sum(isinstance(entry, ConfigEntry) for entry in cluster.read_log(0)) == 1


def test_ingest_applies_reloaded_http_hosts(create_minimal_cluster):
    cluster = create_minimal_cluster()
    ingest = cluster.add_ingest().start()
    assert ingest.http_get("/metrics", Host="plant.example.org").status == 403
    ingest.reload(cluster.config | {"http": {"hosts": ["plant.example.org"]}})
    assert ingest.http_get("/metrics", Host="plant.example.org").status == 200
