from functools import partial

import pytest

from tests.support.durability import DurabilityHarness


@pytest.fixture
def start_harness(tmp_path, connect):
    """start_harness(broker, proxy=None, **options) returns a harness with a ready daemon."""
    harnesses = []

    def create_harness(broker, proxy=None, **options):
        broker_url = proxy.url if proxy else broker.url
        connect_client = partial(connect, broker)
        harness = DurabilityHarness(tmp_path / "harness", broker_url, connect_client, **options)
        harnesses.append(harness)
        harness.start()
        return harness

    yield create_harness
    for harness in harnesses:
        harness.daemon.kill()
        assert "Traceback" not in harness.daemon.log, harness.daemon.log
