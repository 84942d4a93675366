"""`fit --classifier`, and the forest kernel against scikit-learn."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamhmm import Model, evaluate, fit
from streamhmm.common.errors import UserError
from streamhmm.hmm.classifier.evidence import Classifier
from streamhmm.hmm.classifier.forest import encode_forest
from streamhmm.hmm.classifier.spec import ClassifierInput, ClassifierSpec
from streamhmm.hmm.features import Feature
from streamhmm.learn.classifier.inputs import InputSet, extract_columns
from streamhmm.learn.classifier.trees import build_forest, convert_estimator, fit_estimator
from streamhmm.learn.data.sequences import Sequences
from streamhmm.learn.selection import classifier_trainer
from tests.learn.simulated import simulate_machine
from tests.support.classifiers import FEATURES, fit_tank, simulate_tank
from tests.support.processes import run_cli


def compute_brier(model, frame):
    return evaluate(model, frame, label="phase").filtered.brier


@pytest.mark.parametrize("missing_fraction", [0, 0.3])
def test_kernel_matches_scikit_learn(missing_fraction):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3, 1000))
    labels = np.digitize(values.sum(axis=0) + rng.normal(size=1000), [-1, 1])
    values[1:][rng.random((2, 1000)) < missing_fraction] = np.nan
    features = [Feature(name) for name in "abc"]
    inputs = [ClassifierInput(feature=name, range=[-3, 3]) for name in "abc"]
    input_set = InputSet(features, inputs, hold=0, interval=None)
    data = Sequences(values, np.arange(1000) == 0, labels)
    columns = extract_columns(input_set, data, np.arange(1000))
    estimators = [fit_estimator(columns[:600], labels[:600], rng) for _ in range(10)]
    has_missing = np.isnan(columns).any(axis=0)
    trees = [convert_estimator(item, np.ones(3), has_missing, rng) for item in estimators]
    forest = encode_forest(build_forest(trees, input_set.column_count))
    spec = ClassifierSpec(prior=[1 / 3] * 3, inputs=inputs, forest=forest)

    classifier = Classifier(spec, features, is_continuous=False)
    evidence = classifier.apply_to_sequence(values, None, np.zeros((1000, 3)))

    expected = np.mean([item.predict_proba(columns) for item in estimators], axis=0)
    # A leaf's probabilities are stored in steps of 1/255.
    assert_allclose((np.exp(evidence) - 0.01) / 0.99 / 3, expected, atol=1 / 255)


def test_auto_selects_a_classifier_despite_blank_labels_and_missing_values():
    training = simulate_tank(1200, seed=3, missing_fraction=0.15)
    training["phase"] = training["phase"].mask(np.random.default_rng(0).random(1200) < 0.6)
    training["tank"] = np.arange(1200) // 400
    fitted = fit(training, FEATURES, label="phase", stream="tank")
    plain = fit(training, FEATURES, label="phase", stream="tank", classifier="off")
    assert "classifier, weight" in str(fitted)
    assert plain.model.classifier is None
    later = simulate_tank(1000, seed=4, missing_fraction=0.15)
    assert compute_brier(fitted.model, later) < 0.5 * compute_brier(plain.model, later)


def test_auto_keeps_the_plain_model_for_data_from_an_hmm():
    data = simulate_machine(1500)
    data["w"] += np.random.default_rng(0).normal(0, 60, 1500)
    fitted = fit(data, ["w"], label="mode")
    assert fitted.model.classifier is None
    assert "classifier, weight" in str(fitted)


def test_explicit_families_or_exact_inference_keep_the_plain_model():
    training = simulate_tank(400, seed=0)
    for options in [{"emissions": {"level": "gaussian"}}, {"temperature": 1}]:
        assert fit(training, ["level"], label="phase", **options).model.classifier is None


def test_sensor_that_never_failed_in_training_can_fail():
    model = fit_tank().model
    later = simulate_tank(1000, seed=5)
    assert compute_brier(model, later.assign(valve=None)) < 0.08
    assert compute_brier(model, later.assign(level=np.nan)) < 0.3


def test_forest_is_truncated_to_the_size_limit(monkeypatch):
    limit = len(fit_tank().model.spec.classifier.forest) // 4
    monkeypatch.setattr(classifier_trainer, "MAX_FOREST_CHARACTERS", limit)
    model = fit(simulate_tank(600, seed=0), FEATURES, label="phase").model
    assert limit / 2 < len(model.spec.classifier.forest) <= limit


def test_on_fits_a_classifier_without_enough_labels_for_cross_validation():
    data = {"w": [1.0, 2.5, 9.0], "mode": ["a", "a", "b"]}
    assert fit(data, ["w"], label="mode", classifier="on").model.classifier


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "mode", "classifier": "yes"}, "must be auto, on or off, got 'yes'"),
        ({"states": 2, "classifier": "on"}, "needs labels"),
        ({"label": "mode", "classifier": "on"}, "needs a feature that is not constant"),
    ],
)
def test_invalid_classifier_option_is_rejected(options, message):
    with pytest.raises(UserError, match=message):
        fit(simulate_machine(50).assign(w=1.5), ["w"], **options)


def test_command_writes_the_classifier_last_and_deleting_it_gives_the_plain_model(tmp_path):
    simulate_tank(300, seed=0).to_csv(tmp_path / "tank.csv", index=False)
    options = ["--features", "level,pump,valve", "--label", "phase", "--classifier", "on"]
    completed = run_cli("fit", "tank.csv", *options, "-o", "tank.yaml", cwd=tmp_path)
    assert (completed.returncode, completed.stderr) == (0, "")
    path = tmp_path / "tank.yaml"
    document = Model.load(path).to_dict()
    path.write_text(path.read_text().partition("\nclassifier:\n")[0])
    del document["classifier"]
    assert Model.load(path).to_dict() == document
