"""The arguments of `streamhmm cluster`. The implementations are in commands/cluster.py."""

from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from streamhmm.cli.process import install_startup_signal_handlers
from streamhmm.common.errors import UserError

app = typer.Typer(
    help="Run on several machines, with RabbitMQ.", no_args_is_help=True, rich_markup_mode=None
)

ConfigPath = Annotated[Path, typer.Argument(metavar="CONFIG", help="The configuration file.")]


def _import_cluster_commands() -> ModuleType:
    """Import lazily, because rstream is an optional dependency."""
    if not find_spec("rstream"):
        raise UserError(
            "`streamhmm cluster` requires the package rstream. Install the `cluster` extra: run "
            "`pip install '.[cluster]'` in streamhmm's source directory"
        )
    from streamhmm.cli.commands import cluster

    return cluster


@app.command("ingest")
def run_ingest(
    config: ConfigPath,
    name: Annotated[
        str | None, typer.Option(help="The key of this ingest in `cluster.ingests`.")
    ] = None,
) -> None:
    """Append MQTT messages to the partition logs. SIGHUP reloads CONFIG for the whole cluster."""
    install_startup_signal_handlers()
    _import_cluster_commands().run_ingest(config, name)


@app.command("work")
def run_worker(
    config: ConfigPath,
    name: Annotated[
        str | None, typer.Option(help="The worker's name. Default: the host name and process id.")
    ] = None,
    accept_loss: Annotated[
        bool,
        typer.Option(
            "--accept-loss",
            help="Continue a partition even if retention has deleted its log entries or snapshot.",
        ),
    ] = False,
) -> None:
    """Run the engine on the partitions that RabbitMQ assigns to this worker."""
    install_startup_signal_handlers()
    _import_cluster_commands().run_worker(config, name, accept_loss)


@app.command("status")
def show_status(
    config: ConfigPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
) -> None:
    """Show each partition's owner and lag. The exit status is 1 if a partition has an error."""
    raise typer.Exit(_import_cluster_commands().show_status(config, as_json))


@app.command("import")
def run_import(config: ConfigPath) -> None:
    """Initialize a new cluster from the state directory of a stopped daemon."""
    _import_cluster_commands().run_import(config)
