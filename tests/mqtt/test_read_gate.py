import asyncio
from unittest import mock

from streamhmm.mqtt.read_gate import ReadGate


async def test_reading_resumes_when_the_delay_has_ended_and_nothing_blocks():
    transport = mock.Mock(spec=asyncio.Transport)
    gate = ReadGate(transport)
    gate.delay_next_read()
    gate.set_blocked(True)
    gate.set_blocked(False)
    assert transport.method_calls == [mock.call.pause_reading()]
    async with asyncio.timeout(60):
        while not transport.resume_reading.called:
            await asyncio.sleep(0.001)
    assert transport.method_calls == [mock.call.pause_reading(), mock.call.resume_reading()]
