"""The text report of `fit`."""

import math

import numpy as np

from streamhmm.common.durations import format_duration
from streamhmm.hmm.model import Model
from streamhmm.learn.diagnostics import THRESHOLDS, FitDiagnostics
from streamhmm.learn.reports.fit_summary import describe_typical_values, format_summary
from streamhmm.learn.reports.formatting import format_percent, format_table
from streamhmm.learn.selection.supervised import CandidateScore


def format_fit_report(model: Model, diagnostics: FitDiagnostics) -> str:
    time_kind = "continuous" if model.continuous else "discrete"
    sections = [
        format_summary(model, diagnostics),
        f"Fitted {len(model.states)} states in {time_kind} time to {describe_data(diagnostics)}. "
        f"The log-likelihood is {diagnostics.loglik:,.4f}.",
        _format_state_table(model, diagnostics),
        _format_emission_table(model, diagnostics),
    ]
    if diagnostics.candidate_scores:
        sections.append(_format_candidate_table(diagnostics.candidate_scores))
    if notes := collect_notes(model, diagnostics) + _list_unreached_thresholds(model, diagnostics):
        sections.append("\n".join(notes))
    return "\n\n".join(sections)


def describe_data(diagnostics: FitDiagnostics) -> str:
    text = f"{diagnostics.step_count:,} steps"
    if diagnostics.sequence_count > 1:
        text += f" in {diagnostics.sequence_count:,} sequences"
    if diagnostics.labelled_count == 0:
        return f"{text}, none labelled"
    if diagnostics.labelled_count == diagnostics.step_count:
        return f"{text}, all labelled"
    return f"{text}, {diagnostics.labelled_count:,} labelled"


def describe_dwell_times(model: Model, diagnostics: FitDiagnostics) -> list[str]:
    return [
        _describe_dwell_time(dwell_time, model.continuous, diagnostics.mean_interval)
        for dwell_time in model.mean_stays()
    ]


def _describe_dwell_time(dwell_time: float, continuous: bool, step_seconds: float | None) -> str:
    if math.isinf(dwell_time):
        return "infinite"
    if continuous:
        return format_duration(dwell_time)
    decimal_count = 1 if dwell_time < 100 else 0
    text = f"{dwell_time:,.{decimal_count}f} steps"
    return f"{text} ({format_duration(dwell_time * step_seconds)})" if step_seconds else text


def collect_notes(model: Model, diagnostics: FitDiagnostics) -> list[str]:
    """The fit's own notes, and the step length that a discrete-time model assumes."""
    notes = list(diagnostics.notes)
    if model.continuous or not diagnostics.mean_interval:
        return notes
    if diagnostics.tick_interval:
        notes.append(
            f"Run the model on the same clock, with `every: {diagnostics.tick_interval:g}s`."
        )
    else:
        notes.append(
            f"The mean interval between steps is {format_duration(diagnostics.mean_interval)}. "
            "Run the model at that rate, or fit it with --time."
        )
    return notes


def _list_unreached_thresholds(model: Model, diagnostics: FitDiagnostics) -> list[str]:
    notes = []
    for threshold, fractions in zip(THRESHOLDS, diagnostics.threshold_fractions, strict=True):
        if states := ", ".join(np.array(model.states)[fractions == 0]):
            notes.append(f"The probability of {states} never reached {threshold}.")
    return notes


def _format_state_table(model: Model, diagnostics: FitDiagnostics) -> str:
    header = ["state", "frequency", "mean dwell time"]
    header += [f"steps with p >= {threshold}" for threshold in THRESHOLDS]
    dwell_times = describe_dwell_times(model, diagnostics)
    rows = []
    for index, state in enumerate(model.states):
        row = [state, format_percent(diagnostics.state_fractions[index]), dwell_times[index]]
        for fraction in diagnostics.threshold_fractions[:, index]:
            row.append(format_percent(fraction) if fraction else "none")
        rows.append(row)
    return format_table(header, rows)


def _format_emission_table(model: Model, diagnostics: FitDiagnostics) -> str:
    rows = []
    typical_values = describe_typical_values(model)
    for emission_name, emission in model.spec.emissions.items():
        for feature in emission.describe_features(emission_name, model.states):
            family = str(emission.type)
            if feature.name in diagnostics.suggested_features:
                family += " (inferred)"
            if emission.weight != 1:
                family += f", weight {emission.weight:g}"
            rows.append([feature.name, family, *typical_values[feature.name]])
    header = ["feature", "family", *(f"typical in {state}" for state in model.states)]
    return format_table(header, rows, text_column_count=2)


def _format_candidate_table(candidate_scores: list[CandidateScore]) -> str:
    """`candidate_scores` starts with the selected candidate."""
    header = ["candidate", "temperature", "accuracy", "Brier"]
    header += ["steps with p >= 0.99", "their error rate"]
    rows = []
    for rank, candidate_score in enumerate(candidate_scores):
        description = candidate_score.candidate.describe()
        if len(candidate_scores) == 1:
            description = "the model above"
        elif rank == 0:
            description += " (selected)"
        score = candidate_score.score
        rows.append(
            [
                description,
                f"{score.temperature:g}",
                format_percent(score.accuracy),
                f"{score.brier:.4f}",
                format_percent(score.confident_fraction),
                format_percent(score.confident_error_rate) if score.confident_fraction else "",
            ]
        )
    return (
        f"Cross-validation scores, from filtering the held-out folds:\n{format_table(header, rows)}"
    )
