import asyncio
from contextlib import nullcontext
from itertools import pairwise

import pytest

from streamhmm.mqtt.errors import BrokerRefusedError, BrokerUnavailableError
from streamhmm.mqtt.reconnect import Reconnector


async def record_retry_delays(monkeypatch, errors, is_established=False):
    """Fail one connection attempt with each of `errors`, and return the delays after them."""
    delays = []
    remaining_errors = list(errors)

    async def record_delay(seconds):
        delays.append(seconds)

    async def open_connection():
        if remaining_errors:
            raise remaining_errors.pop(0)
        return nullcontext()

    async def run_session(_):
        pass

    monkeypatch.setattr(asyncio, "sleep", record_delay)
    reconnector = Reconnector("input", client_id="test")
    reconnector.is_established = is_established
    await reconnector.run(open_connection, run_session)
    return delays


async def test_delay_grows_to_a_limit_and_a_repeated_error_is_logged_once(monkeypatch, caplog):
    delays = await record_retry_delays(monkeypatch, [BrokerUnavailableError("unreachable")] * 30)
    growing_delays = delays[:7]
    capped_delays = delays[7:]
    assert growing_delays[0] <= 0.1
    assert all(earlier <= later for earlier, later in pairwise(growing_delays))
    assert all(5 <= delay <= 10 for delay in capped_delays)
    assert len(set(capped_delays)) > 1
    assert caplog.text.count("unreachable") == 1


async def test_refusal_is_fatal_before_the_first_session(monkeypatch):
    with pytest.raises(BrokerRefusedError):
        await record_retry_delays(monkeypatch, [BrokerRefusedError("not authorised")])


async def test_refusal_is_retried_after_the_first_session(monkeypatch):
    errors = [BrokerRefusedError("not authorised")] * 3
    delays = await record_retry_delays(monkeypatch, errors, is_established=True)
    assert len(delays) == 3
