"""The Prometheus metrics of pipelines and streams."""

import asyncio
import shutil
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamhmm.config.loader import HttpConfig
from streamhmm.monitoring.metrics import MetricsSnapshot, collect_counters
from tests.support.configs import make_config, make_model
from tests.web.harness import START_TIME, WebHarness

GOLDEN_FILE = Path(__file__).with_name("golden.prom")
DEFAULT_MAX_SERIES = HttpConfig().max_series
ALERTS = {"busy": {"state": "run", "above": 0.8}}


def render_metrics(harness, max_series=DEFAULT_MAX_SERIES):
    families = list(collect_counters(harness.engine, harness.counters))
    snapshot = MetricsSnapshot.from_engine(harness.engine, families, max_series)
    return asyncio.run(snapshot.render_text()).decode()


def parse_samples(text, metric):
    lines = [line for line in text.split("\n") if line.startswith(f"streamhmm_{metric}{{")]
    families = text_string_to_metric_families("\n".join(lines))
    return [sample for family in families for sample in family.samples]


def parse_values(text, metric):
    return [sample.value for sample in parse_samples(text, metric)]


def test_gauges_and_stream_series_match_the_golden_file():
    streams = {"press": {"labels": {"line": "north"}}, "silent": None}
    config = make_config(alerts=ALERTS, streams=streams, stale_after="60s", forecast=[1, 2])
    harness = WebHarness(config)
    harness.process_readings([("press", 5), ("saw", 21.5)], seconds=0)
    harness.process_readings([("press", 100), ("saw", "{")], seconds=10)
    harness.process_readings([("press", 100)], seconds=50)
    harness.process_readings([("press", 100)], seconds=90)
    text = render_metrics(harness)
    assert text[text.index("# HELP streamhmm_streams ") :] == GOLDEN_FILE.read_text()


def test_label_values_are_escaped_and_pass_promtool():
    if not shutil.which("promtool"):
        pytest.skip("requires promtool, from Prometheus")
    special_name = '"} 1\\n{é}'
    config = make_config(
        model=make_model(states=[special_name, "run"]),
        alerts={special_name: {"state": special_name}},
        streams={"a": {"labels": {"site": special_name}}},
    )
    harness = WebHarness(config)
    streams = ["a", 'x"} 1\nstreamhmm_fake 1', "back\\", "<b>&"]
    harness.process_readings([(stream, 5) for stream in streams])
    text = render_metrics(harness)
    samples = parse_samples(text, "alert_firing")
    assert [sample.labels["stream"] for sample in samples] == streams
    assert {sample.labels["alert"] for sample in samples} == {special_name}
    assert samples[0].labels["site"] == special_name
    promtool = subprocess.run(
        ["promtool", "check", "metrics"], input=text, text=True, capture_output=True
    )
    assert promtool.stdout + promtool.stderr == ""
    assert promtool.returncode == 0


@pytest.mark.parametrize("max_series", [0, 100, 1000])
def test_firing_alerts_are_exported_beyond_max_series(max_series):
    series_per_stream = 17
    firing_streams = ["s1", "s101", "s201"]
    streams = [f"s{index}" for index in range(300)]
    harness = WebHarness(make_config(alerts=ALERTS))
    harness.process_readings([(name, 100 if name in firing_streams else 5) for name in streams])
    text = render_metrics(harness, max_series)
    samples = parse_samples(text, "alert_firing")
    assert [sample.labels["stream"] for sample in samples if sample.value] == firing_streams
    series_count = text.count('stream="')
    assert max_series - series_per_stream < series_count <= max_series + len(firing_streams)
    exported_count = len(parse_samples(text, "stale"))
    assert parse_values(text, "streams_unexported") == [len(streams) - exported_count]
    assert parse_values(text, "streams_firing") == [len(firing_streams)]


def test_default_max_series_covers_1000_streams_with_8_states():
    states = [f"s{index}" for index in range(8)]
    model = {
        "states": states,
        "transition": [[1 / 8] * 8] * 8,
        "emissions": {"w": {"type": "gaussian", "mean": list(range(8)), "sd": [1] * 8}},
    }
    alerts = {state: {"state": state} for state in states}
    harness = WebHarness(make_config(model=model, forecast=[1, 10, 100, 1000], alerts=alerts))
    harness.process_readings([(f"m{index}", 3) for index in range(1000)])
    text = render_metrics(harness)
    assert parse_values(text, "streams_unexported") == [0]
    assert text.count("\nstreamhmm_forecast_probability{") == 1000 * 8 * 4


def test_configured_stream_is_exported_before_older_streams():
    harness = WebHarness(make_config())
    harness.process_readings([(f"s{index}", 5) for index in range(50)])
    harness.configure(make_config(streams=["s40"]))
    samples = parse_samples(render_metrics(harness, max_series=30), "stale")
    assert [sample.labels["stream"] for sample in samples] == ["s40", "s0"]


@pytest.mark.filterwarnings("error")
def test_configured_stream_is_exported_before_the_first_message():
    harness = WebHarness(make_config(streams=["press"]))
    text = render_metrics(harness)
    assert parse_values(text, "state_seconds_total") == [0, 0, 0]
    assert not parse_samples(text, "state_probability")
    harness.process_readings([("press", 5)], seconds=7)
    text = render_metrics(harness)
    assert parse_values(text, "last_reading_timestamp_seconds") == [START_TIME + 7]
