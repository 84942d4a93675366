"""The implementations of the `streamhmm cluster` commands."""

import asyncio
import json
import sys
from collections.abc import Coroutine
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from rich.console import Console
from rich.table import Table
from rich.text import Text

from streamhmm.cli.signal_handling import run_until_stopped
from streamhmm.cluster.checkpoints import UnrecoverablePartitionError
from streamhmm.cluster.ingest.service import open_ingest
from streamhmm.cluster.rabbitmq.connection import RabbitUnavailableError
from streamhmm.cluster.state_import import import_state_directory
from streamhmm.cluster.status import PartitionStatus, fetch_cluster_status
from streamhmm.cluster.worker.service import open_worker
from streamhmm.common.errors import UserError
from streamhmm.config.loader import load_config
from streamhmm.runtime.lifecycle import run_service

T = TypeVar("T")


def run_ingest(config_path: Path, ingest_name: str | None) -> None:
    run_until_stopped(partial(run_service, config_path, partial(open_ingest, ingest_name)))


def run_worker(config_path: Path, worker_name: str | None, accept_loss: bool) -> None:
    open_service = partial(open_worker, worker_name, accept_loss)
    run_until_stopped(partial(run_service, config_path, open_service))


def run_import(config_path: Path) -> None:
    stream_counts = _run_without_retry(import_state_directory(load_config(config_path)))
    for pipeline_name, stream_count in sorted(stream_counts.items()):
        print(f"{pipeline_name}: imported {stream_count:,} streams")


def show_status(config_path: Path, as_json: bool) -> int:
    """Print each partition's status, and return the exit status."""
    statuses = _run_without_retry(fetch_cluster_status(load_config(config_path).cluster))
    if as_json:
        for status in statuses:
            print(json.dumps(msgspec.to_builtins(status)))
    else:
        Console().print(_build_status_table(statuses))
    failed_statuses = [status for status in statuses if status.error]
    for status in failed_statuses:
        print(f"error: partition {status.partition_index}: {status.error}", file=sys.stderr)
    return 1 if failed_statuses else 0


def _run_without_retry(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine`, and report an unavailable or unreadable stream as a UserError."""
    try:
        return asyncio.run(coroutine)
    except (RabbitUnavailableError, UnrecoverablePartitionError) as error:
        raise UserError(str(error)) from None


def _build_status_table(statuses: list[PartitionStatus]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("partition")
    table.add_column("owner", overflow="fold")
    for header in "streams", "entries", "lag", "lag (s)", "snapshot", "replicas":
        table.add_column(header, justify="right")
    for status in statuses:
        table.add_row(
            str(status.partition_index),
            Text(status.owner or "-"),
            _format_number(status.stream_count),
            _format_number(status.entry_count),
            _format_number(status.lag_entry_count),
            _format_number(status.lag_seconds),
            _format_number(status.snapshot_offset),
            _format_number(status.replica_count),
        )
    return table


def _format_number(value: float | None) -> str:
    return "-" if value is None else f"{value:,}"
