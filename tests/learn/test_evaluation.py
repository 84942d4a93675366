import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, confusion_matrix

from streamhmm import Model, UserError, decode, evaluate
from streamhmm.learn.selection.calibration import calibrate_temperature
from tests.learn.simulated import simulate_machine

OVERLAPPING_MODEL = {
    "states": ["idle", "run"],
    "transition": [[0.9, 0.1], [0.2, 0.8]],
    "emissions": {"w": {"type": "gaussian", "mean": [5, 100], "sd": 60}},
    "temperature": 1.5,
}
# Each probability depends on the current reading only.
MEMORYLESS_MODEL = {
    "states": ["out", "in"],
    "transition": [[0.5, 0.5], [0.5, 0.5]],
    "emissions": {
        "x": {
            "type": "categorical",
            "symbols": ["low", "high", "top"],
            "p": [[0.88, 0.1, 0.02], [0.12, 0.3, 0.58]],
        }
    },
}


def test_scores_equal_scikit_learn_on_the_labelled_rows():
    model = Model.from_dict(OVERLAPPING_MODEL)
    data = simulate_machine()
    data["w"] += np.random.default_rng(0).normal(0, 60, len(data))
    labels = (data["mode"] == "run").astype(int)
    is_labelled = np.arange(len(data)) % 3 > 0
    result = evaluate(model, data.assign(mode=data["mode"].where(is_labelled)), label="mode")
    path = np.eye(2)[model.viterbi(data)]
    for scores, p in zip(
        result.scores_by_method.values(),
        [model.filter(data), model.smooth(data), path],
        strict=True,
    ):
        assert scores.brier == pytest.approx(
            brier_score_loss(labels[is_labelled], p[is_labelled, 1])
        )
        assert (
            scores.confusion
            == confusion_matrix(labels[is_labelled], p[is_labelled].argmax(axis=1)).tolist()
        )
        assert scores.accuracy == pytest.approx(np.trace(scores.confusion) / is_labelled.sum())


def test_delays_false_alarms_and_calibration_match_manual_counts():
    x = ["low", "high", "low", "low", "high", "top", "low", "low", "high", "low", "top", "top"]
    z = ["out", "out", "out", "in", "in", "in", "out", "out", "in", "out", "out", "out"]
    data = {"x": x, "z": z, "t": pd.date_range("2024-01-13", periods=12, freq="h")}
    result = evaluate(
        Model.from_dict(MEMORYLESS_MODEL), data, label="z", thresholds=[0.7, 0.9]
    ).filtered
    detection = [
        (d.visits, d.detected, d.median_delay_steps, d.median_delay_seconds, d.false_alarms_per_day)
        for d in result.detection
        if d.state == "in"
    ]
    assert detection == [(2, 2, 0.5, 1800, 4), (2, 1, 2, 7200, 2)]
    calibration = [(c.low, c.steps, c.claimed, c.right) for c in result.reliability]
    np.testing.assert_allclose(
        calibration, [(0.7, 3, 0.75, 2 / 3), (0.8, 6, 0.88, 5 / 6), (0.95, 3, 0.58 / 0.6, 1 / 3)]
    )


def test_unknown_label_is_named_in_the_error():
    with pytest.raises(UserError, match="data:2: z: 'away' is not a state of the model"):
        evaluate(
            Model.from_dict(MEMORYLESS_MODEL),
            {"x": ["low", "top"], "z": ["OUT", "away"]},
            label="z",
        )


def test_decode_keeps_the_order_of_rows_and_separates_streams():
    content = {**OVERLAPPING_MODEL, "transition": None, "dwell": ["10m", "5m"]}
    model = Model.from_dict(content)
    parts = [simulate_machine(50, n).assign(unit=n) for n in (1, 2)]
    data = pd.concat(parts, ignore_index=True).sample(frac=1, random_state=0)
    decoded = decode(model, data, time="time", stream="unit")
    assert decoded["w"].equals(data["w"])
    for name, method in [("filtered_run", model.filter), ("smoothed_run", model.smooth)]:
        expected = np.concatenate([method(part, part["time"])[:, 1] for part in parts])
        np.testing.assert_allclose(decoded[name].sort_index(), expected)
    with pytest.raises(UserError, match="needs --time"):
        decode(model, data[["w"]])


@pytest.mark.parametrize("logit_scale", [1, 3, 10])
def test_calibration_corrects_overconfident_odds(logit_scale):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, 20_000)
    labels = (rng.random(20_000) < 1 / (1 + np.exp(-logits))).astype(np.int64)
    beliefs = 1 / (1 + np.exp(logit_scale * np.column_stack([logits, -logits])))
    assert calibrate_temperature(
        beliefs, labels, np.ones(2), drifting=False
    ).temperature == pytest.approx(logit_scale, rel=0.15)
