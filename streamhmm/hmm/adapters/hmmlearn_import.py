"""Conversion of fitted hmmlearn models. It reads their attributes, and never imports hmmlearn."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamhmm.common.errors import UserError

_SUPPORTED_CLASSES = "GaussianHMM, GMMHMM of one feature, PoissonHMM and CategoricalHMM"
_MULTIVARIATE_EMISSION_NAME = "together"


def convert_hmmlearn_model(
    fitted: Any, features: Sequence[str] | None, states: Sequence[str] | None
) -> dict[str, Any]:
    """Return the content of a model file that is equivalent to `fitted`."""
    if not (hasattr(fitted, "transmat_") and hasattr(fitted, "startprob_")):
        raise UserError(
            f"expected a fitted hmmlearn model, but this {type(fitted).__name__} has no "
            "`transmat_` or `startprob_`"
        )
    emissions = _convert_emissions(fitted)
    if emissions[0]["type"] == "multivariate_gaussian":
        (emission,) = emissions
        feature_names = _resolve_feature_names(features, np.shape(fitted.means_)[1])
        emissions_by_name = {_MULTIVARIATE_EMISSION_NAME: {**emission, "features": feature_names}}
    else:
        feature_names = _resolve_feature_names(features, len(emissions))
        emissions_by_name = dict(zip(feature_names, emissions, strict=True))
    if states is None:
        states = [f"state{index + 1}" for index in range(len(fitted.transmat_))]
    return {
        "states": list(states),
        "start": fitted.startprob_,
        "transition": fitted.transmat_,
        "emissions": emissions_by_name,
    }


def _resolve_feature_names(features: Sequence[str] | None, feature_count: int) -> list[str]:
    if features is None:
        return [f"x{index + 1}" for index in range(feature_count)]
    names = list(features)
    if len(names) != feature_count or len(set(names)) != feature_count:
        raise UserError(
            f"features: needs {feature_count} different names, one per column of the readings, "
            f"but is {names}"
        )
    return names


def _convert_emissions(fitted: Any) -> list[dict[str, Any]]:
    """Return one emission per feature, or a single multivariate emission."""
    class_names = {base_class.__name__ for base_class in type(fitted).__mro__}
    if "CategoricalHMM" in class_names:
        symbols = list(range(np.shape(fitted.emissionprob_)[1]))
        return [{"type": "categorical", "symbols": symbols, "p": fitted.emissionprob_}]
    if "PoissonHMM" in class_names:
        return [{"type": "poisson", "rate": rate} for rate in np.transpose(fitted.lambdas_)]
    if "GaussianHMM" in class_names:
        return _convert_gaussians(fitted)
    if "GMMHMM" in class_names and np.shape(fitted.means_)[2] == 1:
        mean = np.asarray(fitted.means_).squeeze(axis=2)
        sd = np.broadcast_to(np.sqrt(np.reshape(fitted.covars_, (len(mean), -1))), mean.shape)
        return [{"type": "gaussian_mixture", "weights": fitted.weights_, "mean": mean, "sd": sd}]
    raise UserError(f"cannot import this {type(fitted).__name__}, only {_SUPPORTED_CLASSES}")


def _convert_gaussians(fitted: Any) -> list[dict[str, Any]]:
    mean = np.asarray(fitted.means_)
    state_count, feature_count = mean.shape
    # The public `covars_` requires a model that has seen data, and has the wrong shape if the
    # covariance type is spherical.
    covariances = fitted._covars_
    if fitted.covariance_type in ("full", "tied") and feature_count > 1:
        covariance = np.broadcast_to(covariances, (state_count, feature_count, feature_count))
        return [{"type": "multivariate_gaussian", "mean": mean, "covariance": covariance}]
    row_count = 1 if fitted.covariance_type == "tied" else state_count
    sd = np.broadcast_to(np.sqrt(np.reshape(covariances, (row_count, -1))), mean.shape)
    return [
        {"type": "gaussian", "mean": mean[:, feature], "sd": sd[:, feature]}
        for feature in range(feature_count)
    ]
