"""The `fit` function on degenerate, incomplete and invalid data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from streamhmm import Filter, Model, UserError, evaluate, fit
from tests.learn.simulated import (
    OFFICE_STEPS_PER_DAY,
    simulate_machine,
    simulate_path,
    simulate_shared_office,
)


def test_state_names_do_not_depend_on_the_seed():
    rng = np.random.default_rng(0)
    path = simulate_path(rng, 600, 0.85 * np.eye(3) + 0.05)
    data = {"w": rng.normal(np.array([50, 0, 100])[path], 5)}
    for seed in range(10):
        model = fit(data, ["w"], states=3, seed=seed, restarts=3).model
        assert model.states == ("state1", "state2", "state3")
        assert_allclose(model.feature_means["w"], [0, 50, 100], atol=1.5)


@pytest.mark.parametrize("options", [{"states": 2}, {"label": "mode"}])
def test_state_with_zero_variance_gets_a_reported_floor(options):
    readings = np.concatenate([np.zeros(500), np.random.default_rng(0).normal(100, 10, 500)])
    result = fit({"w": readings, "mode": np.repeat(["idle", "run"], 500)}, ["w"], **options)
    assert "floor" in str(result)
    assert Filter(result.model).update({"w": 0.1}).posterior[0] > 0.9


def test_unused_states_and_outliers_are_reported():
    data = simulate_machine()
    data.loc[500, "w"] = 65535
    result = fit(data, ["w"], states=5)
    assert "Unused states: state3, state4, state5." in str(result)
    assert "65535" in str(result)
    assert np.isfinite(result.model.filter(data)).all()
    assert_allclose(result.model.feature_means["w"][:2], [5, 100], rtol=0.3)


@pytest.mark.parametrize("time", [None, "time"])
def test_sparse_labels_and_missing_values_recover_the_model(time):
    data = simulate_machine(3000)
    rng = np.random.default_rng(1)
    expected_transition = pd.crosstab(data["mode"].shift(), data["mode"], normalize="index")
    labels = data["mode"].map({"idle": "off", "run": "Spin cycle"})
    data["mode"] = labels.mask(rng.random(3000) < 0.9)
    data["w"] = data["w"].mask(rng.random(3000) < 0.1)
    model = fit(data, ["w"], label="mode", time=time).model
    assert model.states == ("off", "Spin cycle")
    assert_allclose(model.feature_means["w"], [5, 100], atol=2)
    assert_allclose(model.transition_over(60 if time else 1), expected_transition, atol=0.015)


def test_well_specified_data_gets_no_temperature_or_weights():
    rng = np.random.default_rng(0)
    path = simulate_path(rng, 5000, [[0.95, 0.05], [0.1, 0.9]])
    data = {"a": rng.normal(path, 1 + path), "b": rng.normal(2 * path), "state": path}
    document = fit(data, ["a", "b"], label="state").model.to_dict()
    assert "temperature" not in document
    assert list(document["emissions"]) == ["a", "b"]
    for emission in document["emissions"].values():
        assert emission.keys() == {"type", "mean", "sd"}


def test_correlated_features_get_a_full_covariance():
    rng = np.random.default_rng(0)
    path = simulate_path(rng, 3000, [[0.9, 0.1], [0.1, 0.9]])
    shared_noise = rng.normal(0, 5, 3000)
    data = {"a": rng.normal(shared_noise + 2 * path), "b": rng.normal(shared_noise), "state": path}
    (emission,) = fit(data, ["a", "b"], label="state").model.to_dict()["emissions"].values()
    assert emission["type"] == "multivariate_gaussian"


@pytest.mark.parametrize(("seed", "occupied_days"), [(0, [0, 1]), (1, [0]), (14, [1, 3])])
def test_drifting_sensors_and_rare_states_are_calibrated_on_later_days(seed, occupied_days):
    data = simulate_shared_office(seed, [*occupied_days, 4, 6], day_count=7)
    features = list(data.columns.drop(["Date", "Time", "people"]))
    training_step_count = 4 * OFFICE_STEPS_PER_DAY
    model = fit(data[:training_step_count], features, label="people", time="Date,Time").model
    performance = evaluate(model, data[training_step_count:], label="people").filtered
    top_bin = performance.reliability[-1]
    assert performance.accuracy >= 0.95
    assert top_bin.low == 0.99
    assert top_bin.right >= 0.98
    assert top_bin.steps > 2 * OFFICE_STEPS_PER_DAY


def test_states_with_one_segment_or_one_row_are_fitted():
    data = simulate_machine()
    data.loc[400:430, ["w", "mode"]] = [300.0, "fault"]
    data.loc[700, "mode"] = "service"
    result = fit(data, ["w"], label="mode")
    assert result.model.states == ("fault", "idle", "run", "service")
    assert result.model.filter([300, 300, 300])[-1].argmax() == 0
    assert "service has only 1 labelled row" in str(result)


@pytest.mark.parametrize("options", [{"states": 2}, {"label": "mode"}])
def test_families_are_suggested_and_a_constant_column_adds_no_evidence(options):
    data = simulate_machine()
    rng = np.random.default_rng(3)
    is_running = (data["mode"] == "run").to_numpy()
    data["events"] = rng.poisson(1 + 5 * is_running)
    data["door"] = np.where(rng.random(1000) < 0.2 + 0.6 * is_running, "ON", "off")
    data["fan"] = rng.choice(["low", "High", "high", "unavailable"], 1000)
    data["volts"] = 230
    data["copy"] = data["w"]

    result = fit(data, ["events", "door", "fan", "volts", "w", "copy"], **options)

    model = result.model
    emissions = model.to_dict()["emissions"]
    families = [emissions[name]["type"] for name in ("events", "door", "fan")]
    assert families == ["poisson", "bernoulli", "categorical"]
    assert [symbol.lower() for symbol in emissions["fan"]["symbols"]] == ["high", "low"]
    assert "volts is constant" in str(result)
    assert Filter(model).update({"volts": 0}).posterior.argmax() == 0
    assert_allclose(model.filter(data.assign(volts=0)), model.filter(data))


@pytest.mark.parametrize("file_name", ["model.yaml", "model.json"])
@pytest.mark.parametrize("family", ["gaussian", "multivariate_student_t", "gaussian_mixture:3"])
def test_saved_model_equals_the_returned_model(tmp_path, file_name, family):
    data = simulate_machine(300).rename(columns={"w": "power: W"})
    data["pascals"] = 1e9 + data["power: W"] / 7 + np.random.default_rng(0).normal(size=300)
    data["mode"] = data["mode"].map({"idle": "1e3", "run": 'läuft # "x"'})
    features = ["power: W", "pascals"]
    result = fit(data, features, label="mode", emissions=dict.fromkeys(features, family))
    result.save(tmp_path / file_name)
    assert Model.load(tmp_path / file_name).to_dict() == result.model.to_dict()
    expected_means = data.groupby("mode")["pascals"].mean()
    assert_allclose(result.model.feature_means["pascals"], expected_means, rtol=0, atol=0.3)


def test_shuffled_rows_give_the_same_model():
    data = pd.concat([simulate_machine(300, seed).assign(unit=f"u{seed}") for seed in (1, 2)])
    expected = fit(data, ["w"], states=2, stream="unit").model
    model = fit(data.sample(frac=1, random_state=0), ["w"], states=2, stream="unit").model
    assert_allclose(model.transition, expected.transition, atol=1e-4)


def test_large_table_is_refined_on_all_rows():
    data = simulate_machine(40_000)
    model = fit(data["w"].to_numpy(), ["w"], states=2, restarts=2).model
    assert_allclose(model.feature_means["w"], data.groupby("mode")["w"].mean(), atol=1e-3)


@pytest.mark.parametrize(
    ("overrides", "options", "message"),
    [
        ({}, {}, "either labels"),
        ({}, {"states": 2, "label": "mode"}, "either labels"),
        ({}, {"states": 65}, "from 1 to 64, got 65"),
        ({}, {"states": 60}, "too few rows"),
        ({}, {"label": "w"}, "both the label and a feature"),
        ({}, {"label": "mod"}, "did you mean 'mode'"),
        ({}, {"states": 2, "emissions": {"w": "gamma"}}, "unknown emission family 'gamma'"),
        ({}, {"states": 2, "emissions": {"w": "gaussian:2"}}, "takes no component count"),
        ({}, {"states": 2, "emissions": {"w": "gaussian_mixture:17"}}, "from 1 to 16, got '17'"),
        ({}, {"states": 2, "emissions": {"w": "scores"}}, "needs labels"),
        ({}, {"states": 2, "emissions": {"x": "poisson"}}, "'x' is not one of"),
        ({}, {"states": 2, "emissions": {"w": "poisson"}}, "is not a count"),
        ({"w": np.nan}, {"states": 2}, "has no values"),
        ({"w": 1e200}, {"states": 2}, "too large"),
        ({"mode": "idle"}, {"label": "mode"}, "--otherwise"),
        ({"mode": ["idlle"] + ["idle"] * 49}, {"label": "mode"}, "did you mean 'idle'"),
        ({"time": 0}, {"states": 2, "time": "time"}, "timestamps do not advance"),
    ],
)
def test_invalid_argument_or_column_is_rejected(overrides, options, message):
    with pytest.raises(UserError, match=message):
        fit(simulate_machine(50).assign(**overrides), ["w"], **options)


@pytest.mark.parametrize("row_count", [2, 3, 5, 12])
@pytest.mark.parametrize("options", [{"states": 2}, {"states": "auto"}, {"label": "state"}])
def test_very_small_table_gives_a_valid_model(row_count, options):
    steps = np.arange(row_count)
    data = pd.DataFrame({"a": steps % 2 * 9.5, "b": np.where(steps, np.nan, 1.5), "c": steps**2.0})
    model = fit(data.assign(state=steps % 2, t=steps), ["a", "b", "c"], time="t", **options).model
    assert_allclose(model.smooth(data, steps).sum(axis=1), 1)


@pytest.mark.parametrize(
    ("line_index", "line", "message"),
    [
        (9, "Lab,5,idle", "csv:10: room: 'Lab' would be a separate stream; did you mean 'lab'"),
        (51, "Total,2000,", "csv:52: room: 'Total' starts a row of totals"),
    ],
)
def test_stream_typo_and_totals_row_are_rejected(tmp_path, line_index, line, message):
    data = simulate_machine(50).assign(room="lab")
    lines = data[["room", "w", "mode"]].to_csv(index=False).splitlines()
    lines.insert(line_index, line)
    (tmp_path / "data.csv").write_text("\n".join(lines))
    with pytest.raises(UserError, match=message):
        fit(tmp_path / "data.csv", ["w"], label="mode", stream="room")


@pytest.mark.parametrize("unlabelled_rows", [slice(7, 8), slice(400, None)])
def test_unlabelled_rows_may_be_contiguous(unlabelled_rows):
    path = np.arange(800) // 50 % 2
    labels = np.array(["idle", "run"])[path]
    labels[unlabelled_rows] = ""
    data = {"w": np.random.default_rng(0).normal(5 + 95 * path, 3), "mode": labels}
    assert fit(data, ["w"], label="mode").model.viterbi(data["w"]).tolist() == path.tolist()


def test_otherwise_accepts_zero():
    counts = np.tile(np.repeat([0, 1, 2], 20), 3)
    data = {"w": counts + np.sin(np.arange(180)) / 9, "people": np.where(counts, counts, np.nan)}
    assert fit(data, ["w"], label="people", otherwise=0).model.states == ("0", "1", "2")


@pytest.mark.parametrize("templates", [["{} (ok)"], ["{}", "-", "-"]])
def test_malformed_numbers_are_not_fitted_as_symbols(templates):
    column = [template.format(number) for number in range(20) for template in templates]
    with pytest.raises(UserError, match=r"(\)|-)' is not a number.*w=categorical"):
        fit({"w": column}, ["w"], states=2)
