"""The revocation of a partition, with a consumer whose final checkpoint the test controls."""

import asyncio

import pytest

from streamhmm.cluster.worker import assignment
from streamhmm.cluster.worker.assignment import PartitionAssignment


class BlockingConsumer:
    def __init__(self, _context, _partition_index):
        self.checkpoint_started = asyncio.Event()
        self.checkpoint_allowed = asyncio.Event()
        self.has_finished = False

    async def run(self, revoked):
        await revoked.wait()
        self.checkpoint_started.set()
        await self.checkpoint_allowed.wait()
        self.has_finished = True


def test_cancelled_revocation_waits_for_the_consumer_and_removes_it(monkeypatch):
    monkeypatch.setattr(assignment, "PartitionConsumer", BlockingConsumer)
    monkeypatch.setattr(
        PartitionAssignment, "_verify_exclusive_ownership", lambda _: asyncio.Event().wait()
    )

    async def cancel_revocation():
        consumers = {}
        partition_assignment = PartitionAssignment(None, 0, None, consumers)
        partition_assignment.assign()
        consumer = consumers[0]
        revocation = asyncio.create_task(partition_assignment.revoke())
        await consumer.checkpoint_started.wait()
        revocation.cancel()
        asyncio.get_running_loop().call_later(0.01, consumer.checkpoint_allowed.set)
        with pytest.raises(asyncio.CancelledError):
            await revocation
        assert consumer.has_finished
        assert consumers == {}

    asyncio.run(cancel_revocation())
