"""The Python API: input formats, invalid inputs and extreme readings."""

import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamhmm import Filter, Model, UserError
from tests.support import configs

RUN_STATE = 1
GAUSSIAN_EMISSIONS = configs.make_model()["emissions"]
DISCRETE_EMISSIONS = {
    "on": {"type": "bernoulli", "p": [0.1, 0.9]},
    "door": {
        "type": "categorical",
        "symbols": ["open", "shut", "gone"],
        "p": [[0.3, 0.7, 0], [0.6, 0.4, 0]],
    },
    "hits": {"type": "poisson", "rate": [1, 4]},
}
GAUSSIAN_MODEL = Model.from_dict(configs.make_model())
MIXED_MODEL = Model.from_dict(configs.make_model(emissions=GAUSSIAN_EMISSIONS | DISCRETE_EMISSIONS))


def test_later_reading_changes_smoothed_but_not_earlier_posterior():
    rising_steps = Filter(GAUSSIAN_MODEL, lag=1).update_many([5, 22, 100])
    falling_steps = Filter(GAUSSIAN_MODEL, lag=1).update_many([5, 22, 5])
    assert_array_equal(rising_steps[1].posterior, falling_steps[1].posterior)
    assert rising_steps[2].smoothed[RUN_STATE] > falling_steps[2].smoothed[RUN_STATE]


def test_forecasts_start_from_the_posterior():
    horizons = [1, 2, 200, 10**12]
    forecast = Filter(GAUSSIAN_MODEL, forecast=horizons).update({"w": 5}).forecast
    assert list(forecast) == horizons
    run_probabilities = [forecast[horizon][RUN_STATE] for horizon in horizons]
    assert_allclose(run_probabilities, [0.1, 0.17, 1 / 3, 1 / 3])


def test_missing_feature_adds_no_evidence():
    vibration = {"vibration": {"type": "gaussian", "mean": [0.1, 0.5], "sd": 0.2}}
    model = Model.from_dict(configs.make_model(emissions=GAUSSIAN_EMISSIONS | vibration))
    online_filter = Filter(model)
    first_step = online_filter.update({"w": 98})
    assert_array_equal(first_step.posterior, GAUSSIAN_MODEL.filter([98])[0])
    second_step = online_filter.update({"w": None, "vibration": 0.4})
    prior = first_step.forecast[1]
    vibration_model = Model.from_dict(configs.make_model(emissions=vibration, start=prior))
    assert_allclose(second_step.posterior, vibration_model.filter([0.4])[0])


def test_filter_recovers_from_extreme_readings():
    lag = 200
    steps = Filter(GAUSSIAN_MODEL, lag=lag).update_many([5, 1e6, 1e308] + [5] * 205)
    for step in steps:
        assert_allclose(step.posterior.sum(), 1)
        assert_allclose(step.forecast[1].sum(), 1)
        if step.step > lag:
            assert_allclose(step.smoothed.sum(), 1)
    assert [step.state for step in steps[:4]] == ["idle", "run", "run", "idle"]
    assert math.isfinite(steps[1].loglik)
    assert steps[2].loglik is None


def test_impossible_symbol_leaves_the_prediction_as_posterior():
    online_filter = Filter(MIXED_MODEL)
    previous_step = online_filter.update({"w": 5})
    step = online_filter.update({"door": "gone", "w": 100})
    assert step.loglik is None
    assert_allclose(step.posterior, previous_step.forecast[1])
    assert MIXED_MODEL.spec.emissions["door"].find_impossible_readings(2) == [("gone", [0, 1])]


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        ({"door": "ajar"}, "door: 'ajar' is not one of"),
        ({"w": "4,75"}, "w: '4,75' is not a finite number"),
        ({"w": math.inf}, "not a finite number"),
        ({"on": 2}, "not a boolean"),
        ({"hits": 1.5}, "not a count"),
        ({"watts": 5}, "none of .'watts'. is a feature"),
        ([5, 1], "expected a .T, 4. array"),
    ],
)
def test_invalid_reading_is_rejected_without_a_step(reading, message):
    online_filter = Filter(MIXED_MODEL)
    with pytest.raises(UserError, match=message):
        online_filter.update(reading)
    assert online_filter.update({"w": 5}).step == 1


def test_mappings_rows_arrays_and_data_frames_give_equal_results():
    rows = [[20.5, True, "shut", 2], [None, "OFF", None, 0], ["23.4", None, "open", None]]
    array = np.array([[20.5, 1, 1, 2], [np.nan, 0, np.nan, 0], [23.4, np.nan, 0, np.nan]])
    frame = pd.DataFrame(array, columns=MIXED_MODEL.features)
    frame = frame.assign(door=["shut", None, "open"], unused=1)
    reversed_frame = frame.iloc[:, ::-1]
    expected = MIXED_MODEL.filter(array)
    for table in (rows, reversed_frame, frame.convert_dtypes(), np.ma.masked_invalid(array)):
        assert_array_equal(MIXED_MODEL.filter(table), expected)
    mappings = [dict(zip(MIXED_MODEL.features, row, strict=True)) for row in rows]
    frame_rows = [row for _, row in reversed_frame.iterrows()]
    for readings in (mappings, rows, array, frame_rows):
        online_filter = Filter(MIXED_MODEL)
        posteriors = [online_filter.update(reading).posterior for reading in readings]
        assert_array_equal(posteriors, expected)


@pytest.mark.parametrize("window", [0, 32, 300])
def test_update_equals_update_many_and_never_modifies_earlier_steps(window):
    x = np.random.default_rng(1).choice([5.0, 21.0, 100.0], 400)
    online_filter = Filter(GAUSSIAN_MODEL, window=window)
    steps = [online_filter.update({"w": value}) for value in x]
    expected_steps = Filter(GAUSSIAN_MODEL, window=window).update_many(x)
    for step, expected in zip(steps, expected_steps, strict=True):
        for name in ("step", "state", "posterior", "smoothed", "viterbi", "loglik", "segments"):
            assert_array_equal(getattr(step, name), getattr(expected, name))


def test_pickled_and_deep_copied_filters_continue_independently():
    original = Filter(GAUSSIAN_MODEL, lag=1)
    original.update({"w": 100})
    copies = [pickle.loads(pickle.dumps(original)), copy.deepcopy(original)]
    for online_filter in (original, *copies):
        step = online_filter.update({"w": 21})
        assert_array_equal([step.smoothed, step.posterior], GAUSSIAN_MODEL.smooth([100, 21]))


def test_single_feature_reading_may_be_a_scalar():
    online_filter = Filter(GAUSSIAN_MODEL)
    posteriors = [online_filter.update(value).posterior for value in (5, None)]
    assert_array_equal(posteriors, GAUSSIAN_MODEL.filter([5, None]))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.DataFrame({"w": [5]}), "no column 'on'"),
        (np.zeros((3, 2)), "expected a .T, 4. array"),
        ([[5, 1, 0, 1], [5]], "every row needs 4 values"),
        ([[5, 1, 0, 1], [5, 1, 7, 1]], "row 1: door"),
        ([[5, 1, 0, 1], [-np.inf, 1, 0, 1]], "row 1: w"),
    ],
)
def test_invalid_table_is_rejected_with_its_row_or_column(table, message):
    with pytest.raises(UserError, match=message):
        MIXED_MODEL.smooth(table)


def test_read_only_input_array_is_accepted():
    x = np.array([[5.0], [22.0]])
    x.flags.writeable = False
    assert GAUSSIAN_MODEL.smooth(x).shape == (2, 2)


def test_empty_sequence_gives_empty_results():
    assert MIXED_MODEL.filter([]).shape == (0, 2)
    assert MIXED_MODEL.smooth([]).shape == (0, 2)
    assert MIXED_MODEL.viterbi([]).shape == (0,)
    assert MIXED_MODEL.loglik([]) == 0
    assert Filter(MIXED_MODEL).update_many([]) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"lag": -1}, "Filter: lag"), ({"forecast": ["10m"]}, "Filter: forecast: 10m is a duration")],
)
def test_invalid_filter_argument_is_named_in_the_error(arguments, message):
    with pytest.raises(UserError, match=message):
        Filter(GAUSSIAN_MODEL, **arguments)


def test_samples_are_reproducible_and_follow_the_transition_matrix():
    x, path = MIXED_MODEL.sample(20_000, seed=1)
    repeated_x, _ = MIXED_MODEL.sample(20_000, seed=1)
    assert_array_equal(x, repeated_x)
    run_frequencies = [path[1:][path[:-1] == source].mean() for source in (0, 1)]
    assert_allclose(run_frequencies, [0.1, 0.8], rtol=0.05)
