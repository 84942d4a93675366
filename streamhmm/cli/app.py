"""The command line: arguments, logging and exit status.

Each command imports its implementation when it runs, so that `--help` starts quickly.
"""

import gc
import logging
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from streamhmm.cli import cluster_commands, learn_commands
from streamhmm.cli.process import exit_if_threads_remain, install_startup_signal_handlers
from streamhmm.common.errors import UserError

app = typer.Typer(
    help="Compute live state probabilities from noisy MQTT sensor streams.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The configuration file.")]
DurationOption = Annotated[
    float | None, typer.Option(min=0, metavar="SECONDS", help="Stop after this number of seconds.")
]
StreamCountOption = Annotated[
    int, typer.Option(min=1, max=1_000_000, help="The number of streams per pipeline.")
]
RateOption = Annotated[
    float, typer.Option(min=0.001, help="The number of readings per second, per stream.")
]
SeedOption = Annotated[
    int | None, typer.Option(min=0, help="The random seed, for reproducible readings.")
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(version("streamhmm"))
        raise typer.Exit


@app.callback()
def _declare_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command("demo")
def run_demo_command(
    config: Annotated[
        Path | None,
        typer.Argument(
            metavar="[CONFIG]", help="The configuration file. The default is the bundled demo."
        ),
    ] = None,
    streams: StreamCountOption = 3,
    rate: RateOption = 2,
    duration: DurationOption = None,
    seed: SeedOption = None,
) -> None:
    """Run the daemon with an embedded broker and simulated sensors."""
    from streamhmm.cli.commands.demo import run_demo

    run_demo(config, stream_count=streams, rate=rate, duration=duration, seed=seed)


@app.command("run")
def run_daemon_command(config: ConfigFile) -> None:
    """Run the daemon. SIGHUP reloads CONFIG, and SIGTERM or Ctrl-C stops the daemon."""
    install_startup_signal_handlers()
    from streamhmm.cli.commands.run import run_daemon

    run_daemon(config)


@app.command("reload")
def run_reload_command(config: ConfigFile) -> None:
    """Make the running daemon reload CONFIG, and report whether it accepted the file."""
    from streamhmm.cli.commands.reload import run_reload

    run_reload(config)


@app.command("check")
def run_check_command(
    config: ConfigFile,
    live: Annotated[
        bool, typer.Option("--live", help="Also subscribe, and report what each input reads.")
    ] = False,
    duration: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="The time for which --live subscribes.")
    ] = 30,
) -> None:
    """Validate CONFIG, and summarize its pipelines and models."""
    from streamhmm.cli.commands.check import run_check

    run_check(config, live_duration=duration if live else None)


@app.command("simulate")
def run_simulate_command(
    config: ConfigFile,
    streams: StreamCountOption = 3,
    rate: RateOption = 1,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Stop after this number of steps.")
    ] = None,
    duration: DurationOption = None,
    seed: SeedOption = None,
) -> None:
    """Publish readings sampled from the models."""
    from streamhmm.cli.commands.simulate import run_simulation

    run_simulation(
        config, stream_count=streams, rate=rate, step_count=steps, duration=duration, seed=seed
    )


@app.command("watch")
def run_watch_command(config: ConfigFile, duration: DurationOption = None) -> None:
    """Show a live table of a running daemon's streams."""
    from streamhmm.cli.commands.watch import run_watch

    run_watch(config, duration)


@app.command("record")
def run_record_command(
    config: ConfigFile,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The recording to create or append to."
        ),
    ],
    duration: DurationOption = None,
) -> None:
    """Record the input messages as JSON Lines, for replay and fit."""
    from streamhmm.cli.commands.record import run_record

    run_record(config, output, duration)


@app.command("replay")
def run_replay_command(
    config: ConfigFile,
    file: Annotated[
        Path, typer.Argument(help="A recording in JSON Lines, or - for standard input.")
    ],
    explain: Annotated[
        bool, typer.Option("--explain", help="Add each feature's log density to every posterior.")
    ] = False,
) -> None:
    """Print what the daemon would publish for a recording."""
    from streamhmm.cli.commands.replay import run_replay

    run_replay(config, file, explain)


@app.command("state")
def run_state_command(
    config: ConfigFile,
    drop: Annotated[
        str | None, typer.Option(metavar="PIPELINE", help="Delete this pipeline's streams.")
    ] = None,
) -> None:
    """List the pipelines in the state directory of a stopped daemon."""
    from streamhmm.cli.commands.state import show_state

    show_state(config, pipeline_to_drop=drop)


learn_commands.register_commands(app)
app.add_typer(cluster_commands.app, name="cluster")


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.WARNING)
    logging.getLogger("streamhmm").setLevel(logging.INFO)
    # The matrices are small, and additional BLAS threads would only busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and batches create many objects but few cycles, so collect garbage less often.
    gc.set_threshold(50_000)
    try:
        _run_app()
    except SystemExit as system_exit:
        exit_if_threads_remain(int(system_exit.code or 0))
        raise


def _run_app() -> None:
    try:
        app(prog_name="streamhmm")
    except* UserError as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
