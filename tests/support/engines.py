"""A harness that runs the engine without a broker. Its times are seconds after START_TIME."""

import json
from collections import Counter

from streamhmm.engine.engine import Engine
from streamhmm.engine.spec.pipeline import EngineSpec
from streamhmm.inputs.message import Message
from tests.support.configs import make_config, make_model

START_TIME = 1_773_042_000.0
"""2026-03-09 07:40 UTC."""


def make_message(seconds, topic, payload, retained=False):
    """Return a message that arrives at `seconds`. Other payloads than text or bytes become JSON."""
    if not isinstance(payload, str | bytes):
        payload = json.dumps(payload)
    if isinstance(payload, str):
        payload = payload.encode()
    return Message(START_TIME + float(seconds), topic, payload, retained)


def make_continuous_model(**overrides):
    """Return the model of `make_model` with dwell times in place of the transition matrix."""
    model = make_model(dwell=["80m", "35m"]) | overrides
    del model["transition"]
    return model


def parse_engine_spec(config):
    return config if isinstance(config, EngineSpec) else EngineSpec.model_validate(config)


class EngineHarness:
    """An engine and its accumulated output. The methods that drive it can be chained."""

    def __init__(self, config=None, **pipeline_overrides):
        self.engine = Engine(parse_engine_spec(config or make_config(**pipeline_overrides)))
        self.published = []
        """A tuple of topic, payload and retain flag for each published message."""
        self.diagnostics = []
        self.diagnostic_counts = Counter()
        self.reading_count = 0

    def process_messages(self, *messages, now=None):
        """Process one batch: as a live engine at the time `now`, or else as a replay."""
        engine_time = None if now is None else START_TIME + now
        self.collect_result(self.engine.process(messages, engine_time, self.collect_result))
        return self

    def send_message(self, seconds, payload, topic="in/a", retained=False):
        return self.process_messages(make_message(seconds, topic, payload, retained))

    def advance_to(self, seconds):
        """Advance the engine's clock with a message that matches no input."""
        return self.send_message(seconds, "", "unmatched")

    def collect_result(self, result):
        self.published += zip(result.topics, result.payloads, result.retain_flags, strict=True)
        self.diagnostics += result.diagnostics
        self.reading_count += result.reading_counts.total()
        for diagnostic in result.diagnostics:
            self.diagnostic_counts[str(diagnostic.kind)] += diagnostic.increment
        result.clear()

    def enable_explanations(self):
        for pipeline in self.engine.pipelines.values():
            pipeline.posterior_encoder.include_explanation = True
        return self

    def get_payloads(self, last_topic_level):
        return [
            json.loads(payload)
            for topic, payload, _ in self.published
            if payload and topic.endswith(f"/{last_topic_level}")
        ]

    @property
    def posteriors(self):
        return self.get_payloads("posterior")

    def get_events(self, event_type):
        return [event for event in self.get_payloads("event") if event["type"] == event_type]

    def get_posterior_values(self, key):
        return [posterior[key] for posterior in self.posteriors]

    @property
    def times(self):
        """The time of each published posterior."""
        return [round(time - START_TIME, 6) for time in self.get_posterior_values("time")]

    def get_feature_values(self, name="w"):
        """Return the feature's value at each published step. Requires `enable_explanations`."""
        explanations = self.get_posterior_values("explain")
        return [explanation["features"][name] for explanation in explanations]

    def get_retained_messages(self):
        """Return the payload by topic that a broker would now retain."""
        last_payloads = {topic: payload for topic, payload, retained in self.published if retained}
        return {topic: payload for topic, payload in last_payloads.items() if payload}
