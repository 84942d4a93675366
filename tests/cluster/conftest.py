"""The live_*.py files need RabbitMQ, so only `python -m tests.cluster` collects them."""

from contextlib import ExitStack, closing
from functools import partial

import pytest

from tests.cluster.deployment import ClusterDeployment
from tests.cluster.durability import DurabilityHarness
from tests.cluster.rabbitmq import RabbitCluster
from tests.support.tcp_proxy import TcpProxy


@pytest.fixture(scope="module")
def rabbitmq(request, tmp_path_factory):
    """A RabbitMQ cluster with the test module's NODE_COUNT nodes."""
    directory = tmp_path_factory.mktemp("rabbitmq")
    with RabbitCluster(directory, request.module.NODE_COUNT) as rabbit_cluster:
        yield rabbit_cluster


@pytest.fixture
def create_cluster(rabbitmq, mosquitto, tmp_path):
    def print_logs(cluster):
        for process in cluster.processes:
            print(f"{process.name}:\n{process.log}")

    def create_deployment(**settings):
        cluster = ClusterDeployment(tmp_path, rabbitmq.urls, mosquitto, **settings)
        exit_stack.enter_context(cluster)
        exit_stack.callback(print_logs, cluster)
        return cluster

    with ExitStack() as exit_stack:
        yield create_deployment


@pytest.fixture
def create_harness(mosquitto, connect):
    return lambda cluster: DurabilityHarness(cluster, partial(connect, mosquitto))


@pytest.fixture
def mqtt_proxy(mosquitto):
    with closing(TcpProxy(mosquitto)) as proxy:
        yield proxy


@pytest.fixture
def print_statistics(capsys):
    """Prints a dict past pytest's output capture, so that it also appears if the test passes."""

    def print_uncaptured(statistics):
        with capsys.disabled():
            print()
            for name, value in statistics.items():
                print(f"    {name}: {value}")

    return print_uncaptured
