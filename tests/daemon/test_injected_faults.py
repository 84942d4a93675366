import signal
from functools import partial
from pathlib import Path

import pytest

from streamhmm.daemon.database import Database, Journal, SnapshotStore
from streamhmm.daemon.state import DaemonState
from streamhmm.mqtt.connection import Connection
from streamhmm.mqtt.outbox import Outbox
from tests.support.configs import make_config
from tests.support.faults import (
    inject_fault,
    kill_process,
    kill_process_after_delay,
    raise_disk_full,
)


def format_parameter(value):
    return value.__qualname__ if callable(value) else str(value)


def restart_with_fault(harness, fault, phase, method, call_number):
    assert harness.daemon.stop() == 0
    harness.start(ready=False, patch=partial(inject_fault, fault, phase, method, call_number))


@pytest.mark.parametrize(
    ("phase", "method", "call_number"),
    [
        pytest.param("before", Journal.append, 9, id="before the commit"),
        pytest.param("after", Journal.append, 9, id="committed"),
        pytest.param("before", Outbox.add_results, 9, id="applied"),
        pytest.param("after", Outbox.add_results, 9, id="results queued"),
        pytest.param("after", Connection.acknowledge, 9, id="acknowledged"),
        pytest.param("after", DaemonState.capture_snapshot, 2, id="snapshot captured"),
        pytest.param("before", SnapshotStore.write, 2, id="results confirmed"),
        pytest.param("after", SnapshotStore._write_row, 3, id="snapshot partly written"),
        pytest.param("after", SnapshotStore.write, 2, id="snapshot written"),
        pytest.param("after", Journal.trim, 2, id="journal trimmed"),
    ],
)
def test_crash_at_each_commit_step_preserves_the_delivery_guarantee(
    mosquitto, start_harness, phase, method, call_number
):
    harness = start_harness(mosquitto)
    restart_with_fault(harness, kill_process, phase, method, call_number)
    with harness.generate_load():
        assert harness.daemon.wait() == -signal.SIGKILL
        harness.start()
    harness.verify_delivery()


def test_journal_size_is_bounded_when_every_snapshot_crashes(mosquitto, start_harness):
    harness = start_harness(mosquitto)
    assert harness.daemon.stop() == 0
    patch = partial(inject_fault, kill_process_after_delay, "before", SnapshotStore.write, 1)
    for _ in range(4):
        harness.publish_readings(1500)
        harness.start(ready=False, patch=patch)
        assert harness.daemon.wait() == -signal.SIGKILL
    # The limit is three snapshot intervals plus one batch. The readings total 200,000 bytes.
    assert harness.get_journal_size() < 120_000


@pytest.mark.parametrize("phase", ["before", "after"])
@pytest.mark.parametrize(
    ("method", "call_number"),
    [
        (Journal.append, 5),
        (SnapshotStore._write_row, 2),
        (SnapshotStore.write, 2),
        (Journal.trim, 2),
    ],
    ids=format_parameter,
)
def test_failed_write_is_retried(mosquitto, start_harness, phase, method, call_number):
    harness = start_harness(mosquitto)
    restart_with_fault(harness, raise_disk_full, phase, method, call_number)
    with harness.generate_load():
        harness.daemon.wait_for_log("succeeded after retrying")
        harness.daemon.kill()
        harness.start()
    harness.verify_delivery()


@pytest.mark.parametrize(
    ("phase", "method", "call_number"),
    [
        ("before", Database.__init__, 1),
        ("before", Database.__init__, 2),
        ("before", Path.replace, 1),
        ("after", Path.replace, 1),
        ("after", Journal.append, 1),
    ],
    ids=format_parameter,
)
def test_crash_during_state_directory_creation_is_recoverable(
    broker, start_daemon, phase, method, call_number
):
    patch = partial(inject_fault, kill_process, phase, method, call_number)
    daemon = start_daemon(broker, make_config(), ready=False, patch=patch)
    assert daemon.wait() == -signal.SIGKILL
    assert daemon.start().stop() == 0
