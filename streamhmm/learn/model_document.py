"""Conversion of a `ModelEstimate` to the content of a model file."""

import math
from typing import Any

import numpy as np

from streamhmm.hmm.emissions.estimator import Estimator, Parameters
from streamhmm.learn.em.baum_welch import ModelEstimate
from streamhmm.learn.selection.supervised import SupervisedResult

_SIGNIFICANT_DIGITS = 6
_MULTIVARIATE_EMISSION_NAME = "together"


def build_model_document(
    estimate: ModelEstimate,
    states: list[str],
    is_continuous_time: bool,
    include_start: bool,
    temperature: float,
) -> dict[str, Any]:
    """Round the parameters here, so that the returned model equals the saved one."""
    document: dict[str, Any] = {"states": states}
    if include_start:
        document["start"] = _round_values(estimate.chain.start)
    matrix_key = "rates" if is_continuous_time else "transition"
    document[matrix_key] = _round_values(estimate.chain.matrix.clip(0))
    document["emissions"] = _build_emissions(estimate)
    document["temperature"] = temperature
    return document


def build_supervised_sections(result: SupervisedResult, temperature: float) -> dict[str, Any]:
    """Return the keys that only a fit with labels adds to the document."""
    sections: dict[str, Any] = {"classifier": result.classifier}
    if temperature != 1:
        sections["calibration_prior"] = _round_values(result.calibration_prior)
    return sections


def _build_emissions(estimate: ModelEstimate) -> dict[str, Parameters]:
    """Return the emissions by name, in the order of the requested features."""
    estimators = estimate.estimators
    reserved_names = {column.name for estimator in estimators for column in estimator.columns}
    first_column_indices = [estimator.columns[0].index for estimator in estimators]
    emissions = {}
    for index in np.argsort(first_column_indices):
        estimator = estimators[index]
        name = _choose_emission_name(estimator, reserved_names)
        reserved_names.add(name)
        emissions[name] = round_parameters(estimate.emissions[index], estimator)
    return emissions


def _choose_emission_name(estimator: Estimator, reserved_names: set[str]) -> str:
    requested_names = {column.requested_name for column in estimator.columns}
    if len(requested_names) == 1:
        return requested_names.pop()
    name = _MULTIVARIATE_EMISSION_NAME
    while name in reserved_names:
        name += "_"
    return name


def round_parameters(parameters: Parameters, estimator: Estimator) -> Parameters:
    # A mean that is large relative to the spread, such as a pressure in pascals, needs more digits.
    relative_offset = max(abs(scale.mean) / scale.sd for scale in estimator.scales)
    mean_digit_count = _SIGNIFICANT_DIGITS + int(math.log10(max(relative_offset, 1)))
    return {
        key: _round_values(value, mean_digit_count if key == "mean" else _SIGNIFICANT_DIGITS)
        for key, value in parameters.items()
    }


def _round_values(value: Any, digit_count: int = _SIGNIFICANT_DIGITS) -> Any:
    if isinstance(value, np.ndarray | list):
        return [_round_values(item, digit_count) for item in value]
    return float(f"{value:.{digit_count}g}") if isinstance(value, float) else value
