"""Two-state emissions for the tests, and helpers that build models from them."""

from streamhmm import Model
from streamhmm.hmm.adapters.array_encoding import encode_table

STATES = ["idle", "run"]
MATRICES = [[[1, 0.5, 0], [0.5, 2, -0.4], [0, -0.4, 1]], [[3, -1, 1], [-1, 1, 0], [1, 0, 2]]]
MULTIVARIATE_FIELDS = {"features": ["a", "b", "c"], "mean": [[0, 1, 2], [3, -1, 2]]}

# These cover edge cases of the built-in families: exact zeros, a large df, ragged components.
REFERENCE_EMISSIONS = {
    "gaussian": {"type": "gaussian", "mean": [0, 3], "sd": [1, 2]},
    "student_t": {"type": "student_t", "mean": [0, 3], "scale": [1, 2], "df": [3, 5000]},
    "poisson": {"type": "poisson", "rate": [0.5, 6]},
    "negative_binomial": {
        "type": "negative_binomial",
        "mean": [0.5, 6],
        "shape": [2, 0.7],
        "zero_inflation": [0, 0.3],
    },
    "bernoulli": {"type": "bernoulli", "p": [0.1, 0.7]},
    "categorical": {
        "type": "categorical",
        "symbols": ["x", "y", "z"],
        "p": [[0.5, 0.5, 0], [0.1, 0.2, 0.7]],
    },
    "gaussian_mixture": {
        "type": "gaussian_mixture",
        "weights": [[1], [0.2, 0.8]],
        "mean": [[0], [0, 6]],
        "sd": [[1], [0.1, 3]],
    },
    "multivariate_gaussian": {
        "type": "multivariate_gaussian",
        **MULTIVARIATE_FIELDS,
        "covariance": MATRICES,
    },
    "multivariate_student_t": {
        "type": "multivariate_student_t",
        **MULTIVARIATE_FIELDS,
        "scale": MATRICES,
        "df": [4, 3000],
    },
    "scores": {"type": "scores", "prior": [0.8, 0.2]},
    "logit_scores": {"type": "scores", "prior": [0.8, 0.2], "logits": True},
}


def build_document(**emissions):
    return {"states": STATES, "transition": [[0.9, 0.1], [0.2, 0.8]], "emissions": emissions}


def build_model(emission, **overrides):
    """Return a model with one emission, named `sensor`."""
    return Model.from_dict(build_document(sensor=emission | overrides))


def compute_log_densities(model, readings):
    return model.compute_log_densities(encode_table(model.feature_types, readings))
