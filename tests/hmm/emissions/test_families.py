"""The built-in emission families, compared with scipy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from streamhmm import Filter, Model, UserError
from streamhmm.hmm.adapters.array_encoding import encode_table
from streamhmm.hmm.emissions.registry import FAMILY_CLASS_PATHS
from tests.hmm.emissions.cases import (
    MATRICES,
    REFERENCE_EMISSIONS,
    build_document,
    build_model,
    compute_log_densities,
)
from tests.support import oracles


def build_reference_model(name, **overrides):
    return build_model(REFERENCE_EMISSIONS[name], **overrides)


def compute_entropies(model):
    return -model.typical_logliks().sum(axis=0)


def test_every_family_has_a_scipy_reference():
    families = {emission["type"] for emission in REFERENCE_EMISSIONS.values()}
    assert families == set(FAMILY_CLASS_PATHS)


@pytest.mark.parametrize("weight", [1, 0.3])
@pytest.mark.parametrize("name", REFERENCE_EMISSIONS)
def test_log_density_matches_scipy_with_missing_values(name, weight):
    document = build_document(sensor=REFERENCE_EMISSIONS[name] | {"weight": weight})
    model = Model.from_dict(document)
    readings, _ = model.sample(30, seed=1)
    readings[np.random.default_rng(2).random(readings.shape) < 0.3] = np.nan
    expected = oracles.compute_log_densities(document, readings)
    assert_allclose(compute_log_densities(model, readings), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("name", REFERENCE_EMISSIONS)
def test_only_numeric_families_have_means_and_only_scores_have_no_entropy(name):
    family = REFERENCE_EMISSIONS[name]["type"]
    model = build_reference_model(name)
    is_numeric = family not in ("scores", "bernoulli", "categorical")
    assert tuple(model.feature_means) == (model.features if is_numeric else ())
    assert (np.isnan(model.typical_logliks()) == (family == "scores")).all()


def test_contributions_of_mixed_families_sum_to_the_joint_density():
    emissions = dict(REFERENCE_EMISSIONS)
    emissions["multivariate_student_t"] = emissions["multivariate_student_t"] | {
        "features": ["d", "e", "f"]
    }
    for index, weight in enumerate([1, 1, 0.5, 0.5, 1]):
        emissions[f"gaussian{index}"] = emissions["gaussian"] | {"weight": weight}
    document = build_document(**emissions)
    model = Model.from_dict(document)
    readings, _ = model.sample(8, seed=6)
    readings[np.random.default_rng(7).random(readings.shape) < 0.2] = np.nan

    contributions = model.compute_contributions(encode_table(model.feature_types, readings))

    assert list(contributions) == list(emissions)
    total = sum(contributions.values())
    assert_allclose(total, oracles.compute_log_densities(document, readings), atol=1e-9)
    assert_allclose(total, compute_log_densities(model, readings), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "overrides", "distributions"),
    [
        ("gaussian", {}, [stats.norm(0, 1), stats.norm(3, 2)]),
        ("student_t", {"df": [0.5, 5000]}, [stats.t(0.5, 0, 1), stats.t(5000, 3, 2)]),
        ("student_t", {"df": 1e300}, [stats.norm(0, 1), stats.norm(3, 2)]),
        ("poisson", {"rate": [0, 6]}, [stats.bernoulli(0), stats.poisson(6)]),
        ("bernoulli", {"p": [1, 0.7]}, [stats.bernoulli(1), stats.bernoulli(0.7)]),
        (
            "multivariate_student_t",
            {},
            [
                stats.multivariate_t(shape=MATRICES[0], df=4),
                stats.multivariate_t(shape=MATRICES[1], df=3000),
            ],
        ),
    ],
)
def test_expected_log_density_is_the_negative_entropy(name, overrides, distributions):
    expected = [distribution.entropy() for distribution in distributions]
    model = build_reference_model(name, **overrides)
    assert_allclose(compute_entropies(model), expected, atol=1e-7)


def test_poisson_entropy_is_exact_on_both_sides_of_the_series_threshold():
    rates = [499, 501]
    expected = [stats.entropy(stats.poisson.pmf(np.arange(2000), rate)) for rate in rates]
    assert_allclose(compute_entropies(build_reference_model("poisson", rate=rates)), expected)


def test_mixture_entropy_resolves_a_narrow_component_inside_a_wide_one():
    def compute_integrand(value):
        density = 0.2 * stats.norm.pdf(value, 0, 0.1) + 0.8 * stats.norm.pdf(value, 6, 3)
        return -density * np.log(density)

    expected, _ = integrate.quad(compute_integrand, -30, 40, points=[-1, 0, 1])
    _, entropy = compute_entropies(build_reference_model("gaussian_mixture"))
    assert entropy == pytest.approx(expected)


def test_mixture_entropy_is_exact_if_sd_is_below_the_precision_of_the_mean():
    model = build_reference_model(
        "gaussian_mixture", mean=[[1e30], [-1e30, 1e30]], sd=[[1], [1, 1]]
    )
    expected = stats.norm.entropy() + np.array([0, stats.entropy([0.2, 0.8])])
    assert_allclose(compute_entropies(model), expected)


@pytest.mark.parametrize("name", ["student_t", "multivariate_student_t"])
def test_student_t_is_exact_if_the_squared_distance_overflows(name):
    model = build_reference_model(name, df=4)
    feature_count = len(model.features)
    near, far = compute_log_densities(model, [[1e100] * feature_count, [1e300] * feature_count])
    assert_allclose(near - far, (4 + feature_count) * np.log(1e200))


def test_scores_are_named_by_state_and_divided_by_the_prior():
    document = build_document(net=REFERENCE_EMISSIONS["scores"]) | {"start": [0.5, 0.5]}
    model = Model.from_dict(document)
    assert model.features == ("net.idle", "net.run")
    assert_allclose(Filter(model).update({"net.idle": 0.8, "net.run": 0.2}).posterior, [0.5, 0.5])
    assert_allclose(Filter(model).update({"net.run": 0.5}).posterior, [0.2, 0.8])
    with pytest.raises(UserError, match="logits: true"):
        Filter(model).update({"net.idle": -2.5, "net.run": 3})
