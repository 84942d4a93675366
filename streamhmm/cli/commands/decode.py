"""`streamhmm decode`."""

import sys
from pathlib import Path

from streamhmm.cli.data_loading import check_output_path, log_notes, read_dataset
from streamhmm.cli.learn_options import DataOptions
from streamhmm.hmm.model import Model
from streamhmm.learn.decoding import decode_dataset
from streamhmm.learn.reports.csv_export import write_csv


def run_decode(
    model_path: Path, data_paths: list[Path], data_options: DataOptions, plot_path: Path | None
) -> None:
    if plot_path:
        from streamhmm.learn.reports.plots import plot_decoded

        check_output_path(plot_path, model_path, *data_paths)
    model = Model.load(model_path)
    dataset = read_dataset(data_paths, data_options, model.features)
    log_notes(dataset)
    decoded = decode_dataset(model, dataset)
    if plot_path:
        plot_decoded(decoded, plot_path)
    write_csv(decoded, sys.stdout.buffer)
    sys.stdout.buffer.flush()
