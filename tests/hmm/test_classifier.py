"""The `classifier` section: its columns, its inference and its validation."""

import base64
import pickle
import subprocess
import sys
import zlib

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamhmm import Filter, Model, decode
from streamhmm.common.errors import UserError
from streamhmm.hmm.classifier.forest import MAX_FOREST_BYTES, encode_forest
from streamhmm.hmm.classifier.spec import SPANS, ClassifierInput
from streamhmm.hmm.features import BooleanFeature, Feature
from streamhmm.learn.classifier.inputs import InputSet, extract_columns
from streamhmm.learn.data.sequences import Sequences
from tests.support.classifiers import (
    STUMP,
    fit_tank,
    list_readings,
    make_stump_model,
    simulate_tank,
)
from tests.support.configs import make_model


def compute_columns(features, inputs, values, hold=0, gaps=None):
    step_count = values.shape[1]
    data = Sequences(values, np.arange(step_count) == 0, np.zeros(step_count, int), gaps)
    input_set = InputSet(features, inputs, hold, interval=None if gaps is None else 2.0)
    return extract_columns(input_set, data, np.arange(step_count))


@pytest.mark.parametrize("is_irregular", [False, True])
def test_numeric_columns_match_pandas(is_irregular):
    rng = np.random.default_rng(0)
    readings = pd.Series(rng.normal(50, 10, 300)).mask(rng.random(300) < 0.2)
    gaps = rng.exponential(3, 300) if is_irregular else None
    times = pd.to_datetime(gaps.cumsum() / 2 if is_irregular else np.arange(300), unit="s")
    item = ClassifierInput(feature="x", range=[10, 90])

    columns = compute_columns([Feature("x")], [item], np.array([readings]), gaps=gaps)

    changes = readings.dropna().diff().fillna(0).reindex(readings.index)
    expected = [readings - 10, changes]
    for span in SPANS:
        options = {"halflife": pd.Timedelta(seconds=-1 / np.log2(1 - 1 / span)), "times": times}
        mean = readings.ewm(**options).mean()
        expected += [mean - 10, readings - mean, changes.abs().ewm(**options).mean()]
    is_present = readings.notna()
    assert_allclose(columns[is_present], np.column_stack(expected)[is_present] / 80, atol=1e-5)
    assert np.isnan(columns[~is_present]).all()


def test_indicator_columns_give_the_steps_since_true_and_the_latest_input():
    features = [BooleanFeature("a"), BooleanFeature("b")]
    inputs = [ClassifierInput(feature=name, equals=True) for name in "ab"]
    columns = compute_columns(features, inputs, np.array([[0, 1, 0, 0], [0, 0, 0, 1.0]]))
    assert_allclose(np.exp(columns[:, 1]) - 1, [1024, 0, 1, 2], atol=1e-3)
    assert columns[:, [2, 8]].T.tolist() == [[0, 1, 1, 0], [0, 0, 0, 1]]
    assert_allclose(columns[:, 3], pd.Series([0, 1, 0, 0]).ewm(alpha=0.5).mean(), rtol=1e-6)


def test_missing_input_is_held_and_extreme_value_is_clipped():
    values = np.array([[np.nan, 3e38, np.nan, np.nan, np.nan, 1]])
    item = ClassifierInput(feature="x", range=[0, 2])
    columns = compute_columns([Feature("x")], [item], values, hold=2)
    assert_array_equal(columns[:, 0], [np.nan, 11, 11, 11, np.nan, 0.5])


def test_posterior_and_loglik_follow_the_documented_formulas():
    model = Model.from_dict(make_stump_model())
    prior = np.array([0.6, 0.4])
    likelihoods = (0.99 * np.array([0.25, 0.75]) / prior + 0.01) ** 2
    marginal = prior @ np.exp(model.compute_log_densities(np.array([[60.0]]))[0])
    assert_allclose(model.filter([[60]])[0], likelihoods / likelihoods.sum())
    expected_loglik = np.log(marginal * likelihoods.mean() / (prior @ likelihoods))
    assert model.loglik([[60]]) == pytest.approx(expected_loglik)


def test_step_without_readings_adds_no_evidence():
    model = Model.from_dict(make_stump_model(hold=5))
    readings = [[60], [np.nan]]
    first, second = model.filter(readings)
    assert_allclose(second, first @ model.transition)
    assert model.step_logliks(readings)[1] == 0


def test_temperature_shrinks_toward_the_calibration_prior():
    prior = np.array([0.9, 0.1])
    exact = Model.from_dict(make_model())
    model = Model.from_dict(make_model(temperature=4, calibration_prior=prior.tolist()))
    readings = [[20], [22], [24], [19]]

    def shrink(probabilities):
        shrunk = prior * (probabilities / prior) ** 0.25
        return shrunk / shrunk.sum(axis=1, keepdims=True)

    assert_allclose(model.filter(readings), shrink(exact.filter(readings)))
    assert_allclose(model.smooth(readings), shrink(exact.smooth(readings)))
    steps = Filter(model, lag=3).update_many(readings)
    assert_allclose([step.posterior for step in steps], model.filter(readings))
    assert_allclose(steps[-1].smoothed, model.smooth(readings)[0])


@pytest.mark.parametrize("is_continuous", [False, True])
def test_filter_model_and_decode_agree(is_continuous, tmp_path):
    fit_tank(is_continuous).save(tmp_path / "model.yaml")
    model = Model.load(tmp_path / "model.yaml")
    assert model.spec == fit_tank(is_continuous).model.spec
    frame = simulate_tank(300, seed=1, missing_fraction=0.2)
    times = frame["seconds"]

    live = Filter(model, window=300)
    steps = live.update_many(frame[:50], times[:50])
    for index, reading in enumerate(list_readings(frame)[50:], start=50):
        if index == 200:
            live = pickle.loads(pickle.dumps(live))
        steps.append(live.update(reading, times[index]))

    expected = model.filter(frame, times)
    assert_allclose([step.posterior for step in steps], expected, atol=1e-12)
    assert_allclose([step.loglik for step in steps], model.step_logliks(frame, times), atol=1e-9)
    assert_allclose(steps[-1].smoothed, model.smooth(frame, times)[-6], atol=1e-12)
    assert_array_equal(steps[-1].viterbi, model.viterbi(frame, times))
    decoded = decode(model, frame, time="seconds")
    assert_allclose(decoded[["filtered_draining", "filtered_filling"]], expected, atol=1e-12)


def test_model_without_the_section_imports_no_classifier_kernel():
    program = (
        f"import sys, streamhmm; streamhmm.Filter(streamhmm.Model.from_dict({make_model()}));"
        "print([name for name in sys.modules if name.endswith(('.evidence', 'sklearn'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def encode_bytes(content):
    return base64.b64encode(zlib.compress(content)).decode()


def modify_stump(**fields):
    arrays = {name: np.array(value, getattr(STUMP, name).dtype) for name, value in fields.items()}
    return {"forest": encode_forest(STUMP._replace(**arrays))}


STUMP_BYTES = zlib.decompress(base64.b64decode(encode_forest(STUMP)))
INVALID_SECTIONS = {
    "invalid base64": {"forest": "ü?"},
    "is truncated": {"forest": encode_forest(STUMP)[:-8]},
    "forest header": {"forest": encode_bytes(b"something else, of sufficient length")},
    "shorter than": {"forest": encode_bytes(STUMP_BYTES[:-1])},
    "longer than": {"forest": encode_bytes(STUMP_BYTES + b"x")},
    "expands beyond": {"forest": encode_bytes(bytes(MAX_FOREST_BYTES + 1))},
    "1 to 1,000 trees": modify_stump(leaf_votes=[[1, 1]]),
    "number of splits": modify_stump(is_split=[1, 1, 0]),
    "not reachable": modify_stump(is_split=[0, 1, 0]),
    "column beyond": modify_stump(columns=[14]),
    "is NaN": modify_stump(thresholds=[np.nan]),
    "no vote": modify_stump(leaf_votes=[[0, 0], [1, 1]]),
    "prior: needs 2 entries": {"prior": [0.2, 0.3, 0.5]},
    "fitted to 1 states": modify_stump(leaf_votes=[[1], [1]]) | {"prior": [1]},
    "give 6 columns": {"inputs": [{"feature": "w", "equals": 1}]},
    "not a feature": {"inputs": [{"feature": "x", "range": [0, 1]}]},
    "ascending": {"inputs": [{"feature": "w", "range": [1, 1]}]},
    "either `range` or `equals`": {"inputs": [{"feature": "w"}]},
    "continuous-time": {"interval": 5},
}


@pytest.mark.parametrize("message", INVALID_SECTIONS)
def test_invalid_section_is_rejected_with_its_cause(message):
    with pytest.raises(UserError, match=f"classifier.*{message}"):
        Model.from_dict(make_stump_model(**INVALID_SECTIONS[message]))


def test_mutated_forest_is_rejected_or_gives_probabilities():
    rng = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(500):
        content = np.frombuffer(STUMP_BYTES, np.uint8).copy()
        content[rng.integers(len(content), size=2)] = rng.choice([0, 1, 2, 127, 255], 2)
        try:
            model = Model.from_dict(make_stump_model(forest=encode_bytes(content.tobytes())))
        except UserError:
            rejected_count += 1
        else:
            assert_allclose(model.filter([[1], [np.nan], [99]]).sum(axis=1), 1)
    assert 0 < rejected_count < 500
