"""`streamhmm fit`."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import track

from streamhmm.cli.data_loading import (
    check_output_path,
    print_report,
    read_dataset,
    read_training_data,
)
from streamhmm.cli.learn_options import DataOptions, LabelOptions
from streamhmm.cli.name_lists import split_names
from streamhmm.common.errors import UserError, quote_value
from streamhmm.hmm.model import Model
from streamhmm.learn.fitting import fit
from streamhmm.learn.progress import track_silently

Item = TypeVar("Item")


def run_fit(
    data_paths: list[Path],
    data_options: DataOptions,
    label_options: LabelOptions,
    output_path: Path,
    feature_arguments: list[str],
    states_argument: str | None,
    emission_arguments: list[str],
    initial_model_path: Path | None = None,
    **fit_options: Any,
) -> None:
    check_output_path(output_path, *data_paths, data_options.config, label_options.labels)
    initial_model = Model.load(initial_model_path) if initial_model_path else None
    label_columns = label_options.data_columns
    if initial_model and not feature_arguments:
        features = list(initial_model.features)
        dataset = read_dataset(data_paths, data_options, features, label_columns)
    else:
        dataset, features = read_training_data(
            data_paths, data_options, feature_arguments, label_columns
        )
    states: Any = states_argument
    if states_argument and states_argument.isdecimal():
        states = int(states_argument)
    result = fit(
        dataset,
        features,
        states=states,
        init=initial_model,
        stream=data_options.stream,
        timezone=data_options.timezone,
        emissions=_parse_families(emission_arguments, features),
        track=_show_progress_bar if Console(stderr=True).is_terminal else track_silently,
        **asdict(label_options),
        **fit_options,
    )
    result.save(output_path)
    print_report(result)


def _parse_families(arguments: list[str], features: list[str]) -> dict[str, str]:
    """Parse `a=poisson,b=student_t` as well as `a,b=multivariate_gaussian`."""
    families: dict[str, str] = {}
    pending_names = []
    for item in split_names(arguments, lambda text: text.rsplit("=", 1)[0].strip() in features):
        name, separator, family = item.rpartition("=") if "=" in item else (item, "", "")
        pending_names.append(name.strip())
        if separator:
            families |= dict.fromkeys(pending_names, family)
            pending_names = []
    if pending_names:
        name = quote_value(pending_names[0])
        raise UserError(f"--emission: {name} needs a family, as in count=poisson")
    return families


def _show_progress_bar(items: Sequence[Item], description: str, /) -> Iterable[Item]:
    return track(items, description, console=Console(stderr=True), transient=True)
