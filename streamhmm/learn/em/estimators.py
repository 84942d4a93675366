"""Assignment of training columns to the estimators of their emission families."""

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.hmm.emissions.estimator import Column, Estimator, Parameters
from streamhmm.hmm.emissions.registry import load_family


class ConstantEstimator(Estimator):
    """Gives a constant column the same Gaussian in every state, so that it adds no evidence."""

    def estimate(
        self, values: FloatArray, weights: FloatArray, previous: Parameters | None
    ) -> Parameters:
        mean = np.full(weights.shape[1], self.scales[0].mean)
        return {"type": "gaussian", "mean": mean, "sd": np.abs(mean).clip(1)}

    def count_parameters(self, state_count: int) -> float:
        return 0


def create_estimators(columns: list[Column]) -> list[Estimator]:
    """Return one estimator per requested feature, or per family if that is multivariate."""
    groups: dict[tuple[type[Estimator], str | None], list[Column]] = {}
    for column in columns:
        estimator_class = _get_estimator_class(column)
        group_name = None if estimator_class.is_multivariate else column.requested_name
        groups.setdefault((estimator_class, group_name), []).append(column)
    return [estimator_class(tuple(group)) for (estimator_class, _), group in groups.items()]


def _get_estimator_class(column: Column) -> type[Estimator]:
    return ConstantEstimator if column.is_constant else load_family(column.family).estimator_class
