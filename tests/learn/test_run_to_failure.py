import numpy as np
import pandas as pd
import pytest

from streamhmm import Model, UserError, fit
from tests.support.processes import run_cli

STAGES = np.array(["ok", "worn", "failed"])
INITIAL_MODEL = {
    "states": ["ok", "worn", "failed", "scrapped"],
    "start": [1, 0, 0, 0],
    "transition": [[0.9, 0.1, 0, 0], [0, 0.9, 0.1, 0], [0, 0, 0.99, 0.01], [0, 0, 0, 1]],
    "emissions": {
        "vibration": {"type": "gaussian", "mean": [0, 5, 7, 100], "sd": 2},
        "tripped": {"type": "bernoulli", "p": [0, 0.5, 0.5, 0.5], "weight": 0.5},
    },
}


def simulate_units(unit_count=6, stage_lengths=(50, 20, 3)):
    stages = np.tile(np.repeat([0, 1, 2], stage_lengths), unit_count)
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "unit": np.arange(unit_count).repeat(sum(stage_lengths)),
            "vibration": rng.normal(np.array([1, 4, 8])[stages], 0.4),
            "tripped": (stages > 0) & (rng.random(len(stages)) < 0.2),
            "stage": STAGES[stages],
        }
    )


@pytest.mark.parametrize("options", [{"label": "stage"}, {"states": 3}], ids=str)
@pytest.mark.parametrize("time", [None, "time"])
def test_state_that_ends_every_sequence_is_absorbing(options, time):
    units = simulate_units()
    units["time"] = np.arange(len(units))
    result = fit(units, ["vibration"], stream="unit", time=time, **options)
    failed = result.model.feature_means["vibration"].argmax()
    assert np.isinf(result.model.mean_stays()).tolist() == (np.arange(3) == failed).tolist()
    assert result.model.transition_over(40)[failed, failed] == pytest.approx(1)
    assert "is absorbing" in str(result)


def test_last_state_of_a_single_sequence_is_not_absorbing():
    model = fit(simulate_units(1), ["vibration"], label="stage").model
    assert np.isfinite(model.mean_stays()).all()


@pytest.mark.parametrize("options", [{"label": "stage"}, {"states": 3}], ids=str)
def test_left_to_right_model_passes_through_its_states_in_order(options):
    units = simulate_units().assign(vibration=lambda rows: -rows["vibration"])
    model = fit(units, ["vibration"], stream="unit", left_to_right=True, **options).model
    assert (model.transition > 0).tolist() == [[1, 1, 0], [0, 1, 1], [0, 0, 1]]
    np.testing.assert_allclose(model.feature_means["vibration"], [-1, -4, -8], atol=0.3)
    np.testing.assert_allclose(model.time_to([2]), [70, 20, 0], rtol=0.12)


def test_left_to_right_rejects_labels_that_return_to_an_earlier_state():
    with pytest.raises(UserError, match=r"return to an earlier state .* its own --stream"):
        fit(simulate_units(), ["vibration"], label="stage", left_to_right=True)


@pytest.mark.parametrize("label", [None, "stage"])
def test_init_keeps_names_order_zeros_weights_and_unvisited_states(label):
    initial = Model.from_dict(INITIAL_MODEL)
    model = fit(simulate_units(), init=initial, stream="unit", label=label).model
    assert model.states == initial.states
    assert ((model.transition == 0) == (initial.transition == 0)).all()
    assert model.start.tolist() == [1, 0, 0, 0]
    np.testing.assert_allclose(model.feature_means["vibration"], [1, 4, 8, 100], atol=0.3)
    assert model.mean_stays()[0] == pytest.approx(50, rel=0.1)
    tripped = model.spec.emissions["tripped"]
    assert tripped.p[0] == 0
    assert tripped.p[1] == pytest.approx(0.2, abs=0.1)
    assert tripped.weight == 0.5


def test_fit_command_starts_from_a_continuous_time_model(tmp_path):
    units = simulate_units()
    units.assign(time=1.79e9 + 60 * np.arange(len(units))).to_csv(tmp_path / "units.csv")
    (tmp_path / "initial.yaml").write_text(
        "{states: [ok, worn, failed], start: [1, 0, 0], dwell: [5h, 5h, forever],"
        " next: [[0, 1, 0], [0, 0, 1], [0, 0, 0]],"
        " emissions: {vibration: {type: student_t, mean: [0, 5, 7], scale: 2, df: 4}}}"
    )
    command = "fit units.csv --init initial.yaml --stream unit --time time -o model.yaml"
    completed = run_cli(*command.split(), cwd=tmp_path)
    assert completed.returncode == 0, completed.stderr
    model = Model.load(tmp_path / "model.yaml")
    np.testing.assert_allclose(model.mean_stays(), [3000, 1200, np.inf], rtol=0.12)
    assert model.rates[0, 2] == 0


@pytest.mark.parametrize("continuous", [False, True])
def test_time_to_equals_the_integral_of_the_survival_function(continuous):
    transition = np.random.default_rng(0).dirichlet(np.ones(4), 4)
    emissions = {"x": {"type": "gaussian", "mean": 0, "sd": 1}}
    key = "rates" if continuous else "transition"
    model = Model.from_dict({"states": list("abcd"), key: transition, "emissions": emissions})
    step = 0.01 if continuous else 1
    spans = (np.arange(4000 if continuous else 200) + continuous / 2) * step
    survival = sum(1 - model.entering([1, 3], span) for span in spans)
    np.testing.assert_allclose(model.time_to([1, 3]), survival * step, rtol=1e-3)


def test_time_to_is_infinite_from_a_state_that_may_never_get_there():
    document = INITIAL_MODEL | {
        "transition": [[0.8, 0.1, 0, 0.1], [0, 0.9, 0.1, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    }
    np.testing.assert_allclose(Model.from_dict(document).time_to([2]), [np.inf, 10, 0, np.inf])
