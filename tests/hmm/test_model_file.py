"""Parsing and validation of model files."""

import contextlib
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from streamhmm import Filter, Model, UserError
from streamhmm.common.limits import MAX_FEATURES, MAX_FILE_BYTES, MAX_STATES
from tests.support import configs

MODEL_TEXT = """\
states: [off, on, no]
transition:
  - [0.333, 0.333, 0.333]
  - [0.5, 0.5, 0]
  - [0, 0.1, 0.9]
emissions:
  w: {type: gaussian, mean: [0, 1, 2], sd: 1e-3}
"""


@pytest.fixture(scope="module")
def model_loader(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model.yaml"

    def load_model(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return Model.load(path)

    return load_model


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_boolean_like_names_exponents_and_rounded_rows_are_parsed(model_loader, encoding):
    model = model_loader(MODEL_TEXT.replace("\n", "\r\n").encode(encoding))
    assert model.states == ("off", "on", "no")
    assert model.spec.emissions["w"].sd == 0.001
    assert_allclose(model.transition[0], 1 / 3, rtol=1e-15)
    assert_allclose(model.start @ model.transition, model.start)


def test_json_file_is_accepted(model_loader):
    assert (
        model_loader(json.dumps(configs.make_model())).spec
        == Model.from_dict(configs.make_model()).spec
    )


@pytest.mark.parametrize("notation", ["forever", "never", ".inf", "null"])
def test_infinite_dwell_time_makes_a_state_absorbing(model_loader, notation):
    text = f"states: [a, b]\nstart: [1, 0]\ndwell: [1h, {notation}]\nemissions:\n  n: "
    assert_allclose(model_loader(text + "{type: poisson, rate: 1}").mean_stays(), [3600, np.inf])


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("0.5, 0.5, 0]", "0.5, 0.4, 0]", r"yaml:4: transition\[1\]: .* add up to 0.9, not 1"),
        ("0.5, 0.5, 0]", "0.5, 0.5]", r"yaml:4: transition\[1\]: needs 3 entries"),
        ("sd: 1e-3", "sd: 0", r"yaml:7: emissions.w.sd: should be greater than 0"),
        ("sd:", "sdev:", r"yaml:7: emissions.w.sdev: unknown key; did you mean sd"),
        ("gaussian", "normal", r"yaml:7: emissions.w: .*'gaussian'"),
        ("transition", "transitions", "yaml:2: transitions: unknown key; did you mean transition"),
        ("[off, on, no]", "[off, on, on]", "yaml:1: states: 'on' appears twice"),
        ("[0, 0.1, 0.9]", "[0, 0, 1]", "start: is required, because state off is unreachable"),
        (
            "[0, 1, 2]",
            "[0, 1, .nan]",
            r"yaml:7: emissions.w.mean\[2\]: should be a finite",
        ),
        ("[0, 1, 2]", "[0, 1, 2", "yaml:7: not valid YAML"),
    ],
)
def test_error_names_the_file_line_and_key(model_loader, original, replacement, message):
    with pytest.raises(UserError, match=message):
        model_loader(MODEL_TEXT.replace(original, replacement))


def make_continuous_overrides(**overrides):
    return {"transition": None} | overrides


def make_emission_overrides(family, **fields):
    return {"emissions": {"e": {"type": family, **fields}}}


BIVARIATE_FIELDS = {"features": ["a", "b"], "mean": [[0, 0], [1, 1]]}
TOO_MANY_NAMES = [f"s{index}" for index in range(MAX_STATES + 1)]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (make_continuous_overrides(), "transition: is required unless `rates` or `dwell`"),
        ({"dwell": [1, 1]}, "dwell: cannot be combined with `transition`"),
        ({"next": [[0, 1], [1, 0]]}, "next: needs `dwell`"),
        (
            make_continuous_overrides(rates=[[0, -1], [1, 0]]),
            r"rates\[0\]\[1\]: a rate must be from 0",
        ),
        (
            make_continuous_overrides(rates=[[0, 1], [1e10, 0]]),
            r"rates\[1\]\[0\]: a rate must be from 0",
        ),
        (make_continuous_overrides(rates=[[0, 1]]), "rates: needs 2 entries"),
        (make_continuous_overrides(dwell=["soon", 1]), r"dwell\[0\]: 'soon' is not a duration"),
        (make_continuous_overrides(dwell=[0, 1]), r"dwell\[0\]: should be greater"),
        (
            make_continuous_overrides(dwell=[1, 1], next=[[0.5, 0.5], [1, 0]]),
            r"next\[0\]\[0\]: must be 0",
        ),
        (
            make_continuous_overrides(dwell=[1, 1], next=[[0, 1], [0, 0]]),
            r"next\[1\]: .* add up to 0,",
        ),
        (make_continuous_overrides(dwell=[1, "forever"], start=None), "start: is required"),
        (
            make_continuous_overrides(states=["a"], start=None, dwell=[1]),
            "single-state model is absorbing",
        ),
        (
            make_continuous_overrides(states=TOO_MANY_NAMES[:257], start=None, dwell=[1] * 257),
            "limit of 256",
        ),
        ({"states": TOO_MANY_NAMES}, "at most 1024"),
        ({"temperature": 0}, "temperature: should be greater"),
        ({"emissions": {}}, "emissions: .* at least 1"),
        (
            {
                "emissions": {
                    name: {"type": "poisson", "rate": 1}
                    for name in TOO_MANY_NAMES[: MAX_FEATURES + 1]
                }
            },
            "1025 features exceed the limit",
        ),
        (make_emission_overrides("poisson", rate=1, weight=0), "weight: should be greater than 0"),
        (make_emission_overrides("scores", prior=[1, 0]), r"prior\[1\]: should be greater than 0"),
        (make_emission_overrides("scores", prior=[1, 1]), "prior: the probabilities add up to 2"),
        (
            make_emission_overrides("categorical", symbols=["a"], p=[[1], [0.5, 0.5]]),
            "one per symbol",
        ),
        (
            make_emission_overrides(
                "gaussian_mixture", weights=[[1], [1]], mean=[[0], [0, 1]], sd=[[1], [1]]
            ),
            r"mean\[1\]: needs 1 entries, one per weight",
        ),
        (
            make_emission_overrides(
                "multivariate_gaussian", covariance=[[[1, 0.5], [0, 1]]] * 2, **BIVARIATE_FIELDS
            ),
            r"covariance\[0\]: is not symmetric",
        ),
        (
            make_emission_overrides(
                "multivariate_student_t", scale=[[[1, 1], [1, 1]]] * 2, df=4, **BIVARIATE_FIELDS
            ),
            r"scale\[0\]: is not positive definite",
        ),
    ],
)
def test_invalid_model_is_rejected(overrides, message):
    with pytest.raises(UserError, match=message):
        Model.from_dict(configs.make_model(**overrides))


EXPONENTIAL_ALIASES = "a0: &a0 [1]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [{f'*a{level}, ' * 9}]\n" for level in range(12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"#" * (MAX_FILE_BYTES + 1), "larger than the limit"),
        ("states: " + "[" * 40 + "]" * 40, "nested deeper"),
        ("states: &loop [*loop]", "nested deeper"),
        (EXPONENTIAL_ALIASES, "expands to more than"),
        (b"states: [caf\xe9]", "save it as UTF-8"),
        ("", "expected a mapping"),
    ],
    ids=["size", "depth", "loop", "aliases", "encoding", "empty"],
)
def test_oversized_or_malformed_file_is_rejected(model_loader, text, message):
    with pytest.raises(UserError, match=message):
        model_loader(text)


MULTI_FAMILY_CONTENT = configs.make_model(
    **make_continuous_overrides(dwell=["1m", 30], next=[[0, 1], [1, 0]]),
    temperature=2,
    emissions={
        "g": {"type": "gaussian", "mean": [0, 1], "sd": 1, "weight": 0.5},
        "t": {"type": "student_t", "mean": 0, "scale": [1, 2], "df": 4},
        "n": {"type": "poisson", "rate": [1, 2]},
        "c": {"type": "categorical", "symbols": ["x", 1], "p": [[1, 0], [0.5, 0.5]]},
        "m": {"type": "gaussian_mixture", "weights": [[1]] * 2, "mean": [[0]] * 2, "sd": [[1]] * 2},
        "v": {
            "type": "multivariate_student_t",
            "scale": [[[1, 0], [0, 1]]] * 2,
            "df": 3,
            **BIVARIATE_FIELDS,
        },
        "s": {"type": "scores", "prior": [0.5, 0.5]},
    },
)
EXTREME_SCALARS = st.sampled_from(
    [None, True, 0, 1, -1, 5e-324, 1e-300, 1e300, 1.7e308, 10**400, "", "1h"]
)
REPLACEMENT_VALUES = st.recursive(
    EXTREME_SCALARS | st.floats(), lambda children: st.lists(children, max_size=3), max_leaves=4
)


def iter_entries(node):
    """Yield the container and the key of every value nested in `node`."""
    for key in node if isinstance(node, dict) else range(len(node)):
        yield node, key
        if isinstance(node[key], dict | list):
            yield from iter_entries(node[key])


def assert_inference_succeeds(model):
    x = np.ones((3, len(model.features)))
    assert_allclose(model.smooth(x, [0, 1, 1e5]).sum(axis=1), 1)
    assert_allclose(Filter(model, every=1).update_many(x)[-1].forecast[1].sum(), 1)
    has_expected_loglik = [not name.startswith("s.") for name in model.features]
    assert np.isfinite(model.typical_logliks()[has_expected_loglik]).all()


@pytest.mark.filterwarnings("error")
@settings(max_examples=700)
@given(st.data(), REPLACEMENT_VALUES)
def test_any_replaced_value_gives_a_valid_model_or_a_user_error(data, value):
    content = json.loads(json.dumps(MULTI_FAMILY_CONTENT))
    node, key = data.draw(st.sampled_from(list(iter_entries(content))))
    node[key] = value
    with contextlib.suppress(UserError):
        assert_inference_succeeds(Model.from_dict(content))


@settings(max_examples=400)
@given(
    st.integers(0, len(MODEL_TEXT)),
    st.integers(0, 6),
    st.binary(max_size=3) | st.text("[]{}:,-&*!|>?#%'\" \n\t.0e<", max_size=4).map(str.encode),
)
def test_any_corrupted_text_gives_a_valid_model_or_a_user_error(
    model_loader, offset, removed_count, inserted_bytes
):
    text = MODEL_TEXT.encode()
    try:
        model = model_loader(text[:offset] + inserted_bytes + text[offset + removed_count :])
    except UserError as error:
        assert "model.yaml" in str(error)
    else:
        assert_inference_succeeds(model)
