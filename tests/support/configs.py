"""A minimal model and configuration, for tests that do not depend on their details."""

POSTERIOR_FILTER = "streamhmm/+/+/posterior"
STATUS_TOPIC = "streamhmm/status"


def make_model(**overrides):
    """Return a discrete-time model with two states and the Gaussian feature `w`."""
    return {
        "states": ["idle", "run"],
        "start": [0.5, 0.5],
        "transition": [[0.9, 0.1], [0.2, 0.8]],
        "emissions": {"w": {"type": "gaussian", "mean": [5, 100], "sd": [2, 10]}},
    } | overrides


def make_pipeline(topic="in/{stream}", **overrides):
    return {"model": make_model(), "inputs": [{"topic": topic}]} | overrides


def make_config(topic="in/{stream}", **pipeline_overrides):
    """Return a configuration with one pipeline, which publishes under `streamhmm/m/<stream>/`."""
    return {"pipelines": {"m": make_pipeline(topic, **pipeline_overrides)}}
