"""Plots of a decoded sequence and of an evaluation. They need the `plot` extra."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamhmm.common.arrays import FloatArray, IntArray
from streamhmm.common.errors import UserError
from streamhmm.hmm.features import BooleanFeature, CategoricalFeature
from streamhmm.learn.decoding import DecodedDataset
from streamhmm.learn.scores import EvaluationScores

try:
    import matplotlib as mpl
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch
except ImportError:
    raise UserError("plots need matplotlib: run `pip install matplotlib`") from None

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ["#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#0072b2", "#d55e00", "#f0e442", "#999999"]
_LINE_COLOUR = "#222831"
_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "legend.frameon": False,
    "font.size": 9,
}
_MAX_POINTS = 2000
_MAX_FEATURES = 8


def plot_decoded(decoded: DecodedDataset, path: Path) -> None:
    """Plot the readings, probabilities and Viterbi path of the first stream."""
    model = decoded.model
    dataset = decoded.dataset
    streams = dataset.get_stream_slices()
    rows = streams[0]
    colours = _get_state_colours(len(model.states))
    features = model.feature_types[:_MAX_FEATURES]
    x = np.arange(rows.stop, dtype=np.float64)
    has_dates = dataset.times is not None and dataset.times.seconds[0] > 1e8
    if dataset.times is not None:
        x = np.maximum.accumulate(dataset.times.seconds[rows]) / (86400 if has_dates else 1)
    bucket_starts = np.unique(x.searchsorted(np.linspace(x[0], x[-1], _MAX_POINTS)))
    with mpl.rc_context(_STYLE):
        heights = [1.3] * len(features) + [1, 1, 0.35]
        figure = Figure(figsize=(12, 0.9 + sum(heights)), layout="constrained")
        axes: Any = figure.subplots(len(heights), sharex=True, height_ratios=heights)
        for axis, feature, values in zip(axes, features, decoded.values, strict=False):
            _draw_readings(axis, x, values[rows], bucket_starts)
            axis.set_ylabel(feature.name)
            if isinstance(feature, BooleanFeature):
                axis.set_yticks([0, 1], ["false", "true"])
            elif isinstance(feature, CategoricalFeature):
                codes = np.unique(values[~np.isnan(values)])[:12]
                axis.set_yticks(
                    codes, [str(feature.decode(entry)) for entry in feature.to_array(codes)]
                )
        one_hot_path = np.eye(len(colours))[decoded.viterbi[rows]]
        layers = {
            "filtered": decoded.filtered[rows],
            "smoothed": decoded.smoothed[rows],
            "path": one_hot_path,
        }
        for axis, (name, fractions) in zip(axes[-3:], layers.items(), strict=True):
            means = (
                np.add.reduceat(fractions, bucket_starts)
                / np.diff(bucket_starts, append=len(x))[:, None]
            )
            axis.stackplot(
                x[bucket_starts], means.T[::-1], colors=colours[::-1], step="post", linewidth=0
            )
            axis.set(
                ylabel=name, ylim=(0, 1), yticks=[] if fractions is one_hot_path else [0, 0.5, 1]
            )
        axes[-1].margins(x=0)
        if has_dates:
            axes[-1].xaxis.set_major_locator(locator := AutoDateLocator())  # type: ignore[no-untyped-call]
            axes[-1].xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
        is_utc = dataset.times is not None and dataset.times.is_utc
        if has_dates:
            axes[-1].set_xlabel("UTC" if is_utc else "")
        else:
            axes[-1].set_xlabel("seconds" if dataset.times else "step")
        title = Path(dataset.table.origin).name
        title += f", the first of {len(streams):,} streams" if len(streams) > 1 else ""
        title += (
            f", the first {len(features)} features" if len(features) < len(model.features) else ""
        )
        axes[0].set_title(title)
        _add_legend(figure, model.states)
        _save_figure(figure, path)


def _draw_readings(axis: Any, x: FloatArray, values: FloatArray, bucket_starts: IntArray) -> None:
    """Draw each bucket of readings from its minimum to its maximum, so that spikes stay visible."""
    extremes = np.column_stack(
        [ufunc.reduceat(values, bucket_starts) for ufunc in (np.fmin, np.fmax)]
    )
    is_present = ~np.isnan(extremes[:, 0])
    axis.plot(
        x[bucket_starts][is_present].repeat(2),
        extremes[is_present].ravel(),
        color=_LINE_COLOUR,
        linewidth=0.8,
    )
    axis.grid(axis="y", alpha=0.25)
    axis.margins(x=0)


def plot_evaluation(evaluation: EvaluationScores, path: Path) -> None:
    with mpl.rc_context(_STYLE):
        figure = Figure(figsize=(13, 4.4), layout="constrained")
        grid = figure.add_gridspec(3, 3)
        _draw_calibration(figure.add_subplot(grid[:, 0]), evaluation)
        _draw_confusion(figure.add_subplot(grid[:, 1]), evaluation)
        _draw_detection([figure.add_subplot(grid[row, 2]) for row in range(3)], evaluation)
        _add_legend(figure, evaluation.states)
        _save_figure(figure, path)


def _draw_calibration(axis: Any, evaluation: EvaluationScores) -> None:
    axis.plot(
        [0, 1], [0, 1], color="#aaaaaa", linestyle="--", linewidth=1, label="perfectly calibrated"
    )
    min_probability = 0.5
    for name, colour in [("smoothed", _COLOURS[3]), ("filtered", _LINE_COLOUR)]:
        scores = evaluation.scores_by_method[name]
        predicted = [calibration_bin.claimed for calibration_bin in scores.reliability]
        accuracies = [calibration_bin.right for calibration_bin in scores.reliability]
        step_counts = np.array([calibration_bin.steps for calibration_bin in scores.reliability])
        label = f"{name}, Brier {scores.brier:.3f}"
        axis.plot(predicted, accuracies, color=colour, linewidth=1, label=label)
        sizes = 10 + 300 * step_counts / evaluation.steps
        axis.scatter(predicted, accuracies, sizes, colour, alpha=0.6, linewidth=0)
        min_probability = min(min_probability, *predicted)
    axis.set(xlim=(min_probability - 0.02, 1.04), ylim=(-0.03, 1.07))
    axis.set(title="Calibration", xlabel="predicted probability", ylabel="accuracy")
    axis.legend(loc="lower right")


def _draw_confusion(axis: Any, evaluation: EvaluationScores) -> None:
    counts = np.array(evaluation.filtered.confusion)
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axis.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    if len(counts) <= 10:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if fractions[row, column] > 0.5 else _LINE_COLOUR
            axis.text(column, row, f"{count:,}", ha="center", va="center", color=colour)
    axis.set_xticks(range(len(counts)), evaluation.states, rotation=90 * (len(counts) > 5))
    axis.set_yticks(range(len(counts)), evaluation.states)
    axis.set(xlabel="filtered state", ylabel="label")
    axis.set_title(f"Confusion: {evaluation.filtered.accuracy:.2%} accurate")
    axis.spines[:].set_visible(False)


def _draw_detection(axes: list[Any], evaluation: EvaluationScores) -> None:
    for state, colour in zip(
        evaluation.states, _get_state_colours(len(evaluation.states)), strict=True
    ):
        detection_scores = [
            score
            for score in evaluation.filtered.detection
            if score.state == state and score.visits
        ]
        rows = [
            (score.median_delay_seconds, score.false_alarms_per_day)
            if evaluation.days
            else (score.median_delay_steps, score.false_alarms)
            for score in detection_scores
        ]
        delays, false_alarms = np.array(rows, np.float64).reshape(-1, 2).T
        detected_percentages = [100 * score.detected / score.visits for score in detection_scores]
        for axis, values in zip(
            axes,
            [detected_percentages, delays / (60 if evaluation.days else 1), false_alarms],
            strict=True,
        ):
            axis.plot(
                [f"{score.threshold:g}" for score in detection_scores], values, "o-", color=colour
            )
    names = [
        "episodes\ndetected, %",
        "median\ndelay, min" if evaluation.days else "median\ndelay, steps",
        "false alarms\nper day" if evaluation.days else "false alarms\nin total",
    ]
    for axis, name in zip(axes, names, strict=True):
        top = 108 if axis is axes[0] else max(axis.get_ylim()[1] * 1.05, 1)
        axis.set(ylabel=name, ylim=(-0.08 * top, top))
        axis.grid(axis="y", alpha=0.25)
        axis.tick_params(labelbottom=axis is axes[-1])
    axes[0].set_title("Detection, filtered")
    axes[-1].set_xlabel("threshold")


def _add_legend(figure: Figure, states: Sequence[str]) -> None:
    patches = [Patch(color=colour) for colour in _get_state_colours(len(states))]
    figure.legend(patches, states, loc="outside upper right", ncols=8)


def _get_state_colours(state_count: int) -> list[Any]:
    if state_count <= len(_COLOURS):
        return _COLOURS[:state_count]
    return list(mpl.colormaps["turbo"](np.linspace(0, 1, state_count)))


def _save_figure(figure: Figure, path: Path) -> None:
    try:
        figure.savefig(path, dpi=130)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except ValueError:
        raise UserError(f"{path}: a plot's file name must end in .png, .svg or .pdf") from None
