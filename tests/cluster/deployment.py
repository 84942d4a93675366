"""The ingest and worker processes of one streamhmm cluster."""

import asyncio
import json
import secrets

from streamhmm.cluster import topology
from streamhmm.cluster.entries import decode_entry
from streamhmm.cluster.rabbitmq.connection import RabbitConnection
from streamhmm.cluster.rabbitmq.stream_client import read_chunk, read_records
from streamhmm.cluster.worker import partition_consumer
from streamhmm.config.loader import load_config
from tests.cluster.workload import PIPELINES
from tests.support.daemons import DaemonProcess
from tests.support.processes import CliProcess, run_cli
from tests.support.waiting import wait_until


def enable_frequent_snapshots():
    """A `patch` for a worker process."""
    partition_consumer.MAX_REPLAY_SECONDS = 0.05


class ClusterProcess(DaemonProcess):
    """`streamhmm cluster ingest` or `streamhmm cluster work`."""

    def __init__(self, directory, broker_url, config, command, options):
        super().__init__(directory, broker_url, config)
        self.name = directory.name
        self._arguments = ["cluster", command, self.config_path, *options]

    def start(self, ready=True, **process_options):
        CliProcess.__init__(self, self.directory, *self._arguments, **process_options)
        if ready:
            self.wait_until_ready()
        return self

    def get_assigned_partitions(self):
        samples = self.get_metric_samples("partition_owner")
        return {int(sample.labels["partition"]) for sample in samples}


class ClusterDeployment:
    """A context manager that kills its processes on exit. `settings` are keys of `cluster`."""

    def __init__(self, directory, node_urls, broker, pipelines=PIPELINES, **settings):
        defaults = {"nodes": node_urls, "name": f"test{secrets.randbits(32)}", "partitions": 6}
        cluster_section = defaults | settings
        self.config = {"cluster": cluster_section, "pipelines": pipelines}
        self.config_path = DaemonProcess(directory, broker.url, self.config).config_path
        self.partition_count = cluster_section["partitions"]
        self.processes = []
        self._directory = directory
        self._broker = broker

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
        assert not [process.log for process in self.processes if "Traceback" in process.log]

    def add_ingest(self, *options):
        name = f"ingest{len(self.processes)}"
        return self._add_process(name, "ingest", options, self._broker.url)

    def add_worker(self, *options, mqtt_proxy=None):
        name = f"worker{len(self.processes)}"
        broker_url = (mqtt_proxy or self._broker).url
        return self._add_process(name, "work", [*options, "--name", name], broker_url)

    def _add_process(self, name, command, options, broker_url):
        process = ClusterProcess(self._directory / name, broker_url, self.config, command, options)
        self.processes.append(process)
        return process

    def run_command(self, command, *options, **process_options):
        return run_cli("cluster", command, self.config_path, *options, **process_options)

    def fetch_statuses(self):
        output = self.run_command("status", "--json").stdout
        return [json.loads(line) for line in output.splitlines()]

    def get_log_stream(self, partition_index):
        return topology.get_log_stream(load_config(self.config_path).cluster, partition_index)

    def read_log(self, partition_index):
        """Return the partition's entries that retention has not deleted."""
        stream = self.get_log_stream(partition_index)

        async def read_entries():
            connection = await RabbitConnection.connect_to_leader(
                stream.cluster, stream.name, "test"
            )
            with connection:
                last_chunk = await read_chunk(connection, stream.name, "last")
                records = read_records(connection, stream.name, 0, last_chunk.end_offset)
                return [decode_entry(record) async for record in records]

        return asyncio.run(read_entries())

    def wait_until_assigned(self, workers, min_partition_count=1):
        """Wait until each partition has one owner, and each worker has `min_partition_count`."""

        def get_assignments():
            return [worker.get_assigned_partitions() for worker in workers]

        def is_assigned():
            assignments = get_assignments()
            assigned_indices = sorted(index for indices in assignments for index in indices)
            has_unique_owners = assigned_indices == list(range(self.partition_count))
            return has_unique_owners and min(map(len, assignments)) >= min_partition_count

        wait_until(is_assigned, get_assignments, timeout=120)

    def wait_until_replicated(self, replica_count):
        def is_replicated():
            return {status["replicas"] for status in self.fetch_statuses()} == {replica_count}

        wait_until(is_replicated, self.fetch_statuses, timeout=120)

    def wait_until_caught_up(self):
        def is_caught_up():
            statuses = self.fetch_statuses()
            return all(status["lag_entries"] == 0 and status["owner"] for status in statuses)

        wait_until(is_caught_up, self.fetch_statuses)
