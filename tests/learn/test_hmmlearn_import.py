"""Models fitted with hmmlearn and converted by `Model.from_hmmlearn`."""

from itertools import product

import numpy as np
import pytest
from hmmlearn import hmm

from streamhmm import Model, UserError
from tests.learn.simulated import simulate_path

COVARIANCE_TYPES = ["spherical", "diag", "full", "tied"]
CASES = [
    *(
        (hmm.GaussianHMM, {"covariance_type": covariance_type}, feature_count)
        for covariance_type, feature_count in product(COVARIANCE_TYPES, [1, 3])
    ),
    *((hmm.GMMHMM, {"covariance_type": name, "n_mix": 3}, 1) for name in COVARIANCE_TYPES),
    (hmm.PoissonHMM, {}, 2),
    (hmm.CategoricalHMM, {}, 1),
]


def simulate_readings(model_class, feature_count):
    rng = np.random.default_rng(0)
    path = simulate_path(rng, 200, [[0.9, 0.1], [0.2, 0.8]])
    counts = rng.poisson(2 + 5 * path, (feature_count, 200)).T
    is_continuous = model_class in (hmm.GaussianHMM, hmm.GMMHMM)
    return counts + rng.random(counts.shape) if is_continuous else counts


def fit_reference(model_class, feature_count, **options):
    readings = simulate_readings(model_class, feature_count)
    return model_class(2, n_iter=3, random_state=0, **options).fit(readings)


@pytest.mark.parametrize(("model_class", "options", "feature_count"), CASES)
def test_imported_model_matches_hmmlearn(model_class, options, feature_count):
    reference = fit_reference(model_class, feature_count, **options)
    readings = simulate_readings(model_class, feature_count)
    features = ["a", "b", "c"][:feature_count]
    model = Model.from_hmmlearn(reference, features, ["low", "high"])
    assert model.loglik(readings) == pytest.approx(reference.score(readings), abs=1e-8)
    np.testing.assert_allclose(model.smooth(readings), reference.predict_proba(readings), atol=1e-9)
    assert model.features == tuple(features)
    assert model.states == ("low", "high")


def test_unfitted_model_is_rejected():
    with pytest.raises(UserError, match="expected a fitted"):
        Model.from_hmmlearn(hmm.GaussianHMM(2))


def test_multivariate_mixture_is_rejected():
    with pytest.raises(UserError, match="GMMHMM of one feature"):
        Model.from_hmmlearn(fit_reference(hmm.GMMHMM, feature_count=2, n_mix=2))


def test_wrong_number_of_feature_names_is_rejected():
    with pytest.raises(UserError, match="needs 2 different names"):
        Model.from_hmmlearn(fit_reference(hmm.PoissonHMM, feature_count=2), features=["a"])
