"""Training data on which a naive fit gives wrong numbers without an error."""

import numpy as np
import pandas as pd
import pytest

from streamhmm import Filter, fit


def make_two_level_table(dwell_rows, row_count=600):
    states = np.arange(row_count) // dwell_rows % 2
    amps = np.random.default_rng(0).normal(1 + 7 * states, 0.4)
    return pd.DataFrame({"amps": amps, "state": np.array(["idle", "run"])[states]})


@pytest.mark.parametrize("options", [{"label": "state"}, {"states": 2}], ids=str)
@pytest.mark.parametrize("kind", ["sessions weeks apart", "rows dated 1970"])
def test_long_gaps_do_not_change_the_dwell_times(kind, options):
    rows = np.arange(600)
    times = 1.79e9 + rows + 14 * 86400 * (rows // 190)
    if kind == "rows dated 1970":
        times = np.where(rows < 4, rows, 1.79e9 + rows)
    table = make_two_level_table(20).assign(time=pd.to_datetime(times, unit="s"))
    model = fit(table, ["amps"], time="time", **options).model
    np.testing.assert_allclose(model.mean_stays(), [20, 20], rtol=0.2)


@pytest.mark.parametrize("options", [{"label": "state"}, {"states": 2}], ids=str)
def test_rows_that_share_a_timestamp_are_spread_over_its_resolution(options):
    table = make_two_level_table(25).assign(time=1.79e9 + np.arange(600) // 10)
    model = fit(table, ["amps"], time="time", **options).model
    np.testing.assert_allclose(model.mean_stays(), [2.5, 2.5], rtol=0.15)


def test_misdated_rows_do_not_change_the_reported_step_length():
    times = 1.79e9 + 900.0 * np.arange(600)
    times[50::60] += 20 * 3600
    table = make_two_level_table(20).assign(time=pd.to_datetime(times, unit="s"))
    assert "between steps is 15 min" in str(fit(table, ["amps"], label="state"))


@pytest.mark.parametrize("options", [{"label": "state"}, {"states": 3}], ids=str)
@pytest.mark.parametrize("noise", [0, 0.05])
def test_low_levels_are_distinguished_beside_a_large_load(noise, options):
    rng = np.random.default_rng(0)
    states = np.tile(np.repeat([0, 1, 2], 40), 4)
    watts = np.array([0.3, 1.9, 0])[states] + rng.normal(0, noise, len(states)).round(2)
    watts[states == 2] = rng.uniform(100, 2000, (states == 2).sum())
    model = fit({"watts": watts, "state": states}, ["watts"], **options).model
    assert model.filter(watts)[np.arange(len(states)), states].min() > 0.9


@pytest.mark.parametrize("rates", [(3, 130), (1, 8)])
def test_model_of_whole_number_measurements_accepts_a_fraction(rates):
    watts = np.random.default_rng(0).poisson(np.tile(np.repeat(rates, 40), 10))
    model = fit({"w": watts}, ["w"], states=2).model
    assert Filter(model).update({"w": rates[0] + 0.4}).state == "state1"
    assert Filter(model).update({"w": rates[1] + 0.4}).state == "state2"


def test_counts_with_many_zeros_are_not_split_into_zero_and_nonzero():
    rng = np.random.default_rng(0)
    states = np.tile(np.repeat([0, 1], 100), 8)
    counts = rng.poisson(np.array([4, 15])[states]) * (rng.random(len(states)) < 0.4)
    model = fit({"calls": counts}, ["calls"], states=2).model
    assert (model.viterbi(counts) == states).mean() > 0.9


def test_report_opens_with_a_summary_that_describes_binary_sensors():
    states = np.tile(np.repeat([0, 1], 50), 6)
    motion = np.random.default_rng(0).random(len(states)) < np.array([0, 0.6])[states]
    table = {"motion": motion, "state": np.array(["empty", "occupied"])[states]}
    report = str(fit(table, ["motion"], label="state"))
    summary = " ".join(report.split("\n\n")[0].split())
    assert "better than the 0.2500 of always predicting the base rate" in summary
    assert "empty covers 50% of the steps, typically with motion true 0%" in summary
    assert "streamhmm evaluate" in summary
    assert "Gaussian" not in report
