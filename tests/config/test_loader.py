import json

import pytest

from streamhmm.common.errors import UserError
from streamhmm.config.connection import Address
from streamhmm.config.loader import load_config, load_recorder_config
from streamhmm.engine.spec.pipeline import PipelineSpec
from tests.support.configs import make_config, make_model, make_pipeline


def write_config(directory, content):
    path = directory / "config.yaml"
    path.write_text(json.dumps(content))
    return path


def test_relative_paths_resolve_against_the_config_directory(tmp_path):
    (tmp_path / "model.yaml").write_text(json.dumps(make_model()))
    content = make_config(model="model.yaml") | {"state_dir": "data"}
    assert load_config(write_config(tmp_path, content)).state_dir == tmp_path / "data"


def test_environment_overrides_nested_keys_case_insensitively(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMHMM_BROKER__QOS", "0")
    monkeypatch.setenv("STREAMHMM_PIPELINES__PUMPS__MAX_STREAMS", "7")
    config = load_config(write_config(tmp_path, {"pipelines": {"Pumps": make_pipeline()}}))
    assert config.broker.qos == 0
    assert config.pipelines["Pumps"].max_streams == 7


def test_environment_variable_with_an_unknown_top_level_key_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setenv("STREAMHMM_PORT", "9877")
    assert list(load_config(write_config(tmp_path, make_config())).pipelines) == ["m"]


def test_recorder_config_does_not_need_the_model_file(tmp_path):
    config = load_recorder_config(write_config(tmp_path, make_config(model="missing.yaml")))
    assert len(config.inputs) == 1


def test_reload_keeps_restart_only_settings_and_logs_their_keys(tmp_path, caplog):
    running_config = load_config(write_config(tmp_path, make_config()))
    changes = {"prefix": "other", "http": {"listen": "127.0.0.1:1", "max_series": 5}}
    loaded_config = load_config(write_config(tmp_path, make_config() | changes))
    config = loaded_config.keep_restart_only_settings(running_config)
    assert config.prefix == "streamhmm"
    assert config.http.listen == Address("127.0.0.1", 9877)
    assert config.http.max_series == 5
    assert "the change to prefix, http takes effect at the next start" in caplog.text


def test_environment_override_keeps_the_rest_of_a_model_file_or_a_list(tmp_path, monkeypatch):
    (tmp_path / "model.yaml").write_text(json.dumps(make_model()))
    inputs = [{"topic": "a/{stream}"}, {"topic": "b/{stream}", "value": "w"}]
    monkeypatch.setenv("STREAMHMM_PIPELINES__M__MODEL__EMISSIONS__W__MEAN__1", "80.5")
    monkeypatch.setenv("STREAMHMM_PIPELINES__M__INPUTS__1__TOPIC", "c/{stream}")
    monkeypatch.setenv("STREAMHMM_PIPELINES__M__EVERY", "0.5")
    monkeypatch.setenv("STREAMHMM_HTTP__HOSTS__0", "plant.example.org")
    config = load_config(write_config(tmp_path, make_config(model="model.yaml", inputs=inputs)))

    emissions = {"w": {"type": "gaussian", "mean": [5, 80.5], "sd": [2, 10]}}
    inputs[1]["topic"] = "c/{stream}"
    expected = make_pipeline(model=make_model(emissions=emissions), inputs=inputs, every="500ms")
    assert config.pipelines["m"] == PipelineSpec.model_validate(expected)
    assert config.http.hosts == ["plant.example.org"]


@pytest.mark.parametrize(
    ("key_path", "expected_error"),
    [
        ("INPUTS__TOPIC", "expected a list index from 0 to 1, got `topic`"),
        ("INPUTS__2__TOPIC", "expected a list index from 0 to 1, got `2`"),
        ("INPUTS__0__TOPIC__X", "`topic` holds a single value"),
    ],
)
def test_environment_override_with_an_invalid_path_is_named(
    tmp_path, monkeypatch, key_path, expected_error
):
    variable = f"STREAMHMM_PIPELINES__M__{key_path}"
    monkeypatch.setenv(variable, "x")
    with pytest.raises(UserError, match=f"{variable}: {expected_error}"):
        load_config(write_config(tmp_path, make_config()))
