"""The two SQLite files of a state directory. They are separate so that a snapshot delays no commit.

Table and column names are part of the stored format.
"""

import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Literal
from zlib import crc32

import msgspec

from streamhmm.daemon.state import Snapshot, SnapshotHeader
from streamhmm.engine.snapshot import Block, BlockKey, count_snapshot_blocks

_REPLACE_HEADER = "INSERT OR REPLACE INTO head (one, checksum, data) VALUES (1, :checksum, :data)"
_REPLACE_BLOCK = (
    "INSERT OR REPLACE INTO blocks (pipeline, number, checksum, data) "
    "VALUES (:pipeline_name, :number, :checksum, :data)"
)
# A journal commit can wait for another file's flush to the same disk, so each flush must be short.
MAX_TRANSACTION_BYTES = 2 * 2**20
_BLOCK_INDEX_LIMIT = 2**20


class CorruptStateError(Exception):
    """Stored data differs from what was written."""


def _compute_checksum(data: bytes, seed: int = 0) -> int:
    return crc32(data, seed & 0xFFFFFFFF)


def _verify_checksum(data: object, checksum: int, description: str, seed: int = 0) -> None:
    """SQLite protects against crashes, but does not detect bytes that change on the disk."""
    if not isinstance(data, bytes) or _compute_checksum(data, seed) != checksum:
        raise CorruptStateError(f"{description} fails its checksum")


class Database:
    file_name: str
    schema: str

    def __init__(self, directory: Path, mode: Literal["ro", "rw", "rwc"]) -> None:
        """`mode` is SQLite's: `ro` is read-only, `rw` also writes, and `rwc` also creates."""
        uri = f"{(directory / self.file_name).absolute().as_uri()}?mode={mode}"
        self._connection = sqlite3.connect(
            uri, uri=True, isolation_level=None, check_same_thread=False
        )
        if mode == "rwc":
            self._connection.executescript(
                f"PRAGMA page_size=16384; PRAGMA journal_mode=WAL; {self.schema}"
            )
        if mode != "ro":
            self._connection.executescript(
                "PRAGMA synchronous=FULL; PRAGMA fullfsync=ON; PRAGMA secure_delete=OFF;"
                "PRAGMA wal_autocheckpoint=256; PRAGMA journal_size_limit=16777216;"
            )

    def close(self) -> None:
        self._connection.close()


class Journal(Database):
    """Encoded entries by offset (the `number` column), which starts at 1."""

    file_name = "journal.db"
    schema = """CREATE TABLE IF NOT EXISTS entries (
        number INTEGER PRIMARY KEY, confirmed INTEGER, checksum INTEGER, data BLOB);"""

    def append(self, offset: int, data: bytes, confirmed_offset: int) -> None:
        """Commit one entry durably. It replaces any row that a failed attempt has left."""
        checksum = _compute_checksum(data, seed=offset + confirmed_offset)
        self._connection.execute(
            "INSERT OR REPLACE INTO entries (number, confirmed, checksum, data) "
            "VALUES (?, ?, ?, ?)",
            (offset, confirmed_offset, checksum, data),
        )

    def trim(self, snapshot_offset: int) -> None:
        """Delete the entries before `snapshot_offset`.

        The entry at that offset remains, to prove that the journal is as recent as the snapshot.
        """
        self._connection.execute("DELETE FROM entries WHERE number < ?", (snapshot_offset,))

    def count_bytes_after(self, offset: int) -> float:
        query = "SELECT total(length(data)) FROM entries WHERE number > ?"
        (byte_count,) = self._connection.execute(query, (offset,)).fetchone()
        return float(byte_count)

    def read_confirmed_offset(self) -> int:
        """Return the offset up to which the broker was last known to have every result."""
        query = "SELECT coalesce((SELECT confirmed FROM entries ORDER BY number DESC), 0)"
        (confirmed_offset,) = self._connection.execute(query).fetchone()
        if not isinstance(confirmed_offset, int):
            raise CorruptStateError(f"the last entry of {self.file_name} has no confirmed offset")
        return confirmed_offset

    def read_entries_after(self, snapshot_offset: int) -> Iterator[bytes]:
        expected_offset = max(snapshot_offset, 1)
        rows = self._connection.execute(
            "SELECT number, confirmed, checksum, data FROM entries "
            "WHERE number >= ? ORDER BY number",
            (snapshot_offset,),
        )
        for offset, confirmed_offset, checksum, data in rows:
            if offset != expected_offset:
                raise CorruptStateError(f"{self.file_name} lacks entry {expected_offset}")
            description = f"entry {offset} of {self.file_name}"
            if not isinstance(confirmed_offset, int):
                raise CorruptStateError(f"{description} has no confirmed offset")
            _verify_checksum(data, checksum, description, seed=offset + confirmed_offset)
            if offset > snapshot_offset:
                yield data
            expected_offset += 1
        if expected_offset == snapshot_offset:
            raise CorruptStateError(f"{self.file_name} is older than {SnapshotStore.file_name}")


class SnapshotStore(Database):
    """The latest snapshot: one header row, and one row for each block of each pipeline.

    A block's `number` is `offset * _BLOCK_INDEX_LIMIT + block_index`, with the offset of the
    snapshot that wrote it, or 0 in format 1. Blocks with a higher offset than the header's belong
    to an unfinished snapshot, and are ignored.
    """

    file_name = "snapshot.db"
    schema = """CREATE TABLE IF NOT EXISTS head (
            one INTEGER PRIMARY KEY, checksum INTEGER, data BLOB);
        CREATE TABLE IF NOT EXISTS blocks (
            pipeline TEXT, number INTEGER, checksum INTEGER, data BLOB,
            PRIMARY KEY (pipeline, number));"""

    def write(self, snapshot: Snapshot) -> None:
        """Add the changed blocks in small transactions. The last one replaces the header."""
        offset = snapshot.header.offset
        first_unfinished_number = (self._read_offset() + 1) * _BLOCK_INDEX_LIMIT
        with self._connection:
            self._connection.execute("BEGIN")
            self._connection.execute(
                "DELETE FROM blocks WHERE number >= ?", (first_unfinished_number,)
            )
            pending_bytes = 0
            for key, block in snapshot.blocks.items():
                if pending_bytes >= MAX_TRANSACTION_BYTES:
                    self._commit_blocks()
                    pending_bytes = 0
                number = offset * _BLOCK_INDEX_LIMIT + key.block_index
                self._write_row(
                    _REPLACE_BLOCK, block, pipeline_name=key.pipeline_name, number=number
                )
                pending_bytes += sum(map(len, block.buffers.values()))
            self._delete_unused_blocks(snapshot.header)
            self._write_row(_REPLACE_HEADER, snapshot.header)

    def _commit_blocks(self) -> None:
        self._connection.execute("COMMIT")
        self._connection.execute("BEGIN")

    def _read_offset(self) -> int:
        header = self.read_header()
        return header.offset if header else 0

    def _write_row(self, statement: str, value: Block | SnapshotHeader, **key: object) -> None:
        data = msgspec.msgpack.encode(value)
        parameters = {"checksum": _compute_checksum(data), "data": data, **key}
        self._connection.execute(statement, parameters)

    def _delete_unused_blocks(self, header: SnapshotHeader) -> None:
        """Delete the blocks that have been replaced, and those beyond a pipeline's last slot."""
        query = "SELECT pipeline, number FROM blocks ORDER BY number DESC"
        used_keys = set()
        for pipeline_name, number in self._connection.execute(query).fetchall():
            pipeline_header = header.engine.pipelines.get(pipeline_name)
            slot_count = pipeline_header.slot_count if pipeline_header else 0
            key = BlockKey(pipeline_name, number % _BLOCK_INDEX_LIMIT)
            if key in used_keys or key.block_index >= count_snapshot_blocks(slot_count):
                self._connection.execute(
                    "DELETE FROM blocks WHERE pipeline = ? AND number = ?", (pipeline_name, number)
                )
            used_keys.add(key)

    def read_header(self) -> SnapshotHeader | None:
        row = self._connection.execute("SELECT data, checksum FROM head").fetchone()
        if row is None:
            return None
        data, checksum = row
        _verify_checksum(data, checksum, f"the header in {self.file_name}")
        return msgspec.msgpack.decode(data, type=SnapshotHeader)

    def read_blocks(self, pipeline_name: str) -> Iterator[Block]:
        # Only the keys are sorted, as SQLite would copy the data of sorted rows.
        numbers = self._connection.execute(
            "SELECT number FROM blocks WHERE pipeline = :pipeline_name "
            "AND number / :limit <= :offset ORDER BY number % :limit",
            {
                "pipeline_name": pipeline_name,
                "limit": _BLOCK_INDEX_LIMIT,
                "offset": self._read_offset(),
            },
        )
        query = "SELECT data, checksum FROM blocks WHERE pipeline = ? AND number = ?"
        description = f"a block of pipeline {pipeline_name} in {self.file_name}"
        for (number,) in numbers.fetchall():
            data, checksum = self._connection.execute(query, (pipeline_name, number)).fetchone()
            _verify_checksum(data, checksum, description)
            yield msgspec.msgpack.decode(data, type=Block)
