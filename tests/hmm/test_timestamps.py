"""The `time` and `times` arguments of the Python API."""

import math
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from streamhmm import Filter, Model, UserError
from tests.support import configs

MODEL = Model.from_dict(configs.make_model(transition=None, dwell=["80m", "40m"]))
SECONDS = [0, 0.000001, 1800.25, 7200]
# Daylight saving time in Berlin ends within these two hours.
UTC_TIMES = [datetime(2025, 10, 26, tzinfo=UTC) + timedelta(seconds=offset) for offset in SECONDS]
LOCAL_TIMES = [time.astimezone(ZoneInfo("Europe/Berlin")) for time in UTC_TIMES]
NAIVE_TIMES = [time.replace(tzinfo=None) for time in UTC_TIMES]


@pytest.mark.parametrize(
    "times",
    [
        UTC_TIMES,
        LOCAL_TIMES,
        NAIVE_TIMES,
        np.array(NAIVE_TIMES, "datetime64[ns]"),
        np.array(NAIVE_TIMES, "datetime64[us]") - np.datetime64("2025-10-20"),
        pd.Series(LOCAL_TIMES),
        pd.DatetimeIndex(NAIVE_TIMES),
        pd.Series(SECONDS),
    ],
)
def test_datetimes_give_the_same_results_as_seconds(times):
    x = [5, 100, 22, 22]
    expected = MODEL.step_logliks(x, SECONDS)
    assert_allclose(MODEL.step_logliks(x, times), expected, rtol=1e-10)
    online_filter = Filter(MODEL)
    steps = [online_filter.update([value], time) for value, time in zip(x, times, strict=True)]
    assert_allclose([step.loglik for step in steps], expected)


def test_previous_time_persists_between_calls():
    x = [5, 22, 22, 22, 22]
    times = [0, 100, 900, 950, 5000]
    online_filter = Filter(MODEL)
    steps = online_filter.update_many(x[:2], times[:2])
    steps += online_filter.update_many([], [])
    steps.append(online_filter.update(x[2:3], times[2]))
    steps += online_filter.update_many(x[3:], times[3:])
    assert_allclose([step.posterior for step in steps], MODEL.filter(x, times))


def test_every_is_the_default_gap():
    x = [5, 22, 22]
    last_step = Filter(MODEL, every="10m").update_many(x)[-1]
    assert_allclose(last_step.posterior, MODEL.filter(x, [0, 600, 1200])[-1])
    assert_allclose(last_step.forecast[1], last_step.posterior @ MODEL.transition_over(600))


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (None, "pass `times`"),
        ([1], "expected 2 times"),
        ([5, 3], "row 1: the time decreases by 2 s"),
        ([1, math.nan], "row 1: nan is not a time"),
        (["noon", "one"], "row 0: 'noon' is not a time"),
        (np.array(["2025-01-01", "NaT"], "datetime64[s]"), "row 1: .* is not a time"),
        ([UTC_TIMES[0], pd.NaT], "row 1: NaT is not a time"),
    ],
)
def test_invalid_times_are_rejected_with_their_cause(times, message):
    with pytest.raises(UserError, match=message):
        MODEL.filter([5, 5], times)


def test_rejected_time_leaves_the_filter_unchanged():
    online_filter = Filter(MODEL)
    online_filter.update([5], 10)
    for time, message in [(None, "pass `time`"), (9, "decreases"), ("x", "not a time")]:
        with pytest.raises(UserError, match=message):
            online_filter.update([100], time)
    assert_allclose(online_filter.update([22], 20).posterior, MODEL.filter([5, 22], [10, 20])[1])
