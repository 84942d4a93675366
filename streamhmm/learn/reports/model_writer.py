"""Writing a fitted model as a commented, editable file."""

import json
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamhmm.common.errors import UserError, quote_value
from streamhmm.hmm.model import Model
from streamhmm.learn.diagnostics import FitDiagnostics
from streamhmm.learn.reports.fit_report import collect_notes, describe_data, describe_dwell_times
from streamhmm.learn.reports.formatting import format_percent

_LINE_WIDTH = 100
_PLAIN_SCALAR = re.compile(r"(?!(?i:true|false|null|on|off|yes|no|y|n)$)[A-Za-z_][\w.-]*", re.ASCII)


def save_model(path: Path, model: Model, diagnostics: FitDiagnostics) -> None:
    if path.suffix.lower() == ".json":
        text = json.dumps(model.to_dict(), indent=1)
    else:
        text = "\n".join(_format_model(model, diagnostics))
    try:
        path.write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None


def _format_model(model: Model, diagnostics: FitDiagnostics) -> list[str]:
    document = model.to_dict()
    file_name = quote_value(Path(diagnostics.origin).name)
    lines = _format_comments(
        f"Fitted to {file_name}: {describe_data(diagnostics)}.", *collect_notes(model, diagnostics)
    )
    lines.append(f"states: {_format_flow(document['states'])}")
    if "start" in document:
        lines.append(f"start: {_format_flow(document['start'])}")
    else:
        lines += _format_comments("Without `start`, streams start at the stationary distribution.")

    matrix_key = "rates" if model.continuous else "transition"
    unit = "second" if model.continuous else "step"
    lines.append(f"{matrix_key}:  # row = from, column = to, per {unit}")
    dwell_times = zip(model.states, describe_dwell_times(model, diagnostics), strict=True)
    comments = [f"{state}: mean dwell time {dwell_time}" for state, dwell_time in dwell_times]
    lines += _format_rows(document[matrix_key], comments, indent="  ")

    lines.append("emissions:  # every list is in the order of `states`")
    for name, emission in document["emissions"].items():
        lines += _format_emission(name, {"type": emission["type"], **emission}, model.states)
    if "misfit" in document:
        lines += _format_comments(
            "A stream is a misfit while an emission's surprise is over its threshold."
        )
        lines.append("misfit:\n  thresholds:")
        for name, threshold in document["misfit"]["thresholds"].items():
            lines.append(f"    {_format_flow(name)}: {_format_flow(threshold)}")
    lines += _format_comments(*_describe_calibration(diagnostics))
    lines.append(f"temperature: {model.temperature:g}")
    if "calibration_prior" in document:
        lines.append(f"calibration_prior: {_format_flow(document['calibration_prior'])}")
    if "classifier" in document:
        lines += _format_classifier(document["classifier"], diagnostics)
    return lines


def _format_classifier(section: dict[str, Any], diagnostics: FitDiagnostics) -> list[str]:
    plain_scores = diagnostics.candidate_scores[1:]
    plain_temperature = plain_scores[0].score.temperature if plain_scores else 1
    lines = _format_comments(
        "This forest is the evidence, in place of `emissions`. Delete the section to get the "
        f"plain HMM, whose calibrated temperature is {plain_temperature:g}. The forest depends on "
        "the order of `states` and `inputs`."
    )
    lines.append("classifier:")
    for key, value in section.items():
        if key == "inputs":
            lines += ["  inputs:", *(f"    - {_format_flow(item)}" for item in value)]
        elif key == "forest":
            lines += ["  forest: |-", f"    {value}"]
        else:
            lines.append(f"  {key}: {_format_flow(value)}")
    return lines


def _describe_calibration(diagnostics: FitDiagnostics) -> list[str]:
    texts = ["A temperature above 1 shrinks probabilities toward a prior. 1 is exact inference."]
    if diagnostics.candidate_scores:
        score = diagnostics.candidate_scores[0].score
        texts.append(
            f"In cross-validation, this model had an accuracy of {format_percent(score.accuracy)} "
            f"and a Brier score of {score.brier:.4f}. {format_percent(score.confident_fraction)} "
            "of the steps reached a probability of 0.99, with an error rate of "
            f"{format_percent(score.confident_error_rate)}."
        )
    return texts


def _format_emission(name: str, emission: dict[str, Any], states: Sequence[str]) -> list[str]:
    single_line = f"  {_format_flow(name)}: {_format_flow(emission)}"
    if len(single_line) <= _LINE_WIDTH:
        return [single_line]
    lines = [f"  {_format_flow(name)}:"]
    for key, value in emission.items():
        if np.ndim(value) < 2:
            lines.append(f"    {key}: {_format_flow(value)}")
        elif np.ndim(value) == 2:
            lines += [f"    {key}:", *_format_rows(value, states, indent="      ")]
        else:
            lines.append(f"    {key}:")
            for state, matrix in zip(states, value, strict=True):
                lines.append(f"      -  # {state}")
                lines += [f"        - {_format_flow(row)}" for row in matrix]
    return lines


def _format_rows(rows: list[Any], comments: Sequence[str], indent: str) -> list[str]:
    texts = [_format_flow(row) for row in rows]
    width = max(map(len, texts))
    return [
        f"{indent}- {text:{width}}  # {comment}"
        for text, comment in zip(texts, comments, strict=True)
    ]


def _format_comments(*texts: str) -> list[str]:
    return [f"# {line}" for text in texts for line in textwrap.wrap(text, _LINE_WIDTH - 2)]


def _format_flow(value: Any) -> str:
    """Flow-style YAML that means the same in versions 1.1 and 1.2, unlike ruamel.yaml's."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_format_flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_flow, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return re.sub(r"^(-?\d)e", r"\1.0e", repr(value).removesuffix(".0"))
    if _PLAIN_SCALAR.fullmatch(value):
        return value
    return json.dumps(value, ensure_ascii=not value.isprintable())
