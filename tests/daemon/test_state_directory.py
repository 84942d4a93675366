import json
import resource
import shutil
import sqlite3
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from streamhmm.engine.status.tracker import StatusTracker
from tests.support.configs import POSTERIOR_FILTER, STATUS_TOPIC, make_config
from tests.support.faults import enable_frequent_snapshots, fail_journal_appends
from tests.support.processes import run_cli

JOURNAL = "journal.db"
SNAPSHOT = "snapshot.db"
METADATA = "streamhmm.json"
OUTDATED_COPY = "outdated"


@pytest.fixture
def stopped_daemon(broker, connect, start_daemon):
    """A daemon that has run twice. OUTDATED_COPY is its state directory after the first run."""
    daemon = start_daemon(broker, make_config())
    client = connect(broker, POSTERIOR_FILTER)
    client.publish("in/a", 5)
    client.wait_for_messages(1)
    assert daemon.stop() == 0
    shutil.copytree(daemon.state_dir, daemon.directory / OUTDATED_COPY)
    daemon.start()
    client.publish("in/a", 5)
    client.wait_for_messages(2)
    assert daemon.stop() == 0
    return daemon


def read_files(directory):
    """Omit empty files and shared-memory files, which SQLite creates even to read."""
    paths = [path for path in directory.iterdir() if not path.name.endswith("-shm")]
    return {path.name: path.read_bytes() for path in paths if path.stat().st_size}


def execute_sql(statement, path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def corrupt_rows(table, path):
    execute_sql(f"UPDATE {table} SET data = CAST(data || 'x' AS BLOB)", path)


def truncate_to_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def truncate_to_zero(path):
    path.write_bytes(b"")


def overwrite_with_text(path):
    path.write_bytes(b"invalid file content" * 100)


def restore_outdated_copy(path):
    shutil.copy(path.parent.parent / OUTDATED_COPY / path.name, path)


class CorruptionCase(NamedTuple):
    file_name: str
    corrupt_file: Callable[[Path], None]
    expected_error: str


CORRUPTION_CASES = [
    CorruptionCase(JOURNAL, partial(corrupt_rows, "entries"), "fails its checksum"),
    CorruptionCase(SNAPSHOT, partial(corrupt_rows, "head"), "fails its checksum"),
    CorruptionCase(SNAPSHOT, partial(corrupt_rows, "blocks"), "fails its checksum"),
    CorruptionCase(SNAPSHOT, partial(execute_sql, "DELETE FROM blocks"), "0 of its 1 streams"),
    CorruptionCase(JOURNAL, partial(execute_sql, "DROP TABLE entries"), "no such table"),
    CorruptionCase(
        JOURNAL, partial(execute_sql, "UPDATE entries SET confirmed = 'x'"), "no confirmed offset"
    ),
    CorruptionCase(JOURNAL, truncate_to_half, "malformed"),
    CorruptionCase(SNAPSHOT, truncate_to_half, "malformed"),
    CorruptionCase(JOURNAL, overwrite_with_text, "not a database"),
    CorruptionCase(METADATA, overwrite_with_text, "streamhmm.json"),
    CorruptionCase(JOURNAL, restore_outdated_copy, "older than snapshot.db"),
    CorruptionCase(SNAPSHOT, restore_outdated_copy, "lacks entry"),
    CorruptionCase(SNAPSHOT, truncate_to_zero, "missing or empty"),
    CorruptionCase(JOURNAL, Path.unlink, "missing or empty"),
    CorruptionCase(METADATA, Path.unlink, "streamhmm.json is missing"),
]


def test_corrupt_directory_is_refused_and_not_modified(stopped_daemon):
    daemon = stopped_daemon
    backup_path = daemon.directory / "backup"
    shutil.copytree(daemon.state_dir, backup_path)
    for case in CORRUPTION_CASES:
        case.corrupt_file(daemon.state_dir / case.file_name)
        files_before_start = read_files(daemon.state_dir)
        assert daemon.start(ready=False).wait() == 2
        assert "is corrupt" in daemon.log
        assert case.expected_error in daemon.log
        assert "rename it" in daemon.log
        assert read_files(daemon.state_dir) == files_before_start
        shutil.rmtree(daemon.state_dir)
        shutil.copytree(backup_path, daemon.state_dir)
    daemon.start()


def fail_pipeline_creation(error):
    mock.patch.object(StatusTracker, "__init__", side_effect=error).start()


def test_error_unrelated_to_the_data_is_not_reported_as_corruption(stopped_daemon):
    daemon = stopped_daemon
    for error, expected_cause in [(MemoryError(), "out of memory"), (ValueError("x"), "Error: x")]:
        assert daemon.start(ready=False, patch=partial(fail_pipeline_creation, error)).wait() == 2
        assert expected_cause in daemon.log
        assert "keep the directory" in daemon.log
        assert "is corrupt" not in daemon.log
    assert daemon.start().get_metric("streams", pipeline="m") == 1


def test_newer_format_is_refused_and_not_modified(stopped_daemon):
    daemon = stopped_daemon
    (daemon.state_dir / METADATA).write_text(json.dumps({"format": 99}))
    files_before_start = read_files(daemon.state_dir)
    assert daemon.start(ready=False).wait() == 2
    assert "newer streamhmm (format 99" in daemon.log
    assert "Upgrade" in daemon.log
    assert read_files(daemon.state_dir) == files_before_start


def test_directory_is_locked_against_a_second_process(broker, start_daemon):
    daemon = start_daemon(broker, make_config())
    for command in "run", "state":
        result = run_cli(command, daemon.config_path)
        assert result.returncode == 2
        assert "another streamhmm process has locked this state directory" in result.stderr
    assert daemon.is_ready()
    assert "WARNING" not in daemon.log


def test_client_id_is_stable_across_restarts_and_unique_per_directory(mosquitto, start_daemon):
    daemons = [start_daemon(mosquitto, make_config()) for _ in range(2)]
    client_ids = set()
    for daemon in daemons:
        daemon.stop()
        daemon.start().stop()
        summary_line = run_cli("state", daemon.config_path).stdout.splitlines()[0]
        client_id = summary_line.split()[-1]
        client_ids.add(client_id)
        assert mosquitto.log.count(f" as {client_id} (p5, c0") == 2
        assert daemon.state_dir.stat().st_mode & 0o077 == 0
    assert len(client_ids) == len(daemons)


def test_failure_to_create_the_directory_reports_the_cause(broker, start_daemon):
    daemon = start_daemon(broker, make_config() | {"state_dir": "config.yaml/state"}, ready=False)
    assert daemon.wait() == 2
    assert "cannot use the state directory: Not a directory" in daemon.log


def test_directory_size_stays_bounded(mosquitto, connect, start_daemon):
    daemon = start_daemon(mosquitto, make_config(), patch=enable_frequent_snapshots)
    client = connect(mosquitto, POSTERIOR_FILTER)
    batch = [("in/a", {"w": 5, "padding": "x" * 100_000})] * 10
    for batch_count in range(1, 41):  # 40 MB in total
        client.publish_all(batch)
        client.wait_for_messages(batch_count * len(batch))
    assert sum(path.stat().st_size for path in daemon.state_dir.iterdir()) < 16e6


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_full_disk_pauses_input_until_writes_succeed(mosquitto, connect, start_harness):
    harness = start_harness(mosquitto)
    status_client = connect(mosquitto, STATUS_TOPIC)
    daemon = harness.daemon

    def set_file_size_limit(max_bytes):
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (max_bytes, resource.RLIM_INFINITY))

    def publish_with_full_disk():
        set_file_size_limit(16_384)  # enough for the log file, but not for a database page
        harness.publish_readings(100)
        daemon.wait_for_log("cannot write the journal")
        status_client.wait_for_last_payload(STATUS_TOPIC, b"offline")
        status_code, body = daemon.http_get("/readyz")
        assert status_code == 503
        assert "state directory" in body
        assert "broker" not in body

    publish_with_full_disk()
    assert daemon.get_metric("readings_total", pipeline="m") == 0
    set_file_size_limit(resource.RLIM_INFINITY)
    daemon.wait_for_metric("readings_total", 100, pipeline="m")
    status_client.wait_for_last_payload(STATUS_TOPIC, b"online")
    daemon.stop()
    harness.start()

    publish_with_full_disk()
    daemon.kill()  # any message that it had acknowledged would now be lost
    harness.start()
    harness.verify_delivery()


def test_daemon_can_be_stopped_while_the_disk_is_full(broker, start_daemon):
    daemon = start_daemon(broker, make_config(), ready=False, patch=fail_journal_appends)
    daemon.wait_for_log("Check the free disk space")
    assert daemon.stop() == 0
