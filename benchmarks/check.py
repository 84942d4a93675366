"""Times `streamhmm check` and routing on the largest configurations: python -m benchmarks.check"""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from ruamel.yaml import YAML

from benchmarks.replay import measure_cpu_seconds
from streamhmm.config.loader import load_config
from streamhmm.engine.engine import Engine

INPUT_COUNTS = [1, 1024, 2048, 4096]
STATE_COUNTS = [256, 512]
ROUTED_TOPIC_COUNT = 4096


def write_config(directory, input_count=1, state_count=2, model_format="yaml"):
    transition = np.random.default_rng(1).dirichlet(np.ones(state_count), state_count)
    model = {
        "states": [f"s{index}" for index in range(state_count)],
        "transition": transition.round(8).tolist(),
        "emissions": {"w": {"type": "gaussian", "mean": list(range(state_count)), "sd": 1}},
    }
    yaml = YAML(typ="safe")
    model_path = directory / f"model.{model_format}"
    if model_format == "json":
        model_path.write_text(json.dumps(model))
    else:
        yaml.dump(model, model_path)
    inputs = [{"topic": f"site/+/device{index}/{{stream}}"} for index in range(input_count)]
    config_path = directory / "config.yaml"
    yaml.dump({"pipelines": {"m": {"model": model_path.name, "inputs": inputs}}}, config_path)
    return config_path


def measure_check_seconds(config_path):
    return measure_cpu_seconds(["streamhmm", "check", config_path], config_path.with_name("output"))


def measure_routing_seconds(config_path, input_count):
    """Return the CPU seconds for each topic that the router has not cached."""
    engine = Engine(load_config(config_path))
    topics = [f"site/a/device{index % input_count}/{index}" for index in range(ROUTED_TOPIC_COUNT)]
    for index in range(input_count):  # an input compiles its pattern at its first match
        engine.matches_topic(f"site/a/device{index}/first")
    start_time = time.process_time()
    assert all(map(engine.matches_topic, topics))
    return (time.process_time() - start_time) / len(topics)


def main():
    with TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        measure_check_seconds(write_config(directory))  # compiles the kernels if necessary
        for input_count in INPUT_COUNTS:
            config_path = write_config(directory, input_count=input_count)
            check_seconds = measure_check_seconds(config_path)
            routing_seconds = measure_routing_seconds(config_path, input_count)
            print(
                f"{input_count:,} inputs: check takes {check_seconds:.2f} CPU s, "
                f"and routing a new topic {routing_seconds * 1e6:.1f} µs"
            )
        for state_count in STATE_COUNTS:
            for model_format in ("yaml", "json"):
                config_path = write_config(
                    directory, state_count=state_count, model_format=model_format
                )
                check_seconds = measure_check_seconds(config_path)
                print(
                    f"{state_count} states, {model_format}: check takes {check_seconds:.2f} CPU s"
                )


if __name__ == "__main__":
    main()
