"""The contract of an emission family. It runs on the example of every registered family."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamhmm import Filter, Model, UserError, fit
from streamhmm.hmm.emissions.registry import FAMILY_CLASS_PATHS, load_family
from streamhmm.learn.data.columns import read_columns
from streamhmm.learn.data.dataset import load_dataset
from streamhmm.learn.em.baum_welch import fit_emissions
from streamhmm.learn.em.estimators import create_estimators
from tests.hmm.emissions.cases import (
    REFERENCE_EMISSIONS,
    STATES,
    build_document,
    build_model,
    compute_log_densities,
)
from tests.support import oracles


def get_example(family):
    return {"type": family, **load_family(family).example_parameters}


ALL_EMISSIONS = {f"{family}_example": get_example(family) for family in FAMILY_CLASS_PATHS}
ALL_EMISSIONS |= REFERENCE_EMISSIONS


@pytest.mark.parametrize("emission", ALL_EMISSIONS.values(), ids=ALL_EMISSIONS)
class TestDensity:
    def test_missing_reading_adds_no_evidence(self, emission):
        model = build_model(emission)
        assert model.step_logliks(np.full((2, len(model.features)), np.nan)).tolist() == [0, 0]

    def test_weight_multiplies_the_log_density(self, emission):
        model = build_model(emission)
        readings, _ = model.sample(30, seed=1)
        weighted = compute_log_densities(build_model(emission, weight=0.3), readings)
        assert_allclose(weighted, 0.3 * compute_log_densities(model, readings))

    def test_posteriors_of_samples_are_calibrated(self, emission):
        """This holds only if `sample` draws from the density that `add_log_density` evaluates."""
        model = build_model(emission)
        readings, path = model.sample(40_000, seed=3)
        log_joint = compute_log_densities(model, readings) + np.log(model.start)
        predicted = oracles.apply_temperature(log_joint)[:, STATES.index("run")]
        for lower_bound in (0, 0.25, 0.5, 0.75):
            in_bin = (lower_bound <= predicted) & (predicted <= lower_bound + 0.25)
            assert abs((path[in_bin] - predicted[in_bin]).sum()) <= 2 * in_bin.sum() ** 0.5

    def test_means_match_samples(self, emission):
        model = build_model(emission)
        readings, path = model.sample(60_000, seed=4)
        for feature, means in model.feature_means.items():
            values = readings[:, model.features.index(feature)]
            assert_allclose(means, [values[path == state].mean() for state in (0, 1)], atol=0.08)

    def test_expected_log_densities_match_samples_or_are_undefined(self, emission):
        model = build_model(emission, weight=0.5)
        readings, path = model.sample(60_000, seed=4)
        expected = model.typical_logliks()
        assert expected.shape == (len(model.features), len(STATES))
        if np.isnan(expected).all():
            return
        for feature_count in range(len(model.features), 0, -1):
            readings[:, feature_count:] = np.nan
            log_densities = compute_log_densities(model, readings)
            observed = [log_densities[path == state, state].mean() for state in (0, 1)]
            assert_allclose(expected[:feature_count].sum(axis=0), observed, atol=0.02)

    def test_extreme_value_is_rejected_or_gives_valid_probabilities(self, emission):
        model = build_model(emission)
        online_filter = Filter(model, lag=2)
        alternating_signs = (-1) ** np.arange(len(model.features))
        for value in (1e308, 1, -1e308, 0, 1e160, 5e-324, 1):
            signs = alternating_signs if value > 1 else np.ones_like(alternating_signs)
            try:
                step = online_filter.update((value * signs).tolist())
            except UserError as error:
                assert model.features[0] in str(error)
            else:
                assert step.posterior.sum() == pytest.approx(1)
                assert step.loglik is None or np.isfinite(step.loglik)

    def test_model_round_trips_through_dict_and_pickle(self, emission):
        model = build_model(emission, weight=0.5)
        readings, _ = model.sample(10, seed=5)
        for copy in (Model.from_dict(model.to_dict()), pickle.loads(pickle.dumps(model))):
            assert_array_equal(copy.smooth(readings), model.smooth(readings))

    def test_wrong_state_count_is_rejected(self, emission):
        document = build_document(sensor=emission)
        document |= {"states": ["a", "b", "c"], "transition": np.eye(3)}
        message = r"emissions\.sensor\.\w+: needs 3 entries, one per state"
        with pytest.raises(UserError, match=message):
            Model.from_dict(document)


def sample_table(model, step_count):
    """Return columns as a device would send them, with 10% missing, and the labels as `state`."""
    readings, path = model.sample(step_count, seed=6)
    is_missing = np.random.default_rng(7).random(readings.shape) < 0.1
    table = {"state": np.array(STATES)[path]}
    for index, feature in enumerate(model.feature_types):
        values = np.array([feature.decode(value) for value in readings[:, index]], object)
        values[is_missing[:, index]] = None
        table[feature.name] = values
    return table


def get_requested_features(family, model):
    """Return the value of `--features` for the model's single emission."""
    is_multivariate = load_family(family).estimator_class.is_multivariate
    return list(model.features) if is_multivariate else ["sensor"]


def encode_samples(family, step_count):
    model = build_model(get_example(family))
    features = get_requested_features(family, model)
    table = load_dataset(sample_table(model, step_count), model.features).table
    return read_columns(table, features, dict.fromkeys(features, family), STATES)


@pytest.mark.parametrize("family", FAMILY_CLASS_PATHS)
class TestEstimator:
    def test_fit_recovers_the_example_from_its_samples(self, family):
        example = get_example(family)
        model = build_model(example)
        features = get_requested_features(family, model)

        result = fit(
            sample_table(model, step_count=8000),
            features,
            label="state",
            emissions=dict.fromkeys(features, family),
        )

        assert result.model.features == model.features
        (fitted,) = result.model.to_dict()["emissions"].values()
        assert fitted.keys() == example.keys()
        for key, expected in example.items():
            if np.issubdtype(np.array(expected).dtype, np.number):
                assert_allclose(fitted[key], expected, rtol=0.25, atol=0.08, err_msg=key)
            else:
                assert fitted[key] == expected

    def test_state_without_weight_gets_finite_log_densities(self, family):
        encoded = encode_samples(family, step_count=200)
        (estimator,) = create_estimators(encoded.columns)
        weights = np.tile([1.0, 0.0], (200, 1))

        (parameters,) = fit_emissions([estimator], encoded.values, weights)

        log_densities = np.zeros_like(weights)
        density = load_family(family).build_fitted_density(parameters, len(STATES))
        density.add_log_density(encoded.values, log_densities)
        assert np.isfinite(log_densities).all()

    def test_parameter_count_grows_with_the_state_count(self, family):
        encoded = encode_samples(family, step_count=200)
        (estimator,) = create_estimators(encoded.columns)
        assert 0 < estimator.count_parameters(2) < estimator.count_parameters(3)
