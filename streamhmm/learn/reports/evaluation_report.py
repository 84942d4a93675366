"""The text report of `evaluate`."""

from streamhmm.common.durations import SECONDS_PER_DAY, format_duration
from streamhmm.learn.reports.formatting import format_percent, format_table
from streamhmm.learn.scores import CalibrationBin, DetectionScore, EvaluationScores


def format_evaluation_report(evaluation: EvaluationScores) -> str:
    summary = f"Evaluated {evaluation.steps:,} labelled steps"
    if evaluation.days:
        summary += f" over {format_duration(evaluation.days * SECONDS_PER_DAY)}"
    sections = [
        f"{summary}.",
        _format_overview(evaluation),
        _format_confusion(evaluation),
        _format_calibration(evaluation),
        _format_detection(evaluation),
    ]
    return "\n\n".join(sections)


def _format_overview(evaluation: EvaluationScores) -> str:
    rows = [
        [method, format_percent(scores.accuracy), f"{scores.brier:.4f}"]
        for method, scores in evaluation.scores_by_method.items()
    ]
    rows.append(["base rate", "", f"{evaluation.base_rate_brier:.4f}"])
    return format_table(["", "accuracy", "Brier"], rows)


def _format_confusion(evaluation: EvaluationScores) -> str:
    header = ["Confusion", "label", *(f"predicted {state}" for state in evaluation.states)]
    rows_by_method = {
        method: [
            [state, *(f"{count:,}" for count in counts)]
            for state, counts in zip(evaluation.states, scores.confusion, strict=True)
        ]
        for method, scores in evaluation.scores_by_method.items()
    }
    return _format_grouped_table(header, rows_by_method)


def _format_calibration(evaluation: EvaluationScores) -> str:
    header = ["Calibration", "predicted probability", "steps", "mean probability", "accuracy"]
    rows_by_method = {
        method: list(map(_format_calibration_row, scores.reliability))
        for method, scores in evaluation.scores_by_method.items()
    }
    return _format_grouped_table(header, rows_by_method)


def _format_calibration_row(calibration_bin: CalibrationBin) -> list[str]:
    return [
        f"{calibration_bin.low:g} to {calibration_bin.high:g}",
        f"{calibration_bin.steps:,}",
        format_percent(calibration_bin.claimed),
        format_percent(calibration_bin.right),
    ]


def _format_detection(evaluation: EvaluationScores) -> str:
    header = ["Detection", "state", "threshold", "episodes detected", "median delay"]
    header.append("false alarms per day" if evaluation.days else "false alarms")
    rows_by_method = {
        method: list(map(_format_detection_row, scores.detection))
        for method, scores in evaluation.scores_by_method.items()
    }
    return _format_grouped_table(header, rows_by_method)


def _format_detection_row(score: DetectionScore) -> list[str]:
    delay = ""
    if score.median_delay_seconds is not None:
        delay = format_duration(score.median_delay_seconds)
    elif score.median_delay_steps is not None:
        delay = f"{score.median_delay_steps:g} steps"
    daily_rate = score.false_alarms_per_day
    return [
        score.state,
        "" if score.threshold is None else f"{score.threshold:g}",
        f"{score.detected:,} of {score.visits:,}",
        delay,
        f"{score.false_alarms:,}" if daily_rate is None else f"{daily_rate:,.2f}",
    ]


def _format_grouped_table(header: list[str], rows_by_method: dict[str, list[list[str]]]) -> str:
    """The first column names each method once, on its first row."""
    rows = [
        [method if index == 0 else "", *row]
        for method, method_rows in rows_by_method.items()
        for index, row in enumerate(method_rows)
    ]
    return format_table(header, rows, text_column_count=2)
