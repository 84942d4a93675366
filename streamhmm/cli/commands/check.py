"""`streamhmm check`: validate a configuration, and summarize its pipelines."""

import math
from collections.abc import Iterator
from pathlib import Path

from rich.cells import cell_len, set_cell_size

from streamhmm.cli.console import create_console, format_count
from streamhmm.common.durations import format_duration
from streamhmm.config.credentials import create_tls_context, read_credentials
from streamhmm.config.loader import load_config
from streamhmm.engine.engine import Engine
from streamhmm.engine.pipeline import Pipeline
from streamhmm.engine.query import get_stream_limit
from streamhmm.engine.spec.pipeline import PipelineSpec
from streamhmm.hmm.model import Model


def run_check(config_path: Path, live_duration: float | None) -> None:
    """Print the summary. With `live_duration`, also inspect that many seconds of live traffic."""
    config = load_config(config_path)
    # These raise UserError if a password or certificate file is unusable.
    read_credentials(config.broker)
    create_tls_context(config.broker)
    engine = Engine(config)
    console = create_console()
    for pipeline in engine.pipelines.values():
        console.print(f"Pipeline {pipeline.name}", style="bold")
        for line in (*_format_state_table(pipeline.model), *_describe_pipeline(pipeline)):
            print(f"  {line}")
        notes = [
            *_describe_zero_probabilities(pipeline.model),
            *_describe_early_expiry(pipeline.spec),
        ]
        for note in notes:
            console.print(f"  Note: {note}", style="yellow", soft_wrap=True)
        console.print()
    console.print(f"The broker is {config.broker.redacted_url}.", soft_wrap=True)
    subscriptions = ", ".join(config.build_subscriptions())
    console.print(f"The daemon subscribes to {subscriptions}.", soft_wrap=True)
    console.print(f"{config_path} is valid.", soft_wrap=True)
    if live_duration is not None:
        from streamhmm.cli.commands.check_live import inspect_traffic

        console.print(f"\nCollecting messages for {live_duration:g} s.")
        for line in inspect_traffic(config, engine, live_duration):
            console.print(line, soft_wrap=True)


def _format_state_table(model: Model) -> Iterator[str]:
    """A rich Table would take longer than the rest of the command for hundreds of states."""
    name_width = max(map(cell_len, ("state", *model.states)))

    def format_row(name: str, initial: str, dwell_time: str, stationary: str) -> str:
        return (
            f"{set_cell_size(name, name_width)}  {initial:>19}  {dwell_time:>15}  {stationary:>23}"
        )

    yield format_row("state", "initial probability", "mean dwell time", "stationary distribution")
    dwell_times = model.mean_stays()
    stationary_distribution = model.long_run()
    for index, state in enumerate(model.states):
        yield format_row(
            state,
            f"{model.start[index]:.1%}",
            _format_dwell_time(dwell_times[index], model.continuous),
            f"{stationary_distribution[index]:.1%}",
        )


def _format_dwell_time(dwell_time: float, is_continuous: bool) -> str:
    if is_continuous or math.isinf(dwell_time):
        return format_duration(dwell_time)
    return f"{dwell_time:,.1f} steps"


def _describe_pipeline(pipeline: Pipeline) -> Iterator[str]:
    spec = pipeline.spec
    yield f"The model takes these features: {', '.join(pipeline.model.features)}."
    bound_signals: set[str] = set()
    for input_binding in pipeline.input_bindings:
        yield f"Readings come from {input_binding.spec.topic}."
        bound_signals.update(field.name for field in input_binding.reader.bindings)
    unbound_signals = [
        signal.name for signal in pipeline.signals if signal.name not in bound_signals
    ]
    if unbound_signals:
        yield f"No input provides these signals: {', '.join(unbound_signals)}."
    if spec.every:
        yield f"The filter steps every {format_duration(spec.every)} of {spec.clock} time."
    if spec.alerts:
        yield f"These alerts are configured: {', '.join(spec.alerts)}."
    posterior_topic = f"{pipeline.output_config.prefix}/{pipeline.name}/<stream>/posterior"
    yield f"Posteriors are published to {posterior_topic}."
    stream_limit = get_stream_limit(pipeline)
    total_mebibytes = pipeline.bytes_per_stream * stream_limit / 2**20
    yield (
        f"The memory per stream is {pipeline.bytes_per_stream:,} bytes plus its name, "
        f"or {total_mebibytes:,.1f} MiB at the limit of {format_count(stream_limit, 'stream')}."
    )


def _describe_early_expiry(spec: PipelineSpec) -> Iterator[str]:
    for input_spec in spec.inputs:
        max_age = input_spec.max_age or spec.fixed_stale_after or math.inf
        if max_age < (spec.every or 0) and not (input_spec.event or input_spec.immediate):
            yield (
                f"Values from {input_spec.topic} expire after {format_duration(max_age)}, "
                "which is less than `every`, so they can miss a tick."
            )


def _describe_zero_probabilities(model: Model) -> Iterator[str]:
    """Zeros are exact, so no amount of other evidence outweighs one."""
    state_count = len(model.states)
    is_reachable = model.start @ model.reachable() > 0
    dwell_times = model.mean_stays()
    for index, state in enumerate(model.states):
        if not is_reachable[index]:
            yield f"The state {state} is unreachable: neither `start` nor a transition leads to it."
        elif math.isinf(dwell_times[index]) and state_count > 1:
            yield f"The state {state} is absorbing: no transition leaves it."
    for feature, emission in model.spec.emissions.items():
        for value, excluded_states in emission.find_impossible_readings(state_count):
            reading = f"The reading {feature} = {value}"
            if len(excluded_states) == state_count:
                yield f"{reading} is impossible in every state, so it adds no evidence."
            else:
                state_names = ", ".join(model.states[index] for index in excluded_states)
                yield f"{reading} makes {state_names} impossible, regardless of other evidence."
