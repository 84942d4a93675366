"""Batching, snapshots and invalid messages, with a configuration that enables every feature."""

import copy
import json
from collections import defaultdict
from itertools import pairwise

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamhmm.engine import snapshot
from streamhmm.engine.spec.pipeline import EngineSpec
from tests.support.configs import make_model, make_pipeline
from tests.support.engines import START_TIME, EngineHarness, make_continuous_model, make_message

ALERTS = {"busy": {"state": "run", "for": 2}, "done": {"state": "idle", "after": {"state": "run"}}}
TIMESTAMPED_INPUT = {
    "topic": "in/{stream}",
    "sequence": "n",
    "time": "t",
    "availability": ["up/{stream}", "up"],
}
MIXED_EMISSIONS = {
    "w": {"type": "categorical", "symbols": ["a", 1], "p": [[1, 0], [0.5, 0.5]]},
    "n": {"type": "poisson", "rate": [1, 2]},
}
FULL_CONFIG = {
    "home_assistant": True,
    "pipelines": {
        "plain": make_pipeline(stale_after=7, forget_after=20, max_streams=3, alerts=ALERTS),
        "ticks": make_pipeline(
            model=make_continuous_model(),
            inputs=[TIMESTAMPED_INPUT | {"immediate": True}],
            every=2,
            stale_after=9,
            forget_after=30,
            streams=["listed"],
            derived={"mean": {"mean": "w"}, "w": {"magnitude": ["mean", "w"]}},
            alerts=ALERTS,
        ),
        "device": make_pipeline(
            inputs=[
                TIMESTAMPED_INPUT | {"samples": "list", "repeat_window": 1, "stream_from": "id"}
            ],
            every=1,
            clock="device",
            derived={"w": {"change": "w"}},
            publish={"tolerance": 0.01, "time_left": True, "forecast_mean": True},
        ),
        "mixed": make_pipeline(
            model=make_model(emissions=MIXED_EMISSIONS),
            inputs=[{"topic": "#", "samples": "list", "sample_rate": 3, "where": {"id": [1, "x"]}}],
        ),
    },
}
# The probability of each offset in seconds. Negative arrival intervals set the clock back.
ARRIVAL_INTERVALS = {0: 0.2, 0.3: 0.4, 1: 0.2, 2: 0.12, 25: 0.04, -0.5: 0.03, -40: 0.01}
DEVICE_CLOCK_OFFSETS = {0: 0.85, -0.5: 0.05, -30: 0.05, 1e6: 0.05}


def sample_offset(rng, probabilities):
    return rng.choice(list(probabilities), p=list(probabilities.values()))


def generate_messages(seed, message_count=250):
    """Return a mix of readings, sample lists, availability messages and birth messages."""
    rng = np.random.default_rng(seed)
    now = 0.0
    messages = []
    for index in range(message_count):
        now += sample_offset(rng, ARRIVAL_INTERVALS)
        stream = rng.choice(list("abcd"))
        kind_selector = rng.random()
        device_time = START_TIME + now + sample_offset(rng, DEVICE_CLOCK_OFFSETS)
        value = float(rng.choice([1, 5, 21, 100]))
        payload = {"w": value, "n": index // 2, "t": device_time, "id": 1}
        if kind_selector < 0.1:
            topic = str(rng.choice([f"up/{stream}", "up", "homeassistant/status"]))
            messages.append(make_message(now, topic, str(rng.choice(["online", "offline"]))))
            continue
        if kind_selector < 0.3:
            payload = {"list": [payload, payload | {"t": device_time + 1}]}
        messages.append(make_message(now, f"in/{stream}", payload, retained=kind_selector > 0.95))
    return messages


def split_randomly(messages, seed):
    split_indices = np.random.default_rng(seed).integers(0, len(messages), 30).tolist()
    boundaries = sorted({0, len(messages), *split_indices})
    return [messages[start:end] for start, end in pairwise(boundaries)]


def process_batches(batches):
    harness = EngineHarness(FULL_CONFIG)
    for batch in batches:
        harness.process_messages(*batch)
    return harness


@pytest.mark.parametrize("seed", range(6))
def test_output_does_not_depend_on_batch_boundaries(seed):
    messages = generate_messages(seed)
    reference = process_batches([messages])
    event_types = {event["type"] for event in reference.get_payloads("event")}
    assert event_types >= {"alert", "stale", "forgotten"}
    single_message_batches = [[message] for message in messages]
    for batches in [single_message_batches, split_randomly(messages, seed)]:
        harness = process_batches(batches)
        assert harness.published == reference.published
        assert harness.diagnostic_counts == reference.diagnostic_counts


def restore_from_snapshot(engine, stored_blocks):
    """Add the changed blocks of `engine` to `stored_blocks`, and restore an engine from them."""
    header, blocks = snapshot.capture_engine(engine)
    for (pipeline, block_index), block in blocks.items():
        stored_blocks[pipeline][block_index] = block
    header = msgspec.msgpack.decode(msgspec.msgpack.encode(header), type=snapshot.EngineHeader)
    return snapshot.restore_engine(header, lambda pipeline: stored_blocks[pipeline].values())


@pytest.mark.parametrize("seed", range(4))
def test_engine_restored_after_each_batch_has_identical_output(seed):
    modified_config = copy.deepcopy(FULL_CONFIG)
    modified_config["pipelines"]["ticks"] |= {"every": 3, "alerts": {}, "lag": 2}
    del modified_config["pipelines"]["plain"]
    reloads_by_batch = {10: modified_config, 20: FULL_CONFIG}
    reference = EngineHarness(FULL_CONFIG)
    restored = EngineHarness(FULL_CONFIG)
    stored_blocks = defaultdict(dict)
    for batch_index, batch in enumerate(split_randomly(generate_messages(seed), seed)):
        for harness in [reference, restored]:
            if batch_index % 7 == 3:
                harness.engine.resume_input(batch[0].time)
            if batch_index in reloads_by_batch:
                harness.engine.configure(EngineSpec.model_validate(reloads_by_batch[batch_index]))
            harness.process_messages(*batch, now=batch[-1].time - START_TIME + 0.1)
        restored.engine = restore_from_snapshot(restored.engine, stored_blocks)
    assert len(reference.published) > 500
    assert restored.published == reference.published


EDGE_NUMBERS = [1, 5, 1e308, -1e308, START_TIME, START_TIME + 9, START_TIME * 1000]
SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(10**400), 10**400)
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from([*EDGE_NUMBERS, "a", "x", "0001-01-01", "inf"])
)
KEYS = st.sampled_from(["w", "n", "t", "id", "list", "state"])
DOCUMENTS = st.recursive(
    SCALARS,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(KEYS, children),
    max_leaves=12,
)
SAMPLES = st.fixed_dictionaries({"id": st.just(1)}, optional=dict.fromkeys("wnt", SCALARS))
SAMPLE_LISTS = st.lists(SAMPLES, max_size=4).map(lambda samples: {"list": samples})
PAYLOADS = (
    st.binary(max_size=20)
    | (DOCUMENTS | SAMPLES | SAMPLE_LISTS).map(json.dumps)
    | st.sampled_from(["online", "offline", "[" * 5000])
)
RANDOM_TOPICS = st.text(max_size=6).map("in/{}".format)
TOPICS = st.sampled_from(["in/a", "in/b", "up/a", "up", "in/"]) | RANDOM_TOPICS
MESSAGES = st.builds(make_message, st.floats(0, 40), TOPICS, PAYLOADS, st.booleans())


def reject_json_constant(constant):
    raise AssertionError(f"a payload contains {constant}, which is not valid JSON")


@pytest.mark.filterwarnings("error")
@settings(max_examples=150)
@given(st.lists(MESSAGES, max_size=25))
def test_arbitrary_messages_produce_valid_output(messages):
    harness = process_batches([messages])
    for topic, payload, _ in harness.published:
        assert not set(topic) & set("+#\0")
        if payload.startswith(b"{"):
            json.loads(payload, parse_constant=reject_json_constant)
    for posterior in harness.get_posterior_values("posterior"):
        assert sum(posterior.values()) == pytest.approx(1, abs=1e-5)
