"""The state directory: its lock, its format version, and recovery from it."""

import fcntl
import os
import secrets
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from streamhmm.common.errors import UserError
from streamhmm.daemon.database import CorruptStateError, Journal, SnapshotStore
from streamhmm.daemon.journal_head import JournalHead
from streamhmm.daemon.state import DaemonState, ResultSlice
from streamhmm.engine.pipeline import AllocationError
from streamhmm.engine.results import ProcessResult
from streamhmm.engine.snapshot import InconsistentSnapshotError
from streamhmm.engine.storage.version import FORMAT_VERSION, StoredFormatError, check_format_version
from streamhmm.runtime.entries import decode_entry

_METADATA_FILE_NAME = "streamhmm.json"
_DATABASE_CLASSES = (Journal, SnapshotStore)
_MIN_FREE_BYTES = 2**20


class _VersionField(msgspec.Struct):
    """The only part of the metadata file that every format version shares."""

    format_version: int = msgspec.field(name="format")


class DirectoryMetadata(_VersionField, forbid_unknown_fields=True):
    client_id: str
    config_path: str = ""
    """The configuration file that last used the directory, relative to it. Empty in format 1."""


class RecoveryResult(NamedTuple):
    state: DaemonState
    snapshot_offset: int
    unconfirmed_slices: Iterator[ResultSlice]
    """Replays the journal on `state`, and yields the results that the broker has not confirmed."""


class DatabaseWriters(NamedTuple):
    journal: Journal
    snapshot_store: SnapshotStore


def _create_directory(path: Path) -> None:
    """A new directory survives a power failure only after its parent has been synced."""
    new_directories = [directory for directory in (path, *path.parents) if not directory.exists()]
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    for directory in new_directories:
        parent_descriptor = os.open(directory.parent, os.O_RDONLY)
        try:
            os.fsync(parent_descriptor)
        finally:
            os.close(parent_descriptor)


class StateDirectory:
    """A context manager that holds the directory's lock.

    Call `recover` before `open_for_writing`, so that an unreadable directory is never modified.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        with ExitStack() as exit_stack:
            try:
                _create_directory(path.absolute())
                self._descriptor = os.open(path, os.O_RDONLY)
                exit_stack.callback(os.close, self._descriptor)
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if not (path / _METADATA_FILE_NAME).exists():
                    self._create_files()
                metadata = self._read_metadata()
            except BlockingIOError:
                raise UserError(
                    f"{path}: another streamhmm process has locked this state directory. Stop it, "
                    "or set a different `state_dir`"
                ) from None
            except (OSError, sqlite3.Error) as error:
                raise self.build_access_error(error) from None
            self._exit_stack = exit_stack.pop_all()
        self.client_id = metadata.client_id
        self.format_version = metadata.format_version
        self.config_path = metadata.config_path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._exit_stack.close()

    def _create_files(self) -> None:
        """The temporary file exists throughout, which distinguishes a crash from corruption."""
        temporary_path = self.path / f"{_METADATA_FILE_NAME}.new"
        has_database = any(
            (self.path / database_class.file_name).exists() for database_class in _DATABASE_CLASSES
        )
        if has_database and not temporary_path.exists():
            raise self.build_corruption_error(f"{_METADATA_FILE_NAME} is missing")
        client_id = f"streamhmm{secrets.token_hex(5)}"
        self._write_metadata(temporary_path, DirectoryMetadata(FORMAT_VERSION, client_id))
        for database_class in _DATABASE_CLASSES:
            database_class(self.path, "rwc").close()
        self._replace_metadata(temporary_path)

    def _write_metadata(self, temporary_path: Path, metadata: DirectoryMetadata) -> None:
        with temporary_path.open("wb") as file:
            file.write(msgspec.json.encode(metadata))
            file.flush()
            os.fsync(file.fileno())
        os.fsync(self._descriptor)

    def _replace_metadata(self, temporary_path: Path) -> None:
        temporary_path.replace(self.path / _METADATA_FILE_NAME)
        os.fsync(self._descriptor)

    def _read_metadata(self) -> DirectoryMetadata:
        data = (self.path / _METADATA_FILE_NAME).read_bytes()
        try:
            check_format_version(msgspec.json.decode(data, type=_VersionField).format_version)
            return msgspec.json.decode(data, type=DirectoryMetadata)
        except StoredFormatError as error:
            raise self._build_format_error(error) from None
        except ValueError as error:
            raise self.build_corruption_error(f"{_METADATA_FILE_NAME}: {error}") from None

    def recover(self, on_unconfirmed: Callable[[int, ProcessResult], None]) -> RecoveryResult:
        """Restore the snapshot and replay the whole journal, without modifying either.

        `on_unconfirmed` receives each result that the broker has not confirmed, after the offset
        of its entry.
        """
        recovery = self.start_recovery()
        for result_slice in recovery.unconfirmed_slices:
            on_unconfirmed(result_slice.offset, result_slice.result)
        return recovery

    def start_recovery(self) -> RecoveryResult:
        """Restore the snapshot. The journal is replayed as `unconfirmed_slices` is consumed."""
        for database_class in _DATABASE_CLASSES:
            database_path = self.path / database_class.file_name
            if not (database_path.exists() and database_path.stat().st_size):
                raise self.build_corruption_error(f"{database_path.name} is missing or empty")
        state = DaemonState()
        with self._explain_recovery_errors(), closing(SnapshotStore(self.path, "ro")) as store:
            if header := store.read_header():
                state.restore_snapshot(header, store.read_blocks)
        return RecoveryResult(
            state=state,
            snapshot_offset=state.offset,
            unconfirmed_slices=self.replay_journal(state),
        )

    def scan_journal(self, state: DaemonState) -> JournalHead:
        """Verify the entries after `state`, without applying them to it."""
        with self._explain_recovery_errors(), closing(Journal(self.path, "ro")) as journal:
            head = JournalHead(state)
            for data in journal.read_entries_after(state.offset):
                head.record_entry(decode_entry(data))
        return head

    def replay_journal(
        self, state: DaemonState, entry_count: int | None = None
    ) -> Iterator[ResultSlice]:
        """Apply all later entries to `state`, or `entry_count`. Yield the unconfirmed results."""
        with self._explain_recovery_errors(), closing(Journal(self.path, "ro")) as journal:
            confirmed_offset = journal.read_confirmed_offset()
            for data in islice(journal.read_entries_after(state.offset), entry_count):
                for result_slice in state.apply_in_slices(decode_entry(data)):
                    if result_slice.offset > confirmed_offset:
                        yield result_slice

    @contextmanager
    def _explain_recovery_errors(self) -> Iterator[None]:
        """Convert errors to UserError. Only a failed integrity check is reported as corruption."""
        try:
            yield
        except sqlite3.OperationalError as error:
            if error.sqlite_errorname == "SQLITE_ERROR":  # for example, a missing table
                raise self.build_corruption_error(str(error)) from None
            raise self.build_access_error(error) from None
        except (StoredFormatError, msgspec.DecodeError) as error:
            # The checksum was valid, so the data is intact.
            raise self._build_format_error(error) from None
        except (CorruptStateError, InconsistentSnapshotError, sqlite3.Error) as error:
            raise self.build_corruption_error(str(error)) from None
        except (MemoryError, AllocationError):
            raise self._build_recovery_error(
                "out of memory", remedy="Give the process more memory"
            ) from None
        except (ValueError, TypeError) as error:
            raise self._build_recovery_error(
                f"{type(error).__name__}: {error}",
                remedy="Start the version of streamhmm that last ran, and report this error",
            ) from None

    def open_for_writing(self) -> DatabaseWriters:
        try:
            self._upgrade_format_version()
            journal = self._exit_stack.enter_context(closing(Journal(self.path, "rw")))
            snapshot_store = self._exit_stack.enter_context(closing(SnapshotStore(self.path, "rw")))
        except (OSError, sqlite3.Error) as error:
            raise self.build_access_error(error) from None
        return DatabaseWriters(journal=journal, snapshot_store=snapshot_store)

    def _upgrade_format_version(self) -> None:
        """Make older versions refuse the directory before anything is written in this format.

        The snapshot records its format version itself, and stays readable until it is replaced.
        """
        if self.format_version < FORMAT_VERSION:
            self._update_metadata()

    def record_config_path(self, config_path: str) -> None:
        config_path = os.fsencode(config_path).decode(errors="replace")  # JSON must be UTF-8
        if config_path != self.config_path:
            self.config_path = config_path
            try:
                self._update_metadata()
            except OSError as error:
                raise self.build_access_error(error) from None

    def _update_metadata(self) -> None:
        metadata = DirectoryMetadata(
            format_version=FORMAT_VERSION, client_id=self.client_id, config_path=self.config_path
        )
        temporary_path = self.path / f"{_METADATA_FILE_NAME}.update"
        self._write_metadata(temporary_path, metadata)
        self._replace_metadata(temporary_path)
        self.format_version = FORMAT_VERSION

    def build_access_error(self, error: Exception) -> UserError:
        cause = getattr(error, "strerror", None) or error
        # SQLite may report a full disk as a generic I/O error.
        if self.path.is_dir() and shutil.disk_usage(self.path).free < _MIN_FREE_BYTES:
            cause = f"{cause}. The disk is full; free some disk space and restart"
        return UserError(f"{self.path}: cannot use the state directory: {cause}")

    def build_corruption_error(self, cause: str) -> UserError:
        return UserError(
            f"{self.path}: the state directory is corrupt: {cause}. Nothing was changed. Restore "
            "it from a backup, or rename it to reset every stream"
        )

    def _build_recovery_error(self, cause: str, remedy: str) -> UserError:
        return UserError(
            f"{self.path}: cannot recover the state: {cause}. No integrity check failed and "
            f"nothing was changed, so keep the directory. {remedy}"
        )

    def _build_format_error(self, error: Exception) -> UserError:
        return UserError(
            f"{self.path}: unsupported state format: {error}. Nothing was changed. Upgrade "
            "streamhmm, or set a different `state_dir`"
        )
