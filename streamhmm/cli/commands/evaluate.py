"""`streamhmm evaluate`."""

import json
from dataclasses import asdict
from pathlib import Path

from streamhmm.cli.data_loading import check_output_path, log_notes, print_report, read_dataset
from streamhmm.cli.learn_options import DataOptions, LabelOptions
from streamhmm.hmm.model import Model
from streamhmm.learn.evaluation import DEFAULT_THRESHOLDS, evaluate


def run_evaluate(
    model_path: Path,
    data_paths: list[Path],
    data_options: DataOptions,
    label_options: LabelOptions,
    thresholds: list[float] | None,
    as_json: bool,
    plot_path: Path | None,
) -> None:
    if plot_path:
        from streamhmm.learn.reports.plots import plot_evaluation

        check_output_path(plot_path, model_path, *data_paths)
    model = Model.load(model_path)
    dataset = read_dataset(data_paths, data_options, model.features, label_options.data_columns)
    log_notes(dataset)
    evaluation = evaluate(
        model,
        dataset,
        stream=data_options.stream,
        timezone=data_options.timezone,
        thresholds=sorted(set(thresholds or DEFAULT_THRESHOLDS)),
        **asdict(label_options),
    )
    if plot_path:
        plot_evaluation(evaluation, plot_path)
    print_report(json.dumps(evaluation.to_dict(), indent=1) if as_json else evaluation)
