"""Routes Sparkplug messages, whose edge node has devices in several partitions."""

from collections.abc import Sequence

from streamhmm.cluster.topology import compute_partition_index
from streamhmm.engine.router import Route
from streamhmm.inputs.sparkplug.topics import parse_topic

_MAX_TRACKED_NODES = 2**18


class SparkplugRouter:
    """Sends a message to its stream's partition, and to its node's, which checks `seq`.

    All partitions get a node's birth and death. They also get its first data after a birth, which
    shows that a device without a new birth has left the node.
    """

    def __init__(self, partition_count: int) -> None:
        self._partition_count = partition_count
        self._nodes_with_data: set[int] = set()
        """The hashes of the nodes' names. Forgetting one only costs a broadcast."""

    def find_partitions(self, topic_name: str, routes: list[Route]) -> Sequence[int]:
        topic = parse_topic(topic_name)
        assert topic
        node_hash = hash(topic.node)
        if topic.affects_all_devices:
            self._nodes_with_data.discard(node_hash)
            return range(self._partition_count)
        if topic.kind == "data" and node_hash not in self._nodes_with_data:
            if len(self._nodes_with_data) >= _MAX_TRACKED_NODES:
                self._nodes_with_data.clear()
            self._nodes_with_data.add(node_hash)
            return range(self._partition_count)
        names = [topic.node, *(route.stream for route in routes if route.stream)]
        return sorted({compute_partition_index(name, self._partition_count) for name in names})
