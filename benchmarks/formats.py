"""The daemon's CPU time per reading in each payload format, as a ratio to JSON.

python -m benchmarks.formats [--seconds 2] [--rounds 3] [FORMAT ...]
"""

import argparse
import statistics
import sys
from collections import Counter

import orjson

from benchmarks.load import measure_throughput, run_daemon
from benchmarks.workloads import Workload
from streamhmm.inputs.spec import InputSpec
from tests.sparkplug.payloads import FLOAT, encode_metric, encode_payload
from tests.support.load_generator import encode_publish

MAX_RATIO = 1.5
FEATURES = ["x0", "x1", "x2"]
INPUT_OPTIONS = {
    "json": {},
    "cbor": {},
    "msgpack": {},
    "csv": {"columns": FEATURES},
    "influx": {},
    "senml": {"fields": {name: f"[n={name}].v" for name in FEATURES}},
    "sparkplug": {"topic": "spBv1.0/#"},
}


def build_input(format_name):
    """Each format has its own topic, so that one daemon can alternate between them."""
    return {"topic": f"{format_name}/in/{{stream}}", "format": format_name} | INPUT_OPTIONS[
        format_name
    ]


def encode_sparkplug_packets(messages):
    """Each stream is an edge node, which sends a birth and then data by alias."""
    message_counts = Counter()
    packets = []
    for topic, payload in messages:
        seq = message_counts[topic] % 256
        is_birth = not message_counts[topic]
        message_counts[topic] += 1
        timestamp = 1_773_042_000_000 + len(packets)
        metrics = []
        for alias, (name, value) in enumerate(orjson.loads(payload).items()):
            if is_birth:
                metrics.append(encode_metric(name, value, FLOAT, alias, timestamp=timestamp))
            else:
                metrics.append(encode_metric(alias, value, timestamp=timestamp))
        node_topic = (
            f"spBv1.0/plant/{'NBIRTH' if is_birth else 'NDATA'}/{topic.removeprefix('in/')}"
        )
        node_payload = encode_payload(*metrics, seq=seq, timestamp=timestamp)
        packets.append(encode_publish(node_topic, node_payload))
    return packets


def encode_packets(format_name, messages):
    if format_name == "sparkplug":
        return encode_sparkplug_packets(messages)
    decoder = InputSpec.model_validate(build_input(format_name)).create_decoder()
    packets = []
    for topic, payload in messages:
        document = orjson.loads(payload)
        if format_name == "senml":
            document = [{"n": name, "v": value} for name, value in document.items()]
        packets.append(encode_publish(f"{format_name}/{topic}", decoder.encode(document)))
    return packets


def measure_formats(format_names, seconds, round_count):
    """Return the CPU seconds per reading in each round, by format."""
    workload = Workload(pipeline_overrides={"inputs": list(map(build_input, format_names))})
    messages = list(workload.generate_messages())
    packets = {name: encode_packets(name, messages) for name in format_names}
    costs = {name: [] for name in format_names}
    with run_daemon(workload.build_config()) as (broker, daemon):
        for _ in range(round_count):
            for name in format_names:
                throughput = measure_throughput(
                    broker, daemon.pid, packets[name], seconds, warm_up_seconds=0.5
                )
                costs[name].append(throughput.cpu_seconds_per_reading)
    return costs


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("formats", nargs="*", default=list(INPUT_OPTIONS))
    options = parser.parse_args()
    format_names = list(dict.fromkeys(["json", *options.formats]))
    costs = measure_formats(format_names, options.seconds, options.rounds)
    medians = {name: statistics.median(costs[name]) for name in format_names}
    print(f"{'':<10}{'CPU µs each':>13}{'of JSON':>10}")
    for name, cost in medians.items():
        print(f"{name:<10}{cost * 1e6:>13.1f}{cost / medians['json']:>9.2f}x")
    if max(medians.values()) > MAX_RATIO * medians["json"]:
        sys.exit(f"a format costs more than {MAX_RATIO} times as much as JSON")


if __name__ == "__main__":
    main()
