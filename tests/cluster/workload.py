"""The pipelines and the random input messages of the cluster tests."""

import json
from typing import NamedTuple

from tests.support.configs import make_model, make_pipeline

STREAM_NAMES = [f"s{index}" for index in range(24)]
# With few values, equal payloads are common. Most values fit both states, so a lost or repeated
# reading changes later posteriors.
_VALUES = (5, 20.5, 21, 21.3, 21.6, 100)
_EMISSIONS = make_model()["emissions"] | {"door": {"type": "bernoulli", "p": [0.3, 0.6]}}
_INPUTS = [
    {"topic": "in/{stream}"},
    {"topic": "door/{stream}", "value": "door"},
    {"topic": "gateway", "samples": "all", "stream_from": "id"},
]
_MULTI_INPUT_PIPELINE = make_pipeline(model=make_model(emissions=_EMISSIONS), inputs=_INPUTS)
_CLOCKED_SETTINGS = {
    "every": "500ms",
    "stale_after": "5s",
    "streams": ["never"],
    "alerts": {"busy": {"state": "run", "above": 0.8, "clear_below": 0.6}},
}
PIPELINES = {"m": _MULTI_INPUT_PIPELINE, "clocked": _MULTI_INPUT_PIPELINE | _CLOCKED_SETTINGS}


class InputMessage(NamedTuple):
    topic: str
    payload: str
    stream_names: list[str]
    """The stream of each reading in the payload."""


def generate_message(rng):
    stream_name = rng.choice(STREAM_NAMES)
    input_selector = rng.random()
    if input_selector < 0.1:
        stream_names = rng.choices(STREAM_NAMES, k=4)
        samples = [{"id": name, "w": rng.choice(_VALUES)} for name in stream_names]
        return InputMessage("gateway", json.dumps({"all": samples}), stream_names)
    if input_selector < 0.4:
        return InputMessage(f"door/{stream_name}", rng.choice("01"), [stream_name])
    return InputMessage(f"in/{stream_name}", json.dumps({"w": rng.choice(_VALUES)}), [stream_name])
