"""The reference load, and variations on it."""

from dataclasses import dataclass, field

import numpy as np
import orjson

from streamhmm import Model
from tests.support.load_generator import encode_publish

OUTPUTS = {"forecast": [1, 10, 60], "lag": 10, "window": 32}
_READING_COUNT = 100_000


@dataclass
class Workload:
    stream_count: int = 1000
    state_count: int = 4
    feature_count: int = 3
    samples_per_message: int = 1
    mean_dwell_steps: int = 50
    nested: bool = False
    continuous: bool = False
    pipeline_overrides: dict = field(default_factory=dict)

    def build_model(self):
        state_count = self.state_count
        rng = np.random.default_rng(0)
        exit_probability = 1 / self.mean_dwell_steps
        transition = np.full((state_count, state_count), exit_probability / (state_count - 1))
        np.fill_diagonal(transition, 1 - exit_probability)
        return {
            "states": [f"s{state}" for state in range(state_count)],
            "transition": transition.tolist(),
            "emissions": {
                f"x{feature}": {
                    "type": "gaussian",
                    "mean": (2.0 * rng.permutation(state_count)).tolist(),
                    "sd": [1.0] * state_count,
                }
                for feature in range(self.feature_count)
            },
        }

    def build_config(self):
        model = self.build_model()
        input_spec = {"topic": "in/{stream}"}
        pipeline = {"model": model, "inputs": [input_spec], **OUTPUTS}
        if self.continuous:
            del model["transition"]
            model["dwell"] = [2] * self.state_count
            pipeline["forecast"] = ["1s", "10s", "1m"]
        if self.nested:
            input_spec["fields"] = {
                name: f"params.meter:0.{name}.value" for name in model["emissions"]
            }
        if self.samples_per_message > 1:
            input_spec["samples"] = "samples"
        return {"pipelines": {"p": pipeline | self.pipeline_overrides}}

    def generate_messages(self):
        """Yield (topic, payload) pairs sampled from the model, round-robin over the streams."""
        model = Model.from_dict(self.build_model())
        round_count = max(1, _READING_COUNT // self.samples_per_message // self.stream_count)
        shape = self.stream_count, round_count, self.samples_per_message
        values, _ = model.sample(int(np.prod(shape)), seed=1)
        by_stream = values.round(3).reshape(*shape, -1)
        for round_values in by_stream.transpose(1, 0, 2, 3).tolist():
            for stream, rows in enumerate(round_values):
                samples = [self._build_sample(model.features, row) for row in rows]
                body = {"samples": samples} if self.samples_per_message > 1 else samples[0]
                yield f"in/m{stream}", orjson.dumps(body)

    def _build_sample(self, features, row):
        values = dict(zip(features, row, strict=True))
        if not self.nested:
            return values
        meter = {name: {"value": value, "unit": "W"} for name, value in values.items()}
        return {"src": "meter", "method": "NotifyStatus", "params": {"ts": 1.0, "meter:0": meter}}

    def encode_packets(self):
        return [encode_publish(*message) for message in self.generate_messages()]
