"""Snapshots that are copied between commits, and written in several transactions."""

import random
import signal
import sqlite3
from contextlib import closing
from functools import partial

import msgspec
import pytest

from streamhmm.daemon import database
from streamhmm.daemon.database import SnapshotStore
from streamhmm.daemon.state import DaemonState
from streamhmm.engine.snapshot import BlockCopier, capture_full_snapshot
from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.engine.storage.specs import dump_spec
from streamhmm.engine.stream_table import SLOTS_PER_BLOCK
from streamhmm.inputs.message import Message
from streamhmm.runtime.entries import ConfigEntry, MessageBatchEntry
from tests.support.configs import make_config
from tests.support.faults import inject_fault, kill_process, raise_disk_full

BLOCK_COUNT = 4
STREAM_COUNT = BLOCK_COUNT * SLOTS_PER_BLOCK - 10


def configure_state(state, **overrides):
    spec = EngineSpec.model_validate(make_config(**overrides))
    list(state.apply_in_slices(ConfigEntry(dump_spec(spec))))


def apply_readings(state, stream_indices):
    now = 2e9 + state.offset / 100
    payload = b'{"w": %d}' % (state.offset % 100)
    messages = [Message(now, f"in/s{index}", payload) for index in stream_indices]
    list(state.apply_in_slices(MessageBatchEntry(messages, now)))


def encode_state(state):
    return msgspec.msgpack.encode([state.offset, capture_full_snapshot(state.engine)])


def read_stored_state(directory):
    state = DaemonState()
    with closing(SnapshotStore(directory, "ro")) as store:
        state.restore_snapshot(store.read_header(), store.read_blocks)
    return encode_state(state)


def count_stored_blocks(directory):
    with closing(sqlite3.connect(directory / SnapshotStore.file_name)) as connection:
        return len(connection.execute("SELECT number FROM blocks").fetchall())


@pytest.fixture
def state():
    state = DaemonState()
    configure_state(state)
    apply_readings(state, range(STREAM_COUNT))
    return state


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Commits each block in its own transaction."""
    monkeypatch.setattr(database, "MAX_TRANSACTION_BYTES", 1)
    with closing(SnapshotStore(tmp_path, "rwc")) as snapshot_store:
        yield snapshot_store


@pytest.mark.parametrize("seed", range(3))
def test_snapshot_includes_readings_and_reloads_during_the_copy(tmp_path, state, store, seed):
    rng = random.Random(seed)
    copier = BlockCopier()
    for _ in range(5):
        apply_readings(state, rng.sample(range(STREAM_COUNT), 8))
        for _ in copier.copy_dirty_blocks(state.engine):
            apply_readings(state, [rng.randrange(2 * STREAM_COUNT)])
            if rng.random() < 0.1:
                configure_state(state, lag=rng.randrange(20))
        snapshot = state.capture_snapshot(copier)
        expected_state = encode_state(state)
        apply_readings(state, [0])
        store.write(snapshot)
        assert read_stored_state(tmp_path) == expected_state


@pytest.mark.parametrize("written_row_count", range(BLOCK_COUNT + 1))
def test_unfinished_snapshot_is_ignored_and_then_deleted(
    tmp_path, monkeypatch, state, store, written_row_count
):
    store.write(state.capture_snapshot())
    expected_state = encode_state(state)
    apply_readings(state, range(STREAM_COUNT))
    write_row = store._write_row
    remaining_rows = list(range(written_row_count))

    def write_row_or_fail(*args, **kwargs):
        if not remaining_rows:
            raise_disk_full()
        remaining_rows.pop()
        write_row(*args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(sqlite3.OperationalError):
        patch.setattr(store, "_write_row", write_row_or_fail)
        store.write(state.capture_snapshot())
    assert count_stored_blocks(tmp_path) == BLOCK_COUNT + min(written_row_count, BLOCK_COUNT - 1)
    assert read_stored_state(tmp_path) == expected_state

    # The next snapshot has a higher offset, and must not adopt the unfinished blocks.
    state.restore_snapshot(store.read_header(), store.read_blocks)
    for _ in range(2):
        apply_readings(state, [0])
    store.write(state.capture_snapshot())
    assert read_stored_state(tmp_path) == encode_state(state)
    assert count_stored_blocks(tmp_path) == BLOCK_COUNT


def inject_fault_between_transactions(fault):
    database.MAX_TRANSACTION_BYTES = 1
    inject_fault(fault, "after", SnapshotStore._commit_blocks, 2)


@pytest.mark.parametrize("fault", [kill_process, raise_disk_full])
def test_fault_between_transactions_preserves_the_delivery_guarantee(
    mosquitto, start_harness, fault
):
    harness = start_harness(mosquitto)
    assert harness.daemon.stop() == 0
    harness.start(ready=False, patch=partial(inject_fault_between_transactions, fault))
    with harness.generate_load():
        if fault is raise_disk_full:
            harness.daemon.wait_for_log("succeeded after retrying")
            harness.daemon.kill()
        assert harness.daemon.wait() == -signal.SIGKILL
        harness.start()
    harness.verify_delivery()
