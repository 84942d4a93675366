"""CPU time per reading in each process of a cluster, compared with a single daemon.

python -m benchmarks.cluster [--seconds 5]
"""

import argparse
import asyncio
import time
from itertools import count, cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np

from benchmarks.load import (
    ClosedLoopClient,
    get_cpu_seconds,
    measure_throughput,
    run_broker,
    run_daemon,
)
from benchmarks.workloads import Workload
from streamhmm.cluster.config_entry import build_config_entry
from streamhmm.cluster.entries import MessageBatchEntry, encode_record
from streamhmm.cluster.partition_state import PartitionSnapshot
from streamhmm.cluster.status import fetch_cluster_status
from streamhmm.cluster.worker.partition import Partition
from streamhmm.config.loader import Config, load_config
from streamhmm.engine.stream_table import owns_all_streams
from streamhmm.inputs.message import Message
from tests.cluster.deployment import ClusterDeployment
from tests.cluster.rabbitmq import RabbitCluster, enter_network_namespace

NODE_COUNT = 3
PARTITION_COUNT = 12
WORKER_COUNT = 3
# Few messages in flight give small log entries, as many partitions or ingests do.
HIGH_IN_FLIGHT = 4000
LOW_IN_FLIGHT = 300
SNAPSHOT_STREAM_COUNT = 42_000
ROW_FORMAT = "{:<16}{:>11}{:>10}{:>8}{:>10}{:>9}{:>7}   {}"


def count_entries(cluster):
    statuses = asyncio.run(fetch_cluster_status(load_config(cluster.config_path).cluster))
    return sum(status.entry_count for status in statuses)


def measure_cluster(cluster, rabbit, client, packets, seconds, max_in_flight):
    """Return one row of the table."""
    ingest, *workers = cluster.processes

    def get_process_cpu_seconds():
        rabbit_seconds = sum(node.get_cpu_seconds() for node in rabbit.nodes)
        worker_seconds = [get_cpu_seconds(worker.pid) for worker in workers]
        return np.array([get_cpu_seconds(ingest.pid), rabbit_seconds, *worker_seconds])

    client.run_load(packets, 1, max_in_flight)
    start_entry_count = count_entries(cluster)
    start_count = client.sent_count
    start_cpu = get_process_cpu_seconds()
    start_time = time.monotonic()
    client.run_load(packets, seconds, max_in_flight)
    elapsed = time.monotonic() - start_time
    reading_count = client.sent_count - start_count
    costs = (get_process_cpu_seconds() - start_cpu) / reading_count * 1e6
    ingest_cost, rabbit_cost, *worker_costs = costs
    return ROW_FORMAT.format(
        "1 worker" if len(workers) == 1 else f"{len(workers)} workers",
        f"{reading_count / elapsed:,.0f}",
        f"{reading_count / (count_entries(cluster) - start_entry_count):.0f}",
        *(f"{cost:.1f}" for cost in (ingest_cost, rabbit_cost, sum(worker_costs), costs.sum())),
        " + ".join(f"{cost:.1f}" for cost in worker_costs),
    )


def measure_cluster_sizes(directory, workload, packets, seconds):
    pipelines = workload.build_config()["pipelines"]
    packets = cycle(packets)
    with (
        RabbitCluster(directory / "rabbit", NODE_COUNT) as rabbit,
        run_broker() as broker,
        ClusterDeployment(
            directory, rabbit.urls, broker, pipelines, partitions=PARTITION_COUNT
        ) as cluster,
        ClosedLoopClient(broker) as client,
    ):
        cluster.add_ingest().start()
        workers = []
        while len(workers) < WORKER_COUNT:
            workers.append(cluster.add_worker().start())
            cluster.wait_until_assigned(
                workers, min_partition_count=PARTITION_COUNT // len(workers)
            )
            yield measure_cluster(cluster, rabbit, client, packets, seconds, HIGH_IN_FLIGHT)
        yield measure_cluster(cluster, rabbit, client, packets, seconds, LOW_IN_FLIGHT)


def print_storage_costs():
    """Measure a large partition after each of its streams has had three readings."""
    workload = Workload(stream_count=SNAPSHOT_STREAM_COUNT)
    partition = Partition(owns_all_streams)
    list(partition.apply(build_config_entry(Config.model_validate(workload.build_config()))))
    messages = cycle(workload.generate_messages())
    sequence_numbers = count(time.time_ns() // 1000)
    for batch_index in range(3):
        now = time.time()
        batch = [
            Message(now, topic, payload, packet_id=1)
            for topic, payload in islice(messages, SNAPSHOT_STREAM_COUNT)
        ]
        batch_numbers = list(islice(sequence_numbers, len(batch)))
        entry = MessageBatchEntry("main", (1, batch_index), now, batch, batch_numbers)
        list(partition.apply(entry))
    start_time = time.process_time()
    data = partition.capture_snapshot()
    capture_time = time.process_time()
    Partition(owns_all_streams, msgspec.msgpack.decode(data, type=PartitionSnapshot))
    restore_time = time.process_time()
    print(f"A reading takes {len(encode_record(entry)) / len(batch):.0f} bytes of the log.")
    print(
        f"A snapshot of {SNAPSHOT_STREAM_COUNT:,} streams takes "
        f"{len(data) / SNAPSHOT_STREAM_COUNT:,.0f} bytes per stream, "
        f"{capture_time - start_time:.2f} CPU s to capture and "
        f"{restore_time - capture_time:.2f} CPU s to restore."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=5)
    seconds = parser.parse_args().seconds
    enter_network_namespace()
    workload = Workload()
    packets = workload.encode_packets()
    print(f"CPU µs per reading, with {PARTITION_COUNT} partitions on {NODE_COUNT} nodes")
    cost_headers = "ingest", "RabbitMQ", "workers", "total", "each worker"
    print(ROW_FORMAT.format("", "readings/s", "per entry", *cost_headers))
    with run_daemon(workload.build_config()) as (broker, daemon):
        rate, cpu = measure_throughput(broker, daemon.pid, packets, seconds)
    print(ROW_FORMAT.format("single daemon", f"{rate:,.0f}", *[""] * 4, f"{cpu * 1e6:.1f}", ""))
    with TemporaryDirectory() as directory:
        for row in measure_cluster_sizes(Path(directory), workload, packets, seconds):
            print(row, flush=True)
    print_storage_costs()


if __name__ == "__main__":
    main()
