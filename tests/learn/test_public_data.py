"""The results on public data sets that docs/fitting.md reports, with default options."""

import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from streamhmm import Model, decode, evaluate, fit
from streamhmm.learn.data.dataset import load_dataset
from streamhmm.tables import Dialect
from tests.support.shared import get_data_file


class OccupancyScore(NamedTuple):
    accuracy: float
    brier: float
    confident_fraction: float
    confident_error_rate: float


def score_on_occupancy_test_files(model):
    files = [get_data_file(f"occupancy/{name}.txt") for name in ("datatest", "datatest2")]
    rows = pd.concat([decode(model, file) for file in files])
    is_occupied = rows["Occupancy"] == "1"
    predicted = rows["filtered_1"]
    is_error = (predicted > 0.5) != is_occupied
    is_confident = np.maximum(predicted, 1 - predicted) >= 0.99
    return OccupancyScore(
        accuracy=1 - is_error.mean(),
        brier=((predicted - is_occupied) ** 2).mean(),
        confident_fraction=is_confident.mean(),
        confident_error_rate=(is_confident & is_error).sum() / max(is_confident.sum(), 1),
    )


@pytest.mark.parametrize(
    ("features", "baseline_brier"),
    [(["Light", "CO2"], 0.012), (["Temperature", "CO2"], 0.201), (["CO2"], 0.240)],
)
def test_default_fit_is_calibrated_on_occupancy(features, baseline_brier):
    training_file = get_data_file("occupancy/datatraining.txt")
    families = dict.fromkeys(features, "multivariate_gaussian")
    baseline = fit(training_file, features, label="Occupancy", emissions=families, temperature=1)
    baseline_score = score_on_occupancy_test_files(baseline.model)
    assert baseline_score.brier == pytest.approx(baseline_brier, abs=5e-4)

    score = score_on_occupancy_test_files(fit(training_file, features, label="Occupancy").model)

    assert score.brier < baseline_score.brier
    assert score.confident_error_rate <= 0.02
    if "Light" in features:
        assert score.accuracy >= 0.985
        assert score.confident_fraction >= 0.3


def test_evaluate_with_numeric_labels_matches_the_published_counts():
    model = Model.load(get_data_file("occupancy/model.yaml"))
    result = evaluate(model, get_data_file("occupancy/datatest.txt"), label="Occupancy")
    assert np.trace(result.filtered.confusion) == 2605
    assert result.steps == 2665


@pytest.mark.parametrize(
    ("learn_start", "key"), [(None, "stationary_3state"), (True, "free_initial_3state")]
)
def test_earthquake_fit_reaches_the_published_likelihood(learn_start, key):
    published = json.loads(get_data_file("textbook.json").read_text())["earthquakes"][key]
    file = get_data_file("earthquakes.csv")
    model = fit(file, ["count"], states=3, learn_start=learn_start).model
    assert -model.loglik(pd.read_csv(file)) == pytest.approx(published["minus_loglik"], abs=1e-3)
    assert_allclose(model.to_dict()["emissions"]["count"]["rate"], published["lam"], atol=0.01)
    assert_allclose(model.transition, published["gamma"], atol=0.002)


def test_fridge_fit_finds_the_power_levels_and_dwell_times():
    dialect = Dialect(columns=("time", "watts", "smoothed"))
    file = get_data_file("appliances/fridge.csv")
    dataset = load_dataset(file, ["watts"], time="time", dialect=dialect)
    model = fit(dataset, ["watts"], states=2).model
    assert_allclose(model.feature_means["watts"], [0, 77], atol=2)
    assert_allclose(model.mean_stays() / 60, [40, 31], atol=5)
