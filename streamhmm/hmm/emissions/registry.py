"""The registry of emission families.

To add a family, write a module with an `Emission` subclass and add a line to `FAMILY_CLASS_PATHS`.
Model validation, `fit --emission`, its help text and the contract tests all read this table.
"""

from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamhmm.hmm.emissions.base import Emission

_PACKAGE = "streamhmm.hmm.emissions.families"

# Keyed by `type` in a model file. Import paths let `--help` list the names without loading numba.
FAMILY_CLASS_PATHS = {
    "bernoulli": f"{_PACKAGE}.discrete:Bernoulli",
    "categorical": f"{_PACKAGE}.discrete:Categorical",
    "gaussian": f"{_PACKAGE}.gaussian:Gaussian",
    "gaussian_mixture": f"{_PACKAGE}.gaussian_mixture:GaussianMixture",
    "multivariate_gaussian": f"{_PACKAGE}.multivariate:MultivariateGaussian",
    "multivariate_student_t": f"{_PACKAGE}.multivariate:MultivariateStudentT",
    "negative_binomial": f"{_PACKAGE}.negative_binomial:NegativeBinomial",
    "poisson": f"{_PACKAGE}.poisson:Poisson",
    "scores": f"{_PACKAGE}.scores:Scores",
    "student_t": f"{_PACKAGE}.student_t:StudentT",
}


@cache
def load_family(name: str) -> "type[Emission]":
    family: type[Emission] = resolve_name(FAMILY_CLASS_PATHS[name])
    return family
