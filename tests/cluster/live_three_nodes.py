"""Three RabbitMQ nodes, one ingest and three workers under load, with each kind of failure."""

import itertools
import os
import signal

import pytest

from streamhmm.cluster.ingest.partition_writer import PartitionWriter
from tests.cluster.deployment import enable_frequent_snapshots

NODE_COUNT = 3
MAX_WORKER_FAILOVER_SECONDS = 5
MAX_NODE_FAILOVER_SECONDS = 15
POSTERIOR_FILTER = "streamhmm/m/+/posterior"


@pytest.fixture
def cluster(create_cluster):
    """Six partitions, and otherwise the default settings."""
    return create_cluster()


@pytest.fixture
def harness(cluster, create_harness):
    return create_harness(cluster)


@pytest.fixture
def ingest(cluster, harness):
    """Depends on `harness`, which must subscribe before the first result is published."""
    return cluster.add_ingest().start()


@pytest.fixture
def workers(cluster, ingest, mqtt_proxy):
    """The first worker connects to the MQTT broker through `mqtt_proxy`."""
    processes = [
        cluster.add_worker(mqtt_proxy=mqtt_proxy).start(ready=False),
        cluster.add_worker().start(ready=False),
        cluster.add_worker().start(ready=False),
    ]
    cluster.wait_until_assigned(processes, min_partition_count=2)
    cluster.wait_until_replicated(NODE_COUNT)
    return processes


def wait_for_snapshots(worker):
    worker.wait_until(lambda: worker.get_metric("snapshots_total") >= 2)


def test_results_equal_a_replay_of_the_logs(cluster, harness, ingest, workers, print_statistics):
    with harness.generate_load():
        for worker in workers:
            wait_for_snapshots(worker)
    statistics = harness.verify_delivery([ingest])
    print_statistics(statistics)
    reading_counts = [worker.get_metric("readings_total", pipeline="m") for worker in workers]
    assert min(reading_counts) > 0
    assert sum(reading_counts) == statistics["readings"]
    owners = {
        partition_index: worker.name
        for worker in workers
        for partition_index in worker.get_assigned_partitions()
    }
    cluster.wait_until_caught_up()
    assert {status["partition"]: status["owner"] for status in cluster.fetch_statuses()} == owners


def test_killed_workers_fail_over_without_loss(cluster, harness, ingest, workers, print_statistics):
    first_worker, second_worker, third_worker = workers
    with harness.generate_load():
        harness.wait_for_new_results()
        recovery_seconds = [harness.measure_recovery_seconds(first_worker.kill)]
        cluster.wait_until_assigned([second_worker, third_worker], min_partition_count=3)
        wait_for_snapshots(second_worker)
        recovery_seconds.append(harness.measure_recovery_seconds(second_worker.kill))
    print_statistics(harness.verify_delivery([ingest]) | {"seconds to resume": recovery_seconds})
    assert max(recovery_seconds) <= MAX_WORKER_FAILOVER_SECONDS


def test_resumed_stale_worker_publishes_only_duplicates(
    cluster, harness, ingest, workers, mqtt_proxy, print_statistics
):
    paused_worker, *other_workers = workers
    with harness.generate_load():
        wait_for_snapshots(paused_worker)
        # Block its output connection, so that it has stale results to publish when it resumes.
        mqtt_proxy.drop_traffic("client", connect_contains=b"out")
        paused_worker.wait_until(
            lambda: paused_worker.get_metric("queue_depth", queue="output") > 200
        )
        recovery_seconds = harness.measure_recovery_seconds(paused_worker.pause)
        cluster.wait_until_assigned(other_workers, min_partition_count=3)
        harness.wait_for_new_results()
    harness.wait_for_all_results()
    posterior_count = len(harness.subscriber.get_messages(POSTERIOR_FILTER))
    mqtt_proxy.close_connections()
    paused_worker.resume()
    harness.subscriber.wait_for_messages(posterior_count + 50, POSTERIOR_FILTER)
    cluster.wait_until_assigned(workers, min_partition_count=2)
    with harness.generate_load():
        harness.wait_for_new_results()
    print_statistics(harness.verify_delivery([ingest]) | {"seconds to resume": recovery_seconds})


def test_adding_and_stopping_workers_rebalances_without_loss(
    cluster, harness, ingest, workers, print_statistics
):
    first_worker, stopped_worker, _ = workers
    with harness.generate_load():
        wait_for_snapshots(first_worker)
        added_worker = cluster.add_worker().start(patch=enable_frequent_snapshots)
        cluster.wait_until_assigned([*workers, added_worker])
        added_worker.wait_until(lambda: added_worker.get_metric("readings_total", pipeline="m"))
        recovery_seconds = harness.measure_recovery_seconds(stopped_worker.stop)
    print_statistics(harness.verify_delivery([ingest]) | {"seconds to resume": recovery_seconds})
    assert stopped_worker.returncode == 0


def crash_during_batch_append():
    """Patch an ingest to kill itself after appending a batch to half of its partitions."""
    append_entries = PartitionWriter._append_entries
    batch_counter = itertools.count()

    async def append_entries_or_crash(self, entries_by_partition):
        nonempty_indices = [
            partition_index
            for partition_index, entry in entries_by_partition.items()
            if getattr(entry, "messages", None)
        ]
        if len(nonempty_indices) > 1 and next(batch_counter) == 10:
            subset = {index: entries_by_partition[index] for index in nonempty_indices[::2]}
            await append_entries(self, subset)
            os.kill(os.getpid(), signal.SIGKILL)
        await append_entries(self, entries_by_partition)

    PartitionWriter._append_entries = append_entries_or_crash


@pytest.mark.usefixtures("workers")
def test_ingest_crash_applies_each_reading_once(harness, ingest, print_statistics):
    with harness.generate_load():
        for _ in range(3):
            harness.wait_for_new_results()
            ingest.kill()
            ingest.start(ready=False, patch=crash_during_batch_append)
            assert ingest.wait() == -signal.SIGKILL
            ingest.start()
        harness.wait_for_new_results()
    statistics = harness.verify_delivery([ingest])
    print_statistics(statistics)
    assert statistics["duplicates dropped"]


def test_each_node_is_killed_in_turn(cluster, harness, ingest, workers, rabbitmq, print_statistics):
    recovery_seconds = []
    with harness.generate_load():
        for node in rabbitmq.nodes:
            harness.wait_for_new_results()
            try:
                recovery_seconds.append(harness.measure_recovery_seconds(node.kill))
            finally:
                node.start()
                node.wait_until_ready()
            cluster.wait_until_replicated(NODE_COUNT)
            cluster.wait_until_assigned(workers, min_partition_count=2)
        harness.wait_for_new_results()
    print_statistics(harness.verify_delivery([ingest]) | {"seconds to resume": recovery_seconds})
    assert max(recovery_seconds) <= MAX_NODE_FAILOVER_SECONDS
