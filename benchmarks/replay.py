"""Compares `streamhmm replay` with a script that prints the numpy filter's posteriors.

python -m benchmarks.replay
"""

import json
import os
import subprocess
import sys
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import orjson

from benchmarks.workloads import Workload

SMALL_LINE_COUNT = 1000
LARGE_LINE_COUNT = 500_000


class CpuSeconds(NamedTuple):
    streamhmm: float
    baseline: float


def replay_with_numpy(path):
    from benchmarks.baselines import StreamFilters

    filters = StreamFilters()
    write = sys.stdout.buffer.write
    with Path(path).open("rb") as file:
        for line in map(orjson.loads, file):
            topic, payload = filters.compute_result(line["topic"], line["payload"], line["time"])
            write(orjson.dumps({"topic": topic, "payload": payload}) + b"\n")


def measure_cpu_seconds(arguments, output_path):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    with output_path.open("wb") as file:
        command = [sys.executable, "-m", *arguments]
        child = subprocess.Popen(command, stdout=file, stderr=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime


def read_last_posterior(path):
    with path.open("rb") as file:
        file.seek(-20_000, os.SEEK_END)
        lines = [line for line in file.read().splitlines()[1:] if b"/posterior" in line]
    return json.loads(lines[-1], parse_float=lambda text: round(float(text), 4))


def compare_replays(directory, line_count):
    workload = Workload()
    config = directory / "config.json"
    config.write_bytes(orjson.dumps(workload.build_config()))
    recording = directory / "recording.jsonl"
    with recording.open("wb") as file:
        messages = islice(cycle(workload.generate_messages()), line_count)
        for index, (topic, payload) in enumerate(messages):
            line = {"time": 1.8e9 + index / 1000, "topic": topic, "payload": payload.decode()}
            file.write(orjson.dumps(line) + b"\n")
    output = directory / "streamhmm.jsonl"
    baseline_output = directory / "baseline.jsonl"
    cpu_seconds = CpuSeconds(
        streamhmm=measure_cpu_seconds(["streamhmm", "replay", config, recording], output),
        baseline=measure_cpu_seconds(["benchmarks.replay", recording], baseline_output),
    )
    assert read_last_posterior(output) == read_last_posterior(baseline_output)
    return cpu_seconds


def print_comparison(label, streamhmm, baseline, unit):
    print(f"{label}: {streamhmm:.2f} {unit} against {baseline:.2f}, {baseline / streamhmm:.1f}x")


def main():
    with TemporaryDirectory() as directory:
        compare_replays(Path(directory), SMALL_LINE_COUNT)  # compiles the kernels if necessary
        small = compare_replays(Path(directory), SMALL_LINE_COUNT)
        large = compare_replays(Path(directory), LARGE_LINE_COUNT)
    print_comparison(f"{SMALL_LINE_COUNT:,} lines", *small, "CPU s")
    print_comparison(f"{LARGE_LINE_COUNT:,} lines", *large, "CPU s")
    scale = 1e6 / (LARGE_LINE_COUNT - SMALL_LINE_COUNT)
    print_comparison(
        "each additional line",
        (large.streamhmm - small.streamhmm) * scale,
        (large.baseline - small.baseline) * scale,
        "µs",
    )


if __name__ == "__main__":
    if len(sys.argv) > 1:
        replay_with_numpy(sys.argv[1])
    else:
        main()
