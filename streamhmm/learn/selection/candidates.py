"""The candidate models that cross-validation compares."""

from itertools import product
from typing import NamedTuple

from streamhmm.hmm.emissions.estimator import Column, Estimator
from streamhmm.hmm.emissions.families.gaussian import GaussianEstimator
from streamhmm.hmm.emissions.families.multivariate import MultivariateGaussianEstimator
from streamhmm.learn.selection.robust_estimators import (
    BackgroundMixtureEstimator,
    MomentMatchedStudentTEstimator,
)

_POOLING_NAMES = {0.0: "per-state", 0.5: "half-pooled", 1.0: "pooled"}


class EmissionStructure(NamedTuple):
    """How the selectable columns are modelled. The default is independent Gaussians."""

    has_full_covariance: bool = False
    pooling: float = 0.0
    is_student_t: bool = False
    is_mixture: bool = False
    has_columns: bool = True
    """False if every column has a fixed family, as binary sensors have."""

    def describe(self) -> str:
        if not self.has_columns:
            return "the emissions above"
        if self.is_mixture:
            return "Gaussian mixtures"
        family = "Student-t" if self.is_student_t else "Gaussian"
        spread = "covariance" if self.has_full_covariance else "variances"
        return f"{family}, {_POOLING_NAMES[self.pooling]} {spread}"

    def create_estimators(self, columns: list[Column]) -> list[Estimator]:
        if self.is_mixture:
            return [BackgroundMixtureEstimator((column,)) for column in columns]
        estimator_class = GaussianEstimator
        if self.is_student_t:
            estimator_class = MomentMatchedStudentTEstimator
        elif self.has_full_covariance:
            estimator_class = MultivariateGaussianEstimator
        if self.has_full_covariance:
            return [estimator_class(tuple(columns), pooling=self.pooling)]
        return [estimator_class((column,), pooling=self.pooling) for column in columns]


class Candidate(NamedTuple):
    structure: EmissionStructure
    uses_unlabelled_steps: bool = False
    """Whether unlabelled steps contribute to the emissions, and not only to the transitions."""
    emission_weights: tuple[float, ...] = ()
    """One weight per emission, or empty if all are 1."""
    classifier_weight: float | None = None
    """If set, a classifier is the evidence, and not the emissions."""

    def describe(self) -> str:
        if self.classifier_weight:
            return f"classifier, weight {self.classifier_weight:g}"
        parts = [self.structure.describe()]
        if self.uses_unlabelled_steps:
            parts.append("semi-supervised")
        if self.emission_weights:
            parts.append("weighted")
        return ", ".join(parts)


def is_selectable(column: Column) -> bool:
    """Return whether model selection chooses the column's family."""
    return column.is_family_suggested and column.family == "gaussian" and not column.is_constant


def list_structures(columns: list[Column]) -> list[EmissionStructure]:
    """Return the structures to try for the selectable `columns`, simplest first."""
    if not columns:
        return [EmissionStructure(has_columns=False)]
    covariance_options = [False, True] if len(columns) > 1 else [False]
    options = product([False, True], covariance_options, sorted(_POOLING_NAMES))
    structures = [
        EmissionStructure(has_full_covariance, pooling, is_student_t)
        for is_student_t, has_full_covariance, pooling in options
    ]
    return [*structures, EmissionStructure(is_mixture=True)]
