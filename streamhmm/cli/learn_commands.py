"""The arguments of `fit`, `evaluate` and `decode`."""

import inspect
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from streamhmm.cli.learn_options import DataOptions, LabelOptions, make_option
from streamhmm.hmm.emissions.registry import FAMILY_CLASS_PATHS

DataPaths = Annotated[
    list[Path],
    typer.Argument(
        metavar="DATA...",
        help="Tables (CSV, .xlsx, Parquet, JSON Lines, .gz, .zip) or recordings; - is stdin.",
    ),
]
ModelPath = Annotated[Path, typer.Argument(metavar="MODEL", help="The model file.")]
PlotPath = Annotated[Path | None, make_option("FILE", "Also save a plot: .png, .svg or .pdf.")]


def fit(
    data_options: DataOptions,
    label_options: LabelOptions,
    data: DataPaths,
    output: Annotated[Path, make_option("MODEL", "The model file to write.", "-o", "--output")],
    features: Annotated[
        list[str] | None, make_option("A,B", "The feature columns. Required without --init.")
    ] = None,
    states: Annotated[
        str | None, make_option("N|auto", "The number of states to fit without labels.")
    ] = None,
    emission: Annotated[
        list[str] | None,
        make_option(
            "A=FAMILY",
            "A feature's emission family, such as a=poisson. Repeatable. "
            f"Families: {', '.join(FAMILY_CLASS_PATHS)}.",
        ),
    ] = None,
    temperature: Annotated[
        float | None, make_option("T", "A fixed temperature, without calibration. 1 is exact.")
    ] = None,
    classifier: Annotated[
        str,
        make_option(
            "auto|on|off",
            "With labels, whether a forest is the evidence. auto decides by cross-validation.",
        ),
    ] = "auto",
    learn_start: Annotated[
        bool | None,
        typer.Option(
            "--learn-start/--long-run-start",
            help="Estimate the start distribution, or use the stationary distribution. "
            "Default: estimate it if there are at least 10 sequences.",
        ),
    ] = None,
    left_to_right: Annotated[
        bool,
        typer.Option(
            "--left-to-right", help="Pass through the states in order. The last is absorbing."
        ),
    ] = False,
    init: Annotated[
        Path | None,
        make_option("MODEL", "Start from this model, keeping its states and its zeros."),
    ] = None,
    restarts: Annotated[
        int, typer.Option(min=1, max=10_000, help="The number of initialisations without labels.")
    ] = 10,
    seed: Annotated[int, typer.Option(min=0, help="The random seed, also of the classifier.")] = 0,
) -> None:
    """Fit a model to DATA, with or without labels."""
    from streamhmm.cli.commands.fit import run_fit

    run_fit(
        data,
        data_options,
        label_options,
        output,
        feature_arguments=features or [],
        states_argument=states,
        emission_arguments=emission or [],
        temperature=temperature,
        classifier=classifier,
        learn_start=learn_start,
        left_to_right=left_to_right,
        initial_model_path=init,
        restarts=restarts,
        seed=seed,
    )


def evaluate(
    data_options: DataOptions,
    label_options: LabelOptions,
    model: ModelPath,
    data: DataPaths,
    threshold: Annotated[
        list[float] | None,
        make_option("P", "A detection threshold. Repeatable. Default: 0.5, 0.9 and 0.99."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    plot: PlotPath = None,
) -> None:
    """Measure accuracy, calibration and detection delay against labels."""
    from streamhmm.cli.commands.evaluate import run_evaluate

    run_evaluate(model, data, data_options, label_options, threshold, as_json, plot)


def decode(
    data_options: DataOptions, model: ModelPath, data: DataPaths, plot: PlotPath = None
) -> None:
    """Print DATA as CSV, with the Viterbi path and each state's probability."""
    from streamhmm.cli.commands.decode import run_decode

    run_decode(model, data, data_options, plot)


def register_commands(app: typer.Typer) -> None:
    for command in (fit, evaluate, decode):
        app.command()(_expand_option_groups(command))


def _expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each option group in the signature with its fields, which typer can parse."""
    parameters = inspect.signature(command).parameters.values()
    groups = {
        parameter.name: parameter.annotation
        for parameter in parameters
        if parameter.annotation in (DataOptions, LabelOptions)
    }

    @wraps(command)
    def call_with_groups(**arguments: Any) -> None:
        for name, group in groups.items():
            values = {field.name: arguments.pop(field.name) for field in fields(group)}
            arguments[name] = group(**values)
        command(**arguments)

    expanded = [parameter for parameter in parameters if parameter.name not in groups]
    for group in groups.values():
        expanded += inspect.signature(group).parameters.values()
    call_with_groups.__signature__ = inspect.Signature(expanded)  # type: ignore[attr-defined]
    call_with_groups.__annotations__ = {item.name: item.annotation for item in expanded}
    return call_with_groups
