"""Hand-written daemons to compare with. They publish only the posterior message.

python -m benchmarks.baselines NAME PORT
"""

import asyncio
import gc
import socket
import sys
import time
from collections import defaultdict, deque

import numpy as np
import orjson

from benchmarks.numpy_filter import FilterResult, NumpyFilter
from benchmarks.workloads import OUTPUTS, Workload
from streamhmm import Model

MODEL = Model.from_dict(Workload().build_model())
PLACEHOLDER_PAYLOAD = orjson.dumps({"as long as a posterior": "-" * 430})
HORIZONS = [str(steps) for steps in OUTPUTS["forecast"]]


class WindowFilter:
    """Runs hmmlearn on the latest readings, as users of a batch library do."""

    def __init__(self):
        from hmmlearn.hmm import GaussianHMM

        reference = NumpyFilter.from_model(MODEL, **OUTPUTS)
        self.hmm = GaussianHMM(len(MODEL.states), "diag", implementation="scaling")
        self.hmm.startprob_ = reference.start
        self.hmm.transmat_ = reference.transition
        self.hmm.means_ = reference.mean
        self.hmm.covars_ = 0.5 / reference.precision**2
        self.horizons = reference.horizons
        self.step = 0
        self.readings = deque(maxlen=OUTPUTS["window"])
        self.window_loglik = 0.0

    def update(self, values):
        self.readings.append(values)
        self.step += 1
        window = np.array(self.readings)
        lag = OUTPUTS["lag"]
        window_loglik, posteriors = self.hmm.score_samples(window)
        loglik = window_loglik - self.window_loglik
        self.window_loglik = window_loglik
        return FilterResult(
            self.step,
            posteriors[-1],
            posteriors[-1].dot(self.horizons),
            posteriors[-1 - lag] if self.step > lag else None,
            self.hmm.predict(window).tolist(),
            loglik,
        )


class StreamFilters:
    def __init__(self, make_filter=lambda: NumpyFilter.from_model(MODEL, **OUTPUTS)):
        self.filters = defaultdict(make_filter)
        self.times = defaultdict(lambda: deque(maxlen=OUTPUTS["lag"] + 1))

    def compute_result(self, topic, payload, now):
        """Return the topic and the content of the posterior message."""
        stream = topic.removeprefix("in/")
        reading = orjson.loads(payload)
        states = MODEL.states
        result = self.filters[stream].update(np.array([reading[name] for name in MODEL.features]))
        (times := self.times[stream]).append(now)
        posterior = result.posterior.round(6).tolist()
        smoothed = None
        if result.smoothed is not None:
            smoothed = {
                "step": result.step - OUTPUTS["lag"],
                "time": times[0],
                "posterior": dict(zip(states, result.smoothed.round(6).tolist(), strict=False)),
            }
        return f"streamhmm/p/{stream}/posterior", {
            "stream": stream,
            "step": result.step,
            "time": now,
            "state": states[posterior.index(max(posterior))],
            "posterior": dict(zip(states, posterior, strict=False)),
            "forecast": {
                horizon: dict(zip(states, row, strict=False))
                for horizon, row in zip(HORIZONS, result.forecast.round(6).tolist(), strict=False)
            },
            "smoothed": smoothed,
            "viterbi": [
                {"state": states[state], "steps": n} for state, n in result.get_viterbi_runs()
            ],
            "loglik": round(result.loglik, 6),
        }

    def handle_message(self, topic, payload):
        topic, content = self.compute_result(topic, payload, time.time())
        return topic, orjson.dumps(content)


def relay_message(topic, _):
    return f"streamhmm/p/{topic[3:]}/posterior", PLACEHOLDER_PAYLOAD


async def serve_with_aiomqtt(port, handle_message):
    import aiomqtt

    options = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
    async with (
        aiomqtt.Client(
            "127.0.0.1", port, max_inflight_messages=1000, socket_options=options
        ) as client,
        asyncio.TaskGroup() as publish_tasks,
    ):
        client.pending_calls_threshold = 10**6
        await client.subscribe("in/+", qos=1)
        print("ready", flush=True)
        async for message in client.messages:
            publish_tasks.create_task(
                client.publish(*handle_message(message.topic.value, message.payload), qos=1)
            )


async def serve_with_gmqtt(port, handle_message):
    import gmqtt

    client = gmqtt.Client("rival", receive_maximum=65535)
    client.on_message = lambda _, topic, payload, *__: client.publish(
        *handle_message(topic, payload), qos=1
    )
    client.on_subscribe = lambda *_: print("ready", flush=True)
    await client.connect("127.0.0.1", port)
    client.subscribe("in/+", qos=1)
    await asyncio.Event().wait()


BASELINES = {
    "aiomqtt + hmmlearn on a window": lambda port: serve_with_aiomqtt(
        port, StreamFilters(WindowFilter).handle_message
    ),
    "aiomqtt + numpy": lambda port: serve_with_aiomqtt(port, StreamFilters().handle_message),
    "gmqtt + numpy": lambda port: serve_with_gmqtt(port, StreamFilters().handle_message),
    "gmqtt, relaying with no inference": lambda port: serve_with_gmqtt(port, relay_message),
}

if __name__ == "__main__":
    gc.freeze()
    asyncio.run(BASELINES[sys.argv[1]](int(sys.argv[2])))
