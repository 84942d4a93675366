"""The plain summary that opens the report of `fit`."""

import textwrap

import numpy as np

from streamhmm.common.arrays import FloatArray
from streamhmm.hmm.emissions.families.discrete import Bernoulli, Categorical
from streamhmm.hmm.model import Model
from streamhmm.learn.diagnostics import FitDiagnostics

_LINE_WIDTH = 100
_MAX_LISTED_STATES = 12
_MAX_LISTED_FEATURES = 3
# Below this relative reduction of the Brier score, a model is hardly better than the base rate.
_MIN_USEFUL_SKILL = 0.1


def format_summary(model: Model, diagnostics: FitDiagnostics) -> str:
    skill = _compute_brier_skill(diagnostics)
    lines = textwrap.wrap(_describe_quality(diagnostics, skill), _LINE_WIDTH)
    lines += _describe_states(model, diagnostics)
    lines += textwrap.wrap(_describe_next_step(diagnostics, skill), _LINE_WIDTH)
    return "\n".join(lines)


def describe_typical_values(model: Model) -> dict[str, list[str]]:
    """Return, by feature, its mean or its most probable value in each state."""
    state_count = len(model.states)
    texts = {feature: [""] * state_count for feature in model.features}
    for feature, means in model.feature_means.items():
        texts[feature] = [f"{mean:.4g}" if abs(mean) < 1e4 else f"{mean:,.0f}" for mean in means]
    for name, emission in model.spec.emissions.items():
        if isinstance(emission, Bernoulli):
            texts[name] = [f"true {p:.0%}" for p in np.broadcast_to(emission.p, state_count)]
        elif isinstance(emission, Categorical):
            texts[name] = [
                f"{emission.symbols[int(np.argmax(row))]} {max(row):.0%}" for row in emission.p
            ]
    return texts


def _compute_base_rate_brier(diagnostics: FitDiagnostics) -> float:
    return float(1 - diagnostics.state_fractions @ diagnostics.state_fractions) / 2


def _compute_brier_skill(diagnostics: FitDiagnostics) -> float | None:
    if not diagnostics.candidate_scores:
        return None
    return 1 - diagnostics.candidate_scores[0].score.brier / _compute_base_rate_brier(diagnostics)


def _describe_quality(diagnostics: FitDiagnostics, skill: float | None) -> str:
    if skill is None:
        return "The model was not cross-validated, so its accuracy is unknown."
    score = diagnostics.candidate_scores[0].score
    comparison = f"{skill:.0%} better" if skill > 0 else f"{-skill:.0%} worse"
    return (
        f"In cross-validation, the model names the right state at {score.accuracy:.1%} of the "
        f"steps. Its Brier score of {score.brier:.4f} is {comparison} than the "
        f"{_compute_base_rate_brier(diagnostics):.4f} of always predicting the base rate."
    )


def _describe_states(model: Model, diagnostics: FitDiagnostics) -> list[str]:
    typical_values = describe_typical_values(model)
    separations = _measure_feature_separations(model)
    lines = []
    for index, state in enumerate(model.states[:_MAX_LISTED_STATES]):
        ranked_features = np.argsort(-separations[:, index], kind="stable")
        features = [model.features[rank] for rank in ranked_features[:_MAX_LISTED_FEATURES]]
        values = [
            f"{feature} {typical_values[feature][index]}"
            for feature in features
            if typical_values[feature][index]
        ]
        line = f"  {state} covers {diagnostics.state_fractions[index]:.0%} of the steps"
        lines.append(f"{line}, typically with {', '.join(values)}." if values else f"{line}.")
    return lines


def _measure_feature_separations(model: Model) -> FloatArray:
    """Return how far each state's mean (D, K) is from the other states', in standard deviations."""
    state_count = len(model.states)
    path = np.arange(state_count).repeat(200)
    with np.errstate(all="ignore"):
        samples = model.joint_density.sample(path, np.random.default_rng(0))
        means = samples.reshape(len(samples), state_count, -1).mean(axis=2)
        distances = np.abs(means - np.median(means, axis=1, keepdims=True))
        return np.asarray(np.nan_to_num(distances / samples.std(axis=1, keepdims=True)))


def _describe_next_step(diagnostics: FitDiagnostics, skill: float | None) -> str:
    if not diagnostics.labelled_count:
        return (
            "Next, check the states with `streamhmm decode MODEL DATA --plot states.png`, and "
            "rename them in the model file."
        )
    if skill is not None and skill < _MIN_USEFUL_SKILL:
        return (
            "These features say little about the labels. Next, add a sensor or a derived feature "
            "that differs between the states, and check that the labels match the timestamps."
        )
    return (
        "Next, test the model on later data with `streamhmm evaluate MODEL DATA`, and choose alert "
        "thresholds from its detection table."
    )
